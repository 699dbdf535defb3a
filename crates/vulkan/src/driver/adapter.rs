//! The GPUs of this machine, their memory, and the choice of one.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use ash::vk;
use ettin_ops::{DeviceError, Result};

use super::Settings;
use super::features::{Support, has_extension};
use super::instance::{Instance, no_driver};

/// What a Vulkan device is, from the least to the most wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A driver that runs on the CPU, such as lavapipe.
    Software,
    /// A GPU that shares the machine's memory.
    Integrated,
    /// A card with memory of its own.
    Discrete,
}

/// Bytes of one kind of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pool {
    /// The limit.
    pub total: u64,
    /// What other programs hold, as far as the driver tells.
    pub used: u64,
}

/// A Vulkan device, before it is opened.
#[derive(Clone, Debug)]
pub struct Adapter {
    /// As the driver names it.
    pub name: String,
    /// What it is.
    pub kind: Kind,
    /// The driver's name and version, such as `radv, Mesa 26.1.6`.
    pub driver: String,
    /// The version of Vulkan that it implements.
    pub api: String,
    /// Memory that only the GPU uses: a card's own, or the carve-out of an integrated GPU.
    pub vram: Pool,
    /// The machine's memory that the kernel lets the GPU use.
    pub gtt: Pool,
    /// Whether the kernel's amdgpu gave those figures, so that `ttm.pages_limit` sets the second.
    pub is_amdgpu: bool,
    /// What it lacks, if it cannot run the kernels.
    pub missing: Option<String>,
}

/// Every Vulkan device. It is an error to have no driver.
pub fn adapters(settings: &Settings) -> Result<Vec<Adapter>> {
    Ok(survey(&Instance::new(settings.validate)?, settings)?
        .into_iter()
        .map(|(adapter, _)| adapter)
        .collect())
}

/// The place of the one that the settings name, or else of the best.
pub fn choose(adapters: &[Adapter], settings: &Settings) -> Result<usize> {
    // A GPU that cannot run the kernels is reported, rather than passed over for a software driver.
    let rank = |adapter: &Adapter| {
        (adapter.kind != Kind::Software, adapter.missing.is_none(), adapter.kind, adapter.vram.total)
    };
    let best = (0..adapters.len()).min_by_key(|&index| Reverse(rank(&adapters[index])));
    let index = settings.adapter.or(best).ok_or_else(|| no_driver("the loader lists no device"))?;
    let cause = match adapters.get(index) {
        None => format!("ETTIN_VULKAN names gpu={index}, which does not exist; `ettin doctor` lists them"),
        Some(Adapter { name, driver, missing: Some(missing), .. }) => {
            format!("{name} ({driver}) lacks {missing}; update its driver, or use --device cpu")
        }
        Some(_) => return Ok(index),
    };
    Err(DeviceError::Unsupported(cause))
}

pub(super) fn survey(instance: &Instance, settings: &Settings) -> Result<Vec<(Adapter, Option<Support>)>> {
    // SAFETY: the instance is alive.
    let devices = unsafe { instance.raw.enumerate_physical_devices() };
    let describe = |physical| {
        let support = Support::of(instance, physical, settings.matrices);
        (describe(instance, physical, support.as_ref().err().cloned()), support.ok())
    };
    Ok(devices.map_err(|error| no_driver(format_args!("{error:?}")))?.into_iter().map(describe).collect())
}

fn describe(instance: &Instance, physical: vk::PhysicalDevice, missing: Option<String>) -> Adapter {
    let mut driver = vk::PhysicalDeviceDriverProperties::default();
    let mut bus = vk::PhysicalDevicePCIBusInfoPropertiesEXT::default();
    let mut all = vk::PhysicalDeviceProperties2::default().push_next(&mut driver);
    if has_extension(instance, physical, ash::ext::pci_bus_info::NAME) {
        all = all.push_next(&mut bus);
    }
    // SAFETY: the device is the instance's, and skips a structure that it does not know.
    unsafe { instance.raw.get_physical_device_properties2(physical, &mut all) };
    let properties = all.properties;
    let kind = match properties.device_type {
        vk::PhysicalDeviceType::CPU => Kind::Software,
        vk::PhysicalDeviceType::INTEGRATED_GPU => Kind::Integrated,
        _ => Kind::Discrete,
    };
    let address =
        format!("{:04x}:{:02x}:{:02x}.{:x}", bus.pci_domain, bus.pci_bus, bus.pci_device, bus.pci_function);
    let kernel_pools = amdgpu_pools(&PathBuf::from("/sys/bus/pci/devices").join(address));
    let [vram, gtt] = kernel_pools.unwrap_or_else(|| heap_pools(instance, physical, kind));
    let text = |name: std::result::Result<&std::ffi::CStr, _>| {
        name.unwrap_or_default().to_string_lossy().into_owned()
    };
    let version = properties.api_version;
    Adapter {
        name: text(properties.device_name_as_c_str()),
        kind,
        driver: format!("{}, {}", text(driver.driver_name_as_c_str()), text(driver.driver_info_as_c_str())),
        api: format!(
            "{}.{}.{}",
            vk::api_version_major(version),
            vk::api_version_minor(version),
            vk::api_version_patch(version)
        ),
        vram,
        gtt,
        is_amdgpu: kernel_pools.is_some(),
        missing,
    }
}

