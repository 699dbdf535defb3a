//! The logical device, which every other Vulkan object keeps alive.

use std::sync::OnceLock;

use ash::prelude::VkResult;
use ash::vk;
use ettin_ops::{DeviceError, Result};

use super::Settings;
use super::adapter::{Adapter, choose, survey};
use super::features::Support;
use super::instance::Instance;

pub struct Context {
    pub device: ash::Device,
    pub adapter: Adapter,
    pub support: Support,
    pub instance: Instance,
    /// Why the device was lost.
    loss: OnceLock<String>,
}

impl Context {
    pub fn new(settings: &Settings) -> Result<Self> {
        let instance = Instance::new(settings.validate)?;
        let (mut adapters, mut supports): (Vec<_>, Vec<_>) = survey(&instance, settings)?.into_iter().unzip();
        let index = choose(&adapters, settings)?;
        let (adapter, support) =
            (adapters.swap_remove(index), supports.swap_remove(index).expect("it lacks nothing"));
        let device = support.create_device(&instance).map_err(|error| refusal("open the GPU", error))?;
        Ok(Self { device, adapter, support, instance, loss: OnceLock::new() })
    }

    /// Fails once the device is lost, or validation has failed.
    pub fn healthy(&self) -> Result<()> {
        self.loss
            .get()
            .map_or_else(|| self.instance.validated(), |cause| Err(DeviceError::Lost(cause.clone())))
    }

    /// Gives up on the device for good.
    pub fn lose(&self, cause: String) -> DeviceError {
        DeviceError::Lost(self.loss.get_or_init(|| cause).clone())
    }

    pub fn is_lost(&self) -> bool {
        self.loss.get().is_some()
    }

    /// The result of a call that was to do `action`.
    pub fn check<T>(&self, action: &str, result: VkResult<T>) -> Result<T> {
        result.map_err(|error| match error {
            vk::Result::ERROR_DEVICE_LOST => self.lose(format!("its driver could not {action}")),
            _ => refusal(action, error),
        })
    }
}

fn refusal(action: &str, error: vk::Result) -> DeviceError {
    DeviceError::Unsupported(format!(
        "the Vulkan driver could not {action} ({error:?}); run `ettin doctor`, or use --device cpu"
    ))
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: each of its objects held a reference to this, and is gone.
        unsafe { self.device.destroy_device(None) };
    }
}
