//! From a request to token ids, through the engine, and back to text.

use std::ops::ControlFlow;
use std::sync::OnceLock;

use ettin_chat::{Chat, TextStream};
use ettin_engine::{Engine, Event, Finish, Outcome, Sampling};

use crate::{Error, Prompt, Request, SamplingOptions};

/// The text side of a model. It holds no engine, so one thread can prepare requests while another runs
/// them.
pub struct Generator {
    chat: Chat,
    context_len: usize,
    vocab_size: usize,
    defaults: Sampling,
    /// Why the device was lost.
    loss: OnceLock<String>,
}

/// A request that has been checked and tokenized.
pub struct Job {
    request: ettin_engine::Request,
    stop: Vec<String>,
    new_text: bool,
}

impl Generator {
    /// `sampling` replaces the model's defaults for requests that choose nothing themselves.
    pub fn new(chat: Chat, engine: &Engine, sampling: &SamplingOptions) -> Result<Self, Error> {
        let defaults = sampling.over(engine.sampling_defaults())?;
        Ok(Self {
            chat,
            context_len: engine.context_len(),
            vocab_size: engine.vocab_size(),
            defaults,
            loss: OnceLock::new(),
        })
    }

    /// Fails once a request has lost the device.
    pub fn health(&self) -> Result<(), Error> {
        self.loss.get().map_or(Ok(()), |cause| Err(Error::DeviceLost(cause.clone())))
    }

    /// The room for a prompt and its reply together, in tokens.
    pub fn context_len(&self) -> usize {
        self.context_len
    }

    /// Finds everything that could be wrong with a request, so that a stream never starts only to fail.
    pub fn prepare(&self, request: Request) -> Result<Job, Error> {
        let Self { context_len, vocab_size, .. } = *self;
        let sampling = request.sampling.over(self.defaults)?;
        let is_chat = matches!(request.prompt, Prompt::Chat(_));
        let prompt = match request.prompt {
            Prompt::Chat(mut conversation) => {
                self.chat.separate_reasoning(&mut conversation);
                self.chat.encode_chat(&conversation, context_len)?
            }
            Prompt::Text(text) => self.chat.encode_text(&text, context_len)?,
            Prompt::Tokens(tokens) => tokens,
        };
        if prompt.is_empty() {
            return Err(ettin_engine::Error::EmptyPrompt.into());
        }
        if prompt.len() >= context_len {
            return Err(ettin_engine::Error::ContextOverflow { needed: prompt.len() + 1, context_len }.into());
        }
        if let Some(&token) = prompt.iter().find(|&&token| token as usize >= vocab_size) {
            return Err(ettin_engine::Error::UnknownToken { token, vocab_size }.into());
        }
        let new_text = is_chat || prompt.iter().all(|&token| self.chat.tokenizer().piece(token).is_empty());
        let stop_tokens = if request.ignore_eos { Vec::new() } else { self.chat.end_tokens().to_vec() };
        let max_tokens = request.max_tokens.unwrap_or(usize::MAX);
        Ok(Job {
            request: ettin_engine::Request { prompt, max_tokens, sampling, stop_tokens },
            stop: request.stop,
            new_text,
        })
    }

    /// Gives the reply to `on_text` in pieces. It is called after every step of the engine, often with no
    /// text, so that it can cancel promptly. A stop string finishes with [`Finish::Stop`].
    pub fn run(
        &self,
        engine: &mut Engine,
        job: &Job,
        mut on_text: impl FnMut(&str) -> ControlFlow<()>,
    ) -> Result<Outcome, Error> {
        let mut stream = TextStream::new(self.chat.tokenizer(), job.new_text, &job.stop);
        let outcome = engine.generate(&job.request, |event| {
            let Event::Token(token) = event else { return on_text("") };
            on_text(&stream.push(token))?;
            if stream.stopped() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        if let Some(error) = outcome.as_ref().err().filter(|error| error.is_device_lost()) {
            self.loss.get_or_init(|| error.to_string());
        }
        self.health()?;
        let mut outcome = outcome?;
        if outcome.finish != Finish::Cancelled && on_text(&stream.finish()).is_break() {
            outcome.finish = Finish::Cancelled;
        } else if stream.stopped() {
            outcome.finish = Finish::Stop;
        }
        Ok(outcome)
    }
}
