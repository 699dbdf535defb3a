//! The thread that owns an engine: it takes orders between steps, and turns tokens into events.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError};
use std::time::{Duration, Instant};

use ettin_chat::ReplyStream;
use ettin_engine::{Acceptance, Engine, Finish, LogProbs, Outcome, RequestId};
use tokio::sync::mpsc::UnboundedSender;

use crate::events::{Content, Ending, Event, Odds, append};
use crate::models::{Lease, Models};
use crate::{Error, Generator, Job, log};

/// A conversation that rests this long is saved, if the engine has nothing else to do. Saving after every
/// turn of an agent would wear the disk.
const SAVE_AFTER: Duration = Duration::from_secs(30);

pub(crate) type Order = (Job, Client);

pub(crate) struct Client {
    /// Each event goes with the number of its choice.
    pub events: UnboundedSender<(usize, Event)>,
    pub choice: usize,
    /// Unless it is, the reply comes as one event, and the HTTP thread sleeps until then.
    pub streamed: bool,
    /// Held here, so that a client who stops reading cannot keep the model once its reply is made.
    pub _lease: Arc<Lease>,
}

pub(crate) struct Worker<'a> {
    pub models: &'a Models,
    /// Which of them.
    pub index: usize,
    pub generator: &'a Generator,
    /// It closes once the model is to be unloaded and no request has it.
    pub inbox: Receiver<Order>,
}

/// A request that the engine has.
struct Open<'a> {
    client: Client,
    stream: ReplyStream<'a>,
    unsent: Content,
}

impl Open<'_> {
    /// Sending fails only when the client has left, which the worker notices before its next step.
    fn send(&self, event: Event) {
        let _ = self.client.events.send((self.client.choice, event));
    }

    fn flush(&mut self, so_far: Option<Outcome>) {
        let mut pieces = Vec::new();
        self.unsent.pieces.drain(..).for_each(|piece| _ = append(&mut pieces, piece));
        let content = Content { pieces, odds: std::mem::take(&mut self.unsent.odds) };
        if !content.pieces.is_empty() || !content.odds.is_empty() {
            self.send(Event::Delta(content, so_far));
        }
    }
}

impl<'a> Worker<'a> {
    /// Runs jobs until its inbox closes, and then saves.
    pub fn run(self, engine: &mut Engine) {
        let (mut open, mut is_draining, mut last_busy) =
            (BTreeMap::<RequestId, Open>::new(), false, Instant::now());
        loop {
            loop {
                let order =
                    if engine.is_busy() { self.inbox.try_recv() } else { self.wait(engine, last_busy) };
                let (job, client) = match order {
                    Ok(order) => order,
                    // A cancelled request can be saved only once its steps are back from the other ranks.
                    Err(TryRecvError::Disconnected) if open.is_empty() && !engine.is_busy() => {
                        return save_all(engine);
                    }
                    Err(_) => break,
                };
                let request =
                    Open { client, stream: self.generator.stream(&job), unsent: Content::default() };
                match job.submit(engine) {
                    Ok(id) => _ = open.insert(id, request),
                    Err(error) => self.end(request, Err(error.into())),
                }
            }
            let deadline = self.models.deadline();
            if deadline.is_some() && !std::mem::replace(&mut is_draining, true) {
                // At once, in case whoever sent the signal loses patience.
                save_all(engine);
            }
            let is_late = deadline.is_some_and(|deadline| deadline <= Instant::now());
            for (id, request) in
                open.extract_if(.., |_, request| is_late || request.client.events.is_closed())
            {
                let ending = |outcome| Ending { outcome, stop: None, reasoning_tokens: 0 };
                self.end(
                    request,
                    engine.cancel(id).filter(|_| !is_late).map(ending).ok_or(Error::ShuttingDown),
                );
            }
            self.models.in_turn(|| engine.step(&mut |id, event| self.hear(&mut open, id, event)));
            for (&id, request) in open.iter_mut().filter(|(_, request)| request.client.streamed) {
                request.flush(engine.outcome_so_far(id));
            }
            self.models
                .update(self.index, |tally| (tally.load, tally.steps) = (engine.load(), tally.steps + 1));
            warn(engine);
            last_busy = Instant::now();
        }
    }

