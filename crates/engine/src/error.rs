//! Why a request was refused or failed.

use std::sync::Arc;

/// Why a request was refused or failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// There is nothing to continue.
    #[error("the prompt is empty; give at least one token")]
    EmptyPrompt,
    /// A token id that the model does not have.
    #[error("token {token} is outside the model's vocabulary; ids must be below {vocab_size}")]
    UnknownToken {
        /// The id.
        token: u32,
        /// The number of ids.
        vocab_size: usize,
    },
    /// The tokens do not fit. Agents recognise this error by its wording.
    #[error(
        "the request needs at least {needed} tokens, which exceeds the available context size \
         ({context_len} tokens); shorten it or raise -c"
    )]
    ContextOverflow {
        /// The prompt's length, plus one if a reply must follow.
        needed: usize,
        /// The room for prompt and reply together.
        context_len: usize,
    },
    /// A sampling value out of range.
    #[error("{field} must be from {min} to {max}, not {value}")]
    Sampling {
        /// The name of the field of [`Sampling`](crate::Sampling).
        field: &'static str,
        /// The value given.
        value: f32,
        /// The least allowed.
        min: f32,
        /// The most allowed.
        max: f32,
    },
    /// A request's biases or its constraint cannot be followed.
    #[error("{0}")]
    Constrained(String),
    /// The prompt has an image, and the model has no tower.
    #[error(
        "this model takes only text, and the prompt has an image; leave that out, or use a model with its \
         vision tower (for a GGUF, see --mmproj)"
    )]
    TextOnly,
    /// An image cannot be used.
    #[error("an image {0}")]
    Image(String),
    /// The model's arithmetic broke down.
    #[error("the model's logits are not finite; its weights are probably corrupt, so download it again")]
    NotFinite,
    /// Another rank could not do its part.
    #[error("{0}")]
    Rank(String),
    /// Another rank has stopped for good.
    #[error("{0}; ettin is exiting, and must be started again")]
    RankLost(String),
    /// The model or its device failed.
    #[error(transparent)]
    Model(Arc<ettin_model::Error>),
}

impl From<ettin_model::Error> for Error {
    fn from(error: ettin_model::Error) -> Self {
        Self::Model(Arc::new(error))
    }
}

impl From<ettin_ops::DeviceError> for Error {
    fn from(error: ettin_ops::DeviceError) -> Self {
        ettin_model::Error::from(error).into()
    }
}

impl Error {
    /// Whether the device or a rank has stopped for good, so that every later request would fail too.
    pub fn is_device_lost(&self) -> bool {
        matches!(self, Self::RankLost(_))
            || matches!(self, Self::Model(error) if matches!(**error, ettin_model::Error::Device(ettin_ops::DeviceError::Lost(_))))
    }

    /// Whether the request is at fault, and not the model or the device.
    pub fn is_bad_request(&self) -> bool {
        !matches!(self, Self::NotFinite | Self::Rank(_) | Self::RankLost(_) | Self::Model(_))
    }
}

/// The result of a call to the engine.
pub type Result<T> = std::result::Result<T, Error>;
