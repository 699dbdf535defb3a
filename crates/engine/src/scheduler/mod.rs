//! Continuous batching. Each step admits what fits, gives every reply a row and prompts the rest, and samples.

mod admission;
mod compose;
mod encoding;
mod flight;
mod job;
mod step;

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::time::Duration;

use compose::Pace;
use ettin_model::steps_under_way;
use ettin_ops::{Batch, PAGE_TOKENS};
use flight::Flight;
use job::{Running, Waiting};

use crate::cache::Cache;
use crate::images::Encoder;
use crate::sampler::Sampler;
use crate::speculation::{Reply, Speculator};
use crate::{
    Acceptance, Backend, Constraint, Disk, Event, Finish, Limits, Outcome, Request, RequestId, Result,
    Speculation,
};

/// Hears what a step does to each request.
type Listener<'a> = &'a mut dyn FnMut(RequestId, Event) -> ControlFlow<()>;

/// A model that answers many requests at once. No reply depends on the others.
pub struct Engine {
    backend: Box<dyn Backend>,
    limits: Limits,
    cache: Cache,
    encoder: Encoder,
    /// Both are in order of arrival.
    waiting: VecDeque<Waiting>,
    running: Vec<Running>,
    /// Whether anything has changed that could let a waiting request in.
    may_admit: bool,
    requests: u64,
    preemptions: usize,
    batch: Batch,
    /// The running sequences that have rows in the batch, in its order.
    order: Vec<usize>,
    /// The earliest first; and room for more.
    flights: VecDeque<Flight>,
    grounded: Vec<Flight>,
    pace: Pace,
    sampler: Sampler,
    speculator: Speculator,
    replies: Vec<Reply>,
}

/// What an engine holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// Requests in lanes.
    pub running: usize,
    /// Requests that wait for a lane, for pages, or for another to read their prompt.
    pub waiting: usize,
    /// The tokens of the pages in use, by running requests and by the cache.
    pub cached_len: usize,
    /// How often a request has had to make room for an earlier one.
    pub preemptions: usize,
    /// The images that have gone through the tower.
    pub encoded_images: usize,
}

impl Engine {
    /// Takes a model.
    pub fn new(backend: impl Backend + 'static) -> Self {
        let (limits, depth) = (backend.limits(), steps_under_way(backend.stages()));
        let table_len = limits.lanes * limits.context_len.div_ceil(PAGE_TOKENS);
        let batch = || Batch::with_capacity(limits.step_rows, table_len);
        Self {
            speculator: Speculator::new(limits, backend.drafters()),
            replies: Vec::with_capacity(limits.lanes),
            backend: Box::new(backend),
            limits,
            cache: Cache::new(limits),
            encoder: Encoder::new(limits.image_tokens()),
            waiting: VecDeque::new(),
            running: Vec::with_capacity(limits.lanes),
            may_admit: false,
            requests: 0,
            preemptions: 0,
            batch: batch(),
            flights: VecDeque::with_capacity(depth),
            grounded: (0..depth).map(|_| Flight::new(batch(), limits.lanes)).collect(),
            order: Vec::with_capacity(limits.lanes),
            pace: Pace::default(),
            sampler: Sampler::new(limits.vocab_size),
        }
    }

    /// Saves conversations to `disk` before they are evicted, and looks there for every prompt.
    pub fn with_disk(mut self, disk: Disk) -> Self {
        self.cache.disk = Some(disk);
        self
    }

    /// Sets the bounds on drafting, from the next step on.
    pub fn speculate(&mut self, settings: Speculation) {
        self.speculator.settings = settings;
    }

    /// Each drafter's name, and how its drafts have fared. N-grams come last.
    pub fn acceptance(&self) -> impl Iterator<Item = (&'static str, Acceptance)> {
        self.speculator.tallies()
    }

    /// The model's sizes.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// What it holds now.
    pub fn load(&self) -> Load {
        let (cached_len, preemptions) = (self.cache.used_pages() * PAGE_TOKENS, self.preemptions);
        Load {
            running: self.running.len(),
            waiting: self.waiting.len(),
            cached_len,
            preemptions,
            encoded_images: self.encoder.count,
        }
    }

    /// Whether [`Self::step`] has anything to do.
    pub fn is_busy(&self) -> bool {
        !self.running.is_empty() || !self.waiting.is_empty()
    }

    /// Queues a request. Once taken, it fails only if the model does.
    pub fn submit(&mut self, request: Request) -> Result<RequestId> {
        self.submit_under(request, None)
    }

    /// The same, for a reply that a constraint may limit, and fail.
    pub fn submit_under(
        &mut self,
        request: Request,
        constraint: Option<Box<dyn Constraint>>,
    ) -> Result<RequestId> {
        request.check(&self.limits)?;
        self.requests += 1;
        let id = RequestId(self.requests);
        self.waiting.push_back(Waiting::new(id, request, constraint, &self.limits));
        self.may_admit = true;
        Ok(id)
    }

    /// Ends a request with no further event, and keeps what it computed. `None` if it had ended already.
    pub fn cancel(&mut self, id: RequestId) -> Option<Outcome> {
        self.may_admit = true;
        let job = match self.running.iter().position(|running| running.job.id == id) {
            Some(index) if self.running[index].flights > 0 => return self.running[index].abandon(),
            Some(index) => self.stop(index),
            None => self.waiting.remove(self.waiting.iter().position(|waiting| waiting.job.id == id)?)?.job,
        };
        Some(job.outcome(Finish::Cancelled))
    }

    /// What a running request has done so far, as if it were cancelled now.
    pub fn outcome_so_far(&self, id: RequestId) -> Option<Outcome> {
        self.running
            .iter()
            .find(|running| running.job.id == id && !running.is_abandoned)
            .map(|running| running.job.outcome(Finish::Cancelled))
    }

    /// Runs one request to its end, when there are no others.
    pub fn generate(
        &mut self,
        request: Request,
        on_event: impl FnMut(Event) -> ControlFlow<()>,
    ) -> Result<Outcome> {
        let id = self.submit(request)?;
        self.complete(id, on_event)
    }

    /// The same for one that was submitted and has not ended.
    pub fn complete(
        &mut self,
        own: RequestId,
        mut on_event: impl FnMut(Event) -> ControlFlow<()>,
    ) -> Result<Outcome> {
        let mut ending = None;
        loop {
            self.step(&mut |id, event| match event {
                _ if id != own => ControlFlow::Continue(()),
                Event::End(result) => {
                    ending = Some(result);
                    ControlFlow::Continue(())
                }
                event => on_event(event),
            });
            if let Some(result) = ending.take() {
                return result;
            }
        }
    }

    /// Saves one conversation that has been idle for `patience`, if there is one. Returns how long to wait
    /// before calling again, or `None` if everything is saved.
    pub fn save_idle(&mut self, patience: Duration) -> Option<Duration> {
        self.cache.save_one(self.backend.as_mut(), patience)
    }

    /// What has gone wrong with the disk tier or a drafter since the last call.
    pub fn take_warnings(&mut self) -> Vec<String> {
        let of_disk = self.cache.disk.iter_mut().flat_map(|disk| disk.warnings.drain(..));
        of_disk.chain(self.speculator.warnings.drain(..)).collect()
    }

    /// Checks the books, for tests.
    ///
    /// # Panics
    /// If a page or a checkpoint has leaked, or is held by more than it counts.
    pub fn audit(&self) {
        self.cache.audit();
        assert!(!self.running.is_empty() || self.cache.available_pages() == self.limits.pages);
    }
}
