//! The one product behind scores and results: rows of f32 times the lines of a tile.
//!
//! Each result is a chain of fused multiply-adds in the order of the lines, so tiling never changes its bits.

use std::marker::PhantomData;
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
        let Self { factor_stride, lines: Lines { line_bytes, .. }, out_stride, accumulate, .. } = *self;
        let vector_bytes = if HALVES { VECTOR_BYTES / 2 } else { VECTOR_BYTES };
        let (first, end) = (self.columns.start / LANES, self.columns.end.div_ceil(LANES));
        let depth = self.depth.len();
        let (factors, bytes) =
            (&self.factors[self.depth.start..], &self.lines.bytes[self.depth.start * line_bytes..]);
        assert!(depth > 0 && !rows.is_empty() && rows.len().is_multiple_of(R));
        assert!((rows.end - 1) * factor_stride + depth <= factors.len());
        assert!((depth - 1) * line_bytes + end * vector_bytes <= bytes.len());
        assert!((rows.end - 1) * out_stride + end * LANES <= self.out.len());
        let out = &mut *self.out;
        vectorised!(S, {
            for row in rows.step_by(R) {
                let mut vector = first;
                while vector < end {
                    let ahead = (vector == first).then_some(&mut *ahead);
                    // SAFETY: by the assertions, every row, line and column lies inside its slice.
                    vector += unsafe {
                        let kernel = Kernel::<S, HALVES, R> {
                            factors: factors.get_unchecked(row * factor_stride..),
                            factor_stride,
                            bytes: bytes.get_unchecked(vector * vector_bytes..),
                            line_bytes,
                            depth,
                            out_stride,
                            accumulate,
                            simd: PhantomData,
                        };
                        let out = out.get_unchecked_mut(row * out_stride + vector * LANES..);
                        if const { S::REGISTERS >= 4 * R + 4 } && end - vector >= 4 {
                            kernel.run::<4>(out, ahead)
                        } else if const { S::REGISTERS >= 2 * R + 2 } && end - vector >= 2 {
                            kernel.run::<2>(out, ahead)
                        } else {
                            kernel.run::<1>(out, ahead)
                        }
                    };
                }
            }
        })
    }
}

/// `R` rows of a product, from some column on. A tile is too short to check its bounds each time.
struct Kernel<'a, S, const HALVES: bool, const R: usize> {
    factors: &'a [f32],
    factor_stride: usize,
    bytes: &'a [u8],
    line_bytes: usize,
    depth: usize,
    out_stride: usize,
    accumulate: bool,
    simd: PhantomData<S>,
}

impl<S: Simd, const HALVES: bool, const R: usize> Kernel<'_, S, HALVES, R> {
    /// Does `V` vectors of columns, and returns `V`.
    ///
    /// # Safety
    /// Each row must have `depth` factors and `V` vectors of `out`, and each line `V` vectors.
    #[inline(always)]
    unsafe fn run<const V: usize>(&self, out: &mut [f32], ahead: Option<&mut Ahead>) -> usize {
        let mut sums = [[S::F::splat(0.0); V]; R];
        // SAFETY: the caller vouches for every access.
        unsafe {
            if self.accumulate {
                unroll!(row in R => {
                    let out = out.get_unchecked(row * self.out_stride..).get_unchecked(..V * LANES);
                    unroll!(vector in V => sums[row][vector] = S::F::load(array(out, vector * LANES)));
                });
            }
            let mut index = 0;
            if let Some(ahead) = ahead {
                let (mut at, end, pace) = (ahead.at, ahead.end, ahead.pace);
                while index < self.depth && at < end {
                    let address = ahead.addresses[at / Ahead::ONE % Ahead::CAPACITY];
                    unroll!(line in 2 => prefetch(address.wrapping_add(line * VECTOR_BYTES)));
                    self.add_line(&mut sums, index);
                    (index, at) = (index + 1, at + pace);
                }
                ahead.at = at;
            }
            for index in index..self.depth {
                self.add_line(&mut sums, index);
            }
            unroll!(row in R => {
                let out = out.get_unchecked_mut(row * self.out_stride..).get_unchecked_mut(..V * LANES);
                unroll!(vector in V => sums[row][vector].store(array_mut(out, vector * LANES)));
            });
        }
        V
    }

    /// # Safety
    /// As for [`run`](Self::run), and `index` must be under `depth`.
    #[inline(always)]
    unsafe fn add_line<const V: usize>(&self, sums: &mut [[S::F; V]; R], index: usize) {
        let vector_bytes = if HALVES { VECTOR_BYTES / 2 } else { VECTOR_BYTES };
        // SAFETY: the caller vouches for the line.
        let line =
            unsafe { self.bytes.get_unchecked(index * self.line_bytes..).get_unchecked(..V * vector_bytes) };
        let mut columns = [S::F::splat(0.0); V];
        unroll!(vector in V => columns[vector] = if HALVES {
            S::F::load_f16(array(line, vector * vector_bytes))
        } else {
            S::from_bits(S::I::load(array(line, vector * vector_bytes)))
        });
        unroll!(row in R => {
            // SAFETY: the caller vouches for the factor.
            let factor = unsafe { *self.factors.get_unchecked(row * self.factor_stride + index) };
            let factor = S::F::splat(factor);
            unroll!(vector in V => sums[row][vector] = columns[vector].mul_add(factor, sums[row][vector]));
        });
    }
}
