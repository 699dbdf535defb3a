//! Blocks of 256 weights that look up each run of 8 in a codebook.

use super::nibble_at;
use crate::bytes::{f16_at, u16_at, u32_at};
use crate::grids;

fn runs(out: &mut [f32; 256]) -> impl Iterator<Item = (usize, &mut [f32; 8])> {
    out.as_chunks_mut::<8>().0.iter_mut().enumerate()
}

/// Eight signs from the low seven bits of `stored`; the eighth makes the count of negatives even.
fn even_signs(stored: u32) -> u8 {
    let seven = stored as u8 & 127;
    seven | (seven.count_ones() as u8 & 1) << 7
}

fn signed(scale: f32, magnitudes: [u8; 8], signs: u8) -> [f32; 8] {
    std::array::from_fn(|i| f32::from(magnitudes[i]) * if (signs >> i) & 1 == 1 { -scale } else { scale })
}

fn joined(first: [u8; 4], second: [u8; 4]) -> [u8; 8] {
    std::array::from_fn(|i| if i < 4 { first[i] } else { second[i - 4] })
}

/// Group scales store `n` for the odd multiplier `2n + 1`.
fn odd(stored: impl Into<u32>) -> f32 {
    (2 * stored.into() + 1) as f32
}

fn shifted_ternary(scale: f32, levels: [i8; 8], shift_down: bool) -> [f32; 8] {
    let shift = if shift_down { -0.125 } else { 0.125 };
    levels.map(|level| scale * (f32::from(level) + shift))
}

pub(super) fn iq1_s(block: &[u8; 50], out: &mut [f32; 256]) {
    let (scale, grid) = (f16_at(block, 0), grids::iq1());
    for (run, out) in runs(out) {
        let word = u16_at(block, 34 + 2 * (run / 4));
        let index = usize::from(block[2 + run]) | usize::from((word >> (3 * (run % 4))) & 7) << 8;
        *out = shifted_ternary(scale * odd((word >> 12) & 7), grid[index], word >> 15 == 1);
    }
}

pub(super) fn iq1_m(block: &[u8; 56], out: &mut [f32; 256]) {
    let words: [u16; 4] = std::array::from_fn(|i| u16_at(block, 48 + 2 * i));
    // The block's f16 scale is spread over the top nibbles of the four words of group scales.
    let scale_bits = words.iter().rev().fold(0, |bits, word| bits << 4 | word >> 12);
    let (scale, grid) = (half::f16::from_bits(scale_bits).to_f32(), grids::iq1());
    for (run, out) in runs(out) {
        let high = nibble_at(&block[32..], run);
        let index = usize::from(block[run]) | usize::from(high & 7) << 8;
        let factor = (words[run / 8] >> (3 * (run / 2 % 4))) & 7;
        *out = shifted_ternary(scale * odd(factor), grid[index], high >> 3 == 1);
    }
}

pub(super) fn iq2_xxs(block: &[u8; 66], out: &mut [f32; 256]) {
    let (scale, grid) = (f16_at(block, 0) / 8.0, grids::iq2_xxs());
    for (run, out) in runs(out) {
        let group = &block[2 + 8 * (run / 4)..];
        let word = u32_at(group, 4);
        let signs = even_signs(word >> (7 * (run % 4)));
        *out = signed(scale * odd(word >> 28), grid[usize::from(group[run % 4])], signs);
    }
}

pub(super) fn iq2_xs(block: &[u8; 74], out: &mut [f32; 256]) {
    let (scale, grid) = (f16_at(block, 0) / 8.0, grids::iq2_xs());
    for (run, out) in runs(out) {
        let word = u16_at(block, 2 + 2 * run);
        let scale = scale * odd(nibble_at(&block[66..], run / 2));
        *out = signed(scale, grid[usize::from(word & 511)], even_signs(u32::from(word >> 9)));
    }
}

pub(super) fn iq2_s(block: &[u8; 82], out: &mut [f32; 256]) {
    let (scale, grid) = (f16_at(block, 0) / 8.0, grids::iq2_s());
    for (run, out) in runs(out) {
        let high = (block[66 + run / 4] >> (2 * (run % 4))) & 3;
        let index = usize::from(block[2 + run]) | usize::from(high) << 8;
        *out = signed(scale * odd(nibble_at(&block[74..], run / 2)), grid[index], block[34 + run]);
    }
}

pub(super) fn iq3_xxs(block: &[u8; 98], out: &mut [f32; 256]) {
    let (scale, grid) = (f16_at(block, 0) / 4.0, grids::iq3_xxs());
    let entry = |i: usize| grid[usize::from(block[2 + i])];
    for (run, out) in runs(out) {
        let word = u32_at(block, 66 + 4 * (run / 4));
        let signs = even_signs(word >> (7 * (run % 4)));
        *out = signed(scale * odd(word >> 28), joined(entry(2 * run), entry(2 * run + 1)), signs);
    }
}

pub(super) fn iq3_s(block: &[u8; 110], out: &mut [f32; 256]) {
    let (scale, grid) = (f16_at(block, 0), grids::iq3_s());
    let entry =
        |i: usize| grid[usize::from(block[2 + i]) | usize::from((block[66 + i / 8] >> (i % 8)) & 1) << 8];
    for (run, out) in runs(out) {
        let scale = scale * odd(nibble_at(&block[106..], run / 4));
        *out = signed(scale, joined(entry(2 * run), entry(2 * run + 1)), block[74 + run]);
    }
}
