//! The files of one commit.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A file's content, with the fields of an entry in `trees/COMMIT.json`.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Blob {
    pub size: u64,
    /// Git's SHA-1. For a large file it is the pointer's, not the content's.
    pub blob_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_size: Option<u64>,
    /// Kept for the Python client, which downloads by it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xet_hash: Option<String>,
}

impl Blob {
    /// The hash of the content, which names it in the cache.
    pub fn name(&self) -> &str {
        self.lfs_sha256.as_ref().unwrap_or(&self.blob_id)
    }
}

/// Paths in the server's order, which decides among GGUF files that match equally.
#[derive(Default)]
pub struct Files {
    order: Vec<String>,
    blobs: BTreeMap<String, Blob>,
}

impl Files {
    pub fn insert(&mut self, path: String, blob: Blob) {
        if self.blobs.insert(path.clone(), blob).is_none() {
            self.order.push(path);
        }
    }

    pub fn paths(&self) -> Vec<&str> {
        self.order.iter().map(String::as_str).collect()
    }

    pub fn contains(&self, path: &str) -> bool {
        self.blobs.contains_key(path)
    }

    pub fn blobs(&self) -> &BTreeMap<String, Blob> {
        &self.blobs
    }
}

pub struct Listing {
    /// The name that was asked for.
    pub revision: String,
    pub commit: String,
    pub files: Files,
}

/// Whether `path`, joined to a folder, names something inside that folder.
pub fn stays_inside(path: &str) -> bool {
    !path.contains('\0') && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

pub fn is_hash(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// A file's place in a set named `PREFIX-00001-of-00003.EXTENSION`.
#[derive(Clone, Copy)]
pub struct Shard<'a> {
    prefix: &'a str,
    extension: &'a str,
    pub index: u32,
    count: u32,
}

impl<'a> Shard<'a> {
    pub fn parse(path: &'a str) -> Option<Self> {
        let number = |digits: &str| {
            digits
                .parse()
                .ok()
                .filter(|_| digits.len() == 5 && digits.bytes().all(|byte| byte.is_ascii_digit()))
        };
        let (stem, extension) = path.rsplit_once('.')?;
        let mut parts = stem.rsplitn(4, '-');
        let (count, of, index) = (number(parts.next()?)?, parts.next()?, number(parts.next()?)?);
        let prefix = parts.next()?;
        (count > 1 && of.eq_ignore_ascii_case("of")).then_some(Self { prefix, extension, index, count })
    }

    /// The whole set in order, or the index of the first shard that `paths` lacks.
    pub fn set<'p>(self, paths: &[&'p str]) -> Result<Vec<&'p str>, u32> {
        let key = |shard: &Shard| {
            (shard.prefix, shard.extension, shard.count) == (self.prefix, self.extension, self.count)
        };
        let found: BTreeMap<u32, &str> =
            paths.iter().filter_map(|&path| Some((Shard::parse(path).filter(key)?.index, path))).collect();
        (1..=self.count).map(|index| found.get(&index).copied().ok_or(index)).collect()
    }
}
