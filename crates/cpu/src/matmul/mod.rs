//! Projections: encode each row once, then share the outputs of all targets among the threads.

mod blocks;
mod floats;
mod input;
mod layer;
mod panel;
mod product;
mod source;
mod tile;
mod trellis;
mod weights;

use std::ops::Range;

use bytemuck::cast_slice_mut;
use ettin_ops::Result;

use self::input::PADDING;
use self::layer::Cut;
pub use self::layer::Layer;
use self::product::{Product, UNPACKED_LEN};
pub use self::source::Rows;
use self::tile::{BAND, FUSED_ROWS, TILE_ROWS};
pub use self::weights::Weights;
use crate::memory::{Arena, Disjoint, Memory};
use crate::simd::math::{self, HADAMARD_LEN};
use crate::simd::{Simd, vectorised};
use crate::workers::Workers;

/// Targets that one pass serves.
pub const MAX_TARGETS: usize = 4;
/// The most rows in a task: unpacking costs about 1% of their products, and a pass over their
/// activations fits in the second-level cache.
const TASK_ROWS: usize = 264;
/// Tasks for each thread, so that they finish close together.
const TASKS_PER_THREAD: usize = 6;

/// Output transforms that take as long as waking the threads.
const RUNS_PER_TASK: usize = 48;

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

/// Working memory that lasts between steps.
#[derive(Default)]
pub struct Scratch {
    encoded: Memory,
    /// For each task, the sums that wait for the second pass.
    waiting: Memory,
}

impl Projection<'_> {
    pub fn run<S: Simd>(&self, workers: &mut Workers, scratch: &mut Scratch) -> Result<()> {
        let encoding = self.plan_encoding::<S>();
        let encoded = scratch.encoded.scratch(self.rows * encoding.row_bytes)?;
        let padded = self.cols.next_multiple_of(PADDING);
        workers.for_rows(encoded, encoding.row_bytes, 2 * padded, |row, out, scratch| {
            self.encode::<S>(&encoding, row, out, scratch);
        })?;

        let chunks = self.rows.div_ceil(TASK_ROWS);
        // Every kernel's height divides this.
        let chunk_rows = self.rows.div_ceil(chunks.max(1)).next_multiple_of(2 * TILE_ROWS);
        let cut = self.cut(chunks, workers.threads());
        let (spans, sums_len) = (self.spans(cut), chunk_rows * HADAMARD_LEN);
        let slot_len = if cut.few_rows { self.rows * BAND } else { 0 };
        let waiting = scratch.waiting.scratch(spans * slot_len)?;
        let slots = Disjoint::new(waiting);
        workers.run(chunks * spans, sums_len + UNPACKED_LEN.max(padded), |task, scratch| {
            let first_row = task / spans * chunk_rows;
            let rows = first_row..self.rows.min(first_row + chunk_rows);
            let (index, layer, outputs) = self.locate(cut, task % spans);
            let (sums, scratch) = scratch.split_at_mut(sums_len);
            // A tall tile's spare rows are cleared too: stale denormals there would slow it.
            sums[..rows.len().next_multiple_of(4) * outputs.len()].fill(0.0);
            let (inputs, input_stride) =
                (&encoded[first_row * encoding.row_bytes + encoding.starts[index]..], encoding.row_bytes);
            let mut product =
                Product { outputs: outputs.clone(), rows: rows.len(), inputs, input_stride, sums };
            match &layer.weights.packed {
                Some(packed) => product.packed(packed, self.arena.get(&packed.span), cast_slice_mut(scratch)),
                None => product.plain::<S>(&layer.weights.matrix, scratch),
            }
            if cut.few_rows && layer.transformed().is_some() {
                // SAFETY: each task has a slot of its own.
                unsafe { slots.part(task * slot_len, slot_len) }.copy_from_slice(&sums[..slot_len]);
            } else {
                // SAFETY: each task has its own rectangle of a layer's rows and outputs.
                unsafe { layer.finish::<S>(sums, rows, outputs) };
            }
        })?;
        self.finish_waiting::<S>(workers, cut, waiting)
    }

    /// The widest tasks that are still enough for the threads.
    fn cut(&self, chunks: usize, threads: usize) -> Cut {
        let few_rows = self.rows <= FUSED_ROWS;
        let enough = |&cut: &Cut| !few_rows && chunks * self.spans(cut) >= TASKS_PER_THREAD * threads;
        let mut wide = [4 * BAND, 2 * BAND].into_iter().map(|span| Cut { span, few_rows });
        wide.find(enough).unwrap_or(Cut { span: BAND, few_rows })
    }

    fn spans(&self, cut: Cut) -> usize {
        self.layers().map(|layer| layer.spans(cut)).sum()
    }

    /// The index, layer and outputs of a span, counting through all the layers.
    fn locate(&self, cut: Cut, mut span: usize) -> (usize, &Layer<'_>, Range<usize>) {
        for (index, layer) in self.layers().enumerate() {
            if span < layer.spans(cut) {
                let (len, total) = (layer.span(cut), layer.weights.stored_shape().0.next_multiple_of(BAND));
                return (index, layer, span * len..total.min((span + 1) * len));
            }
            span -= layer.spans(cut);
        }
        unreachable!("there is a task for each span")
    }

    /// Joins the bands that wait for an output transform into runs, and finishes those.
    fn finish_waiting<S: Simd>(&self, workers: &mut Workers, cut: Cut, mut waiting: &[f32]) -> Result<()> {
        if waiting.is_empty() {
            return Ok(());
        }
        let run_len = self.rows * HADAMARD_LEN;
        for layer in self.layers() {
            let slots;
            (slots, waiting) = waiting.split_at(layer.spans(cut) * self.rows * BAND);
            let runs = if layer.transformed().is_some() { slots.len() / run_len } else { 0 };
            workers.run(runs.div_ceil(RUNS_PER_TASK), run_len, |task, sums| {
                for run in task * RUNS_PER_TASK..runs.min((task + 1) * RUNS_PER_TASK) {
                    for (index, band) in slots[run * run_len..][..run_len].chunks_exact(BAND).enumerate() {
                        let start = index % self.rows * HADAMARD_LEN + index / self.rows * BAND;
                        sums[start..][..BAND].copy_from_slice(band);
                    }
                    // SAFETY: each run belongs to one task.
                    unsafe {
                        layer.finish::<S>(sums, 0..self.rows, run * HADAMARD_LEN..(run + 1) * HADAMARD_LEN)
                    };
                }
            })?;
        }
        Ok(())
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
                    for ((out, value), scale) in transformed.iter_mut().zip(values).zip(layer.input_scales.iter())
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
}
