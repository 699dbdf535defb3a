//! The one place that sizes a model's memory.

use ettin_ops::{CacheShape, CacheType, PAGE_TOKENS};

use crate::{Error, ModelSpec, Result};

/// The longest context. Beyond it, f32 cannot tell positions apart.
pub const MAX_CONTEXT_LEN: usize = 1 << 24;

/// Rows in a step by default: enough for prefill to be bound by arithmetic, not by reading weights.
const STEP_ROWS: usize = 512;

/// A wide model takes fewer rows in a step, so that its activations stay under this size.
const ACTIVATION_BYTES: usize = 64 << 20;

/// What a user or a command chooses about memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// Tokens in each sequence. `None` is the model's own limit.
    pub context_len: Option<usize>,
    /// Sequences that the cache holds at once.
    pub sequences: usize,
    /// The most rows in a step. `None` chooses by the model's width.
    pub step_rows: Option<usize>,
    /// The most rows of a step whose logits are wanted.
    pub wanted_rows: usize,
    /// The storage type of keys and values.
    pub cache_type: CacheType,
}

impl Default for Options {
    fn default() -> Self {
        Self { context_len: None, sequences: 1, step_rows: None, wanted_rows: 1, cache_type: CacheType::F16 }
    }
}

/// A buffer of activations. Layers that name the same one share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scratch {
    /// Its place in the computation.
    pub role: &'static str,
    /// Channels in a row.
    pub width: usize,
}

/// What a layer remembers of its sequences.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Keys and values for every token, in pages.
    Paged(CacheShape),
}

/// Every allocation of a loaded model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemoryPlan {
    /// Tokens in each sequence.
    pub context_len: usize,
    /// Pages in each paged state, for all sequences together.
    pub pages: usize,
    /// The most rows in a step.
    pub step_rows: usize,
    /// The most rows of a step whose logits are wanted.
    pub wanted_rows: usize,
    /// The weights, as they are stored.
    pub weight_bytes: usize,
    /// Each buffer and its rows.
    pub buffers: Vec<(Scratch, usize)>,
    /// Each layer's state.
    pub states: Vec<State>,
}

impl MemoryPlan {
    /// Plans a model whose tensors take `weight_bytes`.
    pub fn new(spec: &ModelSpec, weight_bytes: usize, options: &Options) -> Result<Self> {
        let context_len = options.context_len.unwrap_or(spec.context_len);
        if !(1..=MAX_CONTEXT_LEN).contains(&context_len) {
            let cause = format!("the context must be from 1 to {MAX_CONTEXT_LEN} tokens, not {context_len}");
            return Err(Error::Invalid(cause));
        }
        let pages = context_len.div_ceil(PAGE_TOKENS) * options.sequences;

        let mut scratch = vec![spec.residual()];
        for layer in &spec.layers {
            for buffer in layer.attention.scratch().into_iter().chain(layer.mlp.scratch()) {
                if !scratch.contains(&buffer) {
                    scratch.push(buffer);
                }
            }
        }
        let row_bytes = scratch.iter().map(|buffer| buffer.width * size_of::<f32>()).sum();
        let step_rows = options.step_rows.unwrap_or_else(|| default_step_rows(row_bytes));
        let step_rows = step_rows.min(context_len * options.sequences).max(1);
        let wanted_rows = options.wanted_rows.clamp(1, step_rows);

        let mut buffers: Vec<_> = scratch.into_iter().map(|buffer| (buffer, step_rows)).collect();
        buffers.push((spec.logits(), wanted_rows));
        let states =
            spec.layers.iter().map(|layer| layer.attention.state(pages, options.cache_type)).collect();
        Ok(Self { context_len, pages, step_rows, wanted_rows, weight_bytes, buffers, states })
    }

    /// The size of the activations and logits.
    pub fn buffer_bytes(&self) -> usize {
        self.buffers.iter().map(|(buffer, rows)| buffer.width * rows * size_of::<f32>()).sum()
    }

    /// The size of the layers' states with the context full.
    pub fn state_bytes(&self) -> usize {
        self.states.iter().map(|State::Paged(shape)| shape.bytes()).fold(0, usize::saturating_add)
    }
}

/// Whole pages where possible, which also suits the kernels' tiles.
fn default_step_rows(row_bytes: usize) -> usize {
    let rows = (ACTIVATION_BYTES / row_bytes).min(STEP_ROWS);
    if rows < PAGE_TOKENS { rows } else { rows - rows % PAGE_TOKENS }
}
