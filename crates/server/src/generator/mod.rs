//! From a request to token ids.

mod replies;

use std::sync::OnceLock;

use ettin_chat::{Chat, Conversation, Guide, Prepared, Reasoning, Syntax};
use ettin_engine::{Constraint, Engine, Landmarks, Limits, PromptImage, RequestId, Sampling};
use ettin_image::Pictures;
use serde_json::{Map, Value};

pub use self::replies::Update;
use crate::{Error, Prompt, Request, SamplingOptions, images};

/// Markup this near the end of a raw prompt, such as `<think>`, is likely to be missing from the next.
const REPLY_OPENING_TOKENS: usize = 8;

/// The text side of a model. It holds no engine, so one thread can prepare requests while another runs
/// them.
pub struct Generator {
    chat: Chat,
    limits: Limits,
    /// If the model takes images.
    pictures: Option<Pictures>,
    sampling: Sampling,
    defaults: Defaults,
    /// Why the device was lost.
    loss: OnceLock<String>,
}

/// What an operator chooses for requests that choose nothing themselves.
#[derive(Clone, Debug, Default)]
pub struct Defaults {
    /// Departures from the model's own sampling.
    pub sampling: SamplingOptions,
    /// Whether and how long it reasons.
    pub reasoning: Reasoning,
    /// For the template.
    pub variables: Map<String, Value>,
    /// The most tokens in any reply.
    pub max_tokens: Option<usize>,
}

/// A request that has been checked and tokenized.
#[derive(Clone)]
pub struct Job {
    pub(crate) request: ettin_engine::Request,
    stop: Vec<String>,
    syntax: Syntax,
    guide: Option<Guide>,
}

struct Guided(Guide);

impl Constraint for Guided {
    fn allowed(&mut self) -> Result<Option<&[u32]>, String> {
        self.0.allowed().map_err(|error| error.to_string())
    }

    fn accept(&mut self, token: u32) -> Result<(), String> {
        self.0.accept(token).map_err(|error| error.to_string())
    }
}

impl Job {
    pub(crate) fn submit(self, engine: &mut Engine) -> ettin_engine::Result<RequestId> {
        engine.submit_under(self.request, self.guide.map(|guide| Box::new(Guided(guide)) as _))
    }
}

impl Generator {
    /// `sampling` is the model's own.
    pub fn new(chat: Chat, limits: Limits, sampling: Sampling, defaults: Defaults) -> Result<Self, Error> {
        Ok(Self {
            chat,
            limits,
            pictures: limits.vision.map(|vision| Pictures::new(vision.sizing)),
            sampling: defaults.sampling.over(sampling)?,
            defaults,
            loss: OnceLock::new(),
        })
    }

    pub(crate) fn chat(&self) -> &Chat {
        &self.chat
    }

    pub(crate) fn limits(&self) -> Limits {
        self.limits
    }

    /// What a request gets if it chooses nothing.
    pub(crate) fn sampling(&self) -> Sampling {
        self.sampling
    }

    /// Fails once a request has lost the device.
    pub fn health(&self) -> Result<(), Error> {
        self.loss.get().map_or(Ok(()), |cause| Err(Error::DeviceLost(cause.clone())))
    }

    /// The room for a prompt and its reply together, in tokens.
    pub fn context_len(&self) -> usize {
        self.limits.context_len
    }

    /// Refuses images, unless the model takes them.
    pub(crate) fn admit_images(&self, request: &Request) -> Result<(), Error> {
        if request.images.is_empty() || self.pictures.is_some() {
            Ok(())
        } else {
            Err(ettin_engine::Error::TextOnly.into())
        }
    }

    /// Finds everything that could be wrong with a request, so that a stream never starts only to fail.
    pub fn prepare(&self, request: Request) -> Result<Job, Error> {
        let job = self.encode(request, self.context_len())?;
        job.request.check(&self.limits)?;
        Ok(job)
    }

