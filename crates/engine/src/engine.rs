//! Runs requests, one at a time.

use std::ops::ControlFlow;
use std::time::Instant;

use ettin_model::Model;
use ettin_ops::Phase;

use crate::sampler::Sampler;
use crate::{Event, Finish, Outcome, Request, Result, Sampling, Sequence, Wanted};

/// How far before a prompt's end its snapshot is. In a chat's next turn, templates often rewrite the
/// opening of the last reply, such as an empty reasoning block.
const SNAPSHOT_MARGIN_TOKENS: usize = 8;

/// A snapshot costs the prompt one more step, so it must keep this many more tokens than the last.
const MIN_SNAPSHOT_GAIN_TOKENS: usize = 32;

/// A model that answers requests, blocking, one at a time.
pub struct Engine {
    sequence: Sequence,
    sampler: Sampler,
    defaults: Sampling,
}

impl Engine {
    /// Takes a model and its sampling defaults, as [`Sampling::of_model`] gives them.
    pub fn new(model: Model, defaults: Sampling) -> Self {
        Self { sampler: Sampler::new(model.spec().vocab_size), sequence: Sequence::new(model), defaults }
    }

    /// The room for a prompt and its reply together, in tokens.
    pub fn context_len(&self) -> usize {
        self.sequence.model().plan().context_len
    }

    /// The number of token ids.
    pub fn vocab_size(&self) -> usize {
        self.sequence.model().spec().vocab_size
    }

    /// The model's own sampling values.
    pub fn sampling_defaults(&self) -> Sampling {
        self.defaults
    }

    /// Continues a prompt. A bad request is refused before any event, and leaves the cache as it was.
    /// The reply never depends on earlier requests.
    pub fn generate(
        &mut self,
        request: &Request,
        mut on_event: impl FnMut(Event) -> ControlFlow<()>,
    ) -> Result<Outcome> {
        let prompt = request.prompt.as_slice();
        request.sampling.validate()?;
        self.sequence.check(prompt, prompt.len() + 1)?;

        let started = Instant::now();
        // The last token is always computed, for its logits.
        self.sequence.rewind_to_share(&prompt[..prompt.len() - 1]);
        let cached_tokens = self.sequence.tokens().len();
        let prefill = self.prefill(prompt, &mut on_event)?;
        let prefilled = Instant::now();
        let (finish, generated_tokens) = match prefill {
            ControlFlow::Continue(()) => self.decode(request, &mut on_event)?,
            ControlFlow::Break(()) => (Finish::Cancelled, 0),
        };
        Ok(Outcome {
            finish,
            prompt_tokens: prompt.len(),
            cached_tokens,
            generated_tokens,
            prefill_time: prefilled - started,
            decode_time: prefilled.elapsed(),
        })
    }

    /// Computes the rest of the prompt, and leaves its last logits in the sampler.
    fn prefill(
        &mut self,
        prompt: &[u32],
        on_event: &mut impl FnMut(Event) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let total = prompt.len();
        let snapshot_len = total.saturating_sub(SNAPSHOT_MARGIN_TOKENS);
        let wants_snapshot = self.sequence.snapshot_gain(snapshot_len) >= MIN_SNAPSHOT_GAIN_TOKENS;
        let mut done = self.sequence.tokens().len();
        while done < total {
            if wants_snapshot && done == snapshot_len {
                self.sequence.snapshot()?;
            }
            let stop = if wants_snapshot && done < snapshot_len { snapshot_len } else { total };
            let chunk = &prompt[done..stop.min(done + self.sequence.model().plan().step_rows)];
            done += chunk.len();
            let wanted = if done == total { Wanted::Last } else { Wanted::None };
            self.sampler.load(self.sequence.step(chunk, Phase::Prefill, wanted)?);
            if on_event(Event::Prefill { done, total }).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn decode(
        &mut self,
        request: &Request,
        on_event: &mut impl FnMut(Event) -> ControlFlow<()>,
    ) -> Result<(Finish, usize)> {
        let prompt_len = request.prompt.len();
        let limit = request.max_tokens.min(self.context_len() - prompt_len);
        let seed = request.sampling.seed.unwrap_or_else(|| fastrand::u64(..));
        for count in 1..=limit {
            let token = self.sampler.choose(&request.sampling, seed, self.sequence.tokens(), prompt_len)?;
            if request.stop_tokens.contains(&token) {
                return Ok((Finish::Stop, count));
            }
            if on_event(Event::Token(token)).is_break() {
                return Ok((Finish::Cancelled, count));
            }
            if count < limit {
                self.sampler.load(self.sequence.step(&[token], Phase::Decode, Wanted::Last)?);
            }
        }
        Ok((Finish::Length, limit))
    }
}
