//! One file for each command.

mod bench;
mod doctor;
mod eval;
mod fit;
mod help_files;
mod inspect;
mod logits;
mod quantize;
mod run;
mod serve;
mod splice;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Serve models through OpenAI's and Anthropic's APIs, and a web chat
    Serve(Box<serve::Args>),
    /// Chat in the terminal, or write one reply
    #[command(visible_alias = "cli")]
    Run(run::Args),
    /// Say which formats of a model fit and how fast they would run, before a download
    Fit(Box<fit::Args>),
    /// Make an EXL3 pack from a checkpoint
    Quantize(quantize::Args),
    /// Make a pack from layers of others
    Splice(splice::Args),
    /// Measure perplexity and divergence from a base model, by llama-perplexity's method
    Eval(eval::Args),
    /// Measure prefill and decode speed, by llama-bench's method
    Bench(bench::Args),
    /// Write the logits of some token ids as safetensors
    Logits(logits::Args),
    /// Show a model's architecture, memory plan, tensors, bits per weight and overlays
    Inspect(inspect::Args),
    /// Check the GPU's driver, memory limits and kernels, and say how to fix what is wrong
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions(help_files::CompletionsArgs),
    /// Write a man page for each command
    Man(help_files::ManArgs),
}

impl Command {
    /// What it asks of a rank, if it can run on several.
    pub fn part(&self) -> anyhow::Result<crate::ranks::Part<'_>> {
        match self {
            Self::Serve(args) => args.part(),
            Self::Run(args) => Ok(args.engine.part()),
            Self::Bench(args) => args.part(),
            Self::Logits(args) => Ok(args.engine.part()),
            _ => anyhow::bail!(
                "only serve, run, bench and logits run on several ranks; start this without mpirun"
            ),
        }
    }

    /// `words` are those that its arguments were parsed from.
    pub fn run(self, words: &[std::ffi::OsString]) -> anyhow::Result<()> {
        match self {
            Self::Serve(args) => serve::run(*args, words),
            Self::Run(args) => run::run(args),
            Self::Fit(args) => fit::run(*args, words),
            Self::Quantize(args) => quantize::run(args),
            Self::Splice(args) => splice::run(args),
            Self::Eval(args) => eval::run(args),
            Self::Bench(args) => bench::run(args),
            Self::Logits(args) => logits::run(args),
            Self::Inspect(args) => inspect::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Completions(args) => help_files::completions(args),
            Self::Man(args) => help_files::man(args),
        }
    }
}
