//! A checkpoint's tensors in ExLlamaV3's layout: which are quantized, joined, split and scaled.

mod ngrams;
mod plain;
mod weights;

use std::collections::BTreeMap;

use ettin_formats::{Checkpoint, Dtype, Matrix, Tensor};
use ettin_model::{AttentionSpec, DraftFiles, DrafterSpec, MixerSpec, ModelSpec, QkvLayout};
pub use ngrams::Ngrams;
pub use plain::{Plain, floats};
pub use weights::{Weights, not_finite};

use crate::names::{self, Region, has_words, last_word, parent};
use crate::{Error, Result};

/// The layer of MiMo whose experts pass the range of f16, and what a pack multiplies their up projections by.
const LOUD_LAYER: (Region, f32) = (Region::Layer(47), 1.0 / 128.0);

/// The tensors of one region.
#[derive(Default)]
pub struct Section {
    pub plain: Vec<Plain>,
    /// Matrices that are never quantized.
    pub small: Vec<Weights>,
    /// Linear layers, or the table of token embeddings.
    pub matrices: Vec<Weights>,
}

/// What a pack of a checkpoint will hold.
pub struct Layout {
    pub sections: BTreeMap<Region, Section>,
    pub ngrams: Option<Ngrams>,
    /// The type of the token embeddings if they stay floats.
    pub table_type: Dtype,
    is_mimo: bool,
}

impl Layout {
    /// The loader has checked the language model's tensors against `spec`.
    pub fn new(checkpoint: &Checkpoint, spec: &ModelSpec) -> Result<Self> {
        let heads = DraftFiles::within(checkpoint, spec)?;
        let head_mixer = heads.and_then(|heads| match heads.spec() {
            DrafterSpec::Heads(heads) => Some(heads.network.layers[0].mixer),
            _ => None,
        });
        let (mut sections, mut ngrams) = (BTreeMap::<_, Section>::new(), Vec::new());
        for tensor in checkpoint.tensors().iter().filter(|tensor| !is_left_out(tensor)) {
            let Some(region) = Region::of(&tensor.name, spec.layers.len()) else { continue };
            let mixer =
                if let Region::Layer(layer) = region { Some(spec.layers[layer].mixer) } else { head_mixer };
            match region {
                Region::Ngrams => ngrams.push(tensor.clone()),
                Region::Encoders => sections.entry(region).or_default().plain.push(Plain::copy(tensor)),
                _ if is_scale(checkpoint, tensor)
                    || (spec.tied_head && parent(&tensor.name) == "lm_head") => {}
                _ => sections.entry(region).or_default().add(checkpoint, spec, mixer, tensor)?,
            }
        }
        let table = sections.get(&Region::Embeddings).and_then(|section| section.matrices.first()).cloned();
        let table = table.ok_or_else(|| Error::at(checkpoint.path(), "has no token embeddings"))?;
        let stored = checkpoint.tensor(&format!("{}.weight", table.name)).map(|tensor| tensor.dtype);
        if spec.tied_head {
            sections.entry(Region::Head).or_default().matrices.push(table.named("lm_head"));
        }
        if let Some(loud) = sections.get_mut(&LOUD_LAYER.0).filter(|_| is_mimo(spec)) {
            let is_up = |name: &str| has_words(name, "experts") && last_word(name) == "up_proj";
            loud.matrices.iter_mut().filter(|own| is_up(&own.name)).for_each(|up| up.factor = LOUD_LAYER.1);
        }
        Ok(Self {
            sections,
            is_mimo: is_mimo(spec),
            ngrams: spec.ngrams.as_ref().map(|spec| Ngrams::new(checkpoint, spec, ngrams)).transpose()?,
            table_type: stored.filter(|&dtype| dtype == Dtype::BF16).unwrap_or(Dtype::F16),
        })
    }

    /// Whether its experts are scaled down.
    pub fn is_loud(&self, region: Region) -> bool {
        self.is_mimo && region == LOUD_LAYER.0
    }

    pub fn layers(&self) -> usize {
        self.sections.keys().filter(|region| matches!(region, Region::Layer(_))).count()
    }

    /// The matrices whose inputs a pass through `layer` sees: its own, and then the head if it is the last.
    pub fn watched(&self, layer: usize) -> Vec<Weights> {
        let head = self.sections.get(&Region::Head).filter(|_| layer + 1 == self.layers());
        [&self.sections[&Region::Layer(layer)]]
            .into_iter()
            .chain(head)
            .flat_map(|own| own.matrices.clone())
            .collect()
    }

    /// Each matrix that has a rate.
    pub fn matrices(&self) -> impl Iterator<Item = (Region, &Weights)> {
        self.sections
            .iter()
            .flat_map(|(&region, section)| section.matrices.iter().map(move |own| (region, own)))
    }
}

fn is_mimo(spec: &ModelSpec) -> bool {
    spec.architecture == "mimo_v2"
}

/// Loaders compute the first, and the second holds another engine's coarser copies.
pub fn is_left_out(tensor: &Tensor) -> bool {
    tensor.name.ends_with(".rotary_emb.inv_freq")
        || tensor.file.as_os_str().as_encoded_bytes().ends_with(b"_sidecar.safetensors")
}

/// Whether it is part of a matrix in FP8 or MXFP4.
fn is_scale(checkpoint: &Checkpoint, Tensor { name, .. }: &Tensor) -> bool {
    let stem = name.strip_suffix("_scale_inv").or(name.strip_suffix("_scale"));
    stem.is_some_and(|stem| matches!(last_word(stem), "weight" | "input") || checkpoint.contains(stem))
}

