//! A model's files as one set of named tensors.

mod exl3_layers;
mod folder;
mod matrices;
mod ngram_tables;
mod schemes;
mod shard_name;
mod side_files;
mod split;
mod vectors;
mod verify;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::gguf::Metadata;
use crate::{Error, Result, Tensor};
use folder::Listing;

/// An open model: a GGUF file or split set, or a folder of safetensors files. Files are mapped, and
/// only their headers have been read.
#[derive(Debug)]
pub struct Checkpoint {
    path: PathBuf,
    source: Source,
    files: Vec<PathBuf>,
    /// Sorted by name, with no name twice.
    tensors: Vec<Tensor>,
    overlays: Vec<Overlay>,
    is_pack: bool,
}

#[derive(Debug)]
enum Source {
    Gguf(Metadata),
    Folder(PathBuf),
}

/// A tensor that two files of a folder both hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Overlay {
    /// The tensor's name.
    pub name: String,
    /// The file whose tensor is used.
    pub file: PathBuf,
    /// The file, earlier in name order, whose tensor is not.
    pub replaced: PathBuf,
}

impl Checkpoint {
    /// Opens a GGUF file, any shard of a split one, a folder that holds one GGUF model, a folder of
    /// safetensors files (a checkpoint or an EXL3 pack), or any safetensors file in such a folder.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let kind =
            path.metadata().map_err(|error| Error::new(path, format_args!("cannot be read: {error}")))?;
        if kind.is_dir() {
            let listing = Listing::read(path)?;
            match listing.gguf_model()? {
                Some(file) => split::open(path, &file),
                None => listing.open_safetensors(path),
            }
        } else if has_extension(path, "safetensors") {
            // The path is never resolved: in a Hugging Face snapshot it is a link to a nameless blob.
            let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty());
            Listing::read(folder.unwrap_or(Path::new(".")))?.open_safetensors(path)
        } else {
            split::open(path, path)
        }
    }

    /// Opens one safetensors file, whatever its name, without the others in its folder.
    pub fn open_alone(path: &Path) -> Result<Self> {
        let mut tensors = crate::safetensors::read(path)?;
        tensors.sort_by(|a, b| a.name.cmp(&b.name));
        let (source, files) = (Source::Folder(path.with_file_name("")), vec![path.to_owned()]);
        Ok(Self { path: path.to_owned(), source, files, tensors, overlays: Vec::new(), is_pack: false })
    }

    /// A `config.json` under any name, as a folder without tensors.
    pub fn of_config(path: &Path) -> Self {
        let source = Source::Folder(path.with_file_name(""));
        Self {
            path: path.to_owned(),
            source,
            files: Vec::new(),
            tensors: Vec::new(),
            overlays: Vec::new(),
            is_pack: false,
        }
    }

    /// This model's settings with other tensors, whose names are distinct.
    pub fn with_tensors(&self, mut tensors: Vec<Tensor>) -> Self {
        tensors.sort_by(|a, b| a.name.cmp(&b.name));
        let source = Source::Folder(self.folder().unwrap_or(&self.path).to_owned());
        let (path, files) = (self.path.clone(), self.files.clone());
        Self { path, source, files, tensors, overlays: Vec::new(), is_pack: self.is_pack }
    }

    /// The path that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Every shard, in order.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The metadata of a GGUF model, from its first shard.
    pub fn gguf(&self) -> Option<&Metadata> {
        match &self.source {
            Source::Gguf(metadata) => Some(metadata),
            Source::Folder(_) => None,
        }
    }

    /// The folder of a safetensors model. A GGUF model has none, wherever it lies.
    pub fn folder(&self) -> Option<&Path> {
        match &self.source {
            Source::Gguf(_) => None,
            Source::Folder(folder) => Some(folder),
        }
    }

    /// A JSON file in the folder, or `None` if there is no such file or no folder.
    pub fn json(&self, file_name: &str) -> Result<Option<serde_json::Value>> {
        let Some(folder) = self.folder() else { return Ok(None) };
        let is_opened = self.files.is_empty() && file_name == "config.json";
        side_files::read_json(
            &if is_opened { self.path.clone() } else { folder.join(file_name) },
            side_files::MAX_CONFIG_BYTES,
        )
    }

    /// A text file in the folder without its byte-order mark, or `None` if there is no such file or
    /// no folder.
    pub fn text(&self, file_name: &str) -> Result<Option<String>> {
        let Some(folder) = self.folder() else { return Ok(None) };
        side_files::read_text(&folder.join(file_name), side_files::MAX_TEXT_BYTES)
    }

    /// Whether the model is an EXL3 pack.
    pub fn is_pack(&self) -> bool {
        self.is_pack
    }

    /// Every tensor in use, sorted by name.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The tensors that a later file replaces, sorted by name.
    pub fn overlays(&self) -> &[Overlay] {
        &self.overlays
    }

    /// The tensor with exactly this name.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        let index = self.tensors.binary_search_by(|tensor| tensor.name.as_str().cmp(name)).ok()?;
        Some(&self.tensors[index])
    }

    /// Whether a tensor has exactly this name.
    pub fn contains(&self, name: &str) -> bool {
        self.tensor(name).is_some()
    }

    /// The tensor `prefix.suffix`.
    fn part(&self, prefix: &str, suffix: &str) -> Option<&Tensor> {
        self.tensor(&format!("{prefix}.{suffix}"))
    }

    fn required(&self, name: &str) -> Result<&Tensor> {
        self.tensor(name).ok_or_else(|| self.missing(name))
    }

    fn missing(&self, name: &str) -> Error {
        Error::new(&self.path, format_args!("tensor {name} is missing; check that the download is complete"))
    }
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().and_then(OsStr::to_str).is_some_and(|actual| actual.eq_ignore_ascii_case(extension))
}
