//! Residuals of several streams. A row of streams is `[streams, width]`.

use crate::{Buffer, Vector};

/// The most streams in a residual.
pub const MAX_STREAMS: usize = 8;

/// Turns `n + n + n * n` logits for `n` streams into their mixing weights, in place. With each part scaled
/// and biased, they become read weights `sigmoid + epsilon`, write weights `2 sigmoid`, and a matrix
/// `[from, to]`: the softmax of each row plus `epsilon`, balanced by columns, rows, ... and columns.
#[derive(Clone, Copy, Debug)]
pub struct Sinkhorn {
    /// The logits.
    pub rows: Buffer,
    /// `n`.
    pub streams: usize,
    /// One factor for each of the three parts.
    pub scales: Vector,
    /// One for each logit.
    pub bias: Vector,
    /// How often the columns are balanced.
    pub rounds: usize,
    /// Also added to every sum that divides.
    pub epsilon: f32,
}

/// How streams collapse into a sublayer's input.
#[derive(Clone, Copy, Debug)]
pub enum Reading {
    /// Their mean.
    Mean,
    /// Their sum under the read weights from [`Sinkhorn`].
    Mixed(Buffer),
    /// The mean of each value times the sigmoid of its own logit.
    Gated(Buffer),
}

/// How a sublayer's output enters the streams.
#[derive(Clone, Copy, Debug)]
pub enum Writing {
    /// Each stream becomes a copy of it.
    Fill,
    /// The streams are mixed by the matrix from [`Sinkhorn`], and each gains it times its write weight.
    Mixed(Buffer),
    /// Each of `n` streams gains it times `2 sigmoid(logit / n)`, with one logit a stream.
    Gated(Buffer),
}

/// Gives each stream `value` times the sigmoid of [`Match::logit`].
#[derive(Clone, Copy, Debug)]
pub struct Match {
    /// Streams.
    pub query: Buffer,
    /// Streams.
    pub key: Buffer,
    /// As wide as one stream.
    pub value: Buffer,
    /// Streams, distinct from the inputs.
    pub output: Buffer,
}

impl Match {
    /// The signed root of a stream's score: the product of its query and key over the root of their width.
    pub fn logit(score: f32) -> f32 {
        if score.abs() > 0.0 { score.abs().max(1e-6).sqrt().copysign(score) } else { score }
    }
}
