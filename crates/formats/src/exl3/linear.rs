//! A quantized linear layer.

use std::ops::Range;

use super::{Codebook, Scales, hadamard, tile_position, unpack_states};
use crate::Bytes;
use crate::blocks::signed_scale;

const TILE: usize = 16;
const RUN: usize = Linear::TRANSFORM_LEN;

/// The layer `y = (((x * input_scales) H) Q H) * output_scales`, where `H` transforms each run of 128
/// channels and `Q`, indexed `[input, output]`, is coded in 16x16 tiles.
#[derive(Clone, Debug)]
pub struct Linear {
    /// Outputs, without padding.
    pub rows: usize,
    /// Inputs, without padding.
    pub cols: usize,
    /// Stored outputs, a multiple of 128.
    pub padded_rows: usize,
    /// Stored inputs, a multiple of 128.
    pub padded_cols: usize,
    /// Twice the bits a weight, 2 to 16.
    pub half_bits: usize,
    /// What turns states into weights.
    pub codebook: Codebook,
    /// `[padded_cols / 16, line_tiles, 16 * half_bits]` bytes, from the first tile to the last.
    pub trellis: Bytes,
    /// Tiles from one input tile to the next: `padded_rows / 16`, or more in a slice of a layer.
    pub line_tiles: usize,
    /// `padded_cols` signed scales.
    pub input_scales: Scales,
    /// `padded_rows` signed scales.
    pub output_scales: Scales,
}

impl Linear {
    /// Channels that are transformed together, and so the multiple to which both sides are padded.
    pub const TRANSFORM_LEN: usize = 128;

    /// A layer of random bits and scales, whose weights have an RMS of roughly 1.
    pub fn random(rows: usize, cols: usize, half_bits: usize, codebook: Codebook, seed: u64) -> Self {
        let (padded_rows, padded_cols) = (rows.next_multiple_of(RUN), cols.next_multiple_of(RUN));
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut trellis = vec![0; padded_rows * padded_cols * half_bits / 16];
        rng.fill(&mut trellis);
        let trellis = trellis.into();
        let mut scales = |len| (0..len).map(|_| signed_scale(&mut rng, 1.0).to_f32()).collect();
        let (input_scales, output_scales) = (scales(padded_cols), scales(padded_rows));
        Self {
            rows,
            cols,
            padded_rows,
            padded_cols,
            half_bits,
            codebook,
            trellis,
            line_tiles: padded_rows / TILE,
            input_scales,
            output_scales,
        }
    }

    /// The bytes of the tiles from input `16 * k_tile` and outputs `16 * n_tiles`, which are adjacent.
    #[inline]
    pub fn tiles(&self, k_tile: usize, n_tiles: Range<usize>) -> &[u8] {
        &self.trellis[self.tile_offset(k_tile, n_tiles.start)..self.tile_offset(k_tile, n_tiles.end)]
    }

    #[inline]
    fn tile_offset(&self, k_tile: usize, n_tile: usize) -> usize {
        (k_tile * self.line_tiles + n_tile) * 16 * self.half_bits
    }

    pub(crate) fn stored_bytes(&self) -> usize {
        let scale_bytes = self.input_scales.bytes().len() + self.output_scales.bytes().len();
        self.padded_rows * self.padded_cols * self.half_bits / 16 + scale_bytes
    }

    /// `rows` starts a run of the transform. The rest of its last run becomes padding.
    pub(crate) fn slice_rows(&self, rows: Range<usize>) -> Self {
        let padded = rows.start..rows.end.next_multiple_of(RUN);
        let (first, last_line) = (self.tile_offset(0, padded.start / TILE), self.padded_cols / TILE - 1);
        Self {
            rows: rows.len(),
            padded_rows: padded.len(),
            trellis: self.trellis.slice(first..self.tile_offset(last_line, padded.end / TILE)),
            output_scales: self.output_scales.slice(padded),
            ..self.clone()
        }
    }

