//! The shapes of what layers remember of their sequences.
//!
//! Paged state is found through a run's page table, and can be cut back to any length. Rings and recurrent
//! state live in the run's slot: they start afresh when a run starts its sequence, and otherwise continue
//! from the slot's last run.

use crate::PAGE_TOKENS;

/// Tokens that a ring holds beyond its window, so that rejected drafts can be taken back.
pub const RING_SPARE_TOKENS: usize = 16;

/// The storage type of keys or values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheType {
    /// Single precision.
    F32,
    /// Half precision. Larger values saturate at 65504.
    F16,
    /// Eight bits, and an f16 scale for each 32 channels of a head.
    Q8_0,
    /// Four bits, and an f16 scale for each 32 channels of a head.
    Q4_0,
}

impl CacheType {
    /// Channels that share a scale. Every type pads a head to a multiple of it.
    pub const BLOCK: usize = 32;

    /// The size of one head of one token.
    pub fn bytes_for(self, width: usize) -> usize {
        let block_bytes = match self {
            Self::F32 => 128,
            Self::F16 => 64,
            Self::Q8_0 => 34,
            Self::Q4_0 => 18,
        };
        width.div_ceil(Self::BLOCK) * block_bytes
    }
}

/// How much of a sequence a cache holds, and how it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Every token, read in order.
    Paged {
        /// Pages of [`PAGE_TOKENS`] tokens, shared by all sequences.
        pages: usize,
    },
    /// Every token, of which a row reads a selection.
    Indexed {
        /// Pages of [`PAGE_TOKENS`] tokens, shared by all sequences.
        pages: usize,
    },
    /// The last tokens. A run may be longer than the ring.
    Ring {
        /// Sequences.
        slots: usize,
        /// Keys that a row sees, its own among them.
        window: usize,
    },
}

impl Reach {
    /// The keys that a row sees at most, if that is limited.
    pub fn window(self) -> Option<usize> {
        if let Self::Ring { window, .. } = self { Some(window) } else { None }
    }

    /// Pages in one sequence's ring.
    pub fn ring_pages(window: usize) -> usize {
        (window + RING_SPARE_TOKENS).div_ceil(PAGE_TOKENS)
    }

    /// Pages in all.
    pub fn pages(self) -> usize {
        match self {
            Self::Paged { pages } | Self::Indexed { pages } => pages,
            Self::Ring { slots, window } => slots.saturating_mul(Self::ring_pages(window)),
        }
    }
}

/// One head's key or value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Channels.
    pub width: usize,
    /// The storage type.
    pub element: CacheType,
}

impl Entry {
    /// Its size.
    pub fn bytes(self) -> usize {
        self.element.bytes_for(self.width)
    }
}

/// The size of one layer's keys and values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheShape {
    /// Its tokens.
    pub reach: Reach,
    /// Key and value heads.
    pub heads: usize,
    /// A key.
    pub key: Entry,
    /// A value, or `None` for a latent, which is both. Only [`Reach::Indexed`] may hold latents.
    pub value: Option<Entry>,
}

impl CacheShape {
    /// Channels in a query head's result.
    pub fn value_width(&self) -> usize {
        self.value.unwrap_or(self.key).width
    }

    /// The size with every page in use, saturating at `usize::MAX`.
    pub fn bytes(&self) -> usize {
        let head_bytes = self.key.bytes() + self.value.map_or(0, Entry::bytes);
        [self.reach.pages(), PAGE_TOKENS, self.heads].into_iter().fold(head_bytes, usize::saturating_mul)
    }
}

/// The size of one indexer's state: a pooled key for each complete group, in pages, and each slot's open
/// group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexShape {
    /// Pages of [`PAGE_TOKENS`] tokens.
    pub pages: usize,
    /// Sequences.
    pub slots: usize,
    /// Tokens in a group. It divides a page.
    pub group_len: usize,
    /// A pooled key, in F16 or F32.
    pub key: Entry,
}

impl IndexShape {
    /// The f32 values of an open group: its keys, their gates and its first position.
    pub fn open_len(&self) -> usize {
        2 * self.group_len * self.key.width + 3
    }

    /// The size with every page in use, saturating at `usize::MAX`.
    pub fn bytes(&self) -> usize {
        let pooled = self.pages.saturating_mul(PAGE_TOKENS / self.group_len * self.key.bytes());
        pooled.saturating_add(StateShape { slots: self.slots, len: self.open_len() }.bytes())
    }
}

/// The size of a recurrent state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StateShape {
    /// Sequences.
    pub slots: usize,
    /// The f32 values of each.
    pub len: usize,
}

impl StateShape {
    /// The size with every slot in use, saturating at `usize::MAX`.
    pub fn bytes(&self) -> usize {
        self.slots.saturating_mul(self.len).saturating_mul(size_of::<f32>())
    }
}
