//! Buffers and state. What a layer asks for may depend on the spec, but never on the files: each run of
//! `load` must ask for the same things in the same order.

use ettin_ops::{Buffer, Cache, CacheShape, CacheType, Entry, IndexCache, IndexShape, StateShape};

use super::{Loader, UNLOADED};
use crate::{Capacity, IndexerSpec, Rows, Scratch, State};

/// What a network needs besides its weights.
#[derive(Debug, Default)]
pub(crate) struct Needs {
    pub buffers: Vec<Scratch>,
    pub states: Vec<State>,
    /// The layer of the model that each belongs to, if any.
    pub state_layers: Vec<Option<usize>>,
    /// The f32 values that the host prepares for each row of a step.
    pub host_width: usize,
    /// Those that the model hands to its drafters.
    pub feature_width: usize,
    /// What the host holds for the largest image.
    pub image_host_bytes: usize,
}

impl Loader<'_> {
    /// A buffer for a step's rows. It is the caller's until the enclosing [`Self::scoped`] ends.
    pub fn scratch(&mut self, width: usize) -> Buffer {
        self.claim(Scratch { width, rows: Rows::Step })
    }

    /// A buffer for a step's wanted rows.
    pub fn wanted_scratch(&mut self, width: usize) -> Buffer {
        self.claim(Scratch { width, rows: Rows::Wanted })
    }

    /// A buffer for some rows of an image.
    pub fn image_scratch(&mut self, rows: usize, width: usize) -> Buffer {
        self.claim(Scratch { width, rows: Rows::Image(rows) })
    }

    /// Counts the host's memory for images of up to `tokens`: their embeddings, those of a step, and `bytes`
    /// more for each token.
    pub fn hold_images(&mut self, tokens: usize, bytes: usize) {
        self.needs.host_width += self.spec.hidden_size;
        self.needs.image_host_bytes = tokens * (self.spec.hidden_size * size_of::<f32>() + bytes);
    }

    /// The type of what is never quantized.
    pub fn float_type(&self) -> CacheType {
        if self.capacity.key_type == CacheType::F32 { CacheType::F32 } else { CacheType::F16 }
    }

    fn claim(&mut self, scratch: Scratch) -> Buffer {
        let buffers = &mut self.needs.buffers;
        let free = (0..buffers.len()).find(|&index| buffers[index] == scratch && !self.in_use[index]);
        let index = free.unwrap_or_else(|| {
            buffers.push(scratch);
            self.in_use.push(false);
            buffers.len() - 1
        });
        self.in_use[index] = true;
        self.handle(index)
    }

    fn handle(&self, index: usize) -> Buffer {
        self.destination.as_ref().map_or(Buffer(index), |to| to.buffers[index])
    }

    /// Gives up a buffer early. Whatever claims it next must run after its last reader.
    pub fn release(&mut self, buffer: Buffer) {
        if let Some(index) = (0..self.in_use.len()).find(|&index| self.handle(index) == buffer) {
            self.in_use[index] = false;
        }
    }

    /// Loads a sublayer, whose buffers are free for any other once it has run.
    pub fn scoped<T>(&mut self, load: impl FnOnce(&mut Self) -> T) -> T {
        let mut before = self.in_use.clone();
        let loaded = load(self);
        before.resize(self.in_use.len(), false);
        self.in_use = before;
        loaded
    }

    /// Room on the host for `width` values for each row of a step.
    pub fn host_rows(&mut self, width: usize) -> Vec<f32> {
        self.needs.host_width += width;
        Vec::with_capacity(self.destination.as_ref().map_or(0, |to| to.step_rows * width))
    }

    /// A buffer for the hidden states that drafters read.
    pub fn features(&mut self, width: usize) -> Buffer {
        self.needs.feature_width = width;
        self.scratch(width)
    }

    fn declare(&mut self, state: State) -> usize {
        self.needs.states.push(state);
        self.needs.state_layers.push(self.layer);
        self.taker()
            .map_or(UNLOADED, |to| to.states.next().expect("the plan lists the share's states in order"))
    }

    pub fn cache(&mut self, shape: CacheShape) -> Cache {
        Cache(self.declare(State::Cache(shape)))
    }

    /// Rounding in an indexer's keys changes what is read, so they are never quantized.
    pub fn index_cache(&mut self, spec: &IndexerSpec) -> IndexCache {
        let element = self.float_type();
        IndexCache(self.declare(State::Index(IndexShape {
            pages: self.capacity.pages,
            slots: self.capacity.slots,
            group_len: spec.group_len,
            key: Entry { width: spec.head_width, element },
        })))
    }

    /// `len` values for each sequence, and `logged_len` for each token that it may take back.
    pub fn recurrent_state(&mut self, len: usize, logged_len: usize) -> ettin_ops::State {
        let Capacity { slots, logs, .. } = self.capacity;
        ettin_ops::State(self.declare(State::Recurrent(StateShape { slots, len, logs, logged_len })))
    }
}
