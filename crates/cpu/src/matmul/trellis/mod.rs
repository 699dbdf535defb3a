//! EXL3 layers, as integer dot products with 8-bit activations.
//!
//! In a file's tile, outputs `c` and `c + 8` share 32 consecutive states, which take a whole number
//! of 16-bit words at any bitrate. A *unit* stores 2x2 tiles so that each such strand lies in one
//! half of one lane, a word to a vector: the lane is the output tile and `c`, and the half is the
//! input tile. One funnel shift of two vectors then yields 32 states, with no permutes. A band's
//! first panel is therefore outputs 0-7 and 16-23, and its second 8-15 and 24-31.

mod codebook;

use std::marker::PhantomData;
use std::ops::Range;

use ettin_formats::Matrix;
use ettin_formats::exl3::{Codebook, Linear};

use self::codebook::{Book, Mcg, Mul1, ThreeInst};
use super::input::{Form, Rounded, splat_float, splat_word};
use super::tile::{BAND, Codec, Kernel, PANELS, Stored, TILE_ROWS, fetch_ahead};
use crate::simd::{Floats, Ints, LANES, Simd, VECTOR_BYTES, array, array_mut, unroll};

/// Inputs in a block, which share an activation scale.
pub const COLS: usize = Linear::TRANSFORM_LEN;
const TILE: usize = 16;
const UNITS: usize = COLS / (2 * TILE);
/// Pairs of inputs in a block. Step `16 * unit + i` is input `i` of both of a unit's tiles.
const STEPS: usize = COLS / 2;

// A block of activations holds a pair of `i16` for each step, the f32 scale and offset of its dot
// products, and, with a byte dot product, each input as four equal `i8`.
const SCALE_AT: usize = 4 * STEPS;
const OFFSET_AT: usize = SCALE_AT + 4;
const REPEATED_AT: usize = OFFSET_AT + 4;

pub const fn input_bytes<S: Simd>() -> usize {
    REPEATED_AT + if S::DOTS_BYTES { 4 * COLS } else { 0 }
}

/// Encodes a row that is already transformed.
#[inline(always)]
pub fn encode<S: Simd>(codebook: Codebook, values: &[f32], out: &mut [u8]) {
    let (step, zero) = codebook::line(codebook);
    for (values, out) in values.chunks_exact(COLS).zip(out.chunks_exact_mut(input_bytes::<S>())) {
        let Rounded { codes, scale, sum } = Rounded::<S, { COLS / LANES }>::new(values);
        for (unit, &[first, second]) in codes.as_chunks().0.iter().enumerate() {
            (first.mask(0xFFFF) | second << 16).store(array_mut(out, unit * VECTOR_BYTES));
        }
        *array_mut(out, SCALE_AT) = (scale * step).to_le_bytes();
        *array_mut(out, OFFSET_AT) = (scale * sum * zero).to_le_bytes();
        if S::DOTS_BYTES {
            for (index, code) in codes.into_iter().enumerate() {
                let repeated = code.mask(0xFF) * S::I::splat(0x0101_0101);
                repeated.store(array_mut(out, REPEATED_AT + index * VECTOR_BYTES));
            }
        }
    }
}

/// Puts a band's sums in the order of its outputs.
#[inline(always)]
pub fn order_outputs(sums: &mut [f32; BAND]) {
    let (first, second) = sums.split_at_mut(LANES);
    first[8..].swap_with_slice(&mut second[..8]);
}

#[inline(always)]
fn add_block<S: Simd>(sum: S::F, dots: S::I, input: &[u8]) -> S::F {
    S::to_floats(dots).mul_add(splat_float::<S>(input, SCALE_AT), sum + splat_float::<S>(input, OFFSET_AT))
}

/// The input of a tile that a strand's `step`th state for one output belongs to.
#[inline(always)]
fn input_at(step: usize) -> usize {
    step / 4 * 2 + step % 2 + step / 2 % 2 * 8
}

