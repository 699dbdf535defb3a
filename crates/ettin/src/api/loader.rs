//! Which model to load, and how.

use std::path::PathBuf;

use ettin_model::Sharing;

use super::{Error, Model};
use crate::args::{ComputeArgs, DeviceArgs, DeviceKind, EngineArgs, MemoryArgs, ModelArgs};
use crate::drafting::DraftArgs;
use crate::generation::Replies;
use crate::load::Serving;

/// What computes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// A real GPU if there is one, and else the CPU.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// The best Vulkan device, even a software driver.
    Vulkan,
}

/// Loads a [`Model`], with the defaults of `ettin run` for all that is not set.
#[derive(Clone, Debug)]
#[must_use]
pub struct Loader(EngineArgs);

impl Loader {
    /// For a GGUF file or any of its shards, an EXL3 pack or a checkpoint folder.
    pub fn from_path(path: impl Into<PathBuf>) -> Self {
        Self::new(ModelArgs { model: Some(path.into()), ..ModelArgs::default() })
    }

    /// For `OWNER/NAME[:QUANT]` on Hugging Face. [`load`](Self::load) downloads what the cache lacks.
    pub fn from_hub(repo: impl Into<String>) -> Self {
        Self::new(ModelArgs { hf_repo: Some(repo.into()), ..ModelArgs::default() })
    }

    fn new(model: ModelArgs) -> Self {
        let device = DeviceArgs { device: DeviceKind::Auto };
        Self(EngineArgs {
            model,
            compute: ComputeArgs { device, memory: MemoryArgs::default() },
            threads: None,
        })
    }

    /// Chooses what computes.
    pub fn device(mut self, device: Device) -> Self {
        self.0.compute.device.device = match device {
            Device::Auto => DeviceKind::Auto,
            Device::Cpu => DeviceKind::Cpu,
            Device::Vulkan => DeviceKind::Vulkan,
        };
        self
    }

    /// Sets the CPU's threads, as `-t` does. The default is one for each core.
    pub fn threads(mut self, count: usize) -> Self {
        self.0.threads = Some(count);
        self
    }

    /// Sets the room for messages and reply together, as `-c` does. 0 is the model's limit, and the default
    /// is the most that fits, up to that.
    pub fn context_len(mut self, tokens: usize) -> Self {
        self.0.compute.memory.ctx_size = Some(tokens);
        self
    }

    /// Sets the most memory to plan for, as `--memory` does. The default is what is available, less a reserve.
    pub fn memory_bytes(mut self, bytes: usize) -> Self {
        self.0.compute.memory.memory = Some(bytes);
        self
    }

    /// Loads the model, with any drafters that come with it.
    ///
    /// # Errors
    /// Of kind [`Load`](super::ErrorKind::Load). A model that would not fit is refused before a weight is read.
    pub fn load(&self) -> Result<Model, Error> {
        let drafts = DraftArgs::default();
        let loaded =
            self.0.generator(&Replies::default(), Serving::alone(Sharing::ALONE, &drafts), |_| Ok(()));
        loaded.map(Model::new).map_err(Error::of_loading)
    }
}