    /// The part of `Q` from input `16 * k_tile` and output `16 * n_tile`, as `[input, output]`. Exact.
    pub fn decode_tile(&self, k_tile: usize, n_tile: usize, out: &mut [f32; 256]) {
        let tile = self.tiles(k_tile, n_tile..n_tile + 1);
        for (position, state) in unpack_states(tile).into_iter().enumerate() {
            let (input, output) = tile_position(position);
            out[input * TILE + output] = self.codebook.value(state);
        }
    }

    /// The `rows` outputs for one row of `cols` inputs, computed in f32 and without a bias.
    pub fn forward(&self, x: &[f32]) -> Vec<f32> {
        assert_eq!(x.len(), self.cols);
        let mut rotated: Vec<f32> =
            x.iter().zip(self.input_scales.iter()).map(|(x, scale)| x * scale).collect();
        rotated.resize(self.padded_cols, 0.0);
        rotated.chunks_exact_mut(RUN).for_each(hadamard);

        let (mut y, mut tile) = (vec![0.0; self.padded_rows], [0.0; 256]);
        for (k_tile, inputs) in rotated.chunks_exact(TILE).enumerate() {
            for (n_tile, sums) in y.chunks_exact_mut(TILE).enumerate() {
                self.decode_tile(k_tile, n_tile, &mut tile);
                for (input, weights) in inputs.iter().zip(tile.chunks_exact(TILE)) {
                    sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += input * weight);
                }
            }
        }

        y.chunks_exact_mut(RUN).for_each(hadamard);
        y.truncate(self.rows);
        y.iter_mut().zip(self.output_scales.iter()).for_each(|(y, scale)| *y *= scale);
        y
    }

    /// One 128x128 square of `Q H`, as `[input, output]`.
    fn half_rotated_square(&self, k_run: usize, n_run: usize) -> [[f32; RUN]; RUN] {
        const TILES: usize = RUN / TILE;
        let (mut square, mut tile) = ([[0.0; RUN]; RUN], [0.0; 256]);
        for (k, lines) in square.chunks_exact_mut(TILE).enumerate() {
            for n in 0..TILES {
                self.decode_tile(k_run * TILES + k, n_run * TILES + n, &mut tile);
                for (line, weights) in lines.iter_mut().zip(tile.chunks_exact(TILE)) {
                    line[n * TILE..][..TILE].copy_from_slice(weights);
                }
            }
        }
        square.iter_mut().for_each(|line| hadamard(line));
        square
    }

    /// Writes the weights of output `row` that its square at `k_run` determines.
    fn finish_row(&self, square: &[[f32; RUN]; RUN], k_run: usize, row: usize, out: &mut [f32]) {
        let mut weights: [f32; RUN] = std::array::from_fn(|input| square[input][row % RUN]);
        hadamard(&mut weights);
        let (start, output_scale) = (k_run * RUN, self.output_scales.get(row));
        let input_scales = self.input_scales.iter_from(start);
        for ((out, weight), scale) in out[start..].iter_mut().zip(weights).zip(input_scales) {
            *out = weight * scale * output_scale;
        }
    }

    pub(crate) fn decode_row(&self, row: usize, out: &mut [f32]) {
        for k_run in 0..self.cols.div_ceil(RUN) {
            self.finish_row(&self.half_rotated_square(k_run, row / RUN), k_run, row, out);
        }
    }

    pub(crate) fn to_f32(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.rows * self.cols];
        for (n_run, rows) in values.chunks_mut(RUN * self.cols).enumerate() {
            for k_run in 0..self.cols.div_ceil(RUN) {
                let square = self.half_rotated_square(k_run, n_run);
                for (row, out) in rows.chunks_exact_mut(self.cols).enumerate() {
                    self.finish_row(&square, k_run, n_run * RUN + row, out);
                }
            }
        }
        values
    }
}
