//! What goes into a chat, and what comes out.

use ettin_server::{Attachments, Image};
use serde_json::{Value, json};

/// One turn of a conversation. Its text stays text: markup in it never becomes a control token.
#[derive(Clone, Debug)]
pub struct Message {
    role: &'static str,
    text: String,
    reasoning: String,
    images: Vec<Image>,
}

impl Message {
    /// Instructions, which go first.
    pub fn system(text: impl Into<String>) -> Self {
        Self::new("system", text.into())
    }

    /// What the user says.
    pub fn user(text: impl Into<String>) -> Self {
        Self::new("user", text.into())
    }

    /// What the model said. For a [`Reply`], `Message::from` also keeps the reasoning.
    pub fn assistant(text: impl Into<String>) -> Self {
        Self::new("assistant", text.into())
    }

    fn new(role: &'static str, text: String) -> Self {
        Self { role, text, reasoning: String::new(), images: Vec::new() }
    }

    pub(crate) fn with_images(self, images: Vec<Image>) -> Self {
        Self { images, ..self }
    }

    /// As templates take it. Images go before their text.
    pub(super) fn to_json(&self, attachments: &mut Attachments) -> Result<Value, ettin_server::Error> {
        let marks = self.images.iter().map(|image| attachments.add(image.clone()));
        let content = marks.collect::<Result<String, _>>()? + &self.text;
        let mut message = json!({"role": self.role, "content": content});
        if !self.reasoning.is_empty() {
            message["reasoning_content"] = self.reasoning.as_str().into();
        }
        Ok(message)
    }
}

impl From<Reply> for Message {
    fn from(reply: Reply) -> Self {
        Self { reasoning: reply.reasoning, ..Self::assistant(reply.text) }
    }
}

/// How to reply. Start from [`default`](Self::default), which leaves everything to the model's own settings.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ChatOptions {
    /// The most tokens in the reply, its reasoning included.
    pub max_tokens: Option<usize>,
    /// From 0, which takes the likeliest token, to 100.
    pub temperature: Option<f32>,
    /// Keeps so many of the likeliest tokens. 0 keeps all.
    pub top_k: Option<usize>,
    /// Keeps the likeliest tokens that hold this share of the probability.
    pub top_p: Option<f32>,
    /// Keeps tokens at least this likely, relative to the likeliest.
    pub min_p: Option<f32>,
    /// Makes the reply repeatable.
    pub seed: Option<u64>,
    /// The reply's text ends before the first of these.
    pub stop: Vec<String>,
    /// Whether the model thinks before it answers.
    pub reasoning: Option<bool>,
}

/// Progress of a reply. Text comes in whole characters, and never empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The model has read more of the messages.
    #[non_exhaustive]
    Prompt {
        /// Tokens so far, those from the cache included.
        done: usize,
        /// Tokens in all.
        total: usize,
    },
    /// More of what it thinks before it answers.
    Reasoning(&'a str),
    /// More of its answer.
    Text(&'a str),
}

/// All that the model wrote.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reply {
    /// Every [`Event::Text`], joined.
    pub text: String,
    /// Every [`Event::Reasoning`], joined.
    pub reasoning: String,
    /// Why it ended.
    pub finish: Finish,
    /// The length of the rendered messages.
    pub prompt_tokens: usize,
    /// How many of those an earlier call had left in the cache.
    pub cached_tokens: usize,
    /// The length of the reasoning and the text, with the token that ended them.
    pub generated_tokens: usize,
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Finish {
    /// The model ended it, or wrote one of [`ChatOptions::stop`].
    Stop,
    /// It reached [`ChatOptions::max_tokens`] or the end of the context.
    Length,
    /// The caller ended it.
    Cancelled,
}
