//! Devices.

use ettin_model::Limit;
use serde::Serialize;

use crate::{Result, names};

const GIB: usize = 1 << 30;
/// As the memory guard leaves on a GPU.
const DRIVER_BYTES: usize = GIB / 2;
/// What firmware, the kernel and an idle system take of a machine's memory.
const SYSTEM_BYTES: usize = 5 * GIB;
/// The share of its ratings that Strix Halo is measured at.
const MEASURED_SHARE: f64 = 0.92;

/// A figure, and where it comes from.
#[derive(Clone, Debug, Serialize)]
pub struct Stated<T> {
    /// The figure.
    pub value: T,
    /// Its origin.
    pub source: String,
}

impl<T> Stated<T> {
    /// With this source.
    pub fn new(value: T, source: impl ToString) -> Self {
        Self { value, source: source.to_string() }
    }
}

/// One device.
#[derive(Clone, Debug, Serialize)]
pub struct Hardware {
    /// Its name in the catalogue, or else what it is.
    pub name: String,
    /// The bytes that models can have.
    pub memory_bytes: Stated<usize>,
    /// Bytes a second: a GPU's rated ones, or those that a CPU was measured to read.
    pub bandwidth: Option<Stated<f64>>,
    /// Operations a second, two to a multiply-add: of f16 on a GPU, and of bytes on a CPU.
    pub arithmetic: Option<Stated<f64>>,
    /// Whether it is a CPU.
    pub is_cpu: bool,
    /// Why ettin cannot run on it, if that is known.
    pub obstacle: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Family {
    StrixHalo,
    Spark,
    Instinct,
    Nvidia,
    Apple,
}

/// Names, family, GiB, GB/s, dense TFLOP/s of f16 into f32, and the source of those three.
type Entry = (&'static str, Family, usize, f64, f64, &'static str);

const HALO: &str = "whylucian.github.io/softab/docs/hardware-specs.html, whose TFLOP/s are calculated";
const BLACKWELL: &str = "NVIDIA's RTX Blackwell white paper, as others quote it";
const CONFIGURATOR: &str = "NVIDIA's github.com/ai-dynamo/aiconfigurator";

#[rustfmt::skip]
const CATALOGUE: [Entry; 15] = [
    ("amd-strix-halo-128 strix-halo strix-halo-128 strix-halo-128gb ryzen-ai-max-395", Family::StrixHalo, 128, 256.0, 59.4, HALO),
    ("amd-strix-halo-96 strix-halo-96 strix-halo-96gb", Family::StrixHalo, 96, 256.0, 59.4, HALO),
    ("amd-strix-halo-64 strix-halo-64 strix-halo-64gb", Family::StrixHalo, 64, 256.0, 59.4, HALO),
    ("amd-instinct-mi300x mi300x", Family::Instinct, 192, 5300.0, 1307.4, "ROCm's documentation; the size from github.com/stas00/ml-engineering"),
    ("amd-instinct-mi350x mi350x", Family::Instinct, 288, 8000.0, 2309.6, "AMD's data sheet LE-92701-00"),
    ("nvidia-rtx-3090 rtx-3090", Family::Nvidia, 24, 936.0, 71.2, "holynerdvana.blogspot.com; TFLOP/s from NVIDIA's white paper, as others quote it"),
    ("nvidia-rtx-4090 rtx-4090", Family::Nvidia, 24, 1008.0, 165.2, "hmc-tech.com; TFLOP/s from NVIDIA's white paper, as others quote it"),
    ("nvidia-rtx-5090 rtx-5090", Family::Nvidia, 32, 1792.0, 209.5, BLACKWELL),
    ("nvidia-rtx-pro-6000 rtx-pro-6000", Family::Nvidia, 96, 1792.0, 503.8, "hmc-tech.com"),
    ("nvidia-a100-80 a100", Family::Nvidia, 80, 2039.0, 312.0, CONFIGURATOR),
    ("nvidia-h100-sxm h100", Family::Nvidia, 80, 3350.0, 989.0, CONFIGURATOR),
    ("nvidia-h200-sxm h200", Family::Nvidia, 141, 4800.0, 989.0, CONFIGURATOR),
    ("nvidia-dgx-spark dgx-spark", Family::Spark, 128, 273.0, 62.5, "whylucian.github.io/softab/docs/hardware-specs.html; others give twice the TFLOP/s"),
    ("apple-m4-max-128 m4-max", Family::Apple, 128, 546.0, 18.4, "whylucian.github.io/softab/docs/hardware-specs.html; TFLOP/s from huggingface.co/hardware"),
    ("apple-m3-ultra-512 m3-ultra", Family::Apple, 512, 819.0, 28.4, "techpowerup.com and huggingface.co/hardware"),
];

impl Hardware {
    /// The catalogue's entries.
    pub fn all() -> impl Iterator<Item = Self> {
        CATALOGUE.into_iter().map(Self::of)
    }

