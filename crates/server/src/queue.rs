//! Hands jobs to the one thread that owns the engine, in order of arrival.

use std::ops::ControlFlow;
use std::sync::{Arc, Weak, mpsc};

use ettin_engine::{Engine, Finish, Outcome};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::{Error, Generator, Job, log};

/// Requests that may be running or waiting at once.
pub(crate) const MAX_REQUESTS: usize = 64;

/// The one event stream that every dialect translates.
pub(crate) enum Event {
    Text(String),
    /// The last event.
    End(Result<Outcome, Error>),
}

pub(crate) struct Queue {
    places: Arc<Semaphore>,
    waiting: mpsc::Sender<Waiting>,
    exiting: watch::Receiver<bool>,
}

/// The far end of a [`Queue`].
pub(crate) struct Worker(mpsc::Receiver<Waiting>);

struct Waiting {
    /// Weak, so that a client that leaves the queue frees its prompt at once.
    job: Weak<Job>,
    streamed: bool,
    events: UnboundedSender<Event>,
}

/// A reply in the making. Dropping it stops the work and frees its place.
pub(crate) struct Reply {
    events: UnboundedReceiver<Event>,
    exiting: watch::Receiver<bool>,
    _job: Arc<Job>,
    _place: OwnedSemaphorePermit,
}

impl Queue {
    /// Replies end with an error once `exiting` turns true.
    pub fn new(exiting: watch::Receiver<bool>) -> (Self, Worker) {
        let (waiting, worker) = mpsc::channel();
        (Self { places: Arc::new(Semaphore::new(MAX_REQUESTS)), waiting, exiting }, Worker(worker))
    }

    pub fn reserve(&self) -> Result<OwnedSemaphorePermit, Error> {
        self.places.clone().try_acquire_owned().map_err(|_| Error::Busy)
    }

    /// Unless it is `streamed`, the text comes as one event, and the HTTP thread sleeps until then.
    pub fn submit(&self, place: OwnedSemaphorePermit, job: Job, streamed: bool) -> Result<Reply, Error> {
        let job = Arc::new(job);
        let (sender, events) = unbounded_channel();
        let waiting = Waiting { job: Arc::downgrade(&job), streamed, events: sender };
        self.waiting.send(waiting).map_err(|_| Error::ShuttingDown)?;
        Ok(Reply { events, exiting: self.exiting.clone(), _job: job, _place: place })
    }
}

impl Reply {
    pub async fn next(&mut self) -> Event {
        tokio::select! {
            biased;
            Some(event) = self.events.recv() => event,
            _ = self.exiting.wait_for(|&exiting| exiting) => Event::End(Err(Error::ShuttingDown)),
        }
    }
}

impl Worker {
    /// Runs jobs until the queue is dropped.
    pub fn run(self, generator: &Generator, engine: &mut Engine) {
        for Waiting { job, streamed, events } in self.0 {
            let Some(job) = job.upgrade() else {
                log("a request was cancelled while it waited");
                continue;
            };
            // Sending fails only when the client has left, which `is_closed` notices.
            let send = |event| _ = events.send(event);
            let mut unsent = String::new();
            let result = generator.run(engine, &job, |text| {
                unsent.push_str(text);
                if streamed && !unsent.is_empty() {
                    send(Event::Text(std::mem::take(&mut unsent)));
                }
                if events.is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
            let summary = result.as_ref().map_or_else(|error| format!("error: {error}"), summarize);
            if !unsent.is_empty() {
                send(Event::Text(unsent));
            }
            send(Event::End(result));
            log(&summary);
        }
    }
}

fn summarize(outcome: &Outcome) -> String {
    let Outcome { prompt_tokens, cached_tokens, generated_tokens, prefill_time, decode_time, .. } = outcome;
    let finish = match outcome.finish {
        Finish::Stop => "finished",
        Finish::Length => "reached its limit",
        Finish::Cancelled => "cancelled",
    };
    format!(
        "prompt of {prompt_tokens} tokens ({cached_tokens} cached) in {prefill_time:.2?}, \
         reply of {generated_tokens} in {decode_time:.2?}, {finish}"
    )
}
