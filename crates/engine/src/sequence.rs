//! One sequence on a model, step by step, for commands that measure it or want its logits.

use std::collections::VecDeque;

use ettin_model::{Model, steps_under_way};
use ettin_ops::{Batch, FIRST_IMAGE_ID, Input, PAGE_TOKENS, Past, Phase, Unit};

use crate::history::History;
use crate::images::{self, Encoder, Layout};
use crate::{Backend, Error, Limits, PromptImage, Result};

const LIVE_SLOT: usize = 0;
const SNAPSHOT_SLOT: usize = 1;

/// The rows of a step whose logits are computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// None: the step only fills the cache.
    None,
    /// The last row.
    Last,
    /// Every row.
    All,
}

/// A model and the one sequence that its cache holds.
pub struct Sequence<B = Model> {
    model: B,
    limits: Limits,
    /// One for each step that can be under way. The first is the next to be filled.
    batches: VecDeque<Batch>,
    features: Vec<f32>,
    pages: Vec<u32>,
    history: History,
    /// The last tokens, which are only in the log.
    logged: usize,
    images: Vec<PromptImage>,
    layout: Layout,
    encoder: Encoder,
}

impl<B: Backend> Sequence<B> {
    /// An empty sequence that owns all of the model's pages and slots.
    pub fn new(model: B) -> Self {
        let limits = model.limits();
        let batch = |_| Batch::with_capacity(limits.step_rows, limits.pages);
        Self {
            limits,
            batches: (0..steps_under_way(model.stages())).map(batch).collect(),
            features: Vec::new(),
            pages: (0..limits.pages as u32).collect(),
            history: History::new(limits.context_len, limits.uses_slots()),
            logged: 0,
            images: Vec::new(),
            layout: Layout::default(),
            encoder: Encoder::new(usize::MAX),
            model,
        }
    }

    /// Encodes the images of the `prompt` that later steps will take, and keeps all of them.
    pub fn show(&mut self, prompt: &[u32], images: Vec<PromptImage>) -> Result<()> {
        let vision = self.limits.vision;
        images::check(&images, prompt.len(), vision)?;
        for PromptImage { picture, .. } in &images {
            while !self.encoder.has(picture) {
                self.encoder.advance(&mut self.model, picture, std::iter::empty())?;
            }
        }
        (self.layout, self.images) = (Layout::new(prompt, &images, vision), images);
        Ok(())
    }

    /// The model.
    pub fn model(&self) -> &B {
        &self.model
    }

    /// The tokens in the cache.
    pub fn tokens(&self) -> &[u32] {
        self.history.tokens()
    }

    /// Forgets all but the first `len` tokens. Rings and recurrent state cannot be cut, so a model that
    /// has any goes further back: to its snapshot, or else to the start.
    pub fn rewind(&mut self, len: usize) {
        self.logged = if len < self.tokens().len() { 0 } else { self.logged };
        self.history.rewind(len);
    }

    /// Repeats the whole pages that the cache holds until it has `len` tokens. Later steps then cost what
    /// they would at that depth, and their logits mean nothing.
    pub fn repeat_to(&mut self, len: usize) -> Result<()> {
        let (held, pages) = (self.tokens().len(), self.tokens().len() / PAGE_TOKENS);
        self.check(&self.tokens()[..pages * PAGE_TOKENS], len)?;
        for page in pages..len.div_ceil(PAGE_TOKENS) {
            self.model.copy(Unit::Page((page % pages) as u32), Unit::Page(page as u32))?;
        }
        (held..len).for_each(|at| self.history.push(&[self.history.tokens()[at % held]]));
        Ok(())
    }

    /// Lets [`Self::rewind`] return to this point, in place of the last such point. It does nothing if the
    /// model needs no snapshots, if its plan has no slot for one, or if tokens are in the log.
    pub fn snapshot(&mut self) -> Result<()> {
        let (len, limits) = (self.tokens().len(), self.limits);
        if limits.uses_slots()
            && limits.lanes + limits.checkpoints > SNAPSHOT_SLOT
            && len > self.history.snapshot_len
            && self.logged == 0
        {
            // A copy that fails leaves neither the old snapshot nor the new.
            self.history.snapshot_len = 0;
            self.model.copy(Unit::Slot(LIVE_SLOT), Unit::Slot(SNAPSHOT_SLOT))?;
            self.history.snapshot_len = len;
        }
        Ok(())
    }

