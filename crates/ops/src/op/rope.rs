//! Rotary embeddings.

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
