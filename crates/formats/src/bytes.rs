//! Shared, read-only bytes: a mapped file or an owned buffer.

use std::fmt;
use std::fs::File;
use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memmap2::{Advice, Mmap};

use crate::{Error, Result};

/// How far from a byte that was read the kernel may have mapped cached pages: one page table's reach.
const MAPPED_AROUND_BYTES: usize = 2 << 20;

/// The kernel may ignore what one request asks beyond its usual read-ahead.
const PREFETCH_BYTES: usize = 128 << 10;

enum Storage {
    /// With its file's path, since a model may have more shards than a process may keep open.
    Mapped(Mmap, #[cfg_attr(not(target_os = "linux"), expect(dead_code))] PathBuf),
    Owned(Vec<u8>),
}

/// A cheap-to-clone view of a mapped file or an owned buffer. It has no particular alignment.
#[derive(Clone)]
pub struct Bytes {
    storage: Arc<Storage>,
    range: Range<usize>,
}

impl Bytes {
    /// Maps a whole file, which reads none of it.
    pub fn map(path: &Path) -> Result<Self> {
        let unreadable = |error| Error::new(path, format_args!("cannot be read: {error}"));
        // Checked before opening, because opening a pipe would block.
        if !path.metadata().map_err(unreadable)?.is_file() {
            return Err(Error::new(path, "is not a regular file"));
        }
        let file = File::open(path).map_err(unreadable)?;
        // SAFETY: the mapping is read-only, and model files must not change while they are in use
        // (docs/formats.md). Weights the size of the machine's memory leave no room for a copy.
        let map = unsafe { Mmap::map(&file) }.map_err(unreadable)?;
        Ok(Self { range: 0..map.len(), storage: Arc::new(Storage::Mapped(map, path.to_owned())) })
    }

    /// A view of part of this one, which keeps the same storage alive.
    ///
    /// # Panics
    /// If `range` is out of bounds.
    pub fn slice(&self, range: Range<usize>) -> Bytes {
        Self { storage: Arc::clone(&self.storage), range: self.absolute(range) }
    }

    /// Drops from the process's resident set the pages that reading `range` may have mapped, which include
    /// its neighbours'. They stay readable, and come back when next used. Owned bytes are left alone.
    ///
    /// # Panics
    /// If `range` is out of bounds.
    pub fn release(&self, range: Range<usize>) {
        let range = self.absolute(range);
        if let Storage::Mapped(map, _) = &*self.storage
            && !range.is_empty()
        {
            let range = range.start.saturating_sub(MAPPED_AROUND_BYTES)
                ..map.len().min(range.end + MAPPED_AROUND_BYTES);
            // SAFETY: a read-only file mapping has no private pages to lose, so every live
            // reference still reads the same bytes. memmap2 rounds the start down to a page and the
            // kernel rounds the end up. A failure only leaves the pages resident.
            let _ = unsafe {
                map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, range.len())
            };
        }
    }

    /// Releases all of it, and has the system drop its whole pages from the page cache too, unless they are few.
    pub(crate) fn evict(&self) {
        self.release(0..self.len());
        #[cfg(target_os = "linux")]
        if let (Storage::Mapped(_, path), Some(len)) =
            (&*self.storage, std::num::NonZero::new(self.len() as u64))
            && self.len() >= PREFETCH_BYTES
            && let Ok(file) = File::open(path)
        {
            // A failure only leaves the pages for the system to reclaim.
            let _ =
                rustix::fs::fadvise(file, self.range.start as u64, Some(len), rustix::fs::Advice::DontNeed);
        }
    }

    /// Starts to read `range` from the file, without waiting for it.
    pub(crate) fn prefetch(&self, range: Range<usize>) {
        for start in range.clone().step_by(PREFETCH_BYTES) {
            self.advise(Advice::WillNeed, start..range.end.min(start + PREFETCH_BYTES));
        }
    }

    /// Stops the system from reading far beyond each page that is used.
    pub(crate) fn expect_random_reads(&self) {
        self.advise(Advice::Random, 0..self.len());
    }

    fn advise(&self, advice: Advice, range: Range<usize>) {
        let range = self.absolute(range);
        if let Storage::Mapped(map, _) = &*self.storage {
            // A failure costs only time.
            let _ = map.advise_range(advice, range.start, range.len());
        }
    }

    fn absolute(&self, range: Range<usize>) -> Range<usize> {
        let len = self.range.len();
        assert!(range.start <= range.end && range.end <= len, "{range:?} is outside {len} bytes");
        self.range.start + range.start..self.range.start + range.end
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), storage: Arc::new(Storage::Owned(bytes)) }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &*self.storage {
            Storage::Mapped(map, _) => &map[self.range.clone()],
            Storage::Owned(bytes) => &bytes[self.range.clone()],
        }
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bytes({})", self.range.len())
    }
}

#[inline]
pub(crate) fn u16_at(bytes: &[u8], offset: usize) -> u16 {
    u16::from_le_bytes([bytes[offset], bytes[offset + 1]])
}

#[inline]
pub(crate) fn u32_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes([bytes[offset], bytes[offset + 1], bytes[offset + 2], bytes[offset + 3]])
}

#[inline]
pub(crate) fn f16_at(bytes: &[u8], offset: usize) -> f32 {
    half::f16::from_bits(u16_at(bytes, offset)).to_f32()
}
