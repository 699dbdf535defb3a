//! Linear layers and routed experts.

use crate::reference::sigmoid;
use crate::{Buffer, Vector, Weight, WeightSet};

/// RMS normalisation, then a product with `weight`.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    /// One factor per normalised channel.
    pub weight: Vector,
    /// Added to the mean square.
    pub epsilon: f32,
}

/// How a gate acts on the rows beside it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gating {
    /// `silu(gate) * up`.
    Silu,
    /// The same, with `gate` capped at this limit and `up` clamped to it on both sides.
    ClampedSilu(f32),
    /// `sigmoid(gate) * up`.
    Sigmoid,
}

impl Gating {
    /// One value of `up` under its gate.
    pub fn apply(self, gate: f32, up: f32) -> f32 {
        match self {
            Self::Silu => gate * sigmoid(gate) * up,
            Self::ClampedSilu(limit) => Self::Silu.apply(gate.min(limit), up.clamp(-limit, limit)),
            Self::Sigmoid => sigmoid(gate) * up,
        }
    }
}

/// The input of a projection. Naming its last step here lets a device fuse that step with the
/// narrowing of activations.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// The rows as they are.
    Plain(Buffer),
    /// The rows, normalised.
    Normed(Buffer, Norm),
    /// `silu(rows * factor)`.
    Silu(Buffer, f32),
    /// `up` under `gate`.
    Gated {
        /// The gate.
        gate: Buffer,
        /// As wide as `gate`.
        up: Buffer,
        /// How they combine.
        gating: Gating,
    },
}

impl Source {
    /// The buffer that gives the source its width and its rows.
    pub fn buffer(&self) -> Buffer {
        match *self {
            Self::Plain(rows) | Self::Normed(rows, _) | Self::Silu(rows, _) => rows,
            Self::Gated { gate, .. } => gate,
        }
    }
}

/// One linear layer of a projection.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// A matrix that was not loaded for [`Usage::Lookup`](crate::Usage::Lookup).
    pub weight: Weight,
    /// Added to every row.
    pub bias: Option<Vector>,
    /// Distinct from the source and from the other targets' outputs.
    pub output: Buffer,
    /// Add to `output`, as a residual connection does, instead of replacing it.
    pub accumulate: bool,
}

/// How a router's logits become scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scoring {
    /// Over all experts.
    Softmax,
    /// For each expert alone.
    Sigmoid,
}

/// The choice of a row's experts, and their weights.
#[derive(Clone, Copy, Debug)]
pub struct Routing {
    /// One logit for each expert.
    pub logits: Buffer,
    /// Turns them into scores.
    pub scoring: Scoring,
    /// Added to the scores for the choice, but not for the weights.
    pub bias: Option<Vector>,
    /// Experts for each row: those with the highest scores, and on a tie the lowest index.
    pub chosen: usize,
    /// Whether the chosen scores are divided by their sum.
    pub normalise: bool,
    /// Multiplies the weights.
    pub scale: f32,
}

/// The results of an expert that every row uses.
#[derive(Clone, Copy, Debug)]
pub struct SharedExpert {
    /// As wide as the output.
    pub rows: Buffer,
    /// One logit for each row, whose sigmoid is the weight. Without it the weight is 1.
    pub gate: Option<Buffer>,
}

/// Routes each row, and sums its experts' gated feed-forward layers in order of their index.
#[derive(Clone, Copy, Debug)]
pub struct Experts {
    /// The experts' input.
    pub source: Source,
    /// Which experts.
    pub routing: Routing,
    /// A matrix for each expert.
    pub gate: WeightSet,
    /// Of the same shape as `gate`.
    pub up: WeightSet,
    /// From the gated rows to the output.
    pub down: WeightSet,
    /// How `gate` acts on `up`.
    pub gating: Gating,
    /// Joins the sum.
    pub shared: Option<SharedExpert>,
    /// It may be the source's buffer, but not the shared expert's.
    pub output: Buffer,
    /// Add to `output` instead of replacing it.
    pub accumulate: bool,
}
