//! A request inside the engine: waiting, or running in a lane.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::cache::Stops;
use crate::images::Layout;
use crate::transcript::Transcript;
use crate::{Acceptance, Constraint, Finish, Limits, Outcome, Request, RequestId};

pub(super) struct Job {
    pub id: RequestId,
    /// Its prompt has moved to a transcript.
    pub request: Request,
    pub constraint: Option<Box<dyn Constraint>>,
    pub layout: Layout,
    pub prompt_len: usize,
    pub seed: u64,
    pub cached_tokens: usize,
    pub generated_tokens: usize,
    pub drafts: Acceptance,
    /// When it first left the queue, and when its prompt was done.
    pub started: Option<Instant>,
    pub prefilled: Option<Instant>,
}

pub(super) struct Waiting {
    pub job: Job,
    /// The prompt, and the reply so far if it was preempted.
    pub transcript: Transcript,
}

pub(super) struct Running {
    pub job: Job,
    pub lane: usize,
    /// The tokens that the lane's recurrent state stands for. Any later ones are in its log.
    pub settled: usize,
    pub stops: Stops,
    /// Its tokens in its latest step, without drafts, and how far that settles them.
    pub rows: Range<usize>,
    pub settling: usize,
    /// Its steps that have not landed.
    pub flights: usize,
    /// Set by the step that ends it, and acted on once all have landed.
    pub ending: Option<crate::Result<Finish>>,
    /// Whether it was cancelled in flight, and so gets no more events.
    pub is_abandoned: bool,
}

impl Waiting {
    pub fn new(
        id: RequestId,
        mut request: Request,
        constraint: Option<Box<dyn Constraint>>,
        limits: &Limits,
    ) -> Self {
        let (mut tokens, seed) = (std::mem::take(&mut request.prompt), request.sampling.seed);
        let (prompt_len, layout) = (tokens.len(), Layout::new(&tokens, &request.images, limits.vision));
        request.images.iter().for_each(|image| image.sign(&mut tokens));
        request.max_tokens = request.max_tokens.min(limits.context_len - prompt_len);
        let seed = seed.unwrap_or_else(|| fastrand::u64(..));
        Self {
            job: Job {
                id,
                request,
                constraint,
                layout,
                prompt_len,
                seed,
                cached_tokens: 0,
                generated_tokens: 0,
                drafts: Acceptance::default(),
                started: None,
                prefilled: None,
            },
            transcript: Transcript { tokens, generated: std::iter::once(prompt_len..usize::MAX).collect() },
        }
    }
}

impl Running {
    /// Cancels it once its steps have landed. `None` if that was done before.
    pub fn abandon(&mut self) -> Option<Outcome> {
        self.ending.get_or_insert(Ok(Finish::Cancelled));
        (!std::mem::replace(&mut self.is_abandoned, true)).then(|| self.job.outcome(Finish::Cancelled))
    }
}

impl Job {
    pub fn outcome(&self, finish: Finish) -> Outcome {
        let now = Instant::now();
        let prefilled = self.prefilled.unwrap_or(now);
        Outcome {
            finish,
            prompt_tokens: self.prompt_len,
            cached_tokens: self.cached_tokens,
            generated_tokens: self.generated_tokens,
            drafts: self.drafts,
            prefill_time: self.started.map_or(Duration::ZERO, |started| prefilled - started),
            decode_time: now - prefilled,
        }
    }
}