/// The layer `module`, whose shape is its tensor's.
fn stored(checkpoint: &Checkpoint, module: &str, shards: usize) -> Result<Matrix> {
    let tensor =
        ["weight", "weight_packed"].iter().find_map(|end| checkpoint.tensor(&format!("{module}.{end}")));
    let Some((&[rows @ (1..), cols @ (1..)], dtype)) = tensor.map(|tensor| (&tensor.shape[..], tensor.dtype))
    else {
        return Err(Error::at(
            checkpoint.path(),
            format_args!("{module} is not a matrix; check the download"),
        ));
    };
    Ok(checkpoint.sharded_matrix(module, shards, rows, cols * if dtype == Dtype::U8 { 2 } else { 1 })?)
}

impl Section {
    fn add(
        &mut self,
        checkpoint: &Checkpoint,
        spec: &ModelSpec,
        mixer: Option<MixerSpec>,
        tensor: &Tensor,
    ) -> Result<()> {
        let is_weight = matches!(last_word(&tensor.name), "weight" | "weight_packed");
        let module = if is_weight { parent(&tensor.name) } else { &tensor.name };
        let (owner, word) = (parent(module), last_word(module));
        let beside = |word: &str| format!("{owner}.{word}");
        match (mixer, word, &tensor.shape[..]) {
            (_, _, &[count @ (1..), rows @ (1..), cols @ (1..)]) if last_word(owner) == "experts" => {
                let parts = if word == "gate_up_proj" { &["gate_proj", "up_proj"][..] } else { &[word] };
                for (expert, matrix) in checkpoint.stacked(module, count, rows, cols)?.iter().enumerate() {
                    for (index, part) in parts.iter().enumerate() {
                        let mut weights = Weights::new(beside(&format!("{expert}.{part}")), cols);
                        weights.push(matrix, index * rows / parts.len()..(index + 1) * rows / parts.len());
                        self.matrices.push(weights);
                    }
                }
            }
            (Some(MixerSpec::Delta(_)), "k_proj" | "v_proj" | "k_conv1d" | "v_conv1d", _) => {}
            (Some(MixerSpec::Delta(_)), "q_proj", _) => {
                let mut joined = Weights::new(beside("qkv_proj"), spec.hidden_size);
                for part in ["q_proj", "k_proj", "v_proj"] {
                    let matrix = stored(checkpoint, &beside(part), 1)?;
                    joined.push(&matrix, 0..matrix.rows());
                }
                self.matrices.push(joined);
            }
            (Some(MixerSpec::Delta(_)), "q_conv1d", _) => {
                let parts =
                    ["q", "k", "v"].map(|part| checkpoint.tensor(&beside(&format!("{part}_conv1d.weight"))));
                let parts = Vec::from_iter(parts.into_iter().flatten().cloned());
                let mut shape = tensor.shape.clone();
                shape[0] *= parts.len();
                self.plain.push(Plain { name: beside("conv1d.weight"), shape, parts, dtype: tensor.dtype });
            }
            (Some(MixerSpec::Attention(attention)), "qkv_proj" | "v_proj" | "o_proj", _) if is_mimo(spec) => {
                self.matrices.extend(mimo_attention(checkpoint, module, &attention)?);
            }
            (_, _, [_, _]) if is_weight => {
                let weights = Weights::whole(module.to_owned(), &stored(checkpoint, module, 1)?);
                let has_rate = names::is_quantized(module) || module.ends_with("model.embed_tokens");
                if has_rate { &mut self.matrices } else { &mut self.small }.push(weights);
            }
            (_, "bias", &[len]) if names::is_quantized(owner) => {
                self.plain.push(Plain { shape: vec![len.next_multiple_of(128)], ..Plain::converted(tensor) });
            }
            _ => self.plain.push(Plain::converted(tensor)),
        }
        Ok(())
    }
}

/// A pack of MiMo has queries, keys and values apart, each value head as wide as a key's, and the values' scale
/// in the output projection.
fn mimo_attention(checkpoint: &Checkpoint, module: &str, spec: &AttentionSpec) -> Result<Vec<Weights>> {
    let AttentionSpec { query_heads, kv_heads, head_width, value_width, .. } = *spec;
    let shards = match (last_word(module), spec.layout) {
        ("qkv_proj", QkvLayout::Sharded(shards)) => shards,
        _ => 1,
    };
    let matrix = stored(checkpoint, module, shards)?;
    let all = [
        ("q_proj", query_heads, head_width),
        ("k_proj", kv_heads, head_width),
        ("v_proj", kv_heads, value_width),
    ];
    let parts = match last_word(module) {
        "qkv_proj" => &all[..],
        "v_proj" => &all[2..],
        _ => {
            let mut output = Weights::whole(module.to_owned(), &matrix);
            output.factor = spec.value_scale.unwrap_or(1.0);
            return Ok(vec![output]);
        }
    };
    let new = |(word, ..): &(&str, _, _)| Weights::new(format!("{}.{word}", parent(module)), matrix.cols());
    let (mut split, mut start) = (Vec::from_iter(parts.iter().map(new)), 0);
    for _ in 0..shards {
        for (weights, &(_, heads, width)) in split.iter_mut().zip(parts) {
            for _ in 0..heads / shards {
                weights.push(&matrix, start..start + width);
                weights.rows += head_width.saturating_sub(width);
                start += width;
            }
        }
    }
    Ok(split)
}
