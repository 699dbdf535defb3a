//! Weights stored as floats, multiplied in f32 or, where the processor can, in pairs of bf16.

use std::marker::PhantomData;
use std::ops::Range;

use ettin_formats::{Fp8Matrix, Matrix};

use super::input::{Form, splat_float, splat_word};
use super::panel::{Fields, Panel, block_bytes, interleave};
use super::tile::{BAND, Codec, FUSED_ROWS, Kernel, PANELS, Stored, TILE_ROWS, fetch_ahead};
use crate::simd::{Floats, Ints, LANES, Simd, VECTOR_BYTES, array_mut};

/// A type of float.
pub trait Float: 'static {
    /// Weights in a block.
    const COLS: usize = 32;
    const FIELDS: Fields;
    const PANEL_BYTES: usize = LANES * block_bytes(Self::FIELDS);
    /// Whether a band's block ends with an f32 scale.
    const SCALED: bool = false;
    const BYTES: usize = PANELS * Self::PANEL_BYTES + if Self::SCALED { 4 } else { 0 };

    /// The weights for inputs `2 * index` and `2 * index + 1`.
    fn pair<S: Simd>(panel: Panel<S>, index: usize) -> [S::F; 2];
}

pub struct F32;
pub struct F16;
pub struct Bf16;
pub struct Fp8;

impl Float for F32 {
    const FIELDS: Fields = &[(32, 4)];

    #[inline(always)]
    fn pair<S: Simd>(panel: Panel<S>, index: usize) -> [S::F; 2] {
        [S::from_bits(panel.word(8 * index)), S::from_bits(panel.word(8 * index + 4))]
    }
}

impl Float for F16 {
    const FIELDS: Fields = &[(32, 2)];

    #[inline(always)]
    fn pair<S: Simd>(panel: Panel<S>, index: usize) -> [S::F; 2] {
        [panel.f16(4 * index), panel.f16(4 * index + 2)]
    }
}

impl Float for Bf16 {
    const FIELDS: Fields = &[(16, 4)];

    #[inline(always)]
    fn pair<S: Simd>(panel: Panel<S>, index: usize) -> [S::F; 2] {
        let word = panel.word(4 * index);
        [S::from_bits(word << 16), S::from_bits(word.mask(0xFFFF_0000))]
    }
}

impl Float for Fp8 {
    const COLS: usize = Fp8Matrix::BLOCK;
    const FIELDS: Fields = &[(Fp8Matrix::BLOCK, 1)];
    const SCALED: bool = true;

    #[inline(always)]
    fn pair<S: Simd>(panel: Panel<S>, index: usize) -> [S::F; 2] {
        [panel.e4m3(2 * index), panel.e4m3(2 * index + 1)]
    }
}

#[inline(always)]
fn scaled_pair<S: Simd, T: Float>(block: &[u8], panel: usize, index: usize) -> [S::F; 2] {
    let [even, odd] = T::pair(Panel::<S>::of(block, panel, T::PANEL_BYTES), index);
    if T::SCALED {
        let scale = splat_float::<S>(block, PANELS * T::PANEL_BYTES);
        return [even * scale, odd * scale];
    }
    [even, odd]
}

/// Blocks of `T`, widened to f32.
struct Widened<T>(PhantomData<T>);

impl<S: Simd, T: Float> Codec<S> for Widened<T> {
    const COLS: usize = T::COLS;
    const BYTES: usize = T::BYTES;
    const INPUT_BYTES: usize = 4 * T::COLS;
    const ROWS: usize = TILE_ROWS;

    #[inline(always)]
    fn accumulate<const R: usize, const P: usize>(
        block: &[u8],
        first: usize,
        inputs: [&[u8]; R],
        totals: &mut [[S::F; R]; P],
    ) {
        let mut sums = *totals;
        for index in 0..T::COLS / 2 {
            if R <= FUSED_ROWS {
                fetch_ahead(block, first * T::COLS / 2 + index * P, P, T::COLS);
            }
            let mut weights = [[S::F::splat(0.0); 2]; P];
            for (panel, weights) in weights.iter_mut().enumerate() {
                *weights = scaled_pair::<S, T>(block, first + panel, index);
            }
            for odd in 0..2 {
                for (row, input) in inputs.into_iter().enumerate() {
                    let value = splat_float::<S>(input, 8 * index + 4 * odd);
                    for (sums, weights) in sums.iter_mut().zip(weights) {
                        sums[row] = weights[odd].mul_add(value, sums[row]);
                    }
                }
            }
        }
        *totals = sums;
    }
}

