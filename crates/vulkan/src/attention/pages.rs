//! Paged state, in chunks that are allocated when a sequence first reaches them.

use ettin_ops::{Batch, Result};

use crate::queue::Queue;
use crate::{Region, step};

/// The most in a chunk, unless a page is larger.
const CHUNK_BYTES: usize = 16 << 20;

pub struct Pages {
    /// Each chunk's address. In a dispatch it stands for the pages.
    pub table: Region,
    /// A chunk has `1 << shift` pages.
    pub shift: usize,
    pages: usize,
    page_bytes: usize,
    committed: Vec<bool>,
}

impl Pages {
    pub fn new(queue: &mut Queue, pages: usize, page_bytes: usize) -> Result<Self> {
        let shift = (CHUNK_BYTES / page_bytes).max(1).ilog2() as usize;
        let chunks = pages.div_ceil(1 << shift);
        let table = queue.reserve(chunks.saturating_mul(size_of::<u64>()), "cache")?;
        Ok(Self { table, shift, pages, page_bytes, committed: vec![false; chunks] })
    }

    /// Gives memory, as zeros, to every page that the batch reads or writes.
    pub fn commit(&mut self, queue: &mut Queue, batch: &Batch) -> Result<()> {
        for &page in batch.runs().iter().flat_map(|run| step::used_pages(batch, run)) {
            let chunk = page as usize >> self.shift;
            if !self.committed[chunk] {
                let pages = (self.pages - (chunk << self.shift)).min(1 << self.shift);
                let address = queue.reserve(pages * self.page_bytes, "cache")?.address.to_le_bytes();
                let entry = self.table.part(chunk * address.len()..(chunk + 1) * address.len());
                queue.driver.upload(entry, &mut |out| out.copy_from_slice(&address))?;
                self.committed[chunk] = true;
            }
        }
        Ok(())
    }
}
