//! Where a base's logits are written: a file that gets its name when it is whole, or one that never has one.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use ettin_eval::{BaseFile, Chunks, Error};
use tempfile::TempPath;

/// `/tmp` is often memory, which the model needs.
const SCRATCH_FOLDER: &str = "/var/tmp";

pub struct Recording {
    pub file: BaseFile,
    /// Its name now, and its name when it is whole.
    names: Option<(TempPath, PathBuf)>,
}

fn unwritable(path: &Path) -> String {
    format!("{}: cannot be written", path.display())
}

/// Logits can take hours, and llama-perplexity's command to read them is one word from that to write them.
pub fn check_new(path: &Path) -> Result<()> {
    ensure!(
        path.symlink_metadata().is_err(),
        "{}: exists already; delete it or save under another name, or to compare with saved logits, give them as --base",
        path.display()
    );
    Ok(())
}

impl Recording {
    pub fn start(path: Option<&Path>, chunks: &Chunks, vocab_size: usize) -> Result<Self> {
        let (file, names, place) = match path {
            Some(path) => {
                let (file, partial) = open_partial(path).with_context(|| unwritable(path))?;
                (file, Some((partial, path.to_owned())), path.to_owned())
            }
            None => {
                let folder = std::env::var_os("TMPDIR").filter(|folder| !folder.is_empty());
                let folder = PathBuf::from(folder.unwrap_or(SCRATCH_FOLDER.into()));
                let advice =
                    || format!("{}; set TMPDIR to a folder for the base's logits", unwritable(&folder));
                (tempfile::tempfile_in(&folder).with_context(advice)?, None, folder)
            }
        };
        let file = BaseFile::create(file, chunks.clone(), vocab_size).map_err(|error| match error {
            Error::NoRoom { .. } => anyhow!("{error}; lower --chunks, or use --save-base on another disk"),
            error => error.into(),
        });
        Ok(Self { file: file.with_context(|| place.display().to_string())?, names })
    }

    pub fn finish(self) -> Result<BaseFile> {
        if let Some((partial, path)) = self.names {
            self.file.sync().with_context(|| unwritable(&path))?;
            partial
                .persist_noclobber(&path)
                .map_err(|failure| failure.error)
                .with_context(|| unwritable(&path))?;
        }
        Ok(self.file)
    }
}

/// The name is always the same, so that a new run reclaims the space of one that was killed.
fn open_partial(path: &Path) -> Result<(File, TempPath)> {
    let partial = path.with_added_extension("partial");
    let file = File::options().read(true).write(true).create(true).truncate(false).open(&partial)?;
    ensure!(!matches!(file.try_lock(), Err(TryLockError::WouldBlock)), "another run is saving it");
    file.set_len(0)?;
    Ok((file, TempPath::try_from_path(partial)?))
}