impl<S: Simd, T: Float> Stored<S> for Widened<T> {
    type Unpacked = Widened<F32>;

    #[inline(always)]
    fn unpack(block: &[u8], out: &mut [u8]) {
        for (part, out) in out.chunks_exact_mut(F32::PANEL_BYTES).enumerate() {
            for index in 0..F32::COLS / 2 {
                let pair = scaled_pair::<S, T>(block, part % PANELS, part / PANELS * F32::COLS / 2 + index);
                for (odd, weights) in pair.into_iter().enumerate() {
                    S::to_bits(weights).store(array_mut(out, (2 * index + odd) * VECTOR_BYTES));
                }
            }
        }
    }
}

/// Blocks of [`Bf16`] against activations rounded to bf16, at twice the rate of f32.
struct Bf16Pairs;

impl<S: Simd> Codec<S> for Bf16Pairs {
    const COLS: usize = Bf16::COLS;
    const BYTES: usize = Bf16::BYTES;
    const INPUT_BYTES: usize = 2 * Bf16::COLS;
    const ROWS: usize = TILE_ROWS;

    #[inline(always)]
    fn accumulate<const R: usize, const P: usize>(
        block: &[u8],
        first: usize,
        inputs: [&[u8]; R],
        sums: &mut [[S::F; R]; P],
    ) {
        for index in 0..Bf16::COLS / 2 {
            if R <= FUSED_ROWS {
                fetch_ahead(block, first * Bf16::COLS / 2 + index * P, P, Bf16::COLS);
            }
            for (row, input) in inputs.into_iter().enumerate() {
                for (panel, sums) in sums.iter_mut().enumerate() {
                    let weights = Panel::<S>::of(block, first + panel, Bf16::PANEL_BYTES).word(4 * index);
                    // SAFETY: `bf16_kernel` is the only user of this codec, and checks `dots_bf16`.
                    sums[row] = unsafe { S::dot_bf16(sums[row], weights, splat_word::<S>(input, 4 * index)) };
                }
            }
        }
    }
}

impl<S: Simd> Stored<S> for Bf16Pairs {
    type Unpacked = Self;

    #[inline(always)]
    fn unpack(block: &[u8], out: &mut [u8]) {
        out.copy_from_slice(block);
    }
}

pub fn kernel<S: Simd, T: Float>() -> Kernel {
    Kernel::new::<S, Widened<T>>(Form::Floats, pack::<T>)
}

pub fn bf16_kernel<S: Simd>() -> Kernel {
    if S::dots_bf16() { Kernel::new::<S, Bf16Pairs>(Form::Bf16, pack::<Bf16>) } else { kernel::<S, Bf16>() }
}

fn pack<T: Float>(matrix: &Matrix, band: usize, blocks: Range<usize>, out: &mut [u8]) {
    let data = match matrix {
        Matrix::Blocks(matrix) => &*matrix.data,
        Matrix::Fp8(matrix) => {
            for (block, out) in blocks.clone().zip(out.chunks_exact_mut(T::BYTES)) {
                // `load_e4m3` gives a 256th of each value.
                *array_mut(out, T::BYTES - 4) = (matrix.scale(band * BAND, block) * 256.0).to_le_bytes();
            }
            &*matrix.data
        }
        _ => unreachable!("only floats get a float kernel"),
    };
    let bytes = block_bytes(T::FIELDS);
    let row_bytes = matrix.cols() * bytes / T::COLS;
    interleave(T::FIELDS, (band, matrix.rows()), blocks, (out, T::BYTES), |row, block, out| {
        let rest = &data[row * row_bytes..][block * bytes..row_bytes];
        match rest.get(..bytes) {
            Some(whole) => out.copy_from_slice(whole),
            None => out[..rest.len()].copy_from_slice(rest),
        }
    });
}
