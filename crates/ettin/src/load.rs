//! From arguments to a loaded model: the one path that every command takes.

use std::time::Instant;

use anyhow::{Result, bail};
use ettin_engine::{Engine, Sampling};
use ettin_formats::Checkpoint;
use ettin_model::{Blueprint, Model, Options};
use ettin_ops::{Device, Precision};

use crate::args::{DeviceKind, EngineArgs, ModelArgs};
use crate::report::{self, count, size};

impl ModelArgs {
    /// The model as the user named it.
    pub fn name(&self) -> String {
        self.hf_repo.clone().unwrap_or_else(|| self.model.clone().unwrap_or_default().display().to_string())
    }

    /// Downloads the model if need be, and reads its headers.
    pub fn open(&self) -> Result<Checkpoint> {
        let path = match &self.model {
            Some(path)
                if !path.exists()
                    && path.extension().is_none()
                    && path.components().count() == 2
                    && path.is_relative() =>
            {
                bail!(
                    "{}: cannot be read: no such file or folder; for a model on Hugging Face, use -hf",
                    path.display()
                )
            }
            Some(path) => path.clone(),
            None => ettin_hub::resolve(&ettin_hub::Request {
                repo: self.name(),
                file: self.hf_file.clone(),
                revision: self.hf_revision.clone(),
                offline: self.offline,
            })?,
        };
        let checkpoint = Checkpoint::open(path)?;
        if let Some(overlay) = checkpoint.overlays().first() {
            let (file, count) = (overlay.file.display(), checkpoint.overlays().len());
            report::note(format_args!(
                "overlays such as {file} replace {count} tensors; ettin inspect lists them"
            ));
        }
        Ok(checkpoint)
    }
}

impl DeviceKind {
    /// Starts the device. Do it before a download, so that a bad choice fails at once.
    pub fn open(self, threads: Option<usize>, precision: Precision) -> Result<Box<dyn Device>> {
        if self == Self::Vulkan {
            bail!("--device vulkan is not in this build; use --device cpu");
        }
        Ok(ettin_cpu::open(threads.unwrap_or_else(ettin_cpu::default_threads), precision)?)
    }
}

impl EngineArgs {
    /// Loads the model. `prepare` sees the checked checkpoint before the weights are read, so that a bad
    /// tokenizer, say, fails quickly.
    pub fn engine<T>(&self, prepare: impl FnOnce(&Checkpoint) -> Result<T>) -> Result<(Engine, T)> {
        let device = self.compute.device.open(self.threads, Precision::Fast)?;
        let checkpoint = self.model.open()?;
        let blueprint = Blueprint::new(&checkpoint)?;
        let defaults = Sampling::of_model(&checkpoint)?;
        let prepared = prepare(&checkpoint)?;
        let model = model(&blueprint, &self.compute.options(None), device)?;
        Ok((Engine::new(model, defaults), prepared))
    }
}

/// Loads a checked model onto a device, and logs what it takes.
pub fn model(blueprint: &Blueprint, options: &Options, device: Box<dyn Device>) -> Result<Model> {
    let (started, device_name) = (Instant::now(), device.describe());
    let model = Model::load(blueprint, options, device)?;
    let (spec, plan) = (model.spec(), model.plan());
    report::note(format_args!(
        "loaded {} ({} parameters, {}) in {:.1} s on {device_name}; {} tokens of context take up to {}",
        spec.architecture,
        count(blueprint.parameters()),
        size(plan.weight_bytes),
        started.elapsed().as_secs_f32(),
        plan.context_len,
        size(plan.state_bytes().saturating_add(plan.buffer_bytes())),
    ));
    if plan.context_len > spec.context_len {
        report::note(format_args!("warning: the model was made for at most {} tokens", spec.context_len));
    }
    Ok(model)
}