    fn check(&self, tokens: &[u32], needed: usize) -> Result<()> {
        check_tokens(tokens, self.limits.vocab_size, needed, self.limits.context_len)
    }

    /// Appends `tokens` in one step, and lends the wanted rows' logits. The model's plan bounds the
    /// number of rows and of wanted rows. If the plan has logs, generated rows after the first stay in the
    /// log, as drafts would. If the model fails, the sequence may be left rewound.
    pub fn step(&mut self, tokens: &[u32], phase: Phase, wanted: Wanted) -> Result<&[f32]> {
        let start = self.tokens().len();
        self.check(tokens, start + tokens.len())?;
        let logged = self.fill(tokens, phase, wanted)?;
        let logits = self.model.forward(&self.batches[0], &mut self.features);
        let logits = logits.inspect_err(|_| self.history.rewind(start))?;
        self.logged = logged;
        Ok(logits)
    }

    /// Appends a prompt in as many steps as it takes, and lends its last token's logits. On several devices
    /// those steps overlap.
    pub fn prefill(&mut self, prompt: &[u32]) -> Result<&[f32]> {
        let (start, depth) = (self.tokens().len(), self.batches.len());
        self.check(prompt, start + prompt.len())?;
        let mut chunks = prompt.chunks(self.limits.chunk_rows(prompt.len(), self.model.stages()));
        let (mut flying, mut result) = (0, Ok(()));
        loop {
            while flying < depth
                && result.is_ok()
                && let Some(chunk) = chunks.next()
            {
                self.fill(
                    chunk,
                    Phase::Prefill,
                    if chunks.len() == 0 { Wanted::Last } else { Wanted::None },
                )?;
                self.model.launch(&self.batches[0]);
                self.batches.rotate_left(1);
                flying += 1;
            }
            let earliest = &self.batches[depth - flying];
            flying -= 1;
            if flying == 0 && (chunks.len() == 0 || result.is_err()) {
                let logits = self.model.land(earliest, &mut self.features);
                return result.and(logits).inspect_err(|_| self.history.rewind(start));
            }
            result = result.and(self.model.land(earliest, &mut self.features).map(drop));
            if flying == 0
                && let Err(error) = result
            {
                self.history.rewind(start);
                return Err(error);
            }
        }
    }

    /// Makes the first batch of `tokens`, counts them as held, and returns how many will stay in the log.
    fn fill(&mut self, tokens: &[u32], phase: Phase, wanted: Wanted) -> Result<usize> {
        let (start, end) = (self.tokens().len(), self.tokens().len() + tokens.len());
        let batch = &mut self.batches[0];
        let first_wanted = match wanted {
            Wanted::None => end,
            Wanted::Last => end - 1,
            Wanted::All => start,
        };
        let rows =
            tokens.iter().zip(start..).map(|(&token, at)| self.layout.row(token, at, at >= first_wanted));
        let pages = &self.pages[..end.div_ceil(PAGE_TOKENS)];
        batch.clear();
        batch.push_run(
            phase,
            Past { len: start, slot: LIVE_SLOT, pages, tokens: self.history.tokens() },
            rows,
        );
        self.encoder.fill(batch, &self.images);
        let logged = if phase == Phase::Decode && self.model.has_logs() { tokens.len() - 1 } else { 0 };
        batch.settle(start - std::mem::take(&mut self.logged)..end - logged);
        if self.history.must_restore {
            self.model.copy(Unit::Slot(SNAPSHOT_SLOT), Unit::Slot(LIVE_SLOT))?;
            self.history.must_restore = false;
        }
        for row in batch.rows() {
            self.history.push(&[if let Input::Token(token) = row.input { token } else { FIRST_IMAGE_ID }]);
        }
        Ok(logged)
    }
}

/// Checks that there are tokens, that each is in the vocabulary, and that the context holds `needed`.
pub fn check_tokens(tokens: &[u32], vocab_size: usize, needed: usize, context_len: usize) -> Result<()> {
    if tokens.is_empty() {
        return Err(Error::EmptyPrompt);
    }
    if let Some(&token) = tokens.iter().find(|&&token| token as usize >= vocab_size) {
        return Err(Error::UnknownToken { token, vocab_size });
    }
    if needed > context_len {
        return Err(Error::ContextOverflow { needed, context_len });
    }
    Ok(())
}
