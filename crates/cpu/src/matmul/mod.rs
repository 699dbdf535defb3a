//! Projections: encode each row once, then share the outputs of all targets among the threads.

mod blocks;
mod floats;
mod input;
mod panel;
mod product;
mod tile;
mod trellis;
mod weights;

use std::ops::Range;

use ettin_formats::Matrix;
use ettin_formats::exl3::Linear;
use ettin_ops::Result;

use self::input::PADDING;
use self::product::{Product, UNPACKED_LEN};
use self::tile::{BAND, FUSED_ROWS, TILE_ROWS};
pub use self::weights::Weights;
use crate::memory::{Arena, Disjoint, Memory};
use crate::simd::math::{self, HADAMARD_LEN};
use crate::simd::{Floats, LANES, Simd, vectorised};
use crate::workers::Workers;

/// Targets that one pass serves.
pub const MAX_TARGETS: usize = 4;
/// The most rows in a task: unpacking costs about 1% of their products, and a pass over their
/// activations fits in the second-level cache.
const TASK_ROWS: usize = 264;
/// Tasks for each thread, so that they finish close together.
const TASKS_PER_THREAD: usize = 6;

/// The rows to project.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    Plain(&'a [f32]),
    Normed { rows: &'a [f32], weights: &'a [f32], epsilon: f32 },
    Gated { gate: &'a [f32], up: &'a [f32] },
}

/// One linear layer and its output rows.
pub struct Layer<'a> {
    pub weights: &'a Weights,
    pub bias: Option<&'a [f32]>,
    pub output: Disjoint<'a, f32>,
    pub accumulate: bool,
}

pub struct Projection<'a> {
    pub source: Rows<'a>,
    pub rows: usize,
    pub cols: usize,
    pub layers: [Option<Layer<'a>>; MAX_TARGETS],
    pub arena: &'a Arena,
}

/// Where each layer's activations lie in an encoded row.
#[derive(Default)]
struct Encoding {
    starts: [usize; MAX_TARGETS],
    /// Whether an earlier layer has the same ones.
    shared: [bool; MAX_TARGETS],
    row_bytes: usize,
}

