//! Recognises what a failed download leaves in place of a file.

use std::path::Path;

use crate::{Error, Result};

/// Refuses an empty file, a Git LFS pointer, a web page, or space that was reserved and never filled.
pub(crate) fn refuse_placeholder(path: &Path, bytes: &[u8]) -> Result<()> {
    let start = &bytes[..bytes.len().min(64)];
    let text = start.trim_ascii_start().to_ascii_lowercase();
    let cause = if start.is_empty() {
        "is empty; download it again"
    } else if text.starts_with(b"version https://git-lfs") {
        "is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository"
    } else if text.starts_with(b"<!doctype html") || text.starts_with(b"<html") {
        "is an HTML page, not the file itself; download it again from its direct link"
    } else if start == [0; 64] {
        "starts with zeros, as an unfinished download does; download it again"
    } else {
        return Ok(());
    };
    Err(Error::new(path, cause))
}
