//! The crate's one error type.

use std::fmt::{self, Display, Write};
use std::path::{Path, PathBuf};

/// The result of reading or writing a model file.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a file cannot be used. It displays as one line that starts with the file's path.
#[derive(Debug)]
pub struct Error {
    path: PathBuf,
    cause: String,
}

impl Error {
    /// An error about the file or folder at `path`.
    pub fn new(path: &Path, cause: impl Display) -> Self {
        Self { path: path.to_owned(), cause: cause.to_string() }
    }

    /// An error about contents that no correct writer produces.
    pub(crate) fn corrupt(path: &Path, cause: impl Display) -> Self {
        Self::new(path, format_args!("{cause}; the file is truncated or corrupt, so download it again"))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_printable(f, &self.path.to_string_lossy())?;
        f.write_str(": ")?;
        write_printable(f, &self.cause)
    }
}

impl std::error::Error for Error {}

/// Causes quote names taken from the file, which may be huge or hold line breaks and terminal
/// escapes. The middle is what gets cut, since the end says what to do.
fn write_printable(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    const KEPT_AT_EACH_END: usize = 400;
    let escaped = || {
        text.chars().flat_map(|character| {
            let escape = character.is_control().then(|| character.escape_default());
            let plain = escape.is_none().then_some(character);
            escape.into_iter().flatten().chain(plain)
        })
    };
    let cut = KEPT_AT_EACH_END..escaped().count().saturating_sub(KEPT_AT_EACH_END);
    for (index, character) in escaped().enumerate() {
        if !cut.contains(&index) {
            f.write_char(character)?;
        } else if index == cut.start {
            f.write_str("...")?;
        }
    }
    Ok(())
}
