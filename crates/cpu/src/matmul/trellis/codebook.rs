//! EXL3's codebooks as signed 16-bit codes. A weight is linear in its code, but for the format's
//! final rounding to f16, which is thirty times smaller than that of the activations.

use ettin_formats::exl3::Codebook;

use crate::simd::Ints;

/// A weight as `step * code + zero`.
pub fn line(codebook: Codebook) -> (f32, f32) {
    const MUL1_STEP: f32 = 887.0 / 131_072.0;
    match codebook {
        Codebook::Mul1 => (MUL1_STEP, 1024.0 * MUL1_STEP - 1329.0 / 128.0),
        Codebook::Mcg | Codebook::ThreeInst => (1.0 / 8192.0, 0.0),
    }
}

/// Turns vectors of 32 states into codes.
pub trait Book: 'static {
    const MULTIPLIER: u32;
    const ADDEND: u32 = 0;
    /// Whether a code is the sum of its hash's bytes.
    const SUMS_BYTES: bool = false;

    /// The hashes of the states in the low halves, and of those in the high halves.
    #[inline(always)]
    fn hashes<I: Ints>(states: I) -> [I; 2] {
        let (multiplier, addend) = (I::splat(Self::MULTIPLIER), I::splat(Self::ADDEND));
        [states.mask(0xFFFF) * multiplier + addend, (states >> 16) * multiplier + addend]
    }

    /// By default, the sum of the two f16 values that are cut from a hash.
    #[inline(always)]
    fn codes<I: Ints>(states: I) -> I {
        let [a, b] = Self::hashes(states);
        fixed_point(a.mask(0xFFFF) | b << 16).add_halves(fixed_point(a >> 16 | b.mask(0xFFFF_0000)))
    }
}

/// Each half as the f16 `(half & 0x8FFF) ^ 0x3B60`, times 8192. Its exponent is 12 to 15, so the
/// result is a whole number under 2^14.
#[inline(always)]
fn fixed_point<I: Ints>(halves: I) -> I {
    /// The low and then the high bytes of the factor for each sign and pair of exponent bits.
    const FACTORS: [u8; 16] = [4, 8, 1, 2, 0xFC, 0xF8, 0xFF, 0xFE, 0, 0, 0, 0, 0xFF, 0xFF, 0xFF, 0xFF];
    let significands = halves.mask(0x03FF_03FF) ^ I::splat(0x0760_0760);
    let index = halves.moved(10, 0, 0x0003_0003) | halves.moved(15, 2, 0x0004_0004);
    significands.mul_halves((index | index << 8 | I::splat(0x0800_0800)).lookup(&FACTORS))
}

pub struct ThreeInst;
pub struct Mcg;
pub struct Mul1;

impl Book for ThreeInst {
    const MULTIPLIER: u32 = Codebook::ThreeInst.multiplier();
    const ADDEND: u32 = 64_248_484;
}

impl Book for Mcg {
    const MULTIPLIER: u32 = Codebook::Mcg.multiplier();
}

impl Book for Mul1 {
    const MULTIPLIER: u32 = Codebook::Mul1.multiplier();
    const SUMS_BYTES: bool = true;

    /// Three 16-bit products make both halves of 32 hashes, with no need to part the states.
    #[inline(always)]
    fn codes<I: Ints>(states: I) -> I {
        let low_factor = I::splat((Self::MULTIPLIER & 0xFFFF) * 0x0001_0001);
        let high_factor = I::splat((Self::MULTIPLIER >> 16) * 0x0001_0001);
        let low = states.mul_halves(low_factor);
        let high = states.mul_halves_high(low_factor).add_halves(states.mul_halves(high_factor));
        let ones = I::splat(0x0101_0101);
        low.pair_bytes(ones).add_halves(high.pair_bytes(ones))
    }
}
