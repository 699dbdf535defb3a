//! The one product behind scores and results: rows of f32 times the lines of a tile.
//!
//! Each result is a chain of fused multiply-adds in the order of the lines, so tiling never changes its bits.

use std::ops::Range;

use super::plane::{Block, Plane, SIDE, Tile};
use crate::simd::{Floats, Ints, LANES, Simd, VECTOR_BYTES, array, array_mut, prefetch, unroll, vectorised};

/// Rows that share each load of a line.
const TILE_ROWS: usize = 6;

#[derive(Clone, Copy)]
pub struct Lines<'a> {
    bytes: &'a [u8],
    line_bytes: usize,
    halves: bool,
}

impl<'a> Lines<'a> {
    pub fn floats(bytes: &'a [u8], stride: usize) -> Self {
        Self { bytes, line_bytes: 4 * stride, halves: false }
    }

    pub fn halves(bytes: &'a [u8], stride: usize) -> Self {
        Self { bytes, line_bytes: 2 * stride, halves: true }
    }
}

/// The block that comes next, which products fetch at an even pace while they work on the one before.
pub struct Ahead {
    /// Each starts two cache lines.
    addresses: [*const u8; Self::CAPACITY],
    /// In units of [`Self::ONE`].
    at: usize,
    end: usize,
    pace: usize,
}

impl Ahead {
    const CAPACITY: usize = 512;
    const ONE: usize = 1 << 12;

    pub fn new() -> Self {
        Self { addresses: [std::ptr::null(); Self::CAPACITY], at: 0, end: 0, pace: 0 }
    }

    /// Spreads `block` of each plane over products of `rows` rows with `lines` lines in all.
    pub fn aim<'a>(
        &mut self,
        planes: impl Iterator<Item = &'a Plane>,
        block: &Block,
        rows: usize,
        lines: usize,
    ) {
        let mut len = 0;
        for plane in planes {
            for piece in block.pieces() {
                let (bytes, room) = (plane.layout.bytes(piece), &mut self.addresses[len..]);
                let count = bytes.len().div_ceil(2 * VECTOR_BYTES).min(room.len());
                let start = plane.memory.as_ptr().wrapping_add(bytes.start);
                for (index, address) in room[..count].iter_mut().enumerate() {
                    *address = start.wrapping_add(index * 2 * VECTOR_BYTES);
                }
                len += count;
            }
        }
        (self.at, self.end) = (0, len * Self::ONE);
        self.pace = self.end.div_ceil(rows.div_ceil(TILE_ROWS) * lines).min(Self::ONE);
    }
}

/// Writes each query's products with a tile's keys to a line of `scores`.
pub fn score<S: Simd>(
    keys: &Plane,
    tile: &Tile,
    queries: &[f32],
    scores: &mut [f32],
    scratch: &mut [f32],
    ahead: &mut Ahead,
) {
    let width = keys.layout.entry.width;
    for first_channel in (0..width).step_by(SIDE) {
        Product {
            factors: &queries[first_channel..],
            factor_stride: width,
            rows: tile.rows,
            lines: keys.by_channel::<S>(tile, first_channel, scratch),
            depth: 0..SIDE.min(width - first_channel),
            columns: tile.entries.clone(),
            out: scores,
            out_stride: SIDE,
            accumulate: first_channel > 0,
        }
        .run::<S>(ahead);
    }
}

pub struct Product<'a> {
    /// Each row starts with the factor of line 0.
    pub factors: &'a [f32],
    pub factor_stride: usize,
    pub rows: usize,
    pub lines: Lines<'a>,
    /// The lines that count.
    pub depth: Range<usize>,
    /// The columns wanted. They are widened to whole vectors.
    pub columns: Range<usize>,
    pub out: &'a mut [f32],
    pub out_stride: usize,
    /// Whether to add to `out`.
    pub accumulate: bool,
}