    /// The one with this name.
    pub fn named(name: &str) -> Result<Self> {
        names::find("hardware", name, CATALOGUE, |entry| entry.0.split(' ').map(str::to_owned).collect())
            .map(Self::of)
    }

    /// A GPU with so much memory for models.
    pub fn given(memory_bytes: usize) -> Self {
        let (name, memory_bytes) = ("given".to_owned(), Stated::new(memory_bytes, "given"));
        Self { name, memory_bytes, bandwidth: None, arithmetic: None, is_cpu: false, obstacle: None }
    }

    /// A CPU that was timed at so many bytes and multiply-adds a second.
    pub fn measured_cpu(
        threads: usize,
        memory_bytes: Stated<usize>,
        bandwidth: f64,
        products: Option<f64>,
    ) -> Self {
        Self {
            name: format!("this machine's CPU, {threads} threads"),
            memory_bytes,
            bandwidth: Some(Stated::new(bandwidth, "measured")),
            arithmetic: products.map(|rate| Stated::new(2.0 * rate, "measured, in bytes")),
            is_cpu: true,
            obstacle: None,
        }
    }

    /// A GPU that was timed at so many bytes and operations a second.
    pub fn measured_gpu(
        name: &str,
        memory_bytes: Stated<usize>,
        bandwidth: f64,
        arithmetic: Option<f64>,
    ) -> Self {
        let rated = |rate| {
            Stated::new(
                rate / MEASURED_SHARE,
                format_args!("measured, and divided by {MEASURED_SHARE} to stand for a rating"),
            )
        };
        let (bandwidth, arithmetic) = (Some(rated(bandwidth)), arithmetic.map(rated));
        Self { name: name.to_owned(), memory_bytes, bandwidth, arithmetic, is_cpu: false, obstacle: None }
    }

    /// The same with any figures that are given in place of its own.
    pub fn with(self, memory_bytes: Option<usize>, [bandwidth, arithmetic]: [Option<f64>; 2]) -> Self {
        let given = |value| Stated::new(value, "given");
        Self {
            memory_bytes: memory_bytes.map_or(self.memory_bytes, |bytes| Stated::new(bytes, "given")),
            bandwidth: bandwidth.map(given).or(self.bandwidth),
            arithmetic: arithmetic.map(given).or(self.arithmetic),
            ..self
        }
    }

    fn of((names, family, gib, bandwidth, arithmetic, source): Entry) -> Self {
        let total = gib * GIB;
        let (usable, rule) = match family {
            Family::Instinct | Family::Nvidia => (total - DRIVER_BYTES, "less 0.5 for the driver"),
            Family::StrixHalo | Family::Spark => (
                Limit::machine(total, total - SYSTEM_BYTES).budget_bytes() - DRIVER_BYTES,
                "less the system's share, once the GPU may use the rest",
            ),
            Family::Apple => (
                total / 100 * if gib > 128 { 90 } else { 84 },
                "of which users report that macOS 26 lets the GPU have this",
            ),
        };
        let obstacle = match family {
            Family::Instinct => Some("Instinct cards have no Vulkan driver"),
            Family::Apple => Some("it needs Linux and Vulkan"),
            _ => None,
        };
        Self {
            name: names.split(' ').next().unwrap_or_default().to_owned(),
            memory_bytes: Stated::new(usable, format!("{gib} GiB ({source}), {rule}")),
            bandwidth: Some(Stated::new(1e9 * bandwidth, source)),
            arithmetic: Some(Stated::new(1e12 * arithmetic, source)),
            is_cpu: false,
            obstacle: obstacle.map(str::to_owned),
        }
    }
}
