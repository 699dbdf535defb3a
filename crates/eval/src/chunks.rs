//! A text's tokens, cut into the pieces that a model sees.

use std::ops::Range;

use crate::{Error, Result};

/// One or more chunks of equal length, none of which sees another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunks {
    tokens: Vec<u32>,
    chunk_len: usize,
}

impl Chunks {
    /// The shortest chunk. It scores three positions, which is enough for a standard error.
    pub const MIN_LEN: usize = 8;

    /// Drops what is left of `tokens` after the last whole chunk.
    pub fn new(mut tokens: Vec<u32>, chunk_len: usize) -> Result<Self> {
        if chunk_len < Self::MIN_LEN {
            return Err(Error::ChunkLen(chunk_len));
        }
        if tokens.len() < chunk_len {
            return Err(Error::TooShort { tokens: tokens.len(), chunk_len });
        }
        tokens.truncate(tokens.len() / chunk_len * chunk_len);
        Ok(Self { tokens, chunk_len })
    }

    /// The first `count` chunks, or all if there are fewer. One always stays.
    pub fn first(&self, count: usize) -> Self {
        let len = count.clamp(1, self.count()) * self.chunk_len;
        Self { tokens: self.tokens[..len].to_vec(), chunk_len: self.chunk_len }
    }

    /// The tokens of all chunks.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Tokens in a chunk.
    pub fn chunk_len(&self) -> usize {
        self.chunk_len
    }

    /// The number of chunks.
    pub fn count(&self) -> usize {
        self.tokens.len() / self.chunk_len
    }

    /// The number of positions that are scored, in all chunks.
    pub fn positions(&self) -> usize {
        self.count() * scored(self.chunk_len).len()
    }
}

/// The positions of a chunk whose logits count. Earlier ones have too little context, and the last has no
/// next token.
pub(crate) fn scored(chunk_len: usize) -> Range<usize> {
    chunk_len / 2..chunk_len - 1
}
