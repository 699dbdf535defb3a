//! Tokens in, tokens out: prefill, reuse of the previous prompt, and sampling. Internal to ettin.

mod engine;
mod error;
mod history;
mod request;
mod sampler;
mod sampling;
mod sequence;

pub use engine::Engine;
pub use error::{Error, Result};
pub use request::{Event, Finish, Outcome, Request};
pub use sampling::Sampling;
pub use sequence::{Sequence, Wanted, check_tokens};