impl Layer<'_> {
    fn transformed(&self) -> Option<&Linear> {
        if let Matrix::Exl3(layer) = &self.weights.matrix { Some(layer) } else { None }
    }

    /// Outputs in a task, given a preference. The output transform needs whole runs.
    fn span(&self, preferred: usize) -> usize {
        if self.transformed().is_some() { HADAMARD_LEN } else { preferred }
    }

    fn spans(&self, preferred: usize) -> usize {
        self.weights.stored_shape().0.div_ceil(self.span(preferred))
    }

    /// Turns one row's sums into its `outputs`.
    #[inline(always)]
    fn finish<S: Simd>(&self, sums: &mut [f32], outputs: Range<usize>, out: &mut [f32]) {
        if let Some(layer) = self.transformed() {
            if self.weights.packed.is_some() {
                sums.as_chunks_mut().0.iter_mut().for_each(trellis::order_outputs);
            }
            math::hadamard::<S>(sums.first_chunk_mut().expect("a task is one run of the transform"));
            sums.iter_mut().zip(&layer.output_scales[outputs.clone()]).for_each(|(sum, scale)| *sum *= scale);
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

impl Rows<'_> {
    /// Computes the values at `range` of the source into the start of `out`, which is padded.
    #[inline(always)]
    fn compute<S: Simd>(self, range: Range<usize>, out: &mut [f32]) {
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

impl Projection<'_> {
    /// `encoded` is working memory.
    pub fn run<S: Simd>(&self, workers: &mut Workers, encoded: &mut Memory) -> Result<()> {
        let encoding = self.plan_encoding::<S>();
        let encoded = encoded.scratch(self.rows * encoding.row_bytes)?;
        let padded = self.cols.next_multiple_of(PADDING);
        workers.for_rows(encoded, encoding.row_bytes, 2 * padded, |row, out, scratch| {
            self.encode::<S>(&encoding, row, out, scratch);
        })?;

        let chunks = self.rows.div_ceil(TASK_ROWS);
        // Every kernel's height divides this.
        let chunk_rows = self.rows.div_ceil(chunks.max(1)).next_multiple_of(2 * TILE_ROWS);
        let spans = |preferred| self.layers().map(|layer| layer.spans(preferred)).sum::<usize>();
        let enough = |&span: &usize| {
            self.rows > FUSED_ROWS && chunks * spans(span) >= TASKS_PER_THREAD * workers.threads()
        };
        let preferred = [4 * BAND, 2 * BAND].into_iter().find(enough).unwrap_or(BAND);
        let (spans, sums_len) = (spans(preferred), chunk_rows * HADAMARD_LEN);
        workers.run(chunks * spans, sums_len + UNPACKED_LEN.max(padded), |task, scratch| {
            let first_row = task / spans * chunk_rows;
            let rows = first_row..self.rows.min(first_row + chunk_rows);
            let mut span = task % spans;
            for (layer, start) in self.layers().zip(encoding.starts) {
                if span < layer.spans(preferred) {
                    let (len, total) =
                        (layer.span(preferred), layer.weights.stored_shape().0.next_multiple_of(BAND));
                    let outputs = span * len..total.min((span + 1) * len);
                    let (sums, scratch) = scratch.split_at_mut(sums_len);
                    let inputs = &encoded[first_row * encoding.row_bytes + start..];
                    let product =
                        Product { outputs, rows: rows.len(), inputs, input_stride: encoding.row_bytes, sums };
                    return self.multiply::<S>(layer, product, rows, scratch);
                }
                span -= layer.spans(preferred);
            }
        })
    }

    fn layers(&self) -> impl Iterator<Item = &Layer<'_>> {
        self.layers.iter().flatten()
    }

    fn plan_encoding<S: Simd>(&self) -> Encoding {
        let mut encoding = Encoding::default();
        for (index, layer) in self.layers().enumerate() {
            let form = layer.weights.form();
            // Each EXL3 layer has input scales of its own.
            let alike = |other: &Layer| {
                other.weights.form() == form && other.transformed().or(layer.transformed()).is_none()
            };
            if let Some(earlier) = self.layers().take(index).position(alike) {
                (encoding.starts[index], encoding.shared[index]) = (encoding.starts[earlier], true);
            } else {
                encoding.starts[index] = encoding.row_bytes;
                encoding.row_bytes += form.row_bytes::<S>(self.cols);
            }
        }
        encoding
    }

    fn encode<S: Simd>(&self, encoding: &Encoding, row: usize, out: &mut [u8], scratch: &mut [f32]) {
        vectorised!(S, {
            let (values, transformed) = scratch.split_at_mut(scratch.len() / 2);
            self.source.compute::<S>(row * self.cols..(row + 1) * self.cols, values);
            for (index, layer) in self.layers().enumerate().filter(|(index, _)| !encoding.shared[*index]) {
                let mut values = &*values;
                if let Some(layer) = layer.transformed() {
                    for ((out, value), scale) in transformed.iter_mut().zip(values).zip(&*layer.input_scales)
                    {
                        *out = value * scale;
                    }
                    for run in transformed.as_chunks_mut().0 {
                        math::hadamard::<S>(run);
                    }
                    values = transformed;
                }
                layer.weights.form().encode::<S>(values, &mut out[encoding.starts[index]..]);
            }
        })
    }

    fn multiply<S: Simd>(
        &self,
        layer: &Layer,
        mut product: Product,
        rows: Range<usize>,
        scratch: &mut [f32],
    ) {
        let (span, width) = (product.outputs.len(), layer.weights.matrix.rows());
        // A tall tile's spare rows are cleared too: stale denormals there would slow it.
        product.sums[..rows.len().next_multiple_of(4) * span].fill(0.0);
        match &layer.weights.packed {
            Some(packed) => {
                product.packed(packed, self.arena.get(&packed.span), bytemuck::cast_slice_mut(scratch))
            }
            None => product.plain::<S>(&layer.weights.matrix, scratch),
        }
        let outputs = product.outputs.start.min(width)..product.outputs.end.min(width);
        vectorised!(S, {
            for (row, sums) in rows.zip(product.sums.chunks_exact_mut(span)) {
                // SAFETY: each task has its own rectangle of a layer's rows and outputs.
                let out = unsafe { layer.output.part(row * width + outputs.start, outputs.len()) };
                layer.finish::<S>(sums, outputs.clone(), out);
            }
        })
    }
}
