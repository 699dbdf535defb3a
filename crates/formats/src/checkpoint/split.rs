//! Opens a GGUF model, gathering the shards of a split one.

use std::path::{Path, PathBuf};

use super::shard_name::ShardName;
use super::{Checkpoint, Source};
use crate::gguf::{self, Metadata};
use crate::tensor::{MAX_TENSORS, sort_distinct};
use crate::{Error, Result};

/// Opens the model that `file` belongs to. `path` is what the user named.
pub(super) fn open(path: &Path, file: &Path) -> Result<Checkpoint> {
    let files = match ShardName::parse(file) {
        Some(name) if (1..=name.count).contains(&name.number) => name.shards_up_to(name.count)?,
        _ => vec![file.to_owned()],
    };
    let (metadata, mut tensors) = gguf::read(&files[0])?;
    check_place(&metadata, 0, &files)?;
    let claimed = metadata.u64("split.tensors.count")?;
    for (index, file) in files.iter().enumerate().skip(1) {
        let (shard_metadata, shard_tensors) = gguf::read(file)?;
        check_place(&shard_metadata, index, &files)?;
        if shard_metadata.u64("split.tensors.count")?.is_some_and(|count| Some(count) != claimed) {
            let cause = "disagrees with the first shard on split.tensors.count; download one whole set";
            return Err(Error::new(file, cause));
        }
        tensors.extend(shard_tensors);
        if tensors.len() > MAX_TENSORS {
            return Err(Error::new(path, format_args!("holds more than {MAX_TENSORS} tensors")));
        }
    }
    if let Some(claimed) = claimed.filter(|&claimed| files.len() > 1 && claimed != tensors.len() as u64) {
        let held = tensors.len();
        let cause =
            format_args!("its shards hold {held} tensors, expected {claimed}; download one whole set");
        return Err(Error::new(&files[0], cause));
    }
    sort_distinct(&mut tensors)?;
    Ok(Checkpoint {
        path: path.to_owned(),
        source: Source::Gguf(metadata),
        files,
        tensors,
        overlays: Vec::new(),
        is_pack: false,
    })
}

/// Checks that a file's header gives it the place that its name does.
fn check_place(metadata: &Metadata, index: usize, files: &[PathBuf]) -> Result<()> {
    // Merging a set leaves a count of 0.
    let count = metadata.u64("split.count")?.unwrap_or(0).max(1);
    let number = if count == 1 { 1 } else { metadata.u64("split.no")?.unwrap_or(0).saturating_add(1) };
    if (number, count) == (index as u64 + 1, files.len() as u64) {
        return Ok(());
    }
    let cause = format_args!(
        "its header says that it is shard {number} of {count}, but its name does not; \
         put the whole set in one folder, with this one named NAME-{number:05}-of-{count:05}.gguf"
    );
    Err(Error::new(metadata.path(), cause))
}
