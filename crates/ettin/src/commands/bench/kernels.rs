//! `ettin bench --kernels`: each hot operation alone, as a share of what the GPU can do at best.

use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use ettin_ops::{Device, Phase, Precision};
use ettin_vulkan::{Ceilings, Vulkan};
use serde::Serialize;

use super::Format;
use super::workloads::{self, Workload};
use crate::devices::{self, Processor};
use crate::report;

#[derive(Serialize)]
struct Record {
    kernel: String,
    /// For one operation, with the encoding of its inputs.
    microseconds: f64,
    bytes_per_second: f64,
    operations_per_second: f64,
    /// The one that the share is of.
    ceiling: &'static str,
    share: Option<f64>,
}

/// Times the kernels whose names contain `filter`.
pub fn run(
    processor: &Processor,
    filter: &str,
    working_set_bytes: usize,
    runs: usize,
    format: Format,
) -> Result<()> {
    let Processor::Gpu(adapter, settings) = processor else {
        bail!("--kernels measures a GPU, and none is in use; `ettin doctor` says what is missing")
    };
    let mut chosen = workloads::all();
    chosen.retain(|workload| workload.name.to_lowercase().contains(&filter.to_lowercase()));
    ensure!(
        !chosen.is_empty(),
        "no kernel's name contains {filter:?}; try decode, prefill, experts or exl3-4"
    );
    let ceilings = Ceilings::measure(devices::driver(settings)?, working_set_bytes)?;
    report::note(format_args!("{}: {}", adapter.name, report::ceilings(ceilings)));

    let mut out = io::stdout().lock();
    if format == Format::Md {
        writeln!(
            out,
            "| {:<56} | {:>10} | {:>8} | {:>8} | {:<17} |",
            "kernel", "µs", "GB/s", "TFLOP/s", "share"
        )?;
        writeln!(out, "| {:-<56} | {:->10} | {:->8} | {:->8} | {:-<17} |", "", ":", ":", ":", "")?;
    }
    let mut records = Vec::new();
    for workload in chosen {
        // A device frees its memory only as a whole.
        let mut device = Vulkan::new(devices::driver(settings)?, Precision::Fast);
        let record = measure(&mut device, &workload, working_set_bytes, runs, ceilings)?;
        if format == Format::Md {
            let Record { kernel, microseconds, ceiling, .. } = &record;
            let (gigabytes, teraflops) = (record.bytes_per_second / 1e9, record.operations_per_second / 1e12);
            let share =
                record.share.map(|share| format!("{:.0}% of {ceiling}", 100.0 * share)).unwrap_or_default();
            writeln!(
                out,
                "| {kernel:<56} | {microseconds:>10.1} | {gigabytes:>8.1} | {teraflops:>8.2} | {share:<17} |"
            )?;
        }
        records.push(record);
    }
    if format == Format::Json {
        writeln!(out, "{}", serde_json::to_string_pretty(&records)?)?;
    }
    Ok(())
}

/// The best of `runs` steps, after one that compiles and records.
fn measure(
    device: &mut dyn Device,
    workload: &Workload,
    working_set_bytes: usize,
    runs: usize,
    ceilings: Ceilings,
) -> Result<Record> {
    let step = workload.prepare(device, working_set_bytes)?;
    let mut best = f64::INFINITY;
    step.run(device)?;
    for _ in 0..runs {
        let started = Instant::now();
        step.run(device)?;
        best = best.min(started.elapsed().as_secs_f64() / step.len() as f64);
    }
    let (bytes_per_second, operations_per_second) =
        (step.bytes as f64 / best, 2.0 * step.products as f64 / best);
    let (ceiling, share) = match workload.phase {
        Phase::Decode => ("bandwidth", Some(bytes_per_second / ceilings.bandwidth)),
        Phase::Prefill => ("matrices", ceilings.matrix_rate.map(|rate| operations_per_second / rate)),
    };
    let kernel = workload.name.clone();
    Ok(Record { kernel, microseconds: best * 1e6, bytes_per_second, operations_per_second, ceiling, share })
}
