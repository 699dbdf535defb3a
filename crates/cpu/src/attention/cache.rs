//! Pages of keys and values.
//!
//! Each head of a page holds its keys as `[channel, token]` and its values as `[token, channel]`,
//! so that both halves of attention are products whose lanes never need summing.

use ettin_ops::{CacheShape, CacheType, PAGE_TOKENS, Result};

use crate::memory::Memory;
use crate::simd::{Floats, Ints, LANES, Simd, VECTOR_BYTES, array, array_mut, math};

/// A storage type of the cache.
pub trait Element {
    const BYTES: usize;

    /// The first sixteen values.
    fn load<S: Simd>(bytes: &[u8]) -> S::F;
    fn store<S: Simd>(values: S::F, bytes: &mut [u8]);
}

pub struct Half;
pub struct Single;

impl Element for Half {
    const BYTES: usize = 2;

    #[inline(always)]
    fn load<S: Simd>(bytes: &[u8]) -> S::F {
        S::F::load_f16(array(bytes, 0))
    }

    #[inline(always)]
    fn store<S: Simd>(values: S::F, bytes: &mut [u8]) {
        let limit = half::f16::MAX.to_f32_const();
        S::F::splat(limit).min(S::F::splat(-limit).max(values)).store_f16(array_mut(bytes, 0));
    }
}

impl Element for Single {
    const BYTES: usize = 4;

    #[inline(always)]
    fn load<S: Simd>(bytes: &[u8]) -> S::F {
        S::from_bits(S::I::load(array(bytes, 0)))
    }

    #[inline(always)]
    fn store<S: Simd>(values: S::F, bytes: &mut [u8]) {
        S::to_bits(values).store(array_mut(bytes, 0));
    }
}

/// Where things lie in a cache.
#[derive(Clone, Copy)]
pub struct Layout {
    pub shape: CacheShape,
    /// A value's channels, in whole vectors.
    pub padded_value_width: usize,
    /// One head's keys in a page. Its values follow.
    pub key_bytes: usize,
    /// One head's keys and values in a page.
    pub head_bytes: usize,
}

impl Layout {
    pub fn head_start(&self, page: u32, head: usize) -> usize {
        (page as usize * self.shape.heads + head) * self.head_bytes
    }

    /// Writes one token into a head's page.
    #[inline(always)]
    pub fn store<S: Simd, E: Element>(&self, page: &mut [u8], slot: usize, key: &[f32], value: &[f32]) {
        let (keys, values) = page.split_at_mut(self.key_bytes);
        for (key, lines) in key.chunks(LANES).zip(keys.chunks_mut(LANES * PAGE_TOKENS * E::BYTES)) {
            let mut narrowed = [0; VECTOR_BYTES];
            E::store::<S>(math::load_padded::<S>(key), &mut narrowed);
            for (line, channel) in
                lines.chunks_exact_mut(PAGE_TOKENS * E::BYTES).zip(narrowed.chunks_exact(E::BYTES))
            {
                line[slot * E::BYTES..][..E::BYTES].copy_from_slice(channel);
            }
        }
        let line = &mut values[slot * self.padded_value_width * E::BYTES..];
        for (value, out) in value.chunks(LANES).zip(line.chunks_exact_mut(LANES * E::BYTES)) {
            E::store::<S>(math::load_padded::<S>(value), out);
        }
    }
}

/// One layer's cache, committed as its pages are first written.
pub struct Pages {
    pub layout: Layout,
    pub memory: Memory,
}

impl Pages {
    pub fn new(shape: CacheShape) -> Result<Self> {
        let padded_value_width = shape.value_width.next_multiple_of(LANES);
        let bytes = CacheShape { value_width: padded_value_width, ..shape }.bytes();
        let channel_bytes = PAGE_TOKENS
            * match shape.element {
                CacheType::F16 => Half::BYTES,
                CacheType::F32 => Single::BYTES,
            };
        let (key_bytes, value_bytes) = (shape.key_width * channel_bytes, padded_value_width * channel_bytes);
        let layout = Layout { shape, padded_value_width, key_bytes, head_bytes: key_bytes + value_bytes };
        Ok(Self { layout, memory: Memory::new(bytes, "keys and values")? })
    }
}