impl Product<'_> {
    pub fn run<S: Simd>(mut self, ahead: &mut Ahead) {
        // Tiles of nearly equal height: a last one of a single row would run at a third of the speed.
        let tiles = self.rows.div_ceil(TILE_ROWS);
        let (height, taller) = (self.rows / tiles, self.rows % tiles);
        let split = taller * (height + 1);
        for (rows, height) in [(0..split, height + 1), (split..self.rows, height)] {
            match self.lines.halves {
                _ if rows.is_empty() => {}
                true => self.tiles_of::<S, true>(rows, height, ahead),
                false => self.tiles_of::<S, false>(rows, height, ahead),
            }
        }
    }

    fn tiles_of<S: Simd, const HALVES: bool>(
        &mut self,
        rows: Range<usize>,
        height: usize,
        ahead: &mut Ahead,
    ) {
        match height {
            _ if const { !S::SPECIALISES } => self.tiles::<S, HALVES, 1>(rows, ahead),
            1 => self.tiles::<S, HALVES, 1>(rows, ahead),
            2 => self.tiles::<S, HALVES, 2>(rows, ahead),
            3 => self.tiles::<S, HALVES, 3>(rows, ahead),
            4 => self.tiles::<S, HALVES, 4>(rows, ahead),
            5 => self.tiles::<S, HALVES, 5>(rows, ahead),
            _ => self.tiles::<S, HALVES, TILE_ROWS>(rows, ahead),
        }
    }

    fn tiles<S: Simd, const HALVES: bool, const R: usize>(&mut self, rows: Range<usize>, ahead: &mut Ahead) {
        vectorised!(S, {
            let (first, end) = (self.columns.start / LANES, self.columns.end.div_ceil(LANES));
            for row in rows.step_by(R) {
                let mut vector = first;
                while vector < end {
                    let ahead = (vector == first && ahead.at < ahead.end).then_some(&mut *ahead);
                    vector += if const { S::REGISTERS >= 4 * R + 4 } && end - vector >= 4 {
                        self.tile::<S, HALVES, R, 4>(row, vector, ahead)
                    } else if const { S::REGISTERS >= 2 * R + 2 } && end - vector >= 2 {
                        self.tile::<S, HALVES, R, 2>(row, vector, ahead)
                    } else {
                        self.tile::<S, HALVES, R, 1>(row, vector, ahead)
                    };
                }
            }
        })
    }

    /// Does `R` rows by `V` vectors of columns, and returns `V`.
    #[inline(always)]
    fn tile<S: Simd, const HALVES: bool, const R: usize, const V: usize>(
        &mut self,
        first_row: usize,
        first_vector: usize,
        ahead: Option<&mut Ahead>,
    ) -> usize {
        let (Lines { bytes, line_bytes, .. }, depth) = (self.lines, self.depth.len());
        let vector_bytes = if HALVES { VECTOR_BYTES / 2 } else { VECTOR_BYTES };
        let bytes = &bytes[self.depth.start * line_bytes + first_vector * vector_bytes..];
        assert!(depth > 0 && (depth - 1) * line_bytes + V * vector_bytes <= bytes.len());
        let (out, out_stride) =
            (&mut self.out[first_row * self.out_stride + first_vector * LANES..], self.out_stride);
        let (mut factors, mut sums) = ([self.factors; R], [[S::F::splat(0.0); V]; R]);
        unroll!(row in R => factors[row] = &self.factors[(first_row + row) * self.factor_stride + self.depth.start..][..depth]);
        if self.accumulate {
            unroll!(row in R => {
                let out = &out[row * out_stride..][..V * LANES];
                unroll!(vector in V => sums[row][vector] = S::F::load(array(out, vector * LANES)));
            });
        }
        let mut index = 0;
        if let Some(ahead) = ahead {
            let (mut at, end, pace) = (ahead.at, ahead.end, ahead.pace);
            while index < depth && at < end {
                let address = ahead.addresses[at / Ahead::ONE % Ahead::CAPACITY];
                unroll!(line in 2 => prefetch(address.wrapping_add(line * VECTOR_BYTES)));
                // SAFETY: by the assertion, `V` vectors lie inside each of the first `depth` lines.
                let line =
                    unsafe { bytes.get_unchecked(index * line_bytes..).get_unchecked(..V * vector_bytes) };
                add_line::<S, HALVES, R, V>(&mut sums, &factors, index, line);
                (index, at) = (index + 1, at + pace);
            }
            ahead.at = at;
        }
        for index in index..depth {
            // SAFETY: as above.
            let line = unsafe { bytes.get_unchecked(index * line_bytes..).get_unchecked(..V * vector_bytes) };
            add_line::<S, HALVES, R, V>(&mut sums, &factors, index, line);
        }
        unroll!(row in R => {
            let out = &mut out[row * out_stride..][..V * LANES];
            unroll!(vector in V => sums[row][vector].store(array_mut(out, vector * LANES)));
        });
        V
    }
}

#[inline(always)]
fn add_line<S: Simd, const HALVES: bool, const R: usize, const V: usize>(
    sums: &mut [[S::F; V]; R],
    factors: &[&[f32]; R],
    index: usize,
    line: &[u8],
) {
    let mut columns = [S::F::splat(0.0); V];
    unroll!(vector in V => columns[vector] = if HALVES {
        S::F::load_f16(array(line, vector * VECTOR_BYTES / 2))
    } else {
        S::from_bits(S::I::load(array(line, vector * VECTOR_BYTES)))
    });
    unroll!(row in R => {
        let factor = S::F::splat(factors[row][index]);
        unroll!(vector in V => sums[row][vector] = columns[vector].mul_add(factor, sums[row][vector]));
    });
}
