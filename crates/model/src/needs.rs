//! The buffers and states that layers ask for, which a memory plan lists.

use ettin_ops::{CacheShape, CacheType, IndexShape, StateShape, Unit};

/// What layers size their state by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// Pages in each paged state, for all sequences together.
    pub pages: usize,
    /// Copies of each ring and recurrent state.
    pub slots: usize,
    /// The first so many slots have logs.
    pub logs: usize,
    /// The storage type of keys and latents.
    pub key_type: CacheType,
    /// The storage type of values.
    pub value_type: CacheType,
}

impl Capacity {
    pub(crate) const NONE: Self =
        Self { pages: 0, slots: 0, logs: 0, key_type: CacheType::F16, value_type: CacheType::F16 };
}

/// A buffer of activations, which sublayers use in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scratch {
    /// Channels in a row.
    pub width: usize,
    /// What it holds.
    pub rows: Rows,
}

/// The rows of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    /// A step's.
    Step,
    /// Those whose logits are wanted.
    Wanted,
    /// So many of an image's.
    Image(usize),
}

/// What a layer remembers of its sequences.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Keys and values, or latents: in pages, or in a ring for each slot.
    Cache(CacheShape),
    /// An indexer's pooled keys in pages, and an open group for each slot.
    Index(IndexShape),
    /// A delta state or a convolution's history for each slot.
    Recurrent(StateShape),
}

impl State {
    /// The size with every page and slot in use.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Cache(shape) => shape.bytes(),
            Self::Index(shape) => shape.bytes(),
            Self::Recurrent(shape) => shape.bytes(),
        }
    }

    /// Its share of a page or of a slot.
    pub fn unit_bytes(&self, unit: Unit) -> usize {
        match self {
            Self::Cache(shape) => shape.unit_bytes(unit),
            Self::Index(shape) => shape.unit_bytes(unit),
            Self::Recurrent(shape) => shape.unit_bytes(unit),
        }
    }

    /// Whether any of it is in slots, and so cannot be cut back to an earlier token.
    pub fn uses_slots(&self) -> bool {
        !matches!(self, Self::Cache(shape) if shape.reach.window().is_none())
    }
}
