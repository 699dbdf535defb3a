//! Causal depthwise convolutions. A strip of channels keeps its history as a ring of rows.

use ettin_ops::{Batch, Convolve, Result};

use super::States;
use crate::buffers::Buffers;
use crate::memory::Disjoint;
use crate::simd::{Simd, math, vectorised};
use crate::workers::Workers;

/// Channels in a task. Its taps and history stay in the first-level cache.
const STRIP: usize = 512;

impl States {
    pub fn convolve<S: Simd>(
        &mut self,
        workers: &mut Workers,
        inputs: &Buffers,
        batch: &Batch,
        op: &Convolve,
        rows: &mut [f32],
    ) -> Result<()> {
        let (width, rows) = (inputs.width(op.rows), Disjoint::new(rows));
        let (slot_len, slots) = self.slots(op.history);
        let (span, strips) = (slot_len / width, width.div_ceil(STRIP));
        let weights = inputs.vector(op.weights);
        let (earlier_taps, own_tap) = weights.split_at(weights.len() - width);
        workers.run(batch.runs().len() * strips, STRIP, |task, sums| {
            let (run, start) = (&batch.runs()[task / strips], task % strips * STRIP);
            let len = STRIP.min(width - start);
            // SAFETY: no two runs share a slot, and a task has one strip of one run.
            let history = unsafe { slots.part(run.slot * slot_len + start * span, len * span) };
            if run.cached_len == 0 {
                history.fill(0.0);
            }
            let (sums, rows) = (&mut sums[..len], &rows);
            vectorised!(
                S,
                for (row, token) in run.rows.clone().zip(run.cached_len..) {
                    // SAFETY: as above.
                    let values = unsafe { rows.part(row * width + start, len) };
                    for ((sum, value), weight) in sums.iter_mut().zip(&*values).zip(&own_tap[start..]) {
                        *sum = value * weight;
                    }
                    for (tap, weights) in earlier_taps.chunks_exact(width).enumerate() {
                        let earlier = &history[(token + tap * op.dilation) % span * len..][..len];
                        for ((sum, value), weight) in sums.iter_mut().zip(earlier).zip(&weights[start..]) {
                            *sum = value.mul_add(*weight, *sum);
                        }
                    }
                    if span > 0 {
                        history[token % span * len..][..len].copy_from_slice(values);
                    }
                    math::silu::<S>(sums, 1.0, values);
                }
            );
        })
    }
}
