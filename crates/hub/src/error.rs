//! What can go wrong, each as one line with the cause and the fix.

use std::io;
use std::path::{Path, PathBuf};

use indicatif::DecimalBytes;

/// Why a model could not be fetched.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    /// An argument or an environment variable is malformed.
    #[error("{0}")]
    Invalid(String),
    /// The server hides the repository, or has none by that name.
    #[error("{repo} was not found; check the name, or if it is private, set HF_TOKEN to a valid token")]
    NoRepo { repo: String },
    /// The owner must grant access first.
    #[error(
        "{repo} is gated; accept its terms at {endpoint}/{repo} and set HF_TOKEN to that account's token"
    )]
    Gated { repo: String, endpoint: String },
    /// No branch, tag or commit has that name.
    #[error("{repo} has no branch, tag or commit {revision:?}{}", offer("its branches are", branches))]
    NoRevision { repo: String, revision: String, branches: Vec<String> },
    /// The tag can only be a branch, and is none.
    #[error(
        "{repo} has no GGUF files and no branch {tag:?}; leave out the tag{}",
        offer("or use one of its branches", branches)
    )]
    NoBranch { repo: String, tag: String, branches: Vec<String> },
    /// No GGUF file fits the tag or `--hf-file`.
    #[error("{repo} has no GGUF file for {wanted:?}{}", offer("it has", files))]
    NoFile { repo: String, wanted: String, files: Vec<String> },
    /// The revision holds nothing that can be loaded.
    #[error(
        "{repo} has no GGUF model or root safetensors file on {revision}{}",
        offer(&format!("add one of its branches, as in {repo}:BRANCH"), branches)
    )]
    NoWeights { repo: String, revision: String, branches: Vec<String> },
    /// A split GGUF lacks a part.
    #[error("{repo} lacks shard {index} of {file:?}; choose another quantization")]
    NoShard { repo: String, file: String, index: u32 },
    /// Offline, and the cache has no whole copy.
    #[error("{model} is not whole in the cache at {}: {reason}; run once online", cache.display())]
    NotCached { model: String, cache: PathBuf, reason: String },
    /// The connection failed or stalled, or the server is overloaded. Trying again may help.
    #[error("{url} failed: {cause}; check the connection and run again to resume")]
    Network { url: String, cause: String },
    /// The server refused, or its reply is unusable.
    #[error("{url} failed: {cause}")]
    Reply { url: String, cause: String },
    /// A download is not the file that the listing describes.
    #[error("{url} does not match its listed {property} and was discarded; run again, or check HF_ENDPOINT")]
    Corrupt { url: String, property: &'static str },
    /// The missing bytes do not fit.
    #[error(
        "{} more is needed in {}, which has {} free; make room, or set HF_HUB_CACHE to another disk",
        DecimalBytes(*needed), cache.display(), DecimalBytes(*free)
    )]
    NoSpace { cache: PathBuf, needed: u64, free: u64 },
    /// The cache cannot be read or written.
    #[error("{}: {cause}; fix that, or set HF_HUB_CACHE to another folder", path.display())]
    Disk { path: PathBuf, cause: io::Error },
}

impl Error {
    /// Whether a listing could not be had, as opposed to having nothing that fits the request.
    pub(crate) fn is_from_server(&self) -> bool {
        matches!(
            self,
            Self::Network { .. }
                | Self::Reply { .. }
                | Self::NoRepo { .. }
                | Self::Gated { .. }
                | Self::NoRevision { .. }
                | Self::NoBranch { .. }
        )
    }
}

/// Names the path of a failed file operation.
pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Disk { path: path.to_owned(), cause }
}

/// The end of a message that offers `names`, if there are any.
fn offer(lead: &str, names: &[String]) -> String {
    const SHOWN: usize = 40;
    let shown: Vec<String> = names.iter().take(SHOWN).map(|name| name.escape_debug().to_string()).collect();
    match names.len() {
        0 => String::new(),
        1..=SHOWN => format!("; {lead}: {}", shown.join(", ")),
        count => format!("; {lead}: {} and {} more", shown.join(", "), count - SHOWN),
    }
}
