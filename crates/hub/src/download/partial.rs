//! A `.incomplete` file and the running hash of its bytes.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use crate::Result;
use crate::error::at;
use crate::listing::Blob;

pub const CHUNK_BYTES: usize = 1 << 20;

pub struct Partial<'a> {
    path: PathBuf,
    file: File,
    blob: &'a Blob,
    hash: Context,
    pub bytes: u64,
}

impl<'a> Partial<'a> {
    /// Opens or creates the file, and hashes what an earlier run left in it.
    pub fn open(path: PathBuf, blob: &'a Blob) -> Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(&path).map_err(at(&path))?;
        let size = file.metadata().map_err(at(&path))?.len();
        let mut partial = Self { path, file, blob, hash: empty_hash(blob), bytes: 0 };
        if size > blob.size {
            partial.clear()?;
        }
        let mut chunk = vec![0; CHUNK_BYTES];
        while let count @ 1.. = partial.file.read(&mut chunk).map_err(at(&partial.path))? {
            partial.absorb(&chunk[..count]);
        }
        Ok(partial)
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(at(&self.path))?;
        self.absorb(bytes);
        Ok(())
    }

    fn absorb(&mut self, bytes: &[u8]) {
        self.hash.update(bytes);
        self.bytes += bytes.len() as u64;
    }

    pub fn clear(&mut self) -> Result<()> {
        (self.hash, self.bytes) = (empty_hash(self.blob), 0);
        self.file.set_len(0).map_err(at(&self.path))
    }

    pub fn has_listed_hash(&self) -> bool {
        let digest = self.hash.clone().finish();
        digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>() == self.blob.name()
    }

    /// Gives the file its final name. The sync keeps a power cut from leaving that name on holes.
    pub fn publish(self, destination: &Path) -> Result<()> {
        self.file.sync_all().map_err(at(&self.path))?;
        fs::rename(&self.path, destination).map_err(at(destination))
    }

    pub fn discard(self) -> Result<()> {
        fs::remove_file(&self.path).map_err(at(&self.path))
    }
}

/// Large files are named by their SHA-256, and the others by their Git object id.
fn empty_hash(blob: &Blob) -> Context {
    if blob.lfs_sha256.is_some() {
        return Context::new(&SHA256);
    }
    let mut hash = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    hash.update(format!("blob {}\0", blob.size).as_bytes());
    hash
}
