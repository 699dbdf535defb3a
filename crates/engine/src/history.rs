//! Which tokens a sequence's state stands for, and how far back it can go.
//!
//! Pages can be cut back to any length. Rings and recurrent state cannot: they stand for all the tokens
//! so far, for those of the snapshot, or for none.

pub(crate) struct History {
    tokens: Vec<u32>,
    has_slot_state: bool,
    /// The leading tokens that the snapshot stands for; 0 if there is none.
    pub snapshot_len: usize,
    /// Whether the sequence is back at its snapshot, but its own slot is not yet.
    pub must_restore: bool,
}

impl History {
    pub fn new(capacity: usize, has_slot_state: bool) -> Self {
        let tokens = Vec::with_capacity(capacity);
        Self { tokens, has_slot_state, snapshot_len: 0, must_restore: false }
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    pub fn push(&mut self, tokens: &[u32]) {
        self.tokens.extend_from_slice(tokens);
    }

    /// Keeps as many of the first `len` tokens as the state allows.
    pub fn rewind(&mut self, mut len: usize) {
        if len >= self.tokens.len() {
            return;
        }
        if self.has_slot_state {
            if self.snapshot_len > len {
                self.snapshot_len = 0;
            }
            len = self.snapshot_len;
            // A run that starts its sequence starts the slot afresh.
            self.must_restore = len > 0;
        }
        self.tokens.truncate(len);
    }
}
