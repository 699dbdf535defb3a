//! A request, its events and its outcome.

use std::time::Duration;

use crate::Sampling;

/// A prompt to continue.
#[derive(Clone, Debug)]
pub struct Request {
    /// The whole prompt. The engine finds what it can reuse.
    pub prompt: Vec<u32>,
    /// The most tokens to generate. It is clamped to the room in the context, so `usize::MAX` is no limit.
    pub max_tokens: usize,
    /// How to choose each token.
    pub sampling: Sampling,
    /// Tokens that end the reply.
    pub stop_tokens: Vec<u32>,
}

/// Progress of a request. A caller that answers with `Break` ends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A chunk of the prompt was computed.
    Prefill {
        /// Prompt tokens in the cache so far, the reused ones included.
        done: usize,
        /// The prompt's length.
        total: usize,
    },
    /// The next token of the reply. A stop token gives no event.
    Token(u32),
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// The model chose a stop token.
    Stop,
    /// It reached `max_tokens` or the end of the context.
    Length,
    /// The caller answered an event with `Break`.
    Cancelled,
}

/// What a request did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// Why it ended.
    pub finish: Finish,
    /// The prompt's length, the cached tokens included.
    pub prompt_tokens: usize,
    /// Prompt tokens reused from the previous request.
    pub cached_tokens: usize,
    /// Tokens chosen, a stop token included.
    pub generated_tokens: usize,
    /// Time spent on the prompt.
    pub prefill_time: Duration,
    /// Time from the end of the prompt to the end of the reply.
    pub decode_time: Duration,
}
