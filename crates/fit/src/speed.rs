//! Rates without drafts. A step reads its weights and its cache, or is bound by arithmetic, and on a GPU each
//! matrix also costs a fixed time. The constants come from the scorecard's rows that calibrate, and a CPU's
//! others from `docs/performance.md`.

use ettin_model::{FeedForwardSpec, MemoryPlan, MixerSpec, ModelSpec, Options, State};
use ettin_ops::{Reach, Unit};
use serde::Serialize;

use crate::recipes::is_routed;
use crate::{Basis, Crossing, Question, Result, Subject, Weights};

/// Shares of the bandwidth that decoding uses: on a GPU, and on a CPU with blocks and with a trellis.
const GPU_READING: f64 = 0.88;
const CPU_READING: [f64; 2] = [0.8, 0.55];
/// Seconds that a GPU spends on a matrix besides reading it, for blocks and for a trellis.
const MATRIX_SECONDS: [f64; 2] = [10.5e-6, 19.7e-6];
/// The share of the arithmetic that prefill uses: on a GPU, and on a CPU.
const PREFILL_SHARE: [f64; 2] = [0.38, 0.35];
/// Strix Halo's published runs lie within this of their estimates.
const SPREAD: f64 = 0.2;

/// A predicted number.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Figure {
    /// The likeliest value.
    pub value: f64,
    /// A range, or an estimate.
    pub basis: Basis,
    /// A range's ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<[f64; 2]>,
}

impl Figure {
    fn estimate(value: f64) -> Self {
        Self { value, basis: Basis::Estimate, range: None }
    }
}

/// How fast a format would run.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Speed {
    /// Tokens a second for each user, with every context full.
    pub decode: Figure,
    /// Seconds to read one prompt that fills the context, if the hardware's arithmetic is known.
    pub first_token_seconds: Option<Figure>,
    /// The price of a million generated tokens, with every user busy.
    pub cost_per_million: Option<Figure>,
}

/// The share of the routed experts that so many rows read.
fn routed_share(spec: &ModelSpec, rows: usize) -> f64 {
    let share = spec.layers.iter().find_map(|layer| match layer.feed_forward {
        FeedForwardSpec::Experts(experts) => Some(experts.chosen as f64 / experts.count as f64),
        FeedForwardSpec::Dense(_) => None,
    });
    share.map_or(0.0, |share| 1.0 - (1.0 - share).powi(rows as i32))
}

/// What a row at this depth reads and writes of its sequence's state.
fn state_bytes(spec: &ModelSpec, options: Options, depth: usize) -> Result<f64> {
    let spec = ModelSpec { drafters: Vec::new(), tower: None, ..spec.clone() };
    let budget = spec.layers.iter().find_map(|layer| match layer.mixer {
        MixerSpec::Attention(attention) => attention.indexer,
        MixerSpec::Latent(latent) => Some(latent.indexer),
        MixerSpec::Delta(_) => None,
    });
    let selected = budget.map_or(1.0, |indexer| (indexer.budget as f64 / depth as f64).min(1.0));
    let options = Options {
        context_len: Some(depth),
        key_type: options.key_type,
        value_type: options.value_type,
        ..Options::default()
    };
    let bytes = |state: &State| match state {
        State::Cache(shape) if matches!(shape.reach, Reach::Indexed { .. }) => {
            selected * state.bytes() as f64
        }
        State::Recurrent(_) => 2.0 * state.unit_bytes(Unit::Slot(0)) as f64,
        _ => state.bytes() as f64,
    };
    Ok(MemoryPlan::new(&spec, Default::default(), &options)?.states.iter().map(bytes).sum())
}

