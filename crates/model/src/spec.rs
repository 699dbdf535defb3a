//! What a model is, apart from its weights' values and formats.

use ettin_formats::Checkpoint;
use ettin_ops::RopeSpec;

use crate::architectures::Architecture;
use crate::{Result, Settings};

/// The most layers that a file may claim.
pub(crate) const MAX_LAYERS: usize = 1024;
/// The most heads, and the most channels in a head.
pub(crate) const MAX_HEADS: usize = 2048;
/// The most channels in a hidden state or a feed-forward layer.
pub(crate) const MAX_WIDTH: usize = 1 << 20;
/// The most token ids.
pub(crate) const MAX_VOCAB: usize = 1 << 22;

/// The shape and arithmetic of a model.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelSpec {
    /// The architecture, as transformers' `model_type` names it.
    pub architecture: &'static str,
    /// Rows of the embedding table.
    pub vocab_size: usize,
    /// Channels in the residual.
    pub hidden_size: usize,
    /// The longest sequence that the model was made for.
    pub context_len: usize,
    /// Added to the mean square in every norm.
    pub norm_epsilon: f32,
    /// Whether the embedding table is also the output head.
    pub tied_head: bool,
    /// The rotary embedding.
    pub rope: RopeSpec,
    /// The layers, in order.
    pub layers: Vec<LayerSpec>,
}

/// One decoder layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LayerSpec {
    /// Mixes positions.
    pub attention: AttentionSpec,
    /// Mixes channels.
    pub mlp: MlpSpec,
}

/// Grouped-query attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttentionSpec {
    /// A multiple of `kv_heads`.
    pub query_heads: usize,
    /// Key and value heads.
    pub kv_heads: usize,
    /// Channels in a head.
    pub head_width: usize,
    /// Whether the query, key and value projections have biases.
    pub qkv_bias: bool,
    /// Whether the output projection has a bias.
    pub output_bias: bool,
    /// Whether each query and key head is normalised before its rotation.
    pub head_norms: bool,
}

/// A SwiGLU feed-forward layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MlpSpec {
    /// Channels between its projections.
    pub width: usize,
    /// Whether its projections have biases.
    pub bias: bool,
}

impl ModelSpec {
    /// Interprets a checkpoint's `config.json` or GGUF metadata, and refuses what would be misread.
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        Architecture::read_spec(checkpoint, &Settings::of_model(checkpoint)?)
    }

    /// The architecture that a checkpoint claims, whether or not it can run.
    pub fn claimed_architecture(checkpoint: &Checkpoint) -> Result<String> {
        Architecture::claimed(checkpoint, &Settings::of_model(checkpoint)?)
    }
}
