//! From the engine's events back to text.

use std::ops::ControlFlow;

use ettin_chat::{Piece, ReplyStream};
use ettin_engine::{Engine, Event, Finish, Outcome};

use super::{Generator, Job};
use crate::Error;
use crate::events::Ending;

/// What [`Generator::run`] reports.
pub enum Update {
    /// More of the prompt is in the cache.
    Prompt {
        /// Tokens so far.
        done: usize,
        /// Tokens in all.
        total: usize,
    },
    /// More of the reply.
    Piece(Piece),
}

impl Generator {
    pub(crate) fn stream(&self, job: &Job) -> ReplyStream<'_> {
        ReplyStream::new(self.chat.tokenizer(), job.syntax.clone(), &job.stop)
    }

    /// Gives what was held back, and says how the reply ended. A stop string ends it with [`Finish::Stop`].
    pub(crate) fn conclude(
        &self,
        stream: &mut ReplyStream,
        ending: ettin_engine::Result<Outcome>,
        rest: &mut Vec<Piece>,
    ) -> Result<Ending, Error> {
        if let Some(error) = ending.as_ref().err().filter(|error| error.is_device_lost()) {
            self.loss.get_or_init(|| error.to_string());
        }
        self.health()?;
        let outcome = ending?;
        stream.finish(outcome.finish != Finish::Stop, rest);
        Ok(Ending {
            outcome: Outcome {
                finish: if stream.stopped() { Finish::Stop } else { outcome.finish },
                ..outcome
            },
            stop: stream.stop_string().map(str::to_owned),
            reasoning_tokens: stream.reasoning_tokens(),
        })
    }

    /// Runs one job alone. `on_update` cancels it with `Break`, and then hears no more.
    pub fn run(
        &self,
        engine: &mut Engine,
        job: Job,
        mut on_update: impl FnMut(Update) -> ControlFlow<()>,
    ) -> Result<Outcome, Error> {
        let (mut stream, mut pieces) = (self.stream(&job), Vec::new());
        let (id, mut flow) = (job.submit(engine)?, ControlFlow::Continue(()));
        let ending = engine.complete(id, |event| {
            flow = match event {
                Event::Prefill { done, total, .. } => on_update(Update::Prompt { done, total }),
                Event::Token(token, _) => {
                    stream.push(token, &mut pieces);
                    pieces.drain(..).map(Update::Piece).try_for_each(&mut on_update)
                }
                Event::End(_) => flow,
            };
            if stream.stopped() { ControlFlow::Break(()) } else { flow }
        });
        let ending = self.conclude(&mut stream, ending, &mut pieces)?;
        if flow.is_continue() {
            let _ = pieces.into_iter().map(Update::Piece).try_for_each(on_update);
        }
        Ok(ending.outcome)
    }
}
