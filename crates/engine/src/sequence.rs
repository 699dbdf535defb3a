//! One sequence's tokens and pages on a model.

use ettin_model::Model;
use ettin_ops::{Batch, PAGE_TOKENS, Phase, Row};

use crate::{Error, Result};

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
pub struct Sequence {
    model: Model,
    batch: Batch,
    pages: Vec<u32>,
    tokens: Vec<u32>,
    /// The leading tokens whose cached rows equal those of a cold prefill.
    prefilled_len: usize,
}

impl Sequence {
    /// An empty sequence that owns all of the model's pages.
    pub fn new(model: Model) -> Self {
        let plan = model.plan();
        Self {
            batch: Batch::with_capacity(plan.step_rows, plan.pages),
            pages: (0..plan.pages as u32).collect(),
            tokens: Vec::with_capacity(plan.context_len),
            prefilled_len: 0,
            model,
        }
    }

    /// The model.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The tokens in the cache.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Forgets all but the first `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        self.tokens.truncate(len);
        self.prefilled_len = self.prefilled_len.min(len);
    }

    /// How many leading tokens of `prompt` are cached exactly as a cold prefill would leave them.
    /// Generated rows are not: their phase may have picked other arithmetic.
    pub(crate) fn reusable_len(&self, prompt: &[u32]) -> usize {
        self.tokens[..self.prefilled_len].iter().zip(prompt).take_while(|(old, new)| old == new).count()
    }

    pub(crate) fn check(&self, tokens: &[u32], needed: usize) -> Result<()> {
        check_tokens(tokens, self.model.spec().vocab_size, needed, self.model.plan().context_len)
    }

    /// Appends `tokens` in one step, and lends the wanted rows' logits. The model's plan bounds the
    /// number of rows and of wanted rows.
    pub fn step(&mut self, tokens: &[u32], phase: Phase, wanted: Wanted) -> Result<&[f32]> {
        let (start, end) = (self.tokens.len(), self.tokens.len() + tokens.len());
        self.check(tokens, end)?;
        let first_wanted = match wanted {
            Wanted::None => end,
            Wanted::Last => end - 1,
            Wanted::All => start,
        };
        let rows = tokens.iter().zip(start..).map(|(&token, at)| Row::token(token, at, at >= first_wanted));
        self.batch.clear();
        self.batch.push_run(phase, start, &self.pages[..end.div_ceil(PAGE_TOKENS)], rows);
        let logits = self.model.forward(&self.batch)?;
        self.tokens.extend_from_slice(tokens);
        if phase == Phase::Prefill && self.prefilled_len == start {
            self.prefilled_len = end;
        }
        Ok(logits)
    }

    /// Prefills the next chunk of `rest`, and takes it off. The last chunk lends the logits of its last
    /// row, and the others none.
    pub fn prefill_chunk(&mut self, rest: &mut &[u32]) -> Result<&[f32]> {
        let (chunk, tail) = rest.split_at(rest.len().min(self.model.plan().step_rows));
        *rest = tail;
        self.step(chunk, Phase::Prefill, if tail.is_empty() { Wanted::Last } else { Wanted::None })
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
