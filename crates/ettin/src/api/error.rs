//! The library's one error.

use std::fmt;

use crate::report;

/// Why a model was not loaded, or gave no reply. It displays as one line with the cause and the fix, which
/// may name the command line's option for a setting.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What a caller can tell apart. The wording of a message may change, and its kind will not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The model could not be downloaded, read or fitted in memory, or the device could not be opened.
    Load,
    /// The messages or options cannot be followed. The model is still usable.
    Request,
    /// The messages leave no room for a reply. The model is still usable.
    ContextFull,
    /// The device or the model's arithmetic failed. Load the model again.
    Compute,
}

impl Error {
    /// What kind of failure it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(super) fn of_loading(error: anyhow::Error) -> Self {
        Self { kind: ErrorKind::Load, message: report::causes(&error) }
    }

    pub(super) fn of_replying(error: ettin_server::Error) -> Self {
        let kind = match &error {
            _ if error.is_overflow() => ErrorKind::ContextFull,
            ettin_server::Error::Engine(error) if !error.is_bad_request() => ErrorKind::Compute,
            ettin_server::Error::DeviceLost(_) => ErrorKind::Compute,
            _ => ErrorKind::Request,
        };
        Self { kind, message: report::causes(&error.into()) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
