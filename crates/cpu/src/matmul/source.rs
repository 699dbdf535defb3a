//! The step that precedes a projection.

use ettin_ops::{Gating, Source};

use crate::buffers::Buffers;
use crate::simd::math::{self, load_padded, store_partial};
use crate::simd::{Floats, LANES, Simd};

/// The rows to project.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    values: &'a [f32],
    pub width: usize,
    step: Step<'a>,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Plain,
    Normed((&'a [f32], f32)),
    Silu(f32),
    /// The rows are the gate of these.
    Gated(&'a [f32], Gating),
}

impl<'a> Rows<'a> {
    pub fn of(buffers: &'a Buffers, source: Source) -> Self {
        let step = match source {
            Source::Plain(_) => Step::Plain,
            Source::Normed(_, norm) => Step::Normed(buffers.norm(norm)),
            Source::Silu(_, factor) => Step::Silu(factor),
            Source::Gated { up, gating, .. } => Step::Gated(buffers.rows(up), gating),
        };
        Self { values: buffers.rows(source.buffer()), width: buffers.width(source.buffer()), step }
    }

    pub fn plain(values: &'a [f32], width: usize) -> Self {
        Self { values, width, step: Step::Plain }
    }

    pub fn gated(gate: &'a [f32], up: &'a [f32], width: usize, gating: Gating) -> Self {
        Self { values: gate, width, step: Step::Gated(up, gating) }
    }

    /// Computes a row into the start of `out`, and pads it with zeros.
    #[inline(always)]
    pub fn compute<S: Simd>(self, row: usize, out: &mut [f32]) {
        let values = &self.values[row * self.width..][..self.width];
        let (out, padding) = out.split_at_mut(self.width);
        padding.fill(0.0);
        match self.step {
            Step::Plain => out.copy_from_slice(values),
            Step::Normed((weights, epsilon)) => {
                out.copy_from_slice(values);
                math::normalise::<S>(out, weights, epsilon);
            }
            Step::Silu(factor) => math::silu::<S>(values, factor, out),
            Step::Gated(up, gating) => {
                let pairs = values.chunks(LANES).zip(up[row * self.width..].chunks(LANES));
                for ((gate, up), out) in pairs.zip(out.chunks_mut(LANES)) {
                    let (mut gate, mut up) = (load_padded::<S>(gate), load_padded::<S>(up));
                    if let Gating::ClampedSilu(limit) = gating {
                        gate = S::F::splat(limit).min(gate);
                        up = S::F::splat(limit).min(S::F::splat(-limit).max(up));
                    }
                    let share = math::sigmoid::<S>(gate);
                    store_partial::<S>(
                        if gating == Gating::Sigmoid { share } else { gate * share } * up,
                        out,
                    );
                }
            }
        }
    }
}
