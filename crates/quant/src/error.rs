//! The crate's one error type.

use std::fmt::Display;
use std::path::Path;

/// The result of making a pack.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a pack cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file cannot be used.
    #[error(transparent)]
    File(#[from] ettin_formats::Error),
    /// The model cannot be read or run.
    #[error(transparent)]
    Model(#[from] ettin_model::Error),
    /// What was asked for cannot be done.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    pub(crate) fn at(path: &Path, cause: impl Display) -> Self {
        ettin_formats::Error::new(path, cause).into()
    }

    /// Names the file that could not be written.
    pub(crate) fn writing(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |error| Self::at(path, format_args!("cannot be written: {error}"))
    }

    /// Names the file that could not be read.
    pub(crate) fn reading(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |error| Self::at(path, format_args!("cannot be read: {error}"))
    }
}
