//! The operations that every device implements.

use crate::{Buffer, Cache, Rope, Run, Vector, Weight};

/// RMS normalisation, then a product with `weight`.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    /// One factor per normalised channel.
    pub weight: Vector,
    /// Added to the mean square.
    pub epsilon: f32,
}

/// The input of a projection. Naming its last step here lets a device fuse that step with the
/// narrowing of activations.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// The rows as they are.
    Plain(Buffer),
    /// The rows, normalised.
    Normed(Buffer, Norm),
    /// `silu(gate) * up`.
    Gated {
        /// Passes through SiLU.
        gate: Buffer,
        /// As wide as `gate`.
        up: Buffer,
    },
}

impl Source {
    /// The buffer that gives the source its width and its rows.
    pub fn buffer(&self) -> Buffer {
        match *self {
            Self::Plain(rows) | Self::Normed(rows, _) | Self::Gated { gate: rows, .. } => rows,
        }
    }
}

/// One linear layer of a projection.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// A matrix loaded for [`Usage::Projection`](crate::Usage::Projection).
    pub weight: Weight,
    /// Added to every row.
    pub bias: Option<Vector>,
    /// Distinct from the source and from the other targets' outputs.
    pub output: Buffer,
    /// Add to `output`, as a residual connection does, instead of replacing it.
    pub accumulate: bool,
}

/// Which channels of a head rotate together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// `i` with `i + frequencies`.
    Halves,
    /// `2i` with `2i + 1`, as in GGUF files of Llama models.
    Adjacent,
}

/// A rotary embedding over the first `2 * frequencies.len()` channels of each head.
#[derive(Clone, Debug, PartialEq)]
pub struct RopeSpec {
    /// Radians per position, for each pair. The angle is an f32 product, as in transformers.
    pub frequencies: Vec<f32>,
    /// For each pair, the axis of [`Row::position`](crate::Row::position) that it reads.
    pub axes: Vec<u8>,
    /// The order of the channels.
    pub pairing: Pairing,
    /// Multiplies the rotated channels (YaRN's attention factor).
    pub magnitude: f32,
}

impl RopeSpec {
    /// The sine and cosine of one pair's angle, times the magnitude.
    pub fn sin_cos(&self, pair: usize, position: [u32; 3]) -> (f32, f32) {
        let angle = position[usize::from(self.axes[pair])] as f32 * self.frequencies[pair];
        let (sin, cos) = angle.sin_cos();
        (sin * self.magnitude, cos * self.magnitude)
    }
}

/// Which keys of its sequence a row sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mask {
    /// Its own and the earlier ones.
    Causal,
    /// All of them, up to the end of its run.
    Full,
}

impl Mask {
    /// How many of its sequence's first tokens the batch's row `row`, which is in `run`, sees.
    pub fn visible_len(self, run: &Run, row: usize) -> usize {
        match self {
            Self::Causal => run.cached_len + row - run.rows.start + 1,
            Self::Full => run.end_len(),
        }
    }
}

/// One operation over the live rows of its buffers. An output takes its input's row count.
#[derive(Clone, Copy, Debug)]
pub enum Op<'a> {
    /// Fills one row for each row of the batch, from `table` or from the batch's embeddings.
    Embed {
        /// Loaded for either usage, so that a tied head exists once.
        table: Weight,
        /// As wide as the table's rows.
        output: Buffer,
    },
    /// Applies linear layers that share an input.
    Project {
        /// The shared input.
        source: Source,
        /// The layers. Their formats may differ.
        targets: &'a [Target],
    },
    /// Normalises each head, if asked, then rotates it, in place.
    Rotate {
        /// One row for each row of the batch.
        rows: Buffer,
        /// Channels in a head.
        head_width: usize,
        /// Over one head's channels.
        norm: Option<Norm>,
        /// The rotation.
        rope: Rope,
    },
    /// Stores the batch's keys and values, then attends. Query heads are split evenly, in order,
    /// among the cache's heads.
    Attend {
        /// `[query heads, key width]` for each row of the batch.
        query: Buffer,
        /// `[cache heads, key width]`.
        key: Buffer,
        /// `[cache heads, value width]`.
        value: Buffer,
        /// This layer's pages.
        cache: Cache,
        /// Multiplies each product of a query and a key.
        scale: f32,
        /// The keys that a row sees.
        mask: Mask,
        /// `[query heads, value width]`.
        output: Buffer,
    },
    /// Copies the batch's wanted rows, in order.
    Select {
        /// One row for each row of the batch.
        input: Buffer,
        /// May be `input`.
        output: Buffer,
    },
}
