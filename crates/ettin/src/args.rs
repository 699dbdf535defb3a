//! Arguments that several commands share.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{ArgGroup, Args, ValueEnum};
use ettin_model::{MAX_CONTEXT_LEN, Options};

const MAX_STEP_ROWS: usize = 65536;

/// Parses a whole number from `min` to `max`.
pub fn between(min: usize, max: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(min as u64..=max as u64)
}

/// Parses a number of threads.
pub fn thread_count() -> RangedU64ValueParser<usize> {
    between(1, ettin_cpu::MAX_THREADS)
}

/// Which model.
#[derive(Args, Clone, Debug)]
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

/// Where a model runs, and in how much memory.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Compute")]
pub struct ComputeArgs {
    /// What computes
    #[arg(long, value_enum, default_value = "auto")]
    pub device: DeviceKind,
    /// Tokens of context; 0 is the model's own limit
    #[arg(short, long, value_name = "N", value_parser = between(0, MAX_CONTEXT_LEN))]
    pub ctx_size: Option<usize>,
    /// Prompt tokens computed at once; also spelled -ub [default: 512, or fewer for a wide model]
    #[arg(long, value_name = "N", value_parser = between(1, MAX_STEP_ROWS))]
    pub ubatch_size: Option<usize>,
}

impl ComputeArgs {
    /// The memory that these arguments ask for. Without `-c` the context is `default_len`, or else the
    /// model's.
    pub fn options(&self, default_len: Option<usize>) -> Options {
        let context_len = self.ctx_size.or(default_len).filter(|&len| len > 0);
        Options { context_len, step_rows: self.ubatch_size, ..Options::default() }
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
