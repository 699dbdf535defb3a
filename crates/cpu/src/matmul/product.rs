//! One task of a projection: some outputs of one matrix, for some rows.

use std::ops::Range;

use ettin_formats::Matrix;

use super::tile::{BAND, Tile, Tiling};
use super::weights::Packed;
use crate::simd::{Simd, VECTOR_BYTES, math, prefetch, vectorised};

/// Unpacked weights that stay in the first-level cache beside a tile's activations.
const UNPACKED_BYTES: usize = 20 << 10;
/// Working values that hold those, or any one block.
pub const UNPACKED_LEN: usize = 8 << 10;

pub struct Product<'a> {
    /// Whole bands.
    pub outputs: Range<usize>,
    pub rows: usize,
    /// Encoded activations, from the first row.
    pub inputs: &'a [u8],
    pub input_stride: usize,
    /// `[rows, outputs]` zeros, and spare rows for a tall tile.
    pub sums: &'a mut [f32],
}

impl Product<'_> {
    /// Multiplies by the packed matrix whose bytes are `data`.
    pub fn packed(&mut self, Packed { kernel, blocks, .. }: &Packed, data: &[u8], scratch: &mut [u8]) {
        let (stored, unpacked) = (&kernel.stored, &kernel.unpacked);
        let band_bytes = blocks * stored.bytes;
        let data = &data[self.outputs.start / BAND * band_bytes..self.outputs.end / BAND * band_bytes];
        if kernel.fuses(self.rows) {
            for (band, weights) in data.chunks_exact(band_bytes).enumerate() {
                self.tiles(stored, weights, band, 0, &[]);
            }
            return;
        }
        let expanded_bytes = stored.cols / unpacked.cols * unpacked.bytes;
        let pass_blocks = blocks.div_ceil(blocks.div_ceil((UNPACKED_BYTES / expanded_bytes).max(1)));
        let bands = self.outputs.len() / BAND;
        // Bands are the inner loop, so that they share a pass's activations in the second-level cache.
        let mut stretches = (0..*blocks)
            .step_by(pass_blocks)
            .flat_map(|first| {
                let bytes = first * stored.bytes..(first + pass_blocks).min(*blocks) * stored.bytes;
                (0..bands).map(move |band| (band, first, &data[band * band_bytes..][bytes.clone()]))
            })
            .peekable();
        while let Some((band, first, weights)) = stretches.next() {
            let expanded = &mut scratch[..weights.len() / stored.bytes * expanded_bytes];
            (kernel.unpack)(weights, expanded);
            let next = stretches.peek().map_or(&[][..], |&(_, _, weights)| weights);
            self.tiles(unpacked, expanded, band, first * stored.input_bytes, next);
        }
    }

    /// Runs all rows over a stretch of one band, while fetching `next` a little at a time.
    fn tiles(&mut self, tiling: &Tiling, weights: &[u8], band: usize, input_start: usize, next: &[u8]) {
        let (input_stride, sums_stride) = (self.input_stride, self.outputs.len());
        let lines_per_row = next.len().div_ceil(VECTOR_BYTES * self.rows);
        let mut lines = next.chunks(VECTOR_BYTES);
        let mut row = 0;
        while row < self.rows {
            let (height, kernel) = tiling.kernel(self.rows - row);
            lines.by_ref().take(lines_per_row * height).for_each(|line| prefetch(line.as_ptr()));
            let inputs = &self.inputs[row * input_stride + input_start..];
            let sums = &mut self.sums[row * sums_stride + band * BAND..];
            kernel(&mut Tile { weights, inputs, input_stride, rows: self.rows - row, sums, sums_stride });
            row += height;
        }
    }

    /// Multiplies f32 activations by a matrix as its format's plain decoder gives it.
    pub fn plain<S: Simd>(&mut self, matrix: &Matrix, scratch: &mut [f32]) {
        let (outputs, inputs) = (self.outputs.clone(), bytemuck::cast_slice::<u8, f32>(self.inputs));
        let (rows, input_stride, sums) = (self.rows, self.input_stride / 4, &mut *self.sums);
        vectorised!(S, {
            if let Matrix::Exl3(layer) = matrix {
                let mut tile = [0.0; 256];
                for output in outputs.clone().step_by(16) {
                    for input in (0..layer.padded_cols).step_by(16) {
                        layer.decode_tile(input / 16, output / 16, &mut tile);
                        for row in 0..rows {
                            let sums = &mut sums[row * outputs.len() + output - outputs.start..][..16];
                            for (value, weights) in
                                inputs[row * input_stride + input..].iter().zip(tile.chunks(16))
                            {
                                sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += value * weight);
                            }
                        }
                    }
                }
                return;
            }
            let weights = &mut scratch[..matrix.cols()];
            for output in outputs.start..outputs.end.min(matrix.rows()) {
                matrix.decode_row(output, weights);
                for row in 0..rows {
                    let values = &inputs[row * input_stride..][..weights.len()];
                    sums[row * outputs.len() + output - outputs.start] = math::dot::<S>(values, weights);
                }
            }
        })
    }
}
