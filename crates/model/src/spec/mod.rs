//! What a model is, apart from its weights' values and formats.

mod drafters;
mod layers;
mod tower;

pub use drafters::*;
use ettin_formats::Checkpoint;
use ettin_ops::RopeSpec;
pub use layers::*;
pub use tower::*;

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
/// The most experts in a layer.
pub(crate) const MAX_EXPERTS: usize = 4096;
/// The most taps of a convolution.
pub(crate) const MAX_TAPS: usize = 16;
/// The most tokens in a sliding window or an indexer's budget.
pub(crate) const MAX_REACH: usize = 1 << 16;

/// The shape and arithmetic of a model.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelSpec {
    /// The architecture, as transformers' `model_type` names it.
    pub architecture: &'static str,
    /// Rows of the embedding table.
    pub vocab_size: usize,
    /// Channels in the residual, or in each of its streams.
    pub hidden_size: usize,
    /// The longest sequence that the model was made for.
    pub context_len: usize,
    /// Added to the mean square in every norm.
    pub norm_epsilon: f32,
    /// Added to the stored weights of the norms: Qwen's checkpoints hold their distance from 1.
    pub norm_offset: f32,
    /// Whether the embedding table is also the output head.
    pub tied_head: bool,
    /// The rotary embeddings that the layers choose from.
    pub ropes: Vec<RopeSpec>,
    /// What passes from layer to layer.
    pub residual: ResidualSpec,
    /// The n-gram embeddings, if there are any.
    pub ngrams: Option<NgramSpec>,
    /// The layers, in order.
    pub layers: Vec<LayerSpec>,
    /// The blocks for multi-token prediction that the settings mention.
    pub draft_layers: usize,
    /// The drafters that run beside it. They share its pages and slots.
    pub drafters: Vec<DrafterSpec>,
    /// The vision tower that runs beside it.
    pub tower: Option<TowerSpec>,
}

/// How sublayers read and update the state that passes between them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ResidualSpec {
    /// Each adds to one stream.
    Plain,
    /// Each reads, writes and mixes the streams with one weight for each.
    Mixed {
        /// Streams.
        streams: usize,
        /// Of Sinkhorn's balancing.
        rounds: usize,
        /// Keeps the weights above zero.
        epsilon: f32,
    },
    /// Each reads the streams through a gate for every channel.
    Gated {
        /// Streams.
        streams: usize,
        /// Channels between the gate's two projections.
        rank: usize,
    },
}

/// Embeddings of hashed n-grams, which join the residual's streams before one layer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NgramSpec {
    /// That layer.
    pub layer: usize,
    /// Tokens in the longest n-gram. The shortest has two.
    pub len: usize,
    /// Hash heads for each length.
    pub heads_per_len: usize,
    /// Channels in a head's row of the table.
    pub head_width: usize,
    /// Of the convolution, which are `len` tokens apart.
    pub taps: usize,
    /// Stands for every token before the start, or before its own last occurrence.
    pub boundary_token: u32,
    /// Stands for a row that is given as an embedding.
    pub image_token: u32,
    /// The hash's constants, unless they are tensors.
    pub hash: Option<NgramHash>,
}

/// The constants that turn n-grams into rows of their table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NgramHash {
    /// One for each token of the longest n-gram, the latest first.
    pub multipliers: Vec<i64>,
    /// Each head's first row.
    pub offsets: Vec<i64>,
    /// Each head's rows.
    pub sizes: Vec<i64>,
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

    /// The size of what passes from layer to layer for one row.
    pub fn residual_bytes(&self) -> usize {
        self.hidden_size * self.residual.streams() * size_of::<f32>()
    }

    /// Whether any layer has routed experts.
    pub fn has_experts(&self) -> bool {
        self.layers.iter().any(|layer| matches!(layer.feed_forward, FeedForwardSpec::Experts(_)))
    }
}

impl ResidualSpec {
    /// The streams that pass from layer to layer.
    pub fn streams(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Mixed { streams, .. } | Self::Gated { streams, .. } => streams,
        }
    }
}

impl NgramSpec {
    /// Rows of the table that a token reads.
    pub fn heads(&self) -> usize {
        (self.len - 1) * self.heads_per_len
    }
}
