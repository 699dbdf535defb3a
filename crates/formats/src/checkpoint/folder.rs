//! Finds the model in a folder, and joins safetensors files into one set of tensors.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

use super::shard_name::ShardName;
use super::side_files::{MAX_TEXT_BYTES, read_json};
use super::{Checkpoint, Overlay, Source, has_extension, schemes};
use crate::tensor::MAX_TENSORS;
use crate::{Error, Result, Tensor, safetensors};

const INDEX: &str = "model.safetensors.index.json";
/// How the names of GGUF files that go with a model start: its calibration data and its drafters.
const COMPANION_PREFIXES: [&str; 5] = ["imatrix", "mtp-", "dflash-", "eagle3-", "dspark-"];

/// What lies directly in a folder, in name order.
pub(super) struct Listing<'a> {
    folder: &'a Path,
    entries: Vec<PathBuf>,
}

impl<'a> Listing<'a> {
    pub fn read(folder: &'a Path) -> Result<Self> {
        let unreadable = |error| Error::new(folder, format_args!("cannot be read: {error}"));
        let mut entries = Vec::new();
        for entry in folder.read_dir().map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            // macOS puts a hidden `._NAME` beside each file that it copies to a foreign disk.
            if !entry.file_name().as_encoded_bytes().starts_with(b".") {
                entries.push(entry.path());
            }
        }
        entries.sort();
        Ok(Self { folder, entries })
    }

    fn files(&self, extension: &str) -> impl Iterator<Item = &PathBuf> {
        self.entries.iter().filter(move |path| has_extension(path, extension) && !path.is_dir())
    }

    /// A file of the folder's only GGUF model. A checkpoint wins over GGUF files converted beside it.
    pub fn gguf_model(&self) -> Result<Option<PathBuf>> {
        if self.files("safetensors").next().is_some() && self.folder.join("config.json").exists() {
            return Ok(None);
        }
        let is_model = |path: &&PathBuf| {
            // Models are often named "-imatrix-Q4_K_M" too, so only a name's end marks the data itself.
            let stem = path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
            let is_companion = COMPANION_PREFIXES.iter().any(|prefix| stem.starts_with(prefix));
            !(is_companion || stem.contains("mmproj") || stem.ends_with("imatrix"))
        };
        let first_shard =
            |path: &PathBuf| ShardName::parse(path).map_or(path.clone(), |name| name.sibling(1));
        let mut models: BTreeSet<PathBuf> = self.files("gguf").filter(is_model).map(first_shard).collect();
        if models.len() > 1 {
            let cause =
                format_args!("holds {} GGUF models ({}); name one of them", models.len(), names(&models));
            return Err(Error::new(self.folder, cause));
        }
        Ok(models.pop_first())
    }

    /// Opens every safetensors file. `path` is what the user named.
    pub fn open_safetensors(&self, path: &Path) -> Result<Checkpoint> {
        let files: Vec<PathBuf> = self.files("safetensors").cloned().collect();
        self.check_complete(&files)?;
        let mut tensors = Vec::new();
        for file in &files {
            tensors.extend(safetensors::read(file)?);
            if tensors.len() > MAX_TENSORS {
                return Err(Error::new(self.folder, format_args!("holds more than {MAX_TENSORS} tensors")));
            }
        }
        let overlays = keep_last_of_each_name(&mut tensors);
        let source = Source::Folder(self.folder.to_owned());
        let is_pack = tensors.iter().any(|tensor| tensor.name.ends_with(".trellis"));
        let checkpoint = Checkpoint { path: path.to_owned(), source, files, tensors, overlays, is_pack };
        if let Some(config) = checkpoint.json("config.json")? {
            schemes::check_config(&self.folder.join("config.json"), &config)?;
        }
        Ok(checkpoint)
    }

    fn check_complete(&self, files: &[PathBuf]) -> Result<()> {
        let mut checked_sets = BTreeSet::new();
        for name in files.iter().filter_map(|file| ShardName::parse(file)) {
            if checked_sets.insert(name.sibling(1)) {
                // A set that starts at 0 may end at its count or one short of it.
                name.shards_up_to(name.count.saturating_sub(usize::from(name.number == 0)))?;
            }
        }
        if let Some(Index { weight_map: IndexedFiles(names) }) =
            read_json(&self.folder.join(INDEX), MAX_TEXT_BYTES)?
        {
            for path in names.iter().filter(|name| !name.contains('/')).map(|name| self.folder.join(name)) {
                if !path.exists() {
                    let cause = format_args!(
                        "this shard, listed in {INDEX}, is missing; download it into this folder"
                    );
                    return Err(Error::new(&path, cause));
                }
            }
        }
        if files.is_empty() { Err(self.no_model()) } else { Ok(()) }
    }

    fn no_model(&self) -> Error {
        let subfolders: Vec<&PathBuf> = self.entries.iter().filter(|path| path.is_dir()).collect();
        let advice = if self.files("bin").chain(self.files("pth")).next().is_some() {
            "convert its PyTorch files to safetensors".to_owned()
        } else if subfolders.is_empty() {
            "name the folder that has the weights".to_owned()
        } else {
            format!("if the weights are in a subfolder ({}), name that", names(subfolders))
        };
        Error::new(self.folder, format_args!("holds no .gguf model and no .safetensors file; {advice}"))
    }
}

fn names<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> String {
    let names: Vec<_> =
        paths.into_iter().filter_map(|path| Some(path.file_name()?.to_string_lossy())).collect();
    names.join(", ")
}

/// Sorts tensors that are in file order by name, and drops each that a later file replaces.
fn keep_last_of_each_name(tensors: &mut Vec<Tensor>) -> Vec<Overlay> {
    // Reversed, the stable sort puts the winner first, and that is the one that `dedup_by` keeps.
    tensors.reverse();
    tensors.sort_by(|a, b| a.name.cmp(&b.name));
    let mut overlays = Vec::new();
    tensors.dedup_by(|earlier, kept| {
        let replaced = earlier.name == kept.name;
        if replaced {
            let (file, replaced) = (kept.file.to_path_buf(), earlier.file.to_path_buf());
            overlays.push(Overlay { name: kept.name.clone(), file, replaced });
        }
        replaced
    });
    tensors.shrink_to_fit();
    overlays
}

#[derive(Deserialize)]
struct Index {
    weight_map: IndexedFiles,
}

/// The distinct values of the index's map. Its many keys are skipped rather than stored.
struct IndexedFiles(BTreeSet<String>);

impl<'de> Deserialize<'de> for IndexedFiles {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(BTreeSet::new()))
    }
}

impl<'de> Visitor<'de> for IndexedFiles {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map from tensors to files")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((IgnoredAny, file)) = map.next_entry()? {
            self.0.insert(file);
        }
        Ok(self)
    }
}
