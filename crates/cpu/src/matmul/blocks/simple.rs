//! Formats with one scale for a block.

use ettin_formats::Mxfp4Matrix;
use ettin_formats::grids::{IQ4_VALUES, MXFP4_DOUBLED};

use super::{Centred, Decoder, Offset, centred, map_words, split_nibbles};
use crate::matmul::panel::{Fields, Panel};
use crate::simd::{Floats, Ints, Simd};

pub struct Q2_0;

impl Decoder for Q2_0 {
    type Codes = Centred<4, 32>;
    const COLS: usize = 64;
    const FIELDS: Fields = &[(1, 2), (4, 4)];

    /// Transposes each word's 4x4 two-bit fields, so that a shift brings four neighbours to four bytes.
    fn arrange(block: &mut [u8]) {
        let swap = |word: u32, shift: u32, mask: u32| {
            let differing = (word ^ word >> shift) & mask;
            word ^ differing ^ differing << shift
        };
        map_words(&mut block[2..], |word| swap(swap(word, 6, 0x00CC_00CC), 12, 0x0000_F0F0));
    }

    #[inline(always)]
    fn quads<S: Simd>(panel: Panel<S>, group: usize, step: usize) -> [S::I; 2] {
        let (word, shift) = (panel.word(2 + 8 * group + 4 * (step / 2)), 4 * (step % 2));
        // Stored code 1 is zero.
        let centre = S::I::splat(0x0707_0707);
        [word.moved(shift, 0, 0x0303_0303) + centre, word.moved(shift + 2, 0, 0x0303_0303) + centre]
    }

    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, _group: usize) -> S::F {
        panel.f16(0)
    }
}

pub struct Q4_0;

impl Decoder for Q4_0 {
    type Codes = Centred<4, 32>;
    const COLS: usize = 32;
    const FIELDS: Fields = &[(1, 2), (4, 4)];
    const SPLIT: bool = true;

    #[inline(always)]
    fn quads<S: Simd>(panel: Panel<S>, _group: usize, step: usize) -> [S::I; 2] {
        split_nibbles(panel.word(2 + 4 * step))
    }

    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, _group: usize) -> S::F {
        panel.f16(0)
    }
}

pub struct Q4_1;

impl Decoder for Q4_1 {
    type Codes = Offset<4, 32>;
    const COLS: usize = 32;
    const FIELDS: Fields = &[(2, 2), (4, 4)];
    const SPLIT: bool = true;

    #[inline(always)]
    fn quads<S: Simd>(panel: Panel<S>, _group: usize, step: usize) -> [S::I; 2] {
        split_nibbles(panel.word(4 + 4 * step))
    }

    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, _group: usize) -> S::F {
        panel.f16(0)
    }

    #[inline(always)]
    fn offset<S: Simd>(panel: Panel<S>, _group: usize) -> S::F {
        panel.f16(2)
    }
}

/// Moves the fifth bit of weight `4 * quad + byte` to bit `8 * byte + quad`.
fn spread_fifth_bits(bits: u32) -> u32 {
    (0..8).fold(0, |spread, quad| spread | (((bits >> (4 * quad) & 15) * 0x0020_4081) & 0x0101_0101) << quad)
}

/// A step of the five-bit codes whose word of fifth bits is at `start`.
#[inline(always)]
fn five_bit_quads<S: Simd>(panel: Panel<S>, start: usize, step: usize) -> [S::I; 2] {
    let ([low, high], fifths) = (split_nibbles(panel.word(start + 4 + 4 * step)), panel.word(start));
    [low | fifths.moved(step, 4, 0x1010_1010), high | fifths.moved(step + 4, 4, 0x1010_1010)]
}

pub struct Q5_0;

impl Decoder for Q5_0 {
    type Codes = Centred<5, 32>;
    const COLS: usize = 32;
    const FIELDS: Fields = &[(1, 2), (5, 4)];
    const SPLIT: bool = true;

    fn arrange(block: &mut [u8]) {
        map_words(&mut block[2..6], spread_fifth_bits);
    }

    #[inline(always)]
    fn quads<S: Simd>(panel: Panel<S>, _group: usize, step: usize) -> [S::I; 2] {
        five_bit_quads(panel, 2, step)
    }

    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, _group: usize) -> S::F {
        panel.f16(0)
    }
}

pub struct Q5_1;

impl Decoder for Q5_1 {
    type Codes = Offset<5, 32>;
    const COLS: usize = 32;
    const FIELDS: Fields = &[(2, 2), (5, 4)];
    const SPLIT: bool = true;

    fn arrange(block: &mut [u8]) {
        map_words(&mut block[4..8], spread_fifth_bits);
    }

    #[inline(always)]
    fn quads<S: Simd>(panel: Panel<S>, _group: usize, step: usize) -> [S::I; 2] {
        five_bit_quads(panel, 4, step)
    }

    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, _group: usize) -> S::F {
        panel.f16(0)
    }

    #[inline(always)]
    fn offset<S: Simd>(panel: Panel<S>, _group: usize) -> S::F {
        panel.f16(2)
    }
}

pub struct Q8_0;

impl Decoder for Q8_0 {
    type Codes = Centred<8, 32>;
    const COLS: usize = 32;
    const FIELDS: Fields = &[(1, 2), (8, 4)];

    fn arrange(block: &mut [u8]) {
        map_words(&mut block[2..], |signed| signed ^ 0x8080_8080);
    }

    #[inline(always)]
    fn quads<S: Simd>(panel: Panel<S>, _group: usize, step: usize) -> [S::I; 2] {
        [panel.word(2 + 8 * step), panel.word(6 + 8 * step)]
    }

    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, _group: usize) -> S::F {
        panel.f16(0)
    }
}

pub struct Iq4Nl;

impl Decoder for Iq4Nl {
    type Codes = Centred<8, 32>;
    const COLS: usize = 32;
    const FIELDS: Fields = &[(1, 2), (4, 4)];
    const LEVELS: Option<[u8; 16]> = centred(IQ4_VALUES, 128);
    const SPLIT: bool = true;

    #[inline(always)]
    fn quads<S: Simd>(panel: Panel<S>, _group: usize, step: usize) -> [S::I; 2] {
        split_nibbles(panel.word(2 + 4 * step))
    }

    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, _group: usize) -> S::F {
        panel.f16(0)
    }
}

pub struct Mxfp4;

impl Mxfp4 {
    /// Writes a checkpoint's block as ggml stores it, with weights `j` and `j + 16` in byte `j`.
    pub fn join(matrix: &Mxfp4Matrix, block: usize, out: &mut [u8]) {
        out[0] = matrix.scales[block];
        let (first, second) = matrix.codes[16 * block..][..16].split_at(8);
        for ((out, first), second) in out[1..].as_chunks_mut().0.iter_mut().zip(first).zip(second) {
            *out = [first & 15 | second << 4, first >> 4 | second & 0xF0];
        }
    }
}

impl Decoder for Mxfp4 {
    type Codes = Centred<5, 32>;
    const COLS: usize = 32;
    const FIELDS: Fields = &[(1, 1), (4, 4)];
    const LEVELS: Option<[u8; 16]> = centred(MXFP4_DOUBLED, 16);
    const SPLIT: bool = true;

    #[inline(always)]
    fn quads<S: Simd>(panel: Panel<S>, _group: usize, step: usize) -> [S::I; 2] {
        split_nibbles(panel.word(1 + 4 * step))
    }

    #[inline(always)]
    fn scale<S: Simd>(panel: Panel<S>, _group: usize) -> S::F {
        S::from_bits(panel.byte(0) << 23) * S::F::splat(0.5)
    }
}
