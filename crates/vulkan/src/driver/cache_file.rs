//! A driver's compiled pipelines on disk. It only saves time, so no failure here is an error.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

/// A longer file is not read. Every shipped kernel together takes a small part of this.
const MAX_BYTES: u64 = 256 << 20;

/// The driver's data and then a checksum, because drivers trust the data and can crash on it.
pub struct CacheFile {
    path: PathBuf,
    version: u64,
    /// That of the data in the file.
    checksum: u64,
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

impl CacheFile {
    /// Each GPU has one file, which a new `version` of the driver or of the shaders starts afresh.
    pub fn new(folder: &Path, (vendor, device): (u32, u32), version: impl Hash) -> Self {
        Self {
            path: folder.join(format!("pipelines-{vendor:04x}-{device:04x}.bin")),
            version: hash(version),
            checksum: 0,
        }
    }

    pub fn load(&mut self) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        fs::File::open(&self.path).ok()?.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
        let (data, checksum) = bytes.split_last_chunk()?;
        self.checksum =
            Some(hash((self.version, data))).filter(|actual| actual.to_le_bytes() == *checksum)?;
        bytes.truncate(data.len());
        Some(bytes)
    }

    pub fn save(&mut self, data: &[u8]) {
        let checksum = hash((self.version, data));
        if checksum != self.checksum && self.replace(&[data, &checksum.to_le_bytes()].concat()).is_ok() {
            self.checksum = checksum;
        }
    }

    fn replace(&self, bytes: &[u8]) -> io::Result<()> {
        let folder = self.path.parent().expect("it was joined to a folder");
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.persist(&self.path)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_this_version_saved_is_loaded() {
        let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let file =
            |device, version: u8| CacheFile::new(&folder.path().join("new"), (0x1002, device), version);
        assert_eq!(file(1, 1).load(), None);
        for _ in 0..200 {
            let data: Vec<u8> = (0..rng.usize(..40)).map(|_| rng.u8(..)).collect();
            file(1, 1).save(&data);
            assert_eq!([file(1, 1).load(), file(1, 2).load(), file(2, 1).load()], [Some(data), None, None]);
            let mut bytes = fs::read(file(1, 1).path).unwrap();
            let at = rng.usize(..bytes.len());
            match rng.u8(..3) {
                0 => bytes[at] ^= rng.u8(1..),
                1 => bytes.truncate(at),
                _ => bytes.insert(at, rng.u8(..)),
            }
            fs::write(file(1, 1).path, bytes).unwrap();
            assert_eq!(file(1, 1).load(), None);
        }
        assert_eq!(fs::read_dir(folder.path().join("new")).unwrap().count(), 1);
    }

    #[test]
    fn a_folder_that_cannot_be_made_is_harmless() {
        let obstacle = tempfile::NamedTempFile::new().unwrap();
        let mut file = CacheFile::new(obstacle.path(), (1, 1), 1);
        file.save(b"data");
        assert_eq!(file.load(), None);
    }
}
