//! Channel scales and signs, left as the file holds them.

use std::ops::Range;

use half::f16;

use crate::Bytes;
use crate::bytes::f16_at;

/// A run of f16 values. A large pack has a quarter of a gigabyte of them, so they are not widened.
#[derive(Clone, Debug)]
pub struct Scales(pub(crate) Bytes);

impl Scales {
    /// The little-endian values, at any alignment.
    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// The values from `start` on.
    #[inline]
    pub fn iter_from(&self, start: usize) -> impl Iterator<Item = f32> + Clone {
        self.0[2 * start..].chunks_exact(2).map(|bytes| f16_at(bytes, 0))
    }

    /// Every value.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = f32> + Clone {
        self.iter_from(0)
    }

    pub(crate) fn get(&self, index: usize) -> f32 {
        f16_at(&self.0, 2 * index)
    }

    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        Self(self.0.slice(2 * range.start..2 * range.end))
    }
}

impl FromIterator<f32> for Scales {
    fn from_iter<I: IntoIterator<Item = f32>>(values: I) -> Self {
        let bytes: Vec<u8> =
            values.into_iter().flat_map(|value| f16::from_f32(value).to_le_bytes()).collect();
        Self(bytes.into())
    }
}
