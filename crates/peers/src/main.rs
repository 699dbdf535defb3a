//! Times ettin beside llama.cpp, ik_llama.cpp and ExLlamaV3's CPU kernel, and prints the ratios as Markdown.
//! It also times ettin against itself, at depth, with drafts and over ranks, and soaks its server. Internal to ettin.
//!
//! A machine's speed drifts from minute to minute, so the engines run in turn, and a result is the
//! median of the rounds' ratios.

mod bench;
mod deep;
mod depth;
mod drafts;
mod kernel;
mod loading;
mod models;
mod overhead;
mod packs;
mod program;
mod ranks;
mod rounds;
mod server;
mod soak;
mod streams;
mod traffic;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgGroup, Parser};
use ettin_formats::Checkpoint;

/// Times ettin beside its peers. Run it on a quiet machine, with peers built for this CPU.
#[derive(Parser)]
#[command(group(ArgGroup::new("test").required(true).multiple(true)))]
struct Args {
    /// llama.cpp's llama-bench, to compare on whole models
    #[arg(long, value_name = "PATH")]
    llama_bench: Option<PathBuf>,
    /// ik_llama.cpp's, which runs with and without repacking
    #[arg(long, value_name = "PATH")]
    ik_bench: Option<PathBuf>,
    /// ik_llama.cpp's llama-sweep-bench, to compare at depth
    #[arg(long, value_name = "PATH", requires = "deep")]
    ik_sweep_bench: Option<PathBuf>,
    /// A GGUF file for every engine; may be repeated
    #[arg(short, long = "model", value_name = "PATH", group = "test")]
    models: Vec<PathBuf>,
    /// A GGUF file on which to compare at a depth of 16,384; may be repeated
    #[arg(long, value_name = "MODEL", group = "test", requires = "llama_bench")]
    deep: Vec<PathBuf>,
    /// A GGUF file on which to compare the time to the first token; may be repeated
    #[arg(long, value_name = "MODEL", group = "test", requires = "ik_bench")]
    load: Vec<PathBuf>,
    /// Time slices of GLM and MiMo in EXL3, of up to 13 GB
    #[arg(long, group = "test")]
    packs: bool,
    /// A model of whose step the work outside the kernels is given as a share
    #[arg(long, value_name = "MODEL", group = "test")]
    overhead: Option<PathBuf>,
    /// A GGUF file on which to time a step of 4 rows, beside llama-bench's step of one
    #[arg(long, value_name = "MODEL", group = "test", requires = "llama_bench")]
    verify: Option<PathBuf>,
    /// llama.cpp's llama-server, to compare on many streams
    #[arg(long, value_name = "PATH", requires = "streams")]
    llama_server: Option<PathBuf>,
    /// A GGUF file from which both servers write 8 replies at once
    #[arg(long, value_name = "MODEL", group = "test", requires = "llama_server")]
    streams: Option<PathBuf>,
    /// A model on which to compare decoding at depths of 131,072 and 4,096
    #[arg(long, value_name = "MODEL", group = "test")]
    depth: Option<PathBuf>,
    /// A model on which to compare two ranks of one thread with one; needs Open MPI
    #[arg(long, value_name = "MODEL", group = "test")]
    ranks: Option<PathBuf>,
    /// A chat model that rewrites a pasted file, with drafts and without
    #[arg(long, value_name = "MODEL", group = "test")]
    edit: Option<PathBuf>,
    /// A small chat model to serve mixed requests from, watching memory; any 5xx is a failure
    #[arg(long, value_name = "MODEL", group = "test")]
    soak: Option<PathBuf>,
    /// Requests in the soak
    #[arg(long, value_name = "N", default_value = "2000")]
    requests: NonZeroUsize,
    /// A program that times ExLlamaV3's mul1 CPU kernel
    ///
    /// It is run as `PATH K ROWS INPUTS OUTPUTS MATRICES PASSES`. A pass multiplies ROWS Gaussian
    /// rows by each of MATRICES distinct random matrices at K bits, with both transforms, on one
    /// thread. It prints one number: billions of weights a second in its fastest pass, by the
    /// wall clock, counting a weight once whatever the rows.
    #[arg(long, value_name = "PATH", group = "test")]
    exllama: Option<PathBuf>,
    /// The ettin program [default: built by cargo, or else the one beside this program]
    #[arg(long, value_name = "PATH")]
    ettin: Option<PathBuf>,
    /// Threads for whole models and for the bandwidth
    #[arg(short, long, value_name = "N", default_value = "2")]
    threads: NonZeroUsize,
    /// Turns that each engine takes
    #[arg(long, value_name = "N", default_value = "3", value_parser = clap::value_parser!(u16).range(3..))]
    rounds: u16,
    /// Timed runs of a test, or passes of a kernel, in each turn
    #[arg(short, long, value_name = "N", default_value = "3")]
    repetitions: NonZeroUsize,
    /// Memory that the bandwidth and kernel tests cycle through; keep it far above the CPU's cache
    #[arg(long, value_name = "MIB", default_value = "1024")]
    #[arg(value_parser = clap::value_parser!(u16).range(4..))]
    working_set: u16,
}

