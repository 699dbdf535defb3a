//! The storage types, a block of 32 channels at a time.
//!
//! A block is its codes and then, if it is quantized, an f16 scale. Integer codes are stored with an offset
//! that makes them unsigned, and a Q4_0 byte holds channels `i` and `i + 16`. Zeroed memory reads as zeros.

use ettin_ops::CacheType::{self, F16, F32, Q4_0, Q8_0};

use crate::simd::{Floats, Ints, LANES, Simd, array, array_mut};

pub const BLOCK: usize = CacheType::BLOCK;
pub const SCALE_BYTES: usize = 2;

/// The size of the codes that one lane loads.
#[inline(always)]
pub const fn unit_bytes(element: CacheType) -> usize {
    match element {
        F32 => 4,
        F16 => 2,
        Q8_0 | Q4_0 => 1,
    }
}

#[inline(always)]
pub const fn code_bytes(element: CacheType) -> usize {
    if matches!(element, Q4_0) { LANES } else { BLOCK * unit_bytes(element) }
}

#[inline(always)]
pub const fn is_quantized(element: CacheType) -> bool {
    matches!(element, Q8_0 | Q4_0)
}

#[inline(always)]
pub const fn block_bytes(element: CacheType) -> usize {
    code_bytes(element) + if is_quantized(element) { SCALE_BYTES } else { 0 }
}

/// Compiles `$body` once for each type, with the variable `$element` a constant.
macro_rules! for_each_type {
    ($element:ident => $body:expr) => {
        for_each_type!($element => $body, F32 F16 Q8_0 Q4_0)
    };
    ($element:ident => $body:expr, $($name:ident)*) => {
        match $element {
            $(ettin_ops::CacheType::$name => {
                let $element = ettin_ops::CacheType::$name;
                $body
            })*
        }
    };
}
pub(super) use for_each_type;

/// Widens the sixteen codes at the start, from the first half of their blocks, and the sixteen that are
/// `gap` bytes on, from the second.
#[inline(always)]
pub fn decode<S: Simd>(element: CacheType, codes: &[u8], gap: usize, scale: S::F) -> [S::F; 2] {
    let (low, high, offset) = match element {
        F32 => {
            return [S::from_bits(S::I::load(array(codes, 0))), S::from_bits(S::I::load(array(codes, gap)))];
        }
        F16 => return [S::F::load_f16(array(codes, 0)), S::F::load_f16(array(codes, gap))],
        Q8_0 => (S::I::load_bytes(array(codes, 0)), S::I::load_bytes(array(codes, gap)), 128.0),
        Q4_0 => {
            let both = S::I::load_bytes(array(codes, 0));
            (both.mask(0xF), both >> 4, 8.0)
        }
    };
    let zero = scale * S::F::splat(-offset);
    [S::to_floats(low).mul_add(scale, zero), S::to_floats(high).mul_add(scale, zero)]
}

/// Widens the block at the start of `block`.
#[inline(always)]
pub fn decode_block<S: Simd>(element: CacheType, block: &[u8]) -> [S::F; 2] {
    let scale = if is_quantized(element) {
        let bits = u16::from_ne_bytes(*array(block, code_bytes(element)));
        S::F::load_f16(&bytemuck::cast([bits; LANES]))
    } else {
        S::F::splat(1.0)
    };
    decode::<S>(element, block, LANES * unit_bytes(element), scale)
}

/// Narrows `values` into the start of `block`.
#[inline(always)]
pub fn encode<S: Simd>(element: CacheType, values: &[f32; BLOCK], block: &mut [u8]) {
    let (low, high) = (S::F::load(array(values, 0)), S::F::load(array(values, LANES)));
    match element {
        F32 => block[..size_of_val(values)].copy_from_slice(bytemuck::cast_slice(values)),
        F16 => {
            store_saturated::<S>(low, array_mut(block, 0));
            store_saturated::<S>(high, array_mut(block, 2 * LANES));
        }
        Q8_0 => {
            let inverse = store_scale::<S>(largest_size::<S>(low, high) / 127.0, array_mut(block, BLOCK));
            store_codes::<S>(round::<S>(low * inverse, -127.0, 127.0), array_mut(block, 0));
            store_codes::<S>(round::<S>(high * inverse, -127.0, 127.0), array_mut(block, LANES));
        }
        Q4_0 => {
            let size = largest_size::<S>(low, high);
            let extreme = values.iter().copied().find(|value| value.abs() == size).unwrap_or(size);
            let inverse = store_scale::<S>(extreme / -8.0, array_mut(block, LANES));
            let low = round::<S>(low * inverse, -8.0, 7.0) + S::I::splat(8);
            store_codes::<S>(low + (round::<S>(high * inverse, -8.0, 7.0) << 4), array_mut(block, 0));
        }
    }
}

#[inline(always)]
fn store_saturated<S: Simd>(values: S::F, bytes: &mut [u8; 2 * LANES]) {
    let limit = half::f16::MAX.to_f32_const();
    S::F::splat(limit).min(S::F::splat(-limit).max(values)).store_f16(bytes);
}

#[inline(always)]
fn largest_size<S: Simd>(low: S::F, high: S::F) -> f32 {
    let unsigned = u32::MAX >> 1;
    S::from_bits(S::to_bits(low).mask(unsigned)).max(S::from_bits(S::to_bits(high).mask(unsigned))).largest()
}

/// Returns the inverse of the scale as it was stored.
#[inline(always)]
fn store_scale<S: Simd>(scale: f32, bytes: &mut [u8; SCALE_BYTES]) -> S::F {
    let mut halves = [0; 2 * LANES];
    store_saturated::<S>(S::F::splat(scale), &mut halves);
    *bytes = *array(&halves, 0);
    let scale = S::F::load_f16(&halves).first();
    S::F::splat(if scale == 0.0 { 0.0 } else { scale.recip() })
}

#[inline(always)]
fn round<S: Simd>(values: S::F, least: f32, most: f32) -> S::I {
    S::round(values.max(S::F::splat(least)).min(S::F::splat(most)))
}

/// Stores signed bytes plus 128.
#[inline(always)]
fn store_codes<S: Simd>(codes: S::I, bytes: &mut [u8; LANES]) {
    codes.store_bytes(bytes);
    bytes.iter_mut().for_each(|byte| *byte ^= 0x80);
}