/// The multiply-adds of a row that has so many tokens before it.
fn products(subject: &Subject, depth: usize) -> f64 {
    let spec = &subject.outline.spec;
    let share = |weight| if is_routed(weight) { routed_share(spec, 1) } else { 1.0 };
    let weights: f64 = subject.resident().map(|weight| share(weight) * weight.parameters() as f64).sum();
    let scoring =
        |indexer: ettin_model::IndexerSpec| depth / indexer.group_len * indexer.heads * indexer.head_width;
    let attending = spec.layers.iter().map(|layer| match layer.mixer {
        MixerSpec::Attention(own) => {
            let keys = own
                .window
                .or(own.indexer.map(|indexer| indexer.budget))
                .map_or(depth, |most| most.min(depth));
            keys * own.query_heads * (own.head_width + own.value_width) + own.indexer.map_or(0, scoring)
        }
        MixerSpec::Latent(own) => {
            depth.min(own.indexer.budget) * own.heads * 2 * own.latent_width + scoring(own.indexer)
        }
        MixerSpec::Delta(own) => 3 * own.value_heads * own.key_width * own.value_width,
    });
    weights + attending.map(|products| products as f64).sum::<f64>()
}

/// `None` if the hardware's bandwidth is unknown. Prompts are read in steps of `step_rows`.
pub(crate) fn predict(
    subject: &Subject,
    weights: &Weights,
    question: &Question,
    step_rows: usize,
) -> Result<Option<Speed>> {
    let (&Question { ref hardware, context_len, users, devices, link, hourly_price, .. }, spec) =
        (question, &weights.spec);
    let Some(bandwidth) = &hardware.bandwidth else { return Ok(None) };
    let kind = usize::from(weights.is_trellis);
    let reading = bandwidth.value * if hardware.is_cpu { CPU_READING[kind] } else { GPU_READING };
    let arithmetic =
        hardware.arithmetic.as_ref().map(|rate| rate.value * PREFILL_SHARE[usize::from(hardware.is_cpu)]);
    let matrices = subject.resident().filter(|weight| weight.usage.is_some()).count() as f64;
    let fixed = if hardware.is_cpu { 0.0 } else { matrices * MATRIX_SECONDS[kind] };
    let read = |rows| {
        weights.tensors.resident as f64 - weights.routed_bytes as f64 * (1.0 - routed_share(spec, rows))
    };
    let hop = |rows| link.hop_seconds(Crossing::of(spec, devices, rows));
    let crossing = |rows| Crossing::of(spec, devices, rows).hops as f64 * hop(rows);

    let bytes = read(users) + users as f64 * state_bytes(spec, question.options(users), context_len)?;
    let computing = arithmetic.map_or(0.0, |rate| 2.0 * users as f64 * products(subject, context_len) / rate);
    let least_seconds = (bytes / reading).max(computing) + crossing(users);
    let decode = (least_seconds + fixed).recip();
    // The fixed time is Strix Halo's. A GPU with a much faster bus may hide all of it.
    let is_like_strix_halo = hardware.is_cpu || bandwidth.value < 300e9;
    let most = if is_like_strix_halo {
        decode * (1.0 + SPREAD)
    } else {
        least_seconds.recip().max(decode * (1.0 + SPREAD))
    };

    let first_token_seconds = arithmetic.map(|rate| {
        let (rows, steps) = (step_rows.min(context_len), context_len.div_ceil(step_rows));
        let head = (spec.vocab_size * spec.hidden_size) as f64;
        let computing = 2.0 * context_len as f64 * (products(subject, context_len / 2) - head) / rate;
        let step = (computing / steps as f64).max(read(rows) / reading) + fixed;
        // Steps follow each other through the devices.
        Figure::estimate(step + crossing(rows) + (steps - 1) as f64 * (step / devices as f64).max(hop(rows)))
    });
    Ok(Some(Speed {
        decode: Figure { value: decode, basis: Basis::Range, range: Some([decode * (1.0 - SPREAD), most]) },
        first_token_seconds,
        cost_per_million: hourly_price
            .map(|price| Figure::estimate(1e6 * price * devices as f64 / (3600.0 * decode * users as f64))),
    }))
}
