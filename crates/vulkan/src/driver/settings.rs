//! The choices that a user or a test can make about the GPU.

use std::env;
use std::path::PathBuf;

use ettin_ops::{DeviceError, Result};

/// Which kernels multiply many rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Matrices {
    /// Cooperative matrices if there are any: 16x16 on a GPU, and 8x8 on lavapipe, which compiles those faster.
    #[default]
    Native,
    /// 16x16 on lavapipe too, as on a GPU.
    Sixteen,
    /// The portable kernels.
    None,
}

/// How to open a GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// Its place in the list of [`adapters`](crate::adapters), instead of the best one.
    pub adapter: Option<usize>,
    /// The kernels to use.
    pub matrices: Matrices,
    /// Loads the validation layer, and turns each of its messages into an error.
    pub validate: bool,
    /// Where compiled pipelines are kept.
    pub cache_folder: Option<PathBuf>,
}

impl Settings {
    /// As `ETTIN_VULKAN` says, with pipelines kept in the user's cache folder.
    pub fn from_env() -> Result<Self> {
        let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let cache = path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
        let words = env::var_os("ETTIN_VULKAN").unwrap_or_default();
        Ok(Self {
            cache_folder: cache.map(|cache| cache.join("ettin")),
            ..Self::parse(&words.to_string_lossy().to_lowercase())?
        })
    }

    fn parse(words: &str) -> Result<Self> {
        let mut settings = Self::default();
        for word in words.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            match (word, word.strip_prefix("gpu=").and_then(|index| index.parse().ok())) {
                (_, Some(index)) => settings.adapter = Some(index),
                ("portable", _) => settings.matrices = Matrices::None,
                ("tile16", _) => settings.matrices = Matrices::Sixteen,
                ("validate", _) => settings.validate = true,
                _ => {
                    return Err(DeviceError::Unsupported(format!(
                        "ETTIN_VULKAN has {word:?}; it takes gpu=N, portable, tile16 and validate, with commas between"
                    )));
                }
            }
        }
        Ok(settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_understood_or_refused() {
        assert_eq!(Settings::parse("").unwrap(), Settings::default());
        let all = Settings { adapter: Some(1), matrices: Matrices::None, validate: true, cache_folder: None };
        assert_eq!(Settings::parse("gpu=1, portable,validate").unwrap(), all);
        for word in ["gpu=", "gpu=-1", "fast"] {
            assert!(Settings::parse(word).unwrap_err().to_string().contains(word));
        }
    }
}
