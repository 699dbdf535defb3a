//! Rotary frequencies from a model's settings. The arithmetic is in f32 where transformers' is, since
//! a long context magnifies the last bit of a frequency.

use std::f64::consts::TAU;

use ettin_ops::{Pairing, RopeSpec};

use crate::{MAX_CONTEXT_LEN, Result, Settings};

const DEFAULT_THETA: f64 = 10_000.0;
const DEFAULT_IMAGE_PAIRS: [usize; 2] = [11, 10];

/// How the frequencies are slowed to stretch the context.
#[derive(Clone, Copy, Debug)]
enum Scaling {
    /// All by one factor.
    Linear(f64),
    /// Only those that turn fewer than `high` times in the original context, and fully below `low`.
    Llama3 { factor: f64, original_len: f64, low: f64, high: f64 },
    /// Likewise between `slow` and `fast` turns, but blended by the index of the pair.
    Yarn { factor: f64, original_len: f64, slow: f64, fast: f64, truncate: bool },
}

/// A rotary embedding, as a model's settings describe it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rotary {
    theta: f64,
    scaling: Scaling,
    magnitude: f64,
    /// The channels of a head that turn.
    pub width: usize,
    /// How many pairs follow an image's height, and how many its width.
    image_pairs: [usize; 2],
}

/// What an architecture lets its settings choose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rotation {
    /// Nothing: a whole head turns with the position in the text.
    Whole,
    /// The share of a head that turns, which is this by default.
    Partial(f64),
    /// That, and the pairs that follow the time, height and width axes by turns (interleaved M-RoPE).
    Multimodal(f64),
}

impl Rotary {
    pub fn unscaled(theta: f64, width: usize, image_pairs: [usize; 2]) -> Self {
        Self { theta, scaling: Scaling::Linear(1.0), magnitude: 1.0, width, image_pairs }
    }

    /// Reads `rope_theta` and `rope_scaling`, or the newer `rope_parameters`.
    pub fn of_config(
        config: &Settings,
        rotation: Rotation,
        head_width: usize,
        context_len: usize,
    ) -> Result<Self> {
        let (old, new) = (config.section("rope_scaling")?, config.section("rope_parameters")?);
        let rope = if old.is_empty() { new.clone() } else { old };
        // Users add `rope_scaling` to a config that keeps the rest in `rope_parameters`.
        let holder = |key| [&rope, config, &new].into_iter().find(|keys| keys.has(key)).unwrap_or(config);
        config.only("rope_interleaved", false)?;
        rope.refuse_any(&["llama_4_scaling_beta"])?;
        rope.refuse_sections()?;

        let share_key = "partial_rotary_factor";
        let share = match rotation {
            Rotation::Whole => {
                [config, &rope].iter().try_for_each(|keys| keys.only(share_key, 1.0)).map(|()| 1.0)?
            }
            Rotation::Partial(default) | Rotation::Multimodal(default) => {
                holder(share_key).positive(share_key)?.unwrap_or(default)
            }
        };
        let width = checked_width(config, (head_width as f64 * share) as usize, head_width)?;
        holder("mrope_interleaved").only("mrope_interleaved", true)?;
        let image_pairs = read_sections(holder("mrope_section"), "mrope_section", rotation)?;

        let theta = holder("rope_theta").positive("rope_theta")?.unwrap_or(DEFAULT_THETA);
        let original_key = "original_max_position_embeddings";
        let original_len =
            config.positive(original_key)?.or(rope.positive(original_key)?).unwrap_or(context_len as f64);
        let needed = |key| rope.require_positive(key);
        let type_key = if rope.has("rope_type") { "rope_type" } else { "type" };
        let mut magnitude = 1.0;
        let scaling = match rope.get::<String>(type_key)?.as_deref() {
            None | Some("default") => Scaling::Linear(1.0),
            Some("linear") => Scaling::Linear(needed("factor")?),
            Some("llama3") => {
                let (low, high) = (needed("low_freq_factor")?, needed("high_freq_factor")?);
                Scaling::Llama3 { factor: needed("factor")?, original_len, low, high }
            }
            Some("yarn") => {
                let factor = rope.positive("factor")?.unwrap_or(context_len as f64 / original_len);
                let suggested = match (rope.get::<f64>("mscale")?, rope.get::<f64>("mscale_all_dim")?) {
                    (Some(over), Some(under)) if over != 0.0 && under != 0.0 => {
                        yarn_magnitude(factor, over) / yarn_magnitude(factor, under)
                    }
                    _ => yarn_magnitude(factor, 1.0),
                };
                magnitude = rope.positive("attention_factor")?.unwrap_or(suggested);
                read_yarn(&rope, "", factor, original_len)?
            }
            Some(_) => return Err(rope.unsupported(type_key, "default, linear, llama3 and yarn")),
        };
        Ok(Self { theta, scaling, magnitude, width, image_pairs })
    }

