//! One file for each command.

mod bench;
mod inspect;
mod logits;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Measure prefill and decode speed, by llama-bench's method
    Bench(bench::Args),
    /// Write the logits of some token ids as safetensors
    Logits(logits::Args),
    /// Show a model's architecture, tensors, bits per weight and overlays
    Inspect(inspect::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Bench(args) => bench::run(args),
            Self::Logits(args) => logits::run(args),
            Self::Inspect(args) => inspect::run(args),
        }
    }
}
