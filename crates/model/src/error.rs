//! Why a model could not be loaded or run.

use std::fmt::Display;
use std::path::Path;

/// Why a model could not be loaded or run. Each message is one line.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file could not be read, or does not describe a model that can run.
    #[error(transparent)]
    File(#[from] ettin_formats::Error),
    /// The device refused.
    #[error(transparent)]
    Device(#[from] ettin_ops::DeviceError),
    /// A call that does not fit the model or its plan.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    pub(crate) fn refused(file: &Path, cause: impl Display) -> Self {
        ettin_formats::Error::new(file, cause).into()
    }
}

/// The result of a call to this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;