    /// Reads the `rope` keys of a GGUF's architecture. Llama 3's scaling is a tensor there.
    pub fn of_gguf(
        metadata: &Settings,
        rotation: Rotation,
        head_width: usize,
        context_len: usize,
    ) -> Result<Self> {
        let rope = metadata.section("rope")?;
        if rotation == Rotation::Whole {
            rope.only("dimension_count", head_width)?;
        }
        let width =
            checked_width(&rope, rope.size_or("dimension_count", head_width, head_width)?, head_width)?;
        let image_pairs = read_sections(&rope, "dimension_sections", rotation)?;
        rope.refuse_any(&["scaling.alpha"])?;
        let keys = rope.section("scaling")?;
        keys.only("yarn_ext_factor", 1.0)?;
        keys.only("yarn_log_multiplier", 0.0)?;

        // llama.cpp reads a factor of 0 as no scaling.
        let factor = match keys.get::<f64>("factor")? {
            Some(0.0) => None,
            _ => keys.positive("factor")?.or(rope.positive("scale_linear")?),
        };
        let factor = factor.unwrap_or(1.0);
        let mut magnitude = keys.positive("attn_factor")?.unwrap_or(1.0);
        let scaling = match keys.get::<String>("type")?.as_deref() {
            Some("none") => Scaling::Linear(1.0),
            None | Some("linear") => Scaling::Linear(factor),
            Some("yarn") => {
                // llama.cpp ignores `yarn_attn_factor` too: its converter writes both a whole magnitude and
                // a multiplier of this one under that key.
                magnitude *= yarn_magnitude(factor, 1.0);
                let original_len = keys.positive("original_context_length")?.unwrap_or(context_len as f64);
                read_yarn(&keys, "yarn_", factor, original_len)?
            }
            Some(_) => return Err(keys.unsupported("type", "none, linear and yarn")),
        };
        let theta = rope.positive("freq_base")?.unwrap_or(DEFAULT_THETA);
        Ok(Self { theta, scaling, magnitude, width, image_pairs })
    }

    /// This embedding for window layers, with their own base. Their distances need no stretching.
    pub fn for_windows(self, theta: Option<f64>) -> Self {
        Self::unscaled(theta.unwrap_or(DEFAULT_THETA), self.width, self.image_pairs)
    }

    /// The model's context, given the one in its settings. Publishers tell users to add YaRN to a config
    /// without raising that.
    pub fn context_len(&self, stated: usize) -> usize {
        match self.scaling {
            Scaling::Yarn { factor, original_len, .. } => {
                ((factor * original_len) as usize).clamp(stated, MAX_CONTEXT_LEN)
            }
            _ => stated,
        }
    }

    pub fn spec(&self, pairing: Pairing) -> RopeSpec {
        let pairs = 0..self.width / 2;
        let axis = |pair: usize| match pair % 3 {
            axis @ 1.. if pair / 3 < self.image_pairs[axis - 1] => axis as u8,
            _ => 0,
        };
        RopeSpec {
            frequencies: pairs.clone().map(|pair| self.frequency(pair)).collect(),
            axes: pairs.map(axis).collect(),
            pairing,
            magnitude: self.magnitude as f32,
        }
    }

    fn frequency(&self, pair: usize) -> f32 {
        let plain = 1.0 / (self.theta as f32).powf((2 * pair) as f32 / self.width as f32);
        let (factor, slowed_share) = match self.scaling {
            Scaling::Linear(factor) => (factor, 1.0),
            Scaling::Llama3 { factor, original_len, low, high } => {
                let turns = original_len * f64::from(plain) / TAU;
                (factor, if turns <= low { 1.0 } else { (high - turns) / (high - low) })
            }
            Scaling::Yarn { factor, original_len, slow, fast, truncate } => {
                let width = self.width as f64;
                let pair_with =
                    |turns: f64| width * (original_len / (turns * TAU)).ln() / (2.0 * self.theta.ln());
                let (first, last) = (pair_with(fast), pair_with(slow));
                let (first, last) = if truncate { (first.floor(), last.ceil()) } else { (first, last) };
                let (first, last) = (first.max(0.0), last.min(width - 1.0));
                (factor, (pair as f64 - first) / if first == last { 0.001 } else { last - first })
            }
        };
        let share = slowed_share.clamp(0.0, 1.0) as f32;
        plain / factor as f32 * share + plain * (1.0 - share)
    }
}

fn checked_width(settings: &Settings, width: usize, head_width: usize) -> Result<usize> {
    if width.is_multiple_of(2) && (2..=head_width).contains(&width) {
        return Ok(width);
    }
    Err(settings.error(format!("{width} of a head's {head_width} channels cannot be rotated in pairs")))
}

/// The pairs for height and width, from a list of those for time, height and width. A GGUF adds a 0.
fn read_sections(settings: &Settings, key: &str, rotation: Rotation) -> Result<[usize; 2]> {
    let Rotation::Multimodal(_) = rotation else { return settings.refuse_any(&[key]).map(|()| [0; 2]) };
    match settings.get::<Vec<usize>>(key)?.as_deref() {
        None => Ok(DEFAULT_IMAGE_PAIRS),
        Some(&[_, height, width] | &[_, height, width, 0]) => Ok([height, width]),
        Some(_) => Err(settings.unsupported(key, "three sections")),
    }
}

fn read_yarn(keys: &Settings, prefix: &str, factor: f64, original_len: f64) -> Result<Scaling> {
    Ok(Scaling::Yarn {
        factor,
        original_len,
        slow: keys.positive(&format!("{prefix}beta_slow"))?.unwrap_or(1.0),
        fast: keys.positive(&format!("{prefix}beta_fast"))?.unwrap_or(32.0),
        truncate: keys.get(&format!("{prefix}truncate"))?.unwrap_or(true),
    })
}

fn yarn_magnitude(factor: f64, strength: f64) -> f64 {
    1.0 + 0.1 * strength * factor.max(1.0).ln()
}
