//! What can go wrong. The caller adds the name of the file or model.

/// A result with this crate's error.
pub type Result<T> = std::result::Result<T, Error>;

/// Why an evaluation stopped.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("has {tokens} tokens, too few for one chunk of {chunk_len}; use a longer text, or lower -c")]
    TooShort { tokens: usize, chunk_len: usize },
    #[error("a chunk needs at least {} tokens, not {}; raise -c", crate::Chunks::MIN_LEN, .0)]
    ChunkLen(usize),
    #[error("is not a file of base logits; make one with --save-base, or with llama-perplexity")]
    Foreign,
    #[error("the base logits are cut short, at {actual} bytes of {expected}; save or copy them again")]
    Truncated { actual: u64, expected: u128 },
    #[error("the base logits are corrupt: {0}; save or copy them again")]
    Corrupt(String),
    #[error("the base logits need {:.2} GB, and {:.2} GB are free", *.needed as f64 / 1e9, *.free as f64 / 1e9)]
    NoRoom { needed: u128, free: u64 },
    #[error("the base logits cannot be read: {0}")]
    Read(std::io::Error),
    #[error("the base logits cannot be written: {0}")]
    Write(std::io::Error),
    #[error("its logits are not finite; its weights are probably corrupt, so download it again")]
    NotFinite,
    #[error("threads cannot be started: {0}; lower -t")]
    Threads(#[from] rayon::ThreadPoolBuildError),
    #[error(transparent)]
    Model(#[from] ettin_model::Error),
}