/// Adds the products of the states for input `input` of unit `unit` to each row's two chains.
#[inline(always)]
fn add_step<S: Simd, B: Book, const R: usize>(
    dots: &mut [[S::I; 2]; R],
    states: S::I,
    inputs: [&[u8]; R],
    unit: usize,
    input: usize,
) {
    if const { S::DOTS_BYTES && B::SUMS_BYTES && R <= 2 } {
        // The dot product sums a hash's bytes for free, which pays for up to two rows.
        let [first, second] = B::hashes(states);
        let at = REPEATED_AT + 4 * (2 * unit * TILE + input);
        for row in 0..R {
            dots[row][0] = dots[row][0].dot_bytes(first, splat_word::<S>(inputs[row], at));
            dots[row][1] = dots[row][1].dot_bytes(second, splat_word::<S>(inputs[row], at + 4 * TILE));
        }
    } else {
        let codes = B::codes(states);
        for row in 0..R {
            dots[row][0] =
                dots[row][0].dot_halves(codes, splat_word::<S>(inputs[row], 4 * (unit * TILE + input)));
        }
    }
}

/// Blocks of units with `WORDS` words to a strand, which is twice the bitrate.
struct Trellis<B, const WORDS: usize>(PhantomData<B>);

impl<B: Book, const WORDS: usize> Trellis<B, WORDS> {
    const UNIT_BYTES: usize = WORDS * VECTOR_BYTES;

    /// The states for input `input` of a unit's tiles.
    #[inline(always)]
    fn states<S: Simd>(unit: &[u8], panel: usize, input: usize) -> S::I {
        let position = input % 8 / 2 * 8 + panel * 4 + input / 8 * 2 + input % 2;
        let end = (position + 1) * WORDS / 2;
        let last = (end - 1) / 16;
        let word = S::I::load(array(unit, last * VECTOR_BYTES));
        if end.is_multiple_of(16) {
            return word;
        }
        let before = S::I::load(array(unit, (last + WORDS - 1) % WORDS * VECTOR_BYTES));
        // A strand continues the one before it, round the tile's ring.
        let before = if last == 0 { before.rotate_eights() } else { before };
        before.funnel_halves(word, end % 16)
    }

    #[inline(always)]
    fn dots<S: Simd, const R: usize>(block: &[u8], panel: usize, inputs: [&[u8]; R]) -> [S::I; R] {
        // Several chains for each row hide the latency of the byte dot product.
        let mut dots = [[[S::I::splat(0); 2]; R]; 2];
        for index in 0..UNITS {
            fetch_ahead(block, panel * UNITS + index, 1, PANELS * UNITS);
            let unit = &block[index * Self::UNIT_BYTES..][..Self::UNIT_BYTES];
            // Constant shifts and offsets pay for their code only where the codebook is cheap.
            if const { S::SPECIALISES && B::SUMS_BYTES } {
                // In the order of the strand, and one step ahead, so that shifts overlap products.
                let mut next = Self::states::<S>(unit, panel, 0);
                unroll!(pair in TILE / 2 => unroll!(odd in 2 => {
                    let (step, states) = (2 * pair + odd, next);
                    if step + 1 < TILE {
                        next = Self::states::<S>(unit, panel, input_at(step + 1)).pinned();
                    }
                    let chains = &mut dots[if S::DOTS_BYTES { odd } else { 0 }];
                    add_step::<S, B, R>(chains, states, inputs, index, input_at(step));
                }));
            } else {
                for input in 0..TILE {
                    add_step::<S, B, R>(
                        &mut dots[0],
                        Self::states::<S>(unit, panel, input),
                        inputs,
                        index,
                        input,
                    );
                }
            }
        }
        let mut totals = [S::I::splat(0); R];
        for (row, total) in totals.iter_mut().enumerate() {
            *total = dots[0][row][0] + dots[0][row][1] + dots[1][row][0] + dots[1][row][1];
        }
        totals
    }
}

impl<S: Simd, B: Book, const WORDS: usize> Codec<S> for Trellis<B, WORDS> {
    const COLS: usize = COLS;
    const BYTES: usize = UNITS * Self::UNIT_BYTES;
    const INPUT_BYTES: usize = input_bytes::<S>();
    const ROWS: usize = 4;

