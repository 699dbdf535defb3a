//! From `--device` to an open device.

use std::path::Path;

use anyhow::Result;
use ettin_ops::{Device, Precision};
use ettin_vulkan::{Adapter, Driver, Gpu, Kind, Settings, Vulkan};

use crate::args::DeviceKind;
use crate::report;

/// Linux has one of these if the machine has a GPU, whatever Vulkan makes of it.
const GPU_NODES: [&str; 2] = ["/dev/dri/renderD128", "/dev/nvidia0"];

/// What will compute. Find it before a download, so that a bad choice fails at once.
pub enum Processor {
    Cpu { threads: usize },
    Gpu(Box<Adapter>, Settings),
}

impl DeviceKind {
    pub fn find(self, threads: Option<usize>) -> Result<Processor> {
        let cpu = Processor::Cpu { threads: threads.unwrap_or_else(ettin_cpu::default_threads) };
        if self == Self::Cpu {
            return Ok(cpu);
        }
        let settings = Settings::from_env()?;
        // Whoever names a GPU wants to hear why it cannot be had.
        let insists = self == Self::Vulkan || settings.adapter.is_some();
        match best_adapter(&settings) {
            Ok(adapter) if insists || adapter.kind != Kind::Software => {
                Ok(Processor::Gpu(Box::new(adapter), settings))
            }
            Err(error) if insists => Err(error.into()),
            found => {
                if GPU_NODES.iter().any(|node| Path::new(node).exists()) {
                    let cause = found.map_or_else(
                        |error| error.to_string(),
                        |_| "Vulkan sees no GPU; run `ettin doctor`".into(),
                    );
                    report::note(format_args!("warning: using the CPU, because {cause}"));
                }
                Ok(cpu)
            }
        }
    }
}

fn best_adapter(settings: &Settings) -> ettin_ops::Result<Adapter> {
    let mut all = ettin_vulkan::adapters(settings)?;
    Ok(all.swap_remove(ettin_vulkan::choose(&all, settings)?))
}

pub fn driver(settings: &Settings) -> ettin_ops::Result<Box<dyn Driver>> {
    Ok(Box::new(Gpu::open(settings)?))
}

impl Processor {
    pub fn open(&self, precision: Precision) -> Result<Box<dyn Device>> {
        match self {
            Self::Cpu { threads } => Ok(ettin_cpu::open(*threads, precision)?),
            // The tests run the whole suite on such a driver.
            Self::Gpu(adapter, settings) if adapter.kind == Kind::Software => {
                Ok(Box::new(Vulkan::new(driver(settings)?, precision)))
            }
            Self::Gpu(_, settings) => {
                let (device, warning) = ettin_vulkan::open_checked(settings, precision, driver)?;
                if let Some(warning) = warning {
                    report::note(format_args!(
                        "warning: {warning}; please report the output of `ettin doctor`"
                    ));
                }
                Ok(Box::new(device))
            }
        }
    }

    /// A GPU with memory of its own, or a share of the machine's, as it is now: a download may have taken hours.
    pub fn real_gpu(&self) -> Option<Adapter> {
        match self {
            Self::Gpu(adapter, settings) if adapter.kind != Kind::Software => {
                Some(best_adapter(settings).unwrap_or_else(|_| *adapter.clone()))
            }
            _ => None,
        }
    }
}
