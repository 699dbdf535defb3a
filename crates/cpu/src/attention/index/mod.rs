//! The pooled indexer.

mod best;
mod choose;
mod pool;

use ettin_ops::{Batch, IndexShape, PAGE_TOKENS, Result, Run, StateShape};

pub use self::choose::Scratch;
use super::plane::Plane;
use crate::memory::Memory;

pub struct Indexer {
    shape: IndexShape,
    pooled: Plane,
    /// Each slot's open group: its keys, its gates and its first position.
    open: Memory,
}

/// The place of a sequence's group among the pooled keys.
fn place(shape: &IndexShape, batch: &Batch, run: &Run, group: usize) -> usize {
    let token = group * shape.group_len;
    (batch.pages(run)[token / PAGE_TOKENS] as usize * PAGE_TOKENS + token % PAGE_TOKENS) / shape.group_len
}

impl Indexer {
    pub fn new(shape: IndexShape) -> Result<Self> {
        let pooled = Plane::new(shape.key, shape.pages.saturating_mul(PAGE_TOKENS / shape.group_len), false)?;
        let open =
            Memory::new(StateShape { slots: shape.slots, len: shape.open_len() }.bytes(), "open groups")?;
        Ok(Self { shape, pooled, open })
    }

    pub fn copy_slot(&mut self, from: usize, to: usize) {
        let bytes = self.shape.open_len() * size_of::<f32>();
        self.open.copy_within(from * bytes..(from + 1) * bytes, to * bytes);
    }
}
