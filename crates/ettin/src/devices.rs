//! From `--device` to an open device.

use anyhow::Result;
use ettin_ops::{Device, Precision};
use ettin_vulkan::{Adapter, Driver, Gpu, Kind, Settings, Vulkan};

use crate::args::DeviceKind;
use crate::report;

/// What will compute. Find it before a download, so that a bad choice fails at once.
pub enum Processor {
    Cpu {
        threads: usize,
    },
    /// With its memory as it was before this process took any.
    Gpu(Box<Adapter>, Settings),
}

impl DeviceKind {
    pub fn find(self, threads: Option<usize>) -> Result<Processor> {
        let cpu = Processor::Cpu { threads: threads.unwrap_or_else(ettin_cpu::default_threads) };
        if self == Self::Cpu {
            return Ok(cpu);
        }
        let settings = Settings::from_env()?;
        let adapters = ettin_vulkan::adapters(&settings);
        let has_gpu = adapters.iter().flatten().any(|adapter| adapter.kind != Kind::Software);
        let chosen = adapters.and_then(|mut all| Ok(all.swap_remove(ettin_vulkan::choose(&all, &settings)?)));
        match chosen {
            Ok(adapter) if self == Self::Vulkan || adapter.kind != Kind::Software => {
                Ok(Processor::Gpu(Box::new(adapter), settings))
            }
            Err(error) if self == Self::Vulkan => Err(error.into()),
            Err(error) if has_gpu => {
                report::note(format_args!("warning: using the CPU, because {error}"));
                Ok(cpu)
            }
            _ => Ok(cpu),
        }
    }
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
                let (device, mismatch) = ettin_vulkan::open_checked(settings, precision, driver)?;
                if let Some(cause) = mismatch {
                    report::note(format_args!(
                        "warning: this driver's cooperative matrices fail a check ({cause}), so the slower portable \
                         kernels run; a newer driver may fix it"
                    ));
                }
                Ok(Box::new(device))
            }
        }
    }

    /// A GPU with memory of its own, or a share of the machine's.
    pub fn real_gpu(&self) -> Option<&Adapter> {
        match self {
            Self::Gpu(adapter, _) if adapter.kind != Kind::Software => Some(adapter),
            _ => None,
        }
    }
}
