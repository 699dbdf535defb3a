//! File names of the form `STEM-00002-of-00005.EXTENSION`.

use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// A file's place in a set, going by its name.
pub(super) struct ShardName<'a> {
    path: &'a Path,
    stem: &'a str,
    digits: usize,
    /// From `-of-` on.
    tail: &'a str,
    /// Counted from 1, or from 0 by a few publishers.
    pub number: usize,
    pub count: usize,
}

impl<'a> ShardName<'a> {
    pub fn parse(path: &'a Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let (head, tail) = name.split_at(name.rfind("-of-")?);
        let (stem, number) = head.rsplit_once('-')?;
        let (count, _extension) = tail["-of-".len()..].split_once('.')?;
        // Five digits is the convention and some publishers write six; "best-1-of-4" is no shard.
        let parse = |digits: &str| matches!(digits.len(), 5 | 6).then(|| digits.parse().ok())?;
        Some(Self { path, stem, digits: number.len(), tail, number: parse(number)?, count: parse(count)? })
    }

    /// The path of another shard of the same set.
    pub fn sibling(&self, number: usize) -> PathBuf {
        let Self { path, stem, digits, tail, .. } = self;
        path.with_file_name(format!("{stem}-{number:0digits$}{tail}"))
    }

    /// The paths of shards 1 to `last`, which must all exist.
    pub fn shards_up_to(&self, last: usize) -> Result<Vec<PathBuf>> {
        let present = |number| {
            let path = self.sibling(number);
            if path.exists() {
                return Ok(path);
            }
            let cause =
                format_args!("shard {number} of {} is missing; download it into this folder", self.count);
            Err(Error::new(&path, cause))
        };
        (1..=last).map(present).collect()
    }
}
