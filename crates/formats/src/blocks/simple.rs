//! Blocks with a single scale.

use super::nibbles;
use crate::bytes::{f16_at, u32_at};
use crate::e8m0_halved;
use crate::grids::{IQ4_VALUES, MXFP4_DOUBLED};

/// 32 codes from a word of fifth bits and 16 bytes of nibbles.
fn five_bit_codes(bytes: &[u8]) -> [u8; 32] {
    let (high, low) = (u32_at(bytes, 0), nibbles(&bytes[4..]));
    std::array::from_fn(|i| low[i] | ((high >> i) as u8 & 1) << 4)
}

pub(super) fn q4_0(block: &[u8; 18], out: &mut [f32; 32]) {
    let scale = f16_at(block, 0);
    *out = nibbles(&block[2..]).map(|code| scale * f32::from(code as i8 - 8));
}

pub(super) fn q4_1(block: &[u8; 20], out: &mut [f32; 32]) {
    let (scale, offset) = (f16_at(block, 0), f16_at(block, 2));
    *out = nibbles(&block[4..]).map(|code| scale * f32::from(code) + offset);
}

pub(super) fn q5_0(block: &[u8; 22], out: &mut [f32; 32]) {
    let scale = f16_at(block, 0);
    *out = five_bit_codes(&block[2..]).map(|code| scale * f32::from(code as i8 - 16));
}

pub(super) fn q5_1(block: &[u8; 24], out: &mut [f32; 32]) {
    let (scale, offset) = (f16_at(block, 0), f16_at(block, 2));
    *out = five_bit_codes(&block[4..]).map(|code| scale * f32::from(code) + offset);
}

pub(super) fn q8_0(block: &[u8; 34], out: &mut [f32; 32]) {
    let scale = f16_at(block, 0);
    *out = std::array::from_fn(|i| scale * f32::from(block[2 + i] as i8));
}

pub(super) fn q2_0(block: &[u8; 18], out: &mut [f32; 64]) {
    let scale = f16_at(block, 0);
    *out = std::array::from_fn(|i| scale * f32::from(((block[2 + i / 4] >> (2 * (i % 4))) & 3) as i8 - 1));
}

pub(super) fn iq4_nl(block: &[u8; 18], out: &mut [f32; 32]) {
    let scale = f16_at(block, 0);
    *out = nibbles(&block[2..]).map(|code| scale * f32::from(IQ4_VALUES[usize::from(code)]));
}

pub(super) fn mxfp4(block: &[u8; 17], out: &mut [f32; 32]) {
    let scale = e8m0_halved(block[0]);
    *out = nibbles(&block[1..]).map(|code| scale * f32::from(MXFP4_DOUBLED[usize::from(code)]));
}
