//! One file for each command.

mod bench;
mod doctor;
mod inspect;
mod logits;
mod run;
mod serve;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Serve a model through an OpenAI-compatible API
    Serve(serve::Args),
    /// Chat in the terminal, or write one reply
    Run(run::Args),
    /// Measure prefill and decode speed, by llama-bench's method
    Bench(bench::Args),
    /// Write the logits of some token ids as safetensors
    Logits(logits::Args),
    /// Show a model's architecture, memory plan, tensors, bits per weight and overlays
    Inspect(inspect::Args),
    /// Check the GPU's driver, memory limits and kernels, and say how to fix what is wrong
    Doctor(doctor::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(args) => serve::run(args),
            Self::Run(args) => run::run(args),
            Self::Bench(args) => bench::run(args),
            Self::Logits(args) => logits::run(args),
            Self::Inspect(args) => inspect::run(args),
            Self::Doctor(args) => doctor::run(args),
        }
    }
}
