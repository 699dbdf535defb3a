//! The one kernel skeleton: a band of outputs against a few rows of activations.
//!
//! A matrix is stored as bands of 32 outputs, each one stream of blocks along the inputs. A vector
//! lane is an output, so sums never cross lanes and each output's order of operations is fixed by
//! its format alone. Few rows run straight from the stored blocks. Many rows first unpack a stretch
//! of them into the first-level cache, as another [`Codec`] with the same arithmetic.

use std::ops::Range;

use ettin_formats::Matrix;

use super::input::Form;
use crate::simd::{Floats, LANES, Simd, VECTOR_BYTES, array, array_mut, opaque, prefetch, vectorised};

/// Vectors of outputs in a band.
pub const PANELS: usize = 2;
/// Outputs in a band.
pub const BAND: usize = PANELS * LANES;
/// The most rows in a tile.
pub const TILE_ROWS: usize = 6;
/// Up to this many rows, decoding for each tile costs less than unpacking once.
pub const FUSED_ROWS: usize = 4;
/// How far ahead of its reads a kernel asks for weights: a memory latency at full speed.
const PREFETCH_BYTES: usize = 2048;

/// A layout of weights that can be multiplied.
pub trait Codec<S: Simd> {
    /// Inputs in a block.
    const COLS: usize;
    /// Bytes in a band's block.
    const BYTES: usize;
    /// Bytes of one row's encoded activations for a block.
    const INPUT_BYTES: usize;
    /// The most rows whose sums fit in registers.
    const ROWS: usize;

    /// Adds a block's products to the sums of the `P` panels from `first`, for `R` rows. A stored
    /// layout calls [`fetch_ahead`] as it goes.
    fn accumulate<const R: usize, const P: usize>(
        block: &[u8],
        first: usize,
        inputs: [&[u8]; R],
        sums: &mut [[S::F; R]; P],
    );
}

/// A layout in which weights are kept.
pub trait Stored<S: Simd>: Codec<S> {
    /// The same weights, ready to multiply.
    type Unpacked: Codec<S>;
    /// The most rows for which a kernel that decodes as it goes is worth compiling.
    const FUSED_ROWS: usize = FUSED_ROWS;

    /// Expands one block into the [`Unpacked`](Self::Unpacked) blocks that cover it.
    fn unpack(block: &[u8], out: &mut [u8]);
}

/// The operands of one call of a kernel.
pub struct Tile<'a> {
    /// Whole blocks of one band.
    pub weights: &'a [u8],
    /// Encoded activations, from the first row and the first of those blocks.
    pub inputs: &'a [u8],
    pub input_stride: usize,
    /// Rows of input. A taller kernel repeats the last one.
    pub rows: usize,
    /// The band's sums so far, with room for the kernel's height.
    pub sums: &'a mut [f32],
    pub sums_stride: usize,
}

/// It takes a reference because copying the fields just written would stall the processor.
type TileKernel = fn(&mut Tile);

/// A [`Codec`] compiled for one instruction set.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub cols: usize,
    pub bytes: usize,
    pub input_bytes: usize,
    /// Kernels and their heights, lowest first.
    kernels: [Option<(usize, TileKernel)>; 4],
}

impl Tiling {
    /// The lowest kernel that covers `rows`, or else the tallest.
    pub fn kernel(&self, rows: usize) -> (usize, TileKernel) {
        let mut kernels = self.kernels.iter().flatten();
        *kernels
            .clone()
            .find(|(height, _)| *height >= rows)
            .or(kernels.next_back())
            .expect("a tiling has a kernel")
    }
}

/// Copies blocks of a matrix's band into the stored layout, over zeros.
pub type Pack = fn(matrix: &Matrix, band: usize, blocks: Range<usize>, out: &mut [u8]);

/// All that is particular to a weight format on one instruction set.
#[derive(Clone, Copy)]
pub struct Kernel {
    pub form: Form,
    pub pack: Pack,
    pub stored: Tiling,
    pub unpack: fn(&[u8], &mut [u8]),
    pub unpacked: Tiling,
}

macro_rules! tiling {
    ($simd:ty, $codec:ty, $($height:literal if $wanted:expr),*) => {
        Tiling {
            cols: <$codec>::COLS,
            bytes: <$codec>::BYTES,
            input_bytes: <$codec>::INPUT_BYTES,
            kernels: [$(
                if const { $height <= <$codec>::ROWS && $wanted } {
                    Some(($height, multiply::<$simd, $codec, $height> as TileKernel))
                } else {
                    None
                }
            ),*],
        }
    };
}

