//! Measures what a model loses against its base, by llama-perplexity's method. Internal to ettin.
//!
//! A [`Pass`] takes one model through a text's [`Chunks`]. The base's pass writes a [`BaseFile`], and the
//! others read it, so no two models are ever in memory together.

mod base_file;
mod chart;
mod chunks;
mod error;
mod pass;
mod report;
mod row;
mod statistics;
mod table;
mod vector;

pub use base_file::BaseFile;
pub use chunks::Chunks;
pub use error::{Error, Result};
pub use pass::Pass;
pub use report::{Entry, Report, Subject};
pub use row::Position;
pub use statistics::{Estimate, Fidelity, perplexity};
