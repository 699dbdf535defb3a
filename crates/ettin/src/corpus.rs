//! The text that a model is measured or calibrated on.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// About twice WikiText-103's training set.
const MAX_BYTES: u64 = 1 << 30;

/// Reads a file of UTF-8, less any byte order mark and with CRLF as LF.
pub fn read(path: &Path) -> Result<String> {
    let (name, mut bytes) = (path.display(), Vec::new());
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    let len = read.with_context(|| format!("{name}: cannot be read"))?;
    ensure!(len as u64 <= MAX_BYTES, "{name}: is over the limit of 1 GiB; use a part of it");
    let text = String::from_utf8(bytes)
        .with_context(|| format!("{name}: is not UTF-8 text; save it as plain text in that encoding"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}
