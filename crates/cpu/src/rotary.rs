//! Rotary embeddings.

use ettin_ops::{Batch, Pairing, Result, RopeSpec};

use crate::simd::{Simd, math, vectorised};
use crate::workers::Workers;

/// A rotation's angles for the current step, which all layers share: for each row, every pair's sine and
/// then every pair's cosine. Empty until first used in a step.
#[derive(Default)]
pub struct Angles(Vec<f32>);

impl Angles {
    pub fn forget_step(&mut self) {
        self.0.clear();
    }

    /// Normalises with the given weights and epsilon, then rotates, each head of the batch's rows.
    pub fn rotate<S: Simd>(
        &mut self,
        workers: &mut Workers,
        spec: &RopeSpec,
        batch: &Batch,
        rows: &mut [f32],
        head_width: usize,
        norm: Option<(&[f32], f32)>,
    ) -> Result<()> {
        let pairs = spec.frequencies.len();
        if self.0.is_empty() {
            self.0.resize(batch.rows().len() * 2 * pairs, 0.0);
            workers.for_rows(&mut self.0, 2 * pairs, 0, |row, angles, _| {
                for pair in 0..pairs {
                    (angles[pair], angles[pairs + pair]) = spec.sin_cos(pair, batch.rows()[row].position);
                }
            })?;
        }
        let (angles, width) = (&self.0, rows.len() / batch.rows().len().max(1));
        workers.for_rows(rows, width, 0, |row, values, _| {
            let (sines, cosines) = angles[row * 2 * pairs..][..2 * pairs].split_at(pairs);
            vectorised!(S, {
                for head in values.chunks_exact_mut(head_width) {
                    if let Some((weights, epsilon)) = norm {
                        math::normalise::<S>(head, weights, epsilon);
                    }
                    rotate(head, spec.pairing, sines, cosines);
                }
            });
        })
    }
}

#[inline(always)]
pub fn rotate(head: &mut [f32], pairing: Pairing, sines: &[f32], cosines: &[f32]) {
    let angles = sines.iter().zip(cosines);
    let turn = |a: &mut f32, b: &mut f32, (sin, cos): (&f32, &f32)| {
        (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
    };
    match pairing {
        Pairing::Halves => {
            let (first, second) = head.split_at_mut(sines.len());
            for ((a, b), angle) in first.iter_mut().zip(second).zip(angles) {
                turn(a, b, angle);
            }
        }
        Pairing::Adjacent => {
            for ([a, b], angle) in head.as_chunks_mut().0.iter_mut().zip(angles) {
                turn(a, b, angle);
            }
        }
    }
}
