//! One target of a projection, and the step from its sums to its outputs.

use std::ops::Range;

use ettin_formats::Matrix;
use ettin_formats::exl3::Linear;

use super::{Weights, trellis};
use crate::memory::Disjoint;
use crate::simd::math::{self, HADAMARD_LEN};
use crate::simd::{Simd, vectorised};

/// One linear layer and its output rows.
pub struct Layer<'a> {
    pub weights: &'a Weights,
    pub bias: Option<&'a [f32]>,
    pub output: Disjoint<'a, f32>,
    pub accumulate: bool,
}

/// How a projection's outputs are cut into tasks.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub span: usize,
    /// Then a task is one band even under an output transform, which a second pass applies. Whole
    /// runs would leave most of sixteen cores idle on a narrow layer.
    pub few_rows: bool,
}

impl Layer<'_> {
    pub(super) fn transformed(&self) -> Option<&Linear> {
        if let Matrix::Exl3(layer) = &self.weights.matrix { Some(layer) } else { None }
    }

    /// Outputs in a task. With many rows, a task also does the output transform, so it needs a whole run.
    pub(super) fn span(&self, cut: Cut) -> usize {
        if self.transformed().is_some() && !cut.few_rows { HADAMARD_LEN } else { cut.span }
    }

    pub(super) fn spans(&self, cut: Cut) -> usize {
        self.weights.stored_shape().0.div_ceil(self.span(cut))
    }

    /// Writes the results of `sums`, which are `[rows, outputs]`.
    ///
    /// # Safety
    /// No other thread may be finishing any of these rows' outputs.
    pub(super) unsafe fn finish<S: Simd>(&self, sums: &mut [f32], rows: Range<usize>, outputs: Range<usize>) {
        let (span, width) = (outputs.len(), self.weights.matrix.rows());
        let outputs = outputs.start.min(width)..outputs.end.min(width);
        vectorised!(S, {
            for (row, sums) in rows.zip(sums.chunks_exact_mut(span)) {
                // SAFETY: the caller has this rectangle to itself.
                let out = unsafe { self.output.part(row * width + outputs.start, outputs.len()) };
                self.finish_row::<S>(sums, outputs.clone(), out);
            }
        })
    }

    /// Turns one row's sums into its `outputs`.
    #[inline(always)]
    fn finish_row<S: Simd>(&self, sums: &mut [f32], outputs: Range<usize>, out: &mut [f32]) {
        if let Some(layer) = self.transformed() {
            if self.weights.packed.is_some() {
                sums.as_chunks_mut().0.iter_mut().for_each(trellis::order_outputs);
            }
            math::hadamard::<S>(sums.first_chunk_mut().expect("a task is one run of the transform"));
            sums.iter_mut()
                .zip(layer.output_scales.iter_from(outputs.start))
                .for_each(|(sum, scale)| *sum *= scale);
        }
        if let Some(bias) = self.bias {
            sums.iter_mut().zip(&bias[outputs]).for_each(|(sum, bias)| *sum += bias);
        }
        if self.accumulate {
            out.iter_mut().zip(sums).for_each(|(out, sum)| *out += *sum);
        } else {
            out.copy_from_slice(&sums[..out.len()]);
        }
    }
}
