//! Mapped memory, and the views through which threads share it.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

use bytemuck::Pod;
use ettin_ops::{DeviceError, Result};
use memmap2::{MmapMut, MmapOptions};

use crate::simd::VECTOR_BYTES;

/// Zeroed, page-aligned bytes that the system commits as they are first touched.
#[derive(Default)]
pub struct Memory(Option<MmapMut>);

impl Memory {
    pub fn new(bytes: usize, what: &'static str) -> Result<Self> {
        let len = bytes.checked_next_multiple_of(VECTOR_BYTES).unwrap_or(bytes);
        let map = MmapOptions::new().len(len).no_reserve_swap().map_anon();
        map.map(|map| Self(Some(map))).map_err(|_| DeviceError::OutOfMemory { what, bytes })
    }

    /// Memory that will all be used, and so is worth huge pages: they spare a stream of weights a
    /// page walk every 4 KiB.
    pub fn dense(bytes: usize, what: &'static str) -> Result<Self> {
        Ok(Self::new(bytes, what)?.huge_from(0))
    }

    /// Memory that fills from its start. Huge pages begin only once it has grown, so that they never
    /// commit much more than is in use.
    pub fn growing(bytes: usize, what: &'static str) -> Result<Self> {
        Ok(Self::new(bytes, what)?.huge_from(4 << 20))
    }

    fn huge_from(self, #[cfg_attr(not(target_os = "linux"), expect(unused))] start: usize) -> Self {
        #[cfg(target_os = "linux")]
        if let Some(map) = self.0.as_ref().filter(|map| start < map.len()) {
            // Only a hint: a kernel without huge pages refuses it.
            let _ = map.advise_range(memmap2::Advice::HugePage, start, map.len() - start);
        }
        self
    }

    /// All of it, which may be nothing, as floats.
    pub fn floats_mut(&mut self) -> &mut [f32] {
        self.0.as_deref_mut().map(bytemuck::cast_slice_mut).unwrap_or_default()
    }

    /// The first `len` items, with any contents. The memory is replaced if it is too small.
    pub fn scratch<T: Pod>(&mut self, len: usize) -> Result<&mut [T]> {
        let bytes = len * size_of::<T>();
        if self.0.is_none() || self.len() < bytes {
            *self = Self::dense(bytes, "working memory")?;
        }
        Ok(bytemuck::cast_slice_mut(&mut self[..bytes]))
    }
}

impl Deref for Memory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl DerefMut for Memory {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0.as_deref_mut().unwrap_or_default()
    }
}

/// A piece of an [`Arena`].
#[derive(Clone)]
pub struct Span {
    chunk: usize,
    bytes: Range<usize>,
}

/// Packs many allocations into few mappings, so that small ones share huge pages.
#[derive(Default)]
pub struct Arena {
    chunks: Vec<Memory>,
    used: usize,
}

impl Arena {
    const CHUNK_BYTES: usize = 1 << 30;

    /// Zeroed bytes, aligned for vectors.
    pub fn alloc(&mut self, bytes: usize, what: &'static str) -> Result<Span> {
        if self.chunks.last().is_none_or(|chunk| chunk.len() - self.used < bytes) {
            self.chunks.push(Memory::dense(bytes.max(Self::CHUNK_BYTES), what)?);
            self.used = 0;
        }
        let start = self.used;
        self.used += bytes.next_multiple_of(VECTOR_BYTES);
        Ok(Span { chunk: self.chunks.len() - 1, bytes: start..start + bytes })
    }

    pub fn copy(&mut self, bytes: &[u8], what: &'static str) -> Result<Span> {
        let span = self.alloc(bytes.len(), what)?;
        self.get_mut(&span).copy_from_slice(bytes);
        Ok(span)
    }

    pub fn get(&self, span: &Span) -> &[u8] {
        &self.chunks[span.chunk][span.bytes.clone()]
    }

    pub fn get_mut(&mut self, span: &Span) -> &mut [u8] {
        &mut self.chunks[span.chunk][span.bytes.clone()]
    }
}

/// A slice whose parts are written by different threads.
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: this is a `&mut [T]`, and `part` makes its callers keep to separate items.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(items: &'a mut [T]) -> Self {
        Self { start: items.as_mut_ptr(), len: items.len(), borrow: PhantomData }
    }

    /// The `len` items from `start`.
    ///
    /// # Safety
    /// No other part that is in use may overlap them.
    #[expect(clippy::mut_from_ref, reason = "the caller keeps parts apart")]
    #[inline]
    pub unsafe fn part(&self, start: usize, len: usize) -> &mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the range is inside the borrowed slice, and the caller vouches that it is not shared.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}
