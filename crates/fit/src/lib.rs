//! What fits on some hardware and how fast it would run, from the engine's own memory plan. Internal to ettin.

mod analysis;
pub mod ceilings;
mod hardware;
mod link;
mod names;
pub mod quantity;
mod query;
mod question;
mod recipes;
mod scorecard;
mod speed;
mod subject;

pub use analysis::{Analysis, ContextLimit, Row, analyse};
pub use hardware::{Hardware, Stated};
pub use link::{Crossing, Link};
pub use query::{Query, catalogue};
pub use question::Question;
pub use scorecard::{Score, scorecard, scores};
pub use speed::{Figure, Speed};
pub use subject::{Subject, Weights};

/// Why there is no answer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A name or a number is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The model cannot be read, or would not run.
    #[error(transparent)]
    Model(#[from] ettin_model::Error),
}

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// Where a figure comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// Read from a file's header.
    File,
    /// Rebuilt from the architecture and a format's rules.
    Rebuilt,
    /// Predicted, with bounds.
    Range,
    /// Predicted, without.
    Estimate,
}
