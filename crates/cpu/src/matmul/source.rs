//! The step that precedes a projection.

use std::ops::Range;

use crate::simd::{Floats, LANES, Simd, math};

/// The rows to project.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    Plain(&'a [f32]),
    Normed { rows: &'a [f32], weights: &'a [f32], epsilon: f32 },
    Gated { gate: &'a [f32], up: &'a [f32] },
}

impl Rows<'_> {
    /// Computes the values at `range` of the source into the start of `out`, which is padded.
    #[inline(always)]
    pub(super) fn compute<S: Simd>(self, range: Range<usize>, out: &mut [f32]) {
        let len = range.len();
        match self {
            Self::Plain(rows) => out[..len].copy_from_slice(&rows[range]),
            Self::Normed { rows, weights, epsilon } => {
                out[..len].copy_from_slice(&rows[range]);
                math::normalise::<S>(&mut out[..len], weights, epsilon);
            }
            Self::Gated { gate, up } => {
                let pairs = gate[range.clone()].chunks(LANES).zip(up[range].chunks(LANES));
                for ((gate, up), out) in pairs.zip(out.as_chunks_mut().0) {
                    let (gate, up) = (math::load_padded::<S>(gate), math::load_padded::<S>(up));
                    let decay = math::exp2::<S>(gate * S::F::splat(-std::f32::consts::LOG2_E));
                    (gate / (S::F::splat(1.0) + decay) * up).store(out);
                }
            }
        }
        out[len..].fill(0.0);
    }
}
