//! Ranges of device addresses.

use std::ops::Range;

/// Bytes of device memory. The default is a null pointer, which overlaps nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Region {
    /// Its device address.
    pub address: u64,
    /// Its size.
    pub len: usize,
}

impl Region {
    /// Some of its bytes.
    ///
    /// # Panics
    /// If they lie outside it.
    pub fn part(self, bytes: Range<usize>) -> Self {
        assert!(bytes.start <= bytes.end && bytes.end <= self.len, "{bytes:?} is outside {self:?}");
        Self { address: self.address + bytes.start as u64, len: bytes.len() }
    }

    /// The address after its last byte.
    pub fn end(self) -> u64 {
        self.address + self.len as u64
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        self.address.max(other.address) < self.end().min(other.end())
    }
}