/// What every comparison shares.
struct Method {
    threads: usize,
    rounds: usize,
    repetitions: usize,
    working_set_bytes: usize,
}

fn main() -> ExitCode {
    if let Err(error) = run(Args::parse()) {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(args: Args) -> Result<()> {
    let method = Method {
        threads: args.threads.get(),
        rounds: args.rounds.into(),
        repetitions: args.repetitions.get(),
        working_set_bytes: usize::from(args.working_set) << 20,
    };
    // Paths are checked now, not after minutes of measuring.
    for path in [
        &args.llama_bench,
        &args.ik_bench,
        &args.ik_sweep_bench,
        &args.llama_server,
        &args.exllama,
        &args.ettin,
    ]
    .into_iter()
    .flatten()
    {
        program::check_exists(path)?;
    }
    for path in
        [&args.verify, &args.streams, &args.depth, &args.edit, &args.soak, &args.overhead, &args.ranks]
            .into_iter()
            .flatten()
    {
        Checkpoint::open(path)?;
    }
    let open =
        |paths: &[PathBuf]| paths.iter().map(|path| models::Model::open(path)).collect::<Result<Vec<_>>>();
    let (models, deep, load) = (open(&args.models)?, open(&args.deep)?, open(&args.load)?);

    println!("CPU: {}. Medians of {} rounds.", cpu_name(), method.rounds);
    if cfg!(debug_assertions) {
        println!("This is a debug build, whose figures mean nothing: add --release.");
    }
    let features = if args.ranks.is_some() { "mpi" } else { "" };
    let ettin = || args.ettin.clone().map_or_else(|| program::find_ettin(features), Ok);
    let peers = models::Peers { llama: args.llama_bench.as_deref(), ik: args.ik_bench.as_deref() };
    if !models.is_empty() {
        print!("\n{}", models::compare(&ettin()?, &peers, &models, &method)?);
    }
    if let (Some(llama_bench), false) = (peers.llama, deep.is_empty()) {
        print!(
            "\n{}",
            deep::compare(&ettin()?, llama_bench, args.ik_sweep_bench.as_deref(), &deep, &method)?
        );
    }
    if let (Some(ik_bench), false) = (peers.ik, load.is_empty()) {
        print!("\n{}", loading::compare(&ettin()?, ik_bench, &load, &method)?);
    }
    if args.packs {
        print!("\n{}", packs::measure(&ettin()?, &method)?);
    }
    if let Some(model) = &args.overhead {
        print!("\n{}", overhead::measure(&ettin()?, model, &method)?);
    }
    if let (Some(llama_bench), Some(model)) = (&args.llama_bench, &args.verify) {
        print!("\n{}", drafts::verify(&ettin()?, llama_bench, model, &method)?);
    }
    if let (Some(llama_server), Some(model)) = (&args.llama_server, &args.streams) {
        print!("\n{}", streams::compare(&ettin()?, llama_server, model, &method)?);
    }
    if let Some(model) = &args.depth {
        print!("\n{}", depth::compare(&ettin()?, model, &method)?);
    }
    if let Some(model) = &args.ranks {
        print!("\n{}", ranks::compare(&ettin()?, model, &method)?);
    }
    if let Some(model) = &args.edit {
        print!("\n{}", drafts::edit(&ettin()?, model, &method)?);
    }
    if let Some(model) = &args.soak {
        print!("\n{}", soak::run(&ettin()?, model, args.requests.get(), &method)?);
    }
    if let Some(exllama) = &args.exllama {
        print!("\n{}", kernel::compare(exllama, &method)?);
    }
    Ok(())
}

fn cpu_name() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    name.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).to_owned()
}
