//! Blocks of 256 weights, whose groups of 16 or 32 have small integer scales of their own.

use super::{nibble_at, nibbles};
use crate::bytes::{f16_at, u16_at};
use crate::grids::IQ4_VALUES;

/// Two bits of weight `i`, out of 64 bytes: each 32 bytes hold four planes of 32 weights.
#[inline]
fn two_bits(bytes: &[u8], i: usize) -> u8 {
    (bytes[i / 128 * 32 + i % 32] >> (2 * (i / 32 % 4))) & 3
}

/// One bit of weight `i`, out of 32 bytes that hold eight planes of 32 weights.
#[inline]
fn one_bit(bytes: &[u8], i: usize) -> u8 {
    (bytes[i % 32] >> (i / 32)) & 1
}

/// Four bits of weight `i`, out of 128 bytes: each `plane` bytes hold two planes of that many weights.
#[inline]
fn four_bits(bytes: &[u8], plane: usize, i: usize) -> u8 {
    (bytes[i / (2 * plane) * plane + i % plane] >> (4 * (i / plane % 2))) & 15
}

/// Writes `scale * code - offset`, given each group's scale and offset and each weight's code.
#[inline]
fn fill<const GROUP: usize>(
    out: &mut [f32; 256],
    scale_and_offset: impl Fn(usize) -> (f32, f32),
    code: impl Fn(usize) -> i8,
) {
    for (group, run) in out.as_chunks_mut::<GROUP>().0.iter_mut().enumerate() {
        let (scale, offset) = scale_and_offset(group);
        *run = std::array::from_fn(|i| scale * f32::from(code(group * GROUP + i)) - offset);
    }
}

pub(super) fn q2_k(block: &[u8; 84], out: &mut [f32; 256]) {
    let (scale, offset) = (f16_at(block, 80), f16_at(block, 82));
    let factors =
        |group: usize| (scale * f32::from(block[group] & 15), offset * f32::from(block[group] >> 4));
    fill::<16>(out, factors, |i| two_bits(&block[16..], i) as i8);
}

pub(super) fn q3_k(block: &[u8; 110], out: &mut [f32; 256]) {
    let scale = f16_at(block, 108);
    let factors = |group: usize| {
        let low = (block[96 + group % 8] >> (4 * (group / 8))) & 15;
        let high = (block[104 + group % 4] >> (2 * (group / 4))) & 3;
        (scale * f32::from((low | high << 4) as i8 - 32), 0.0)
    };
    fill::<16>(out, factors, |i| (two_bits(&block[32..], i) | one_bit(block, i) << 2) as i8 - 4);
}

/// The scale and offset of a group in Q4_K and Q5_K: two f16 factors, then sixteen 6-bit values.
fn six_bit_factors(block: &[u8], group: usize) -> (f32, f32) {
    let packed = &block[4..16];
    let (scale, offset) = if group < 4 {
        (packed[group] & 63, packed[group + 4] & 63)
    } else {
        let low = packed[group + 4];
        (low & 15 | (packed[group - 4] >> 6) << 4, low >> 4 | (packed[group] >> 6) << 4)
    };
    (f16_at(block, 0) * f32::from(scale), f16_at(block, 2) * f32::from(offset))
}

pub(super) fn q4_k(block: &[u8; 144], out: &mut [f32; 256]) {
    fill::<32>(out, |group| six_bit_factors(block, group), |i| four_bits(&block[16..], 32, i) as i8);
}

pub(super) fn q5_k(block: &[u8; 176], out: &mut [f32; 256]) {
    let code = |i| (four_bits(&block[48..], 32, i) | one_bit(&block[16..], i) << 4) as i8;
    fill::<32>(out, |group| six_bit_factors(block, group), code);
}

pub(super) fn q6_k(block: &[u8; 210], out: &mut [f32; 256]) {
    let scale = f16_at(block, 208);
    let code = |i| (four_bits(block, 64, i) | two_bits(&block[128..], i) << 4) as i8 - 32;
    fill::<16>(out, |group| (scale * f32::from(block[192 + group] as i8), 0.0), code);
}

pub(super) fn iq4_xs(block: &[u8; 136], out: &mut [f32; 256]) {
    let (scale, high_bits) = (f16_at(block, 0), u16_at(block, 2));
    for (group, run) in out.as_chunks_mut::<32>().0.iter_mut().enumerate() {
        let factor = nibble_at(&block[4..], group) | ((high_bits >> (2 * group)) as u8 & 3) << 4;
        let scale = scale * f32::from(factor as i8 - 32);
        *run = nibbles(&block[8 + 16 * group..]).map(|code| scale * f32::from(IQ4_VALUES[usize::from(code)]));
    }
}