    #[inline(always)]
    fn accumulate<const R: usize, const P: usize>(
        block: &[u8],
        first: usize,
        inputs: [&[u8]; R],
        sums: &mut [[S::F; R]; P],
    ) {
        for (panel, sums) in (first..).zip(sums) {
            // Each arm sees its panel as a constant.
            let dots = if const { S::SPECIALISES && B::SUMS_BYTES } && panel == 0 {
                Self::dots::<S, R>(block, 0, inputs)
            } else if const { S::SPECIALISES && B::SUMS_BYTES } {
                Self::dots::<S, R>(block, 1, inputs)
            } else {
                Self::dots::<S, R>(block, panel % PANELS, inputs)
            };
            for row in 0..R {
                sums[row] = add_block::<S>(sums[row], dots[row], inputs[row]);
            }
        }
    }
}

impl<S: Simd, B: Book, const WORDS: usize> Stored<S> for Trellis<B, WORDS> {
    type Unpacked = Halves;
    const FUSED_ROWS: usize = if B::SUMS_BYTES { 4 } else { 1 };

    #[inline(always)]
    fn unpack(block: &[u8], out: &mut [u8]) {
        let units =
            block.chunks_exact(Self::UNIT_BYTES).zip(out.chunks_exact_mut(TILE * PANELS * VECTOR_BYTES));
        for (unit, out) in units {
            for (index, vector) in out.as_chunks_mut().0.iter_mut().enumerate() {
                B::codes(Self::states::<S>(unit, index % PANELS, index / PANELS)).store(vector);
            }
        }
    }
}

/// A block as signed 16-bit codes: a vector for each panel of each step.
struct Halves;

impl<S: Simd> Codec<S> for Halves {
    const COLS: usize = COLS;
    const BYTES: usize = STEPS * PANELS * VECTOR_BYTES;
    const INPUT_BYTES: usize = input_bytes::<S>();
    const ROWS: usize = if S::REGISTERS >= 32 { TILE_ROWS } else { 4 };

    #[inline(always)]
    fn accumulate<const R: usize, const P: usize>(
        block: &[u8],
        first: usize,
        inputs: [&[u8]; R],
        sums: &mut [[S::F; R]; P],
    ) {
        let mut dots = [[S::I::splat(0); R]; P];
        for step in 0..STEPS {
            for (row, input) in inputs.into_iter().enumerate() {
                for (panel, dots) in dots.iter_mut().enumerate() {
                    let codes =
                        S::I::load(array(block, (step * PANELS + (first + panel) % PANELS) * VECTOR_BYTES));
                    dots[row] = dots[row].dot_halves(codes, splat_word::<S>(input, 4 * step));
                }
            }
        }
        for (sums, dots) in sums.iter_mut().zip(dots) {
            for row in 0..R {
                sums[row] = add_block::<S>(sums[row], dots[row], inputs[row]);
            }
        }
    }
}

/// The kernel for a layer, if the format has its bitrate.
pub fn kernel<S: Simd>(layer: &Linear) -> Option<Kernel> {
    macro_rules! for_rates {
        ($book:ty: $($words:literal)*) => {
            match layer.half_bits {
                $($words => Some(Kernel::new::<S, Trellis<$book, $words>>(Form::Trellis(layer.codebook), pack)),)*
                _ => None,
            }
        };
    }
    match layer.codebook {
        Codebook::Mul1 => for_rates!(Mul1: 2 3 4 5 6 7 8 10 12 14 16),
        Codebook::Mcg => for_rates!(Mcg: 2 4 6 8 10 12 14 16),
        Codebook::ThreeInst => for_rates!(ThreeInst: 2 4 6 8 10 12 14 16),
    }
}

fn pack(matrix: &Matrix, band: usize, blocks: Range<usize>, out: &mut [u8]) {
    let Matrix::Exl3(layer) = matrix else { unreachable!("only EXL3 layers get a trellis kernel") };
    let words = layer.half_bits;
    for (unit, out) in (blocks.start * UNITS..).zip(out.chunks_exact_mut(words * VECTOR_BYTES)) {
        let vectors = out.as_chunks_mut::<2>().0.as_chunks_mut::<{ 2 * LANES }>().0;
        for input_tile in 0..2 {
            // The band's two tiles are neighbours in the file, and make sixteen strands.
            let strands = layer.tiles(2 * unit + input_tile, 2 * band..2 * band + 2).as_chunks::<2>().0;
            for (word, vector) in vectors.iter_mut().enumerate() {
                for lane in 0..LANES {
                    // The stream runs from the top of each little-endian 32 bits.
                    vector[2 * lane + input_tile] = strands[(lane * words + word) ^ 1];
                }
            }
        }
    }
}
