//! A loaded model, which the library's callers and `ettin run` both talk to.

use std::fmt;
use std::ops::ControlFlow;

use ettin_chat::{Conversation, Piece, Reasoning};
use ettin_engine::Engine;
use ettin_server::{Attachments, Generator, Prompt, Request, SamplingOptions, Update};

use super::{ChatOptions, Error, Event, Finish, Message, Reply};
use crate::report;

/// A model in memory, from a [`Loader`](super::Loader). It can move between threads, and dropping it frees
/// its memory.
pub struct Model {
    generator: Generator,
    engine: Engine,
}

impl Model {
    pub(crate) fn new((generator, engine): (Generator, Engine)) -> Self {
        Self { generator, engine }
    }

    /// The room for messages and reply together, in tokens.
    pub fn context_len(&self) -> usize {
        self.generator.context_len()
    }

    /// Writes the assistant's next message, and gives it to `on_event` as it comes. Pass the whole
    /// conversation each time: what an earlier call has read is not read again.
    ///
    /// `on_event` cancels by returning `Break`, and is then not called again. The reply so far is returned.
    ///
    /// # Errors
    /// Of any [kind](super::ErrorKind) but `Load`. Only `Compute` can come after an event.
    pub fn chat(
        &mut self,
        messages: &[Message],
        options: &ChatOptions,
        on_event: impl FnMut(Event) -> ControlFlow<()>,
    ) -> Result<Reply, Error> {
        self.reply(request(messages, options).map_err(Error::of_replying)?, on_event)
    }

    /// The same for any prompt.
    pub(crate) fn reply(
        &mut self,
        request: Request,
        mut on_event: impl FnMut(Event) -> ControlFlow<()>,
    ) -> Result<Reply, Error> {
        let job = self.generator.prepare(request).map_err(Error::of_replying)?;
        let (mut text, mut reasoning) = (String::new(), String::new());
        let outcome = self.generator.run(&mut self.engine, job, |update| match update {
            Update::Prompt { done, total } => on_event(Event::Prompt { done, total }),
            Update::Piece(Piece::Reasoning(more)) => {
                reasoning.push_str(&more);
                on_event(Event::Reasoning(&more))
            }
            Update::Piece(Piece::Text(more)) => {
                text.push_str(&more);
                on_event(Event::Text(&more))
            }
            Update::Piece(Piece::Call { .. }) => unreachable!("no tools were offered"),
        });
        for warning in self.engine.take_warnings() {
            report::note(format_args!("warning: {warning}"));
        }
        let outcome = outcome.map_err(Error::of_replying)?;
        Ok(Reply {
            text,
            reasoning,
            finish: match outcome.finish {
                ettin_engine::Finish::Stop => Finish::Stop,
                ettin_engine::Finish::Length => Finish::Length,
                ettin_engine::Finish::Cancelled => Finish::Cancelled,
            },
            prompt_tokens: outcome.prompt_tokens,
            cached_tokens: outcome.cached_tokens,
            generated_tokens: outcome.generated_tokens,
        })
    }
}

fn request(messages: &[Message], options: &ChatOptions) -> Result<Request, ettin_server::Error> {
    if messages.is_empty() {
        return Err(ettin_server::Error::Invalid(
            "there is no message to reply to; give at least one".into(),
        ));
    }
    let ChatOptions { max_tokens, temperature, top_k, top_p, min_p, seed, stop, reasoning } = options.clone();
    let mut attachments = Attachments::default();
    let messages = messages.iter().map(|message| message.to_json(&mut attachments));
    let conversation = Conversation {
        messages: messages.collect::<Result<_, _>>()?,
        images: attachments.marks,
        reasoning: Reasoning { is_on: reasoning, ..Reasoning::default() },
        ..Conversation::default()
    };
    Ok(Request {
        images: attachments.images,
        max_tokens,
        sampling: SamplingOptions { temperature, top_k, top_p, min_p, seed, ..SamplingOptions::default() },
        stop,
        ..Request::new(Prompt::Chat(conversation))
    })
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Model").field("context_len", &self.context_len()).finish_non_exhaustive()
    }
}