impl Kernel {
    pub fn new<S: Simd, C: Stored<S>>(form: Form, pack: Pack) -> Self {
        let stored = tiling!(S, C, 1 if true, 2 if S::SPECIALISES && C::FUSED_ROWS >= 2,
            4 if S::SPECIALISES && C::FUSED_ROWS >= 4, 6 if false);
        let unpacked = tiling!(S, C::Unpacked, 1 if false, 2 if true, 4 if true, 6 if true);
        Self { form, pack, stored, unpack: unpack::<S, C>, unpacked }
    }

    /// Whether `rows` rows should run straight from the stored blocks.
    pub fn fuses(&self, rows: usize) -> bool {
        // Decoding again for each single row never pays.
        rows == 1 || rows <= FUSED_ROWS && self.stored.kernel(rows).0 > 1
    }
}

fn multiply<S: Simd, C: Codec<S>, const R: usize>(tile: &mut Tile) {
    vectorised!(S, {
        let Tile { weights, inputs, input_stride, rows, sums: ref mut totals, sums_stride } = *tile;
        let blocks = weights.len() / C::BYTES;
        let mut row_inputs = [inputs; R];
        let mut sums = [[S::F::splat(0.0); R]; PANELS];
        for row in 0..R {
            row_inputs[row] = &inputs[row.min(rows - 1) * input_stride..][..blocks * C::INPUT_BYTES];
            for (panel, sums) in sums.iter_mut().enumerate() {
                sums[row] = S::F::load(array(totals, row * sums_stride + panel * LANES));
            }
        }
        for (index, block) in weights.chunks_exact(C::BYTES).enumerate() {
            // One row is bound by memory, which is fastest when the panels are read one after the other.
            if const { R > 1 && S::REGISTERS >= 2 * PANELS * TILE_ROWS } {
                // SAFETY: each row was cut to `blocks` pieces, and `index < blocks`.
                C::accumulate::<R, PANELS>(
                    block,
                    0,
                    unsafe { pieces(row_inputs, index, C::INPUT_BYTES) },
                    &mut sums,
                );
            } else {
                for (panel, sums) in sums.iter_mut().enumerate() {
                    // SAFETY: as above.
                    let inputs = unsafe { pieces(row_inputs, index, C::INPUT_BYTES) };
                    C::accumulate::<R, 1>(block, panel, inputs, std::array::from_mut(sums));
                }
            }
        }
        for (panel, sums) in sums.iter().enumerate() {
            for (row, sum) in sums.iter().enumerate() {
                sum.store(array_mut(totals, row * sums_stride + panel * LANES));
            }
        }
    })
}

/// Piece `index` of each row.
///
/// # Safety
/// Each row must be longer than `index` pieces of `bytes`.
#[inline(always)]
unsafe fn pieces<const R: usize>(mut rows: [&[u8]; R], index: usize, bytes: usize) -> [&[u8]; R] {
    // If it saw that two panels read the same activations, the optimiser would spill them all.
    let start = opaque(index * bytes);
    for row in &mut rows {
        // SAFETY: the caller vouches for the length.
        *row = unsafe { std::slice::from_raw_parts(row.as_ptr().add(start), bytes) };
    }
    rows
}

/// Asks for the lines of a later block that correspond to `count` of this one's `parts`, from
/// `first`. Spreading the requests through the arithmetic keeps them from stalling it.
#[inline(always)]
pub fn fetch_ahead(block: &[u8], first: usize, count: usize, parts: usize) {
    let lines = block.len().div_ceil(parts * VECTOR_BYTES);
    let start = block.as_ptr().wrapping_add(PREFETCH_BYTES.max(block.len()) + first * (block.len() / parts));
    for line in 0..count * lines {
        prefetch(start.wrapping_add(line * VECTOR_BYTES));
    }
}

fn unpack<S: Simd, C: Stored<S>>(weights: &[u8], out: &mut [u8]) {
    vectorised!(S, {
        let unpacked_bytes = C::COLS / C::Unpacked::COLS * C::Unpacked::BYTES;
        for (block, out) in weights.chunks_exact(C::BYTES).zip(out.chunks_exact_mut(unpacked_bytes)) {
            C::unpack(block, out);
        }
    })
}
