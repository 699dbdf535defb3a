//! The folder beside the output in which a pack is made, so that it appears whole or not at all.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Its presence marks the folder as ours.
const LOCK: &str = "ettin.lock";
const JOB: &str = "job.txt";
const DECISIONS: &str = "decisions.json";
/// Lies in the folder until it is whole.
const UNFINISHED: &str = "unfinished";

pub struct Work {
    out: PathBuf,
    folder: PathBuf,
    _lock: File,
}

fn is_vacant(folder: &Path) -> bool {
    folder.read_dir().map_or(folder.symlink_metadata().is_err(), |mut entries| entries.next().is_none())
}

impl Work {
    /// Refuses an output that holds anything, or that a finished pack could not replace.
    pub fn check(out: &Path) -> Result<()> {
        if !is_vacant(out) {
            return Err(Error::at(out, "already exists; remove it, or choose another --out"));
        }
        let Ok(empty) = out.canonicalize() else { return Ok(()) };
        // Only trying tells a mount point from other folders.
        if std::env::current_dir().is_ok_and(|current| current == empty) || fs::remove_dir(&empty).is_err() {
            return Err(Error::at(out, "cannot be replaced; give --out a new folder inside it"));
        }
        fs::create_dir(&empty).map_err(Error::writing(out))
    }

    /// Makes the folder, or takes it over from an earlier run of the same `job`.
    pub fn open(out: &Path, job: &str) -> Result<Self> {
        Self::check(out)?;
        let out = out.canonicalize().or_else(|_| std::path::absolute(out)).map_err(Error::writing(out))?;
        let out = PathBuf::from_iter(out.components());
        let folder = out.with_added_extension("partial");
        if !is_vacant(&folder) && !folder.join(LOCK).exists() {
            return Err(Error::at(&folder, "is in the way; move it, or choose another --out"));
        }
        let lock = fs::create_dir_all(&folder).and_then(|()| File::create(folder.join(LOCK)));
        let lock = lock.map_err(Error::writing(&folder))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::at(&out, "another ettin is writing it; wait, or choose another --out"));
        }
        let work = Self { out, folder, _lock: lock };
        if work.has_output() && fs::read_to_string(work.path(JOB)).is_ok_and(|own| own != job) {
            let cause = "holds a run with another model, options or version; repeat that command, or remove the folder";
            return Err(Error::at(&work.folder, cause));
        }
        work.save(&work.path(JOB), |path| fs::write(path, job).map_err(Error::writing(path)))?;
        for folder in [work.parts(), work.pack()] {
            fs::create_dir_all(&folder).map_err(Error::writing(&folder))?;
        }
        Ok(work)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// The folder of finished sections that are not in a shard yet.
    pub fn parts(&self) -> PathBuf {
        self.path("parts")
    }

    /// The folder that becomes the output.
    pub fn pack(&self) -> PathBuf {
        self.path("pack")
    }

    pub fn has_output(&self) -> bool {
        !is_vacant(&self.parts()) || !is_vacant(&self.pack())
    }

    /// What the run that began the output decided, or else what `decide` does now.
    pub fn decided<T: DeserializeOwned + Serialize>(&self, decide: impl FnOnce() -> T) -> Result<T> {
        let path = self.path(DECISIONS);
        if self.has_output() {
            let saved = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
            return saved.ok_or_else(|| Error::at(&self.folder, "is damaged; remove the folder"));
        }
        let decisions = decide();
        let bytes = serde_json::to_vec(&decisions).map_err(|error| Error::at(&path, error))?;
        self.save(&path, |path| fs::write(path, bytes).map_err(Error::writing(path)))?;
        Ok(decisions)
    }

    /// Has `write` make a file, which gets its name once it is on the disk.
    pub fn save(&self, path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let unfinished = self.path(UNFINISHED);
        write(&unfinished)?;
        let synced = File::options().write(true).open(&unfinished).and_then(|file| file.sync_all());
        synced.and_then(|()| fs::rename(&unfinished, path)).map_err(Error::writing(path))
    }

    /// A rename never replaces a folder that holds anything.
    pub fn publish(self) -> Result<()> {
        fs::rename(self.pack(), &self.out).map_err(Error::writing(&self.out))?;
        self.discard();
        Ok(())
    }

    pub fn discard(self) {
        // A failure only leaves the folder for the user to remove.
        let _ = fs::remove_dir_all(&self.folder);
    }
}