    /// The same for a prompt of any length. It gives up soon after `limit` tokens.
    pub(crate) fn encode(&self, request: Request, limit: usize) -> Result<Job, Error> {
        let sampling = request.sampling.over(self.sampling)?;
        self.admit_images(&request)?;
        let pictures =
            self.pictures.as_ref().map_or(Ok(Vec::new()), |own| images::decode(request.images, own))?;
        let mut images = Vec::new();
        let raw = |tokens: Vec<u32>| -> Result<_, Error> {
            let new_text = tokens.iter().all(|&token| self.chat.tokenizer().piece(token).is_empty());
            let guide = request.format.as_ref().map(|format| self.chat.guide(format)).transpose()?;
            Ok((self.with_landmarks(tokens), Syntax::plain(new_text), guide))
        };
        let ((prompt, landmarks), syntax, guide) = match request.prompt {
            Prompt::Chat(conversation) => {
                let conversation =
                    self.with_defaults(Conversation { format: request.format, ..conversation });
                let Prepared { mut prompt, syntax, guide } = self.chat.prepare(conversation, limit)?;
                prompt.widen_images(|number| pictures[number].grid().tokens());
                images.extend(
                    prompt
                        .images
                        .iter()
                        .map(|&(start, number)| PromptImage { start, picture: pictures[number].clone() }),
                );
                let landmarks =
                    Landmarks { opening: prompt.opening_len, turn: prompt.turn_len, reply: prompt.reply_len };
                ((prompt.tokens, landmarks), syntax, guide)
            }
            Prompt::Text(text) => raw(self.chat.encode_text(&text, limit)?)?,
            Prompt::Tokens(tokens) => raw(tokens)?,
        };
        // A format that is complete allows nothing else.
        let ignores_ends = request.ignore_eos && guide.is_none();
        let engine_request = ettin_engine::Request {
            prompt,
            images,
            landmarks,
            reuses: request.reuses_cache,
            max_tokens: request
                .max_tokens
                .into_iter()
                .chain(self.defaults.max_tokens)
                .min()
                .unwrap_or(usize::MAX),
            sampling,
            stop_tokens: if ignores_ends { Vec::new() } else { self.chat.end_tokens().to_vec() },
            log_probs: request.log_probs,
            logit_bias: request.logit_bias,
        };
        Ok(Job { request: engine_request, stop: request.stop, syntax, guide })
    }

    pub(crate) fn with_defaults(&self, mut conversation: Conversation) -> Conversation {
        conversation.images.markup = self.limits.vision.map(|vision| vision.markup).unwrap_or_default();
        let (own, default) = (&mut conversation.reasoning, &self.defaults.reasoning);
        let chooses_effort = own.effort.is_some() || conversation.variables.contains_key("reasoning_effort");
        // A request that says anything about thinking overrules the operator's switch.
        let switches =
            chooses_effort || own.is_on.is_some() || conversation.variables.contains_key("enable_thinking");
        own.is_on = own.is_on.or(default.is_on.filter(|_| !switches));
        own.effort = own
            .effort
            .take()
            .or(default.effort.clone().filter(|effort| !(chooses_effort || switches && effort == "none")));
        own.budget = own.budget.or(default.budget);
        own.stays_in_content |= default.stays_in_content;
        for (name, value) in &self.defaults.variables {
            if !(name == "enable_thinking" && switches || name == "reasoning_effort" && chooses_effort) {
                conversation.variables.entry(name).or_insert_with(|| value.clone());
            }
        }
        conversation
    }

    fn with_landmarks(&self, tokens: Vec<u32>) -> (Vec<u32>, Landmarks) {
        let tokenizer = self.chat.tokenizer();
        let opens_reply =
            |&at: &usize| tokenizer.is_markup(tokens[at]) && !tokenizer.piece(tokens[at]).is_empty();
        let opening = (tokens.len().saturating_sub(REPLY_OPENING_TOKENS)..tokens.len()).find(opens_reply);
        let landmarks = Landmarks::of_len(opening.map_or(tokens.len(), |at| at + 1));
        (tokens, landmarks)
    }
}
