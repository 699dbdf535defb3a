//! What a pack copies from its source's folder: tokenizers, templates and companions.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use ettin_formats::Checkpoint;
use serde::{Deserialize, Serialize};

use crate::names::last_word;
use crate::pack::CONFIG_FILES;
use crate::work::Work;
use crate::{Error, Host, Result};

/// The folders whose files are copied too.
const COMPANIONS: [&str; 3] = ["drafter", "dflash", "vision"];
const WEIGHT_EXTENSIONS: [&str; 8] = ["safetensors", "gguf", "bin", "pt", "pth", "onnx", "h5", "partial"];

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct SideFiles {
    /// From the source's folder.
    pub files: Vec<PathBuf>,
    /// Their size, with room for the configs.
    pub bytes: usize,
    left_out: Vec<PathBuf>,
}

fn root(source: &Checkpoint) -> &Path {
    source.folder().unwrap_or(source.path())
}

impl SideFiles {
    pub fn of(source: &Checkpoint) -> Result<Self> {
        // The config is written again with indents, and its quantization settings twice.
        let config = format!("{:#}", source.json(CONFIG_FILES[0])?.unwrap_or_default());
        let (root, mut own) = (root(source), Self { bytes: 4096 + 3 * config.len(), ..Self::default() });
        for folder in [""].into_iter().chain(COMPANIONS).filter(|folder| root.join(folder).is_dir()) {
            for entry in root.join(folder).read_dir().map_err(Error::reading(root))? {
                let Ok(name) = entry.map_err(Error::reading(root))?.file_name().into_string() else {
                    continue;
                };
                let (file, lower) = (Path::new(folder).join(&name), name.to_lowercase());
                let is_replaced = WEIGHT_EXTENSIONS.contains(&last_word(&lower))
                    || CONFIG_FILES.contains(&lower.as_str())
                    || COMPANIONS.contains(&name.as_str())
                    || lower.ends_with(".index.json");
                if name.starts_with('.') || (folder.is_empty() && is_replaced) {
                    continue;
                }
                match root.join(&file).metadata() {
                    Ok(metadata) if metadata.is_file() => {
                        own.bytes += metadata.len() as usize;
                        own.files.push(file);
                    }
                    _ => own.left_out.push(file),
                }
            }
        }
        Ok(own)
    }

    pub fn report(&self, host: &dyn Host) {
        self.left_out
            .iter()
            .for_each(|path| host.note(&format!("{} is not copied into the pack", path.display())));
    }

    /// Copies those that are still there.
    pub fn copy(&self, source: &Checkpoint, work: &Work) -> Result<()> {
        for file in self.files.iter().filter(|file| root(source).join(file).exists()) {
            let (from, to) = (root(source).join(file), work.pack().join(file));
            let mut reader = File::open(&from).map_err(Error::reading(&from))?;
            to.parent().map_or(Ok(()), fs::create_dir_all).map_err(Error::writing(&to))?;
            work.save(&to, |path| {
                let copied = File::create(path).and_then(|mut file| std::io::copy(&mut reader, &mut file));
                copied.map(drop).map_err(Error::writing(&to))
            })?;
        }
        Ok(())
    }
}