/// The kernel's own figures. RADV's heaps split the sum of an integrated GPU's pools two to one, whatever they are.
fn amdgpu_pools(device: &Path) -> Option<[Pool; 2]> {
    let read = |name: String| fs::read_to_string(device.join(name)).ok()?.trim().parse().ok();
    let pool = |name| {
        Some(Pool {
            total: read(format!("mem_info_{name}_total"))?,
            used: read(format!("mem_info_{name}_used"))?,
        })
    };
    Some([pool("vram")?, pool("gtt")?])
}

/// Only a card's local heaps are surely apart from the machine's memory.
fn heap_pools(instance: &Instance, physical: vk::PhysicalDevice, kind: Kind) -> [Pool; 2] {
    let has_budget = has_extension(instance, physical, ash::ext::memory_budget::NAME);
    let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let mut all = vk::PhysicalDeviceMemoryProperties2::default();
    if has_budget {
        all = all.push_next(&mut budget);
    }
    // SAFETY: the device is the instance's, and has the extension of each structure.
    unsafe { instance.raw.get_physical_device_memory_properties2(physical, &mut all) };
    let (memory, mut vram, mut gtt) = (all.memory_properties, Pool::default(), Pool::default());
    for (heap, left) in memory.memory_heaps_as_slice().iter().zip(budget.heap_budget) {
        let own = kind == Kind::Discrete && heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL);
        if !own {
            gtt.total += heap.size;
        } else if heap.size > vram.total {
            // A smaller one is a window on the same memory.
            vram =
                Pool { total: heap.size, used: if has_budget { heap.size.saturating_sub(left) } else { 0 } };
        }
    }
    [vram, gtt]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adapter(kind: Kind, total: u64, missing: Option<&str>) -> Adapter {
        let (name, driver, api, gtt, is_amdgpu) = Default::default();
        Adapter {
            name,
            kind,
            driver,
            api,
            vram: Pool { total, used: 0 },
            gtt,
            is_amdgpu,
            missing: missing.map(Into::into),
        }
    }

    #[test]
    fn the_best_usable_gpu_is_chosen_unless_one_is_named() {
        let all = [
            adapter(Kind::Software, 0, None),
            adapter(Kind::Discrete, 48, Some("Vulkan 1.3")),
            adapter(Kind::Integrated, 96, None),
            adapter(Kind::Discrete, 8, None),
            adapter(Kind::Discrete, 24, None),
            adapter(Kind::Discrete, 24, None),
        ];
        let chosen = |count: usize, adapter| {
            choose(&all[..count], &Settings { adapter, ..Settings::default() })
                .map_err(|error| error.to_string())
        };
        assert_eq!([1, 3, 4, 6].map(|count| chosen(count, None).unwrap()), [0, 2, 3, 4]);
        assert_eq!(chosen(6, Some(0)), Ok(0));
        for (count, named, cause) in
            [(0, None, "no Vulkan driver"), (2, None, "lacks Vulkan 1.3"), (6, Some(6), "gpu=6")]
        {
            assert!(chosen(count, named).unwrap_err().contains(cause), "{cause}");
        }
    }

    #[test]
    fn the_kernels_figures_are_read_only_if_all_are_there() {
        let folder = tempfile::tempdir().unwrap();
        for (name, value) in
            [("vram_total", 512), ("vram_used", 150), ("gtt_total", 110 << 30), ("gtt_used", 7u64)]
        {
            assert_eq!(amdgpu_pools(folder.path()), None);
            fs::write(folder.path().join(format!("mem_info_{name}")), format!("{value}\n")).unwrap();
        }
        assert_eq!(
            amdgpu_pools(folder.path()),
            Some([Pool { total: 512, used: 150 }, Pool { total: 110 << 30, used: 7 }])
        );
    }
}