    /// Saves what has rested, and gives the model up once it has been idle for long enough.
    fn wait(&self, engine: &mut Engine, last_busy: Instant) -> Result<Order, TryRecvError> {
        let mut patience = Duration::ZERO;
        loop {
            match self.inbox.recv_timeout(patience) {
                Ok(order) => return Ok(order),
                Err(RecvTimeoutError::Disconnected) => return Err(TryRecvError::Disconnected),
                Err(RecvTimeoutError::Timeout) => {
                    patience = engine.save_idle(SAVE_AFTER).unwrap_or(Duration::MAX)
                }
            }
            warn(engine);
            match self.models.entry(self.index).idle_time.map(|time| time.saturating_sub(last_busy.elapsed()))
            {
                Some(Duration::ZERO) => self.models.unload(self.index),
                left => patience = patience.min(left.unwrap_or(Duration::MAX)),
            }
        }
    }

    fn hear(
        &self,
        open: &mut BTreeMap<RequestId, Open<'a>>,
        id: RequestId,
        event: ettin_engine::Event,
    ) -> ControlFlow<()> {
        let Some(request) = open.get_mut(&id) else { return ControlFlow::Break(()) };
        match event {
            ettin_engine::Event::Prefill { cached, done, .. } if request.client.streamed => {
                request.send(Event::Progress { cached, done })
            }
            ettin_engine::Event::Prefill { .. } => {}
            ettin_engine::Event::Token(token, log_probs) => {
                request.stream.push(token, &mut request.unsent.pieces);
                request.unsent.odds.extend(log_probs.map(|log_probs| self.odds(token, log_probs)));
                if request.stream.stopped() {
                    return ControlFlow::Break(());
                }
            }
            ettin_engine::Event::End(ending) => {
                let ending = self.generator.conclude(&mut request.stream, ending, &mut request.unsent.pieces);
                self.end(open.remove(&id).expect("it was just found"), ending);
            }
        }
        ControlFlow::Continue(())
    }

    fn odds(&self, token: u32, log_probs: &LogProbs) -> (Odds, Vec<Odds>) {
        let odds = |&(token, log_prob): &(u32, f32)| Odds {
            token,
            bytes: self.generator.chat().tokenizer().piece(token).to_vec(),
            log_prob,
        };
        (odds(&(token, log_probs.chosen)), log_probs.top.iter().map(odds).collect())
    }

    fn end(&self, mut request: Open, ending: Result<Ending, Error>) {
        let outcome = ending.as_ref().map(|ending| ending.outcome);
        log(&(self.models.log_prefix(self.index)
            + &outcome.map_or_else(|error| format!("error: {error}"), summarize)));
        outcome.iter().for_each(|outcome| self.models.update(self.index, |tally| tally.add(outcome)));
        request.flush(outcome.ok());
        request.send(Event::End(ending));
    }
}

fn save_all(engine: &mut Engine) {
    while engine.save_idle(Duration::ZERO).is_some() {}
    warn(engine);
}

fn warn(engine: &mut Engine) {
    engine.take_warnings().iter().for_each(|warning| log(&format!("warning: {warning}")));
}

fn summarize(outcome: Outcome) -> String {
    let Outcome { prompt_tokens, cached_tokens, generated_tokens, prefill_time, decode_time, .. } = outcome;
    let finish = match outcome.finish {
        Finish::Stop => "finished",
        Finish::Length => "reached its limit",
        Finish::Cancelled => "cancelled",
    };
    let Acceptance { drafted, accepted } = outcome.drafts;
    let drafts =
        if drafted > 0 { format!(" ({accepted} of {drafted} drafts accepted)") } else { String::new() };
    format!(
        "prompt of {prompt_tokens} tokens ({cached_tokens} cached) in {prefill_time:.2?}, \
         reply of {generated_tokens}{drafts} in {decode_time:.2?}, {finish}"
    )
}
