//! One matrix applied to some rows: its inputs, and the step from its sums to its outputs.

use std::ops::Range;

use ettin_ops::Vector;

use super::{Rows, Store, trellis};
use crate::memory::Disjoint;
use crate::simd::math::{self, HADAMARD_LEN};
use crate::simd::{Floats, LANES, Simd, vectorised};

/// Which rows of the source a job reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Places {
    Even {
        first: usize,
        step: usize,
    },
    /// Those in [`Pass::listed`], from this place.
    Listed {
        first: usize,
    },
}

/// Where a job's rows go.
#[derive(Clone, Copy)]
pub struct Destination {
    /// One of [`Pass::outputs`].
    pub output: usize,
    /// Where the first row starts in it.
    pub first: usize,
    pub stride: usize,
    pub accumulate: bool,
}

/// The jobs of a pass must not write the same values.
#[derive(Clone, Copy)]
pub struct Job {
    /// A place in [`Store::all`].
    pub weights: usize,
    pub bias: Option<Vector>,
    pub rows: usize,
    pub sources: Places,
    pub to: Destination,
}

/// What the indices of jobs refer to.
pub struct Pass<'a> {
    pub store: &'a Store,
    pub source: Rows<'a>,
    pub listed: &'a [usize],
    pub vectors: &'a [Vec<f32>],
    pub outputs: &'a [Disjoint<'a, f32>],
}

#[inline(always)]
fn scale_by_halves<S: Simd>(values: &mut [f32], scales: &[u8]) {
    for (values, scales) in values.as_chunks_mut::<LANES>().0.iter_mut().zip(scales.as_chunks().0) {
        (S::F::load(values) * S::F::load_f16(scales)).store(values);
    }
}

impl Pass<'_> {
    /// Encodes one of a job's rows. `values` has room for it with its padding.
    pub(super) fn encode<S: Simd>(&self, job: &Job, row: usize, values: &mut [f32], out: &mut [u8]) {
        let weights = &self.store.all[job.weights];
        let place = match job.sources {
            Places::Even { first, step } => first + row * step,
            Places::Listed { first } => self.listed[first + row],
        };
        vectorised!(S, {
            self.source.compute::<S>(place, values);
            if let Some(transform) = &weights.transform {
                scale_by_halves::<S>(values, self.store.arena.get(&transform.input_scales));
                for run in values.as_chunks_mut().0 {
                    math::hadamard::<S>(run);
                }
            }
            weights.form().encode::<S>(values, out);
        })
    }

    /// Writes the results of `sums`, which are `[rows, outputs]`, and one whole run under a transform.
    ///
    /// # Safety
    /// No other thread may be finishing any of these rows' outputs.
    pub(super) unsafe fn finish<S: Simd>(
        &self,
        job: &Job,
        sums: &mut [f32],
        rows: Range<usize>,
        outputs: Range<usize>,
    ) {
        let (weights, to) = (&self.store.all[job.weights], job.to);
        let (span, outputs) =
            (outputs.len(), outputs.start.min(weights.outputs)..outputs.end.min(weights.outputs));
        vectorised!(
            S,
            for (row, sums) in rows.zip(sums.chunks_exact_mut(span)) {
                if let Some(transform) = &weights.transform {
                    if weights.packed.is_some() {
                        sums.as_chunks_mut().0.iter_mut().for_each(trellis::order_outputs);
                    }
                    math::hadamard::<S>(
                        sums.first_chunk_mut::<HADAMARD_LEN>().expect("the sums are one run"),
                    );
                    scale_by_halves::<S>(
                        sums,
                        &self.store.arena.get(&transform.output_scales)[2 * outputs.start..],
                    );
                }
                if let Some(bias) = job.bias {
                    sums.iter_mut()
                        .zip(&self.vectors[bias.0][outputs.clone()])
                        .for_each(|(sum, bias)| *sum += bias);
                }
                // SAFETY: the caller has this rectangle to itself.
                let out = unsafe {
                    self.outputs[to.output].part(to.first + row * to.stride + outputs.start, outputs.len())
                };
                if to.accumulate {
                    out.iter_mut().zip(sums).for_each(|(out, sum)| *out += *sum);
                } else {
                    out.copy_from_slice(&sums[..out.len()]);
                }
            }
        )
    }
}
