//! Resolves, downloads and caches models from Hugging Face. Internal to ettin.

use std::path::PathBuf;

/// A model on Hugging Face, as the command line names it.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// `OWNER/NAME[:QUANT]`, from `-hf`.
    pub repo: String,
    /// An exact path in the repository, from `--hf-file`.
    pub file: Option<String>,
    /// A branch, tag or commit, from `--hf-revision`.
    pub revision: Option<String>,
    /// Use only the cache, from `--offline`.
    pub offline: bool,
}

/// Why a model could not be fetched. Each message is one line.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The cache has no whole copy.
    #[error("{0} is not in the cache")]
    NotCached(String),
}

/// Returns the GGUF file (the first shard of a split set) or the snapshot folder.
pub fn resolve(request: &Request) -> Result<PathBuf, Error> {
    Err(Error::NotCached(request.repo.clone()))
}
