//! Arguments that several commands share.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clap::{ArgGroup, Args, ValueEnum};
use ettin_model::{MAX_CONTEXT_LEN, ModelSpec, Options};
use ettin_ops::CacheType;

use crate::devices::Processor;

const MAX_STEP_ROWS: usize = 65536;

/// Parses a whole number from `min` to `max`.
pub fn between(min: usize, max: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(min as u64..=max as u64)
}

/// Parses a count, where -1 means no limit.
pub fn limit(text: &str) -> Result<usize, &'static str> {
    if text == "-1" {
        Ok(usize::MAX)
    } else {
        text.parse().map_err(|_| "give a whole number, or -1 for no limit")
    }
}

/// Parses a number of threads.
pub fn thread_count() -> RangedU64ValueParser<usize> {
    between(1, ettin_cpu::MAX_THREADS)
}

/// Which model.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Model", group = ArgGroup::new("source").required(true))]
pub struct ModelArgs {
    /// A GGUF file or any of its shards, an EXL3 pack or a checkpoint folder
    #[arg(short, long, value_name = "PATH", group = "source")]
    pub model: Option<PathBuf>,
    /// A model on Hugging Face; also spelled -hf
    #[arg(long, value_name = "REPO[:QUANT]", group = "source")]
    pub hf_repo: Option<String>,
    /// The exact GGUF file in that repository
    #[arg(long, value_name = "FILE", conflicts_with = "model")]
    pub hf_file: Option<String>,
    /// A branch, tag or commit of that repository
    #[arg(long, value_name = "REVISION", conflicts_with = "model")]
    pub hf_revision: Option<String>,
    /// Use only the download cache
    #[arg(long)]
    pub offline: bool,
}

/// What computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DeviceKind {
    Auto,
    Cpu,
    Vulkan,
}

/// How results are printed.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Md,
    Json,
}

/// The choice of a device.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Compute")]
pub struct DeviceArgs {
    /// What computes; auto is a real GPU if there is one
    #[arg(long, value_enum, ignore_case = true, default_value = "auto", env = "ETTIN_DEVICE")]
    pub device: DeviceKind,
}

/// Where a model runs, and in how much memory.
#[derive(Args, Clone, Debug)]
pub struct ComputeArgs {
    #[command(flatten)]
    pub device: DeviceArgs,
    #[command(flatten)]
    pub memory: MemoryArgs,
}

impl ComputeArgs {
    pub fn processor(&self, threads: Option<usize>) -> anyhow::Result<Processor> {
        self.device.device.find(threads)
    }
}

/// The size of a GPU's measurements.
#[derive(Args, Clone, Debug)]
pub struct WorkingSetArgs {
    /// Memory that a GPU's measurements cycle through; keep it far above its caches
    #[arg(long, value_name = "MIB", default_value = "1024", value_parser = between(1, 1 << 20))]
    working_set: usize,
}

impl WorkingSetArgs {
    pub fn bytes(&self) -> usize {
        self.working_set << 20
    }
}

/// The storage types of a cache, under llama.cpp's names.
pub const CACHE_TYPES: [(&str, CacheType); 4] =
    [("f32", CacheType::F32), ("f16", CacheType::F16), ("q8_0", CacheType::Q8_0), ("q4_0", CacheType::Q4_0)];

pub fn cache_type() -> impl TypedValueParser<Value = CacheType> {
    PossibleValuesParser::new(CACHE_TYPES.map(|(name, _)| name)).map(|text| {
        CACHE_TYPES
            .into_iter()
            .find(|&(name, _)| name.eq_ignore_ascii_case(&text))
            .expect("one of the possible values")
            .1
    })
}

pub fn gibibytes(text: &str) -> Result<usize, &'static str> {
    let count = text.parse::<f64>().ok().filter(|count| *count > 0.0 && count.is_finite());
    count.map(|count| (count * f64::from(1 << 30)) as usize).ok_or("give a number of GiB, such as 110 or 0.5")
}

/// What decides a model's memory.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Compute")]
pub struct MemoryArgs {
    /// Tokens of context; 0 is the model's own limit [default: the most that fits, up to that limit]
    #[arg(short, long, value_name = "N", value_parser = between(0, MAX_CONTEXT_LEN))]
    pub ctx_size: Option<usize>,
    /// Prompt tokens computed at once; also spelled -ub [default: up to 512, or 2048 with experts]
    #[arg(long, value_name = "N", value_parser = between(1, MAX_STEP_ROWS))]
    pub ubatch_size: Option<usize>,
    /// The type of cached keys and latents; also spelled -ctk [default: f16]
    #[arg(long, value_name = "TYPE", value_parser = cache_type(), ignore_case = true)]
    pub cache_type_k: Option<CacheType>,
    /// The type of cached values; also spelled -ctv [default: f16]
    #[arg(long, value_name = "TYPE", value_parser = cache_type(), ignore_case = true)]
    pub cache_type_v: Option<CacheType>,
    /// The most memory to plan for [default: what is available, less a reserve]
    #[arg(long, value_name = "GIB", value_parser = gibibytes)]
    pub memory: Option<usize>,
}

impl MemoryArgs {
    /// `defaults`, with what these arguments change for the model `spec`.
    pub fn over(&self, defaults: Options, spec: &ModelSpec) -> Options {
        let context_len = self.ctx_size.map(|len| if len == 0 { spec.context_len } else { len });
        Options {
            context_len: context_len.or(defaults.context_len),
            step_rows: self.ubatch_size,
            key_type: self.cache_type_k.unwrap_or(defaults.key_type),
            value_type: self.cache_type_v.unwrap_or(defaults.value_type),
            ..defaults
        }
    }
}

/// A model and everything about how it runs.
#[derive(Args, Clone, Debug)]
pub struct EngineArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    pub compute: ComputeArgs,
    /// CPU threads [default: one for each core]
    #[arg(short, long, value_name = "N", value_parser = thread_count())]
    pub threads: Option<usize>,
}
