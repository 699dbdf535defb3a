//! `ettin doctor`: a report on the driver, the memory and the kernels, fit to paste in a bug.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Result, bail, ensure};
use ettin_ops::conformance::check_only;
use ettin_ops::{Device, Precision};
use ettin_vulkan::{Adapter, Ceilings, Kind, Matrices, Pool, Settings, Vulkan};

use crate::args::{DeviceArgs, DeviceKind, WorkingSetArgs, thread_count};
use crate::available;
use crate::devices::{self, Processor};
use crate::gpu_memory::GpuMemory;
use crate::report::{self, printable, size};

/// The first Mesa whose code for the kernels has been read.
const TUNED_MESA: (u32, u32) = (26, 1);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    device: DeviceArgs,
    /// CPU threads [default: one for each core]
    #[arg(short, long, value_name = "N", value_parser = thread_count())]
    threads: Option<usize>,
    /// Check only the cases whose names contain this
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    cases: String,
    #[command(flatten)]
    working_set: WorkingSetArgs,
}

fn field(name: &str, value: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{name:<12} {}", printable(&value.to_string()))
}

pub fn run(args: Args) -> Result<()> {
    field("ettin", env!("CARGO_PKG_VERSION"))?;
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    field("system", format_args!("{} {} {}", std::env::consts::OS, std::env::consts::ARCH, release.trim()))?;
    if let Some(limit) = available::tightest_limit() {
        field("memory", format_args!("{} available", size(limit.available_bytes)))?;
    }
    if args.device.device != DeviceKind::Cpu {
        list_adapters()?;
    }

    let processor = args.device.device.find(args.threads)?;
    let failures = match &processor {
        Processor::Cpu { .. } => check(&mut *processor.open(Precision::Fast)?, &args.cases)?,
        Processor::Gpu(adapter, settings) => {
            describe(adapter)?;
            let ceilings = Ceilings::measure(devices::driver(settings)?, args.working_set.bytes())?;
            field("measured", report::ceilings(ceilings))?;
            let portable =
                ceilings.matrix_rate.map(|_| Settings { matrices: Matrices::None, ..settings.clone() });
            let mut failures = 0;
            for settings in [settings].into_iter().chain(&portable) {
                failures +=
                    check(&mut Vulkan::new(devices::driver(settings)?, Precision::Fast), &args.cases)?;
            }
            failures
        }
    };
    ensure!(
        failures == 0,
        "{failures} checks failed; update the driver, and please report this output if they still do"
    );
    Ok(())
}

fn list_adapters() -> Result<()> {
    let adapters = match ettin_vulkan::adapters(&Settings::from_env()?) {
        Ok(adapters) => adapters,
        Err(error) => return Ok(field("GPU", error)?),
    };
    for (index, Adapter { name, kind, driver, api, missing, .. }) in adapters.iter().enumerate() {
        let lack = missing.as_ref().map(|missing| format!("; lacks {missing}")).unwrap_or_default();
        let kind = format!("{kind:?}").to_lowercase();
        field(&format!("GPU {index}"), format_args!("{name}: {kind}; {driver}; Vulkan {api}{lack}"))?;
    }
    if adapters.iter().all(|adapter| adapter.kind == Kind::Software) {
        let advice = "Vulkan sees no real GPU; install its driver (mesa-vulkan-drivers for AMD), and join the group \
                      that owns /dev/dri/renderD128";
        field("advice", advice)?;
    }
    Ok(())
}

fn describe(adapter: &Adapter) -> io::Result<()> {
    field("using", &adapter.name)?;
    if adapter.kind == Kind::Software {
        return Ok(());
    }
    for (name, Pool { total, used }) in [("VRAM", adapter.vram), ("GTT", adapter.gtt)] {
        field(name, format_args!("{}, of which {} is in use", size(total as usize), size(used as usize)))?;
    }
    let memory = GpuMemory::now(adapter);
    field("for a model", format_args!("{} ({})", size(memory.budget_bytes()), memory.source()))?;
    if let Some(setting) = memory.setting(1 << 30) {
        field("advice", format_args!("to load larger models, {setting}"))?;
    }
    if mesa_version(&adapter.driver).is_some_and(|version| version < TUNED_MESA) {
        field(
            "advice",
            format_args!("the kernels are tuned for Mesa {}.{} or later", TUNED_MESA.0, TUNED_MESA.1),
        )?;
    }
    Ok(())
}

fn mesa_version(driver: &str) -> Option<(u32, u32)> {
    let mut numbers = driver.split_once("Mesa ")?.1.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

/// Runs the conformance suite, and returns the number of failures.
fn check(device: &mut dyn Device, cases: &str) -> Result<usize> {
    let report = check_only(device, Precision::Fast, &|name| name.contains(cases));
    let outcome = match (report.fingerprints.len(), report.failures.len()) {
        (0, 0) => bail!("no case's name contains {cases:?}; try Q4_K, EXL3, experts or attend"),
        (cases, 0) => format!("{cases} cases agree with the reference"),
        (_, failures) => format!("{failures} checks FAILED"),
    };
    field("kernels", format_args!("{}: {outcome}", device.describe()))?;
    report.failures.iter().try_for_each(|failure| field("", failure))?;
    Ok(report.failures.len())
}

#[cfg(test)]
mod tests {
    #[test]
    fn mesa_s_version_is_read_as_numbers() {
        let drivers = ["radv, Mesa 24.0.5-1ubuntu1", "radv, Mesa 26.10.0-devel (git-1a)", "NVIDIA, 580.65"];
        assert_eq!(drivers.map(super::mesa_version), [Some((24, 0)), Some((26, 10)), None]);
    }
}
