//! The files that options name, read as people save them.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// A path that no shell has expanded, with a leading `~/` as the home folder.
pub fn under_home(path: &str) -> PathBuf {
    path.strip_prefix("~/").zip(std::env::home_dir()).map_or(path.into(), |(rest, home)| home.join(rest))
}

/// A file's bytes, or one more than it may have.
pub fn read_bytes(path: &Path, max_bytes: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(max_bytes as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("{}: cannot be read", path.display()))?;
    Ok(bytes)
}

/// Settings, a template or a prompt.
pub fn read_text(path: &Path) -> Result<String> {
    read_utf8(path, 4 << 20, "4 MiB")
}

/// The text that a model is measured or calibrated on. The limit is about twice WikiText-103's training set.
pub fn read_corpus(path: &Path) -> Result<String> {
    read_utf8(path, 1 << 30, "1 GiB; use a part of it")
}

/// Drops any byte order mark, and reads CRLF as LF. `limit` is `max_bytes` in words.
fn read_utf8(path: &Path, max_bytes: usize, limit: &str) -> Result<String> {
    let (name, bytes) = (path.display(), read_bytes(path, max_bytes)?);
    ensure!(bytes.len() <= max_bytes, "{name}: is over the limit of {limit}");
    let text = String::from_utf8(bytes)
        .with_context(|| format!("{name}: is not UTF-8; save it as plain text in that encoding"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}
