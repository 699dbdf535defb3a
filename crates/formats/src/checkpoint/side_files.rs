//! The configs, tokenizers and templates that lie beside the weights.

use std::io::ErrorKind;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::placeholder::refuse_placeholder;
use crate::{Bytes, Error, Result};

/// Tokenizers and indexes reach about 35 MB.
pub(super) const MAX_TEXT_BYTES: usize = 128 << 20;
/// Lower, since a tree of JSON values takes many times the size of its text.
pub(super) const MAX_CONFIG_BYTES: usize = 8 << 20;

/// A UTF-8 file's text, or `None` if it does not exist. A dangling link is an error.
pub(super) fn read_text(path: &Path, max_bytes: usize) -> Result<Option<String>> {
    if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(None);
    }
    let bytes = Bytes::map(path)?;
    if bytes.len() > max_bytes {
        return Err(Error::corrupt(
            path,
            format_args!("has {} bytes (the limit is {max_bytes})", bytes.len()),
        ));
    }
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    refuse_placeholder(path, bytes)?;
    match str::from_utf8(bytes) {
        Ok(text) => Ok(Some(text.to_owned())),
        Err(error) => Err(Error::new(path, format_args!("is not UTF-8 text ({error}); save it as UTF-8"))),
    }
}

/// A JSON file's contents, or `None` if it does not exist.
pub(super) fn read_json<T: DeserializeOwned>(path: &Path, max_bytes: usize) -> Result<Option<T>> {
    let Some(text) = read_text(path, max_bytes)? else { return Ok(None) };
    serde_json::from_str(&text).map(Some).map_err(|error| {
        let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
        let advice = if line.contains("Infinity") || line.contains("NaN") {
            "JSON has no Infinity or NaN, so write a number or null there"
        } else {
            "correct it or download it again"
        };
        Error::new(path, format_args!("invalid JSON: {error}; {advice}"))
    })
}
