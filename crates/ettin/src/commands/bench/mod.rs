//! `ettin bench`: llama-bench's method and output.

mod drafts;
mod kernels;
mod record;
mod synthetic;
mod timing;
mod workloads;

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use ettin_engine::Sequence;
use ettin_model::{Blueprint, MAX_CONTEXT_LEN, Options};
use ettin_ops::{PAGE_TOKENS, Precision, SPARE_TOKENS};

use self::record::{Ranks, Record, Setup};
use self::synthetic::SyntheticArgs;
use self::timing::Test;
use crate::args::{ComputeArgs, EngineArgs, Format, ModelArgs, WorkingSetArgs, between, thread_count};
use crate::devices::Processor;
use crate::drafting::DraftArgs;
use crate::load;
use crate::memory::Guard;
use crate::ranks::Part;
use crate::report;

#[derive(clap::Args)]
pub struct Args {
    /// Prompt lengths to prefill; 0 skips the test
    #[arg(short = 'p', long, value_name = "N,...", default_value = "512")]
    #[arg(value_delimiter = ',', value_parser = between(0, MAX_CONTEXT_LEN))]
    n_prompt: Vec<usize>,
    /// Numbers of tokens to decode; 0 skips the test
    #[arg(short = 'n', long, value_name = "N,...", default_value = "128")]
    #[arg(value_delimiter = ',', value_parser = between(0, MAX_CONTEXT_LEN))]
    n_gen: Vec<usize>,
    /// Tokens already in the cache when the clock starts
    #[arg(short = 'd', long, value_name = "N,...", default_value = "0")]
    #[arg(value_delimiter = ',', value_parser = between(0, MAX_CONTEXT_LEN))]
    n_depth: Vec<usize>,
    /// Compute only this many tokens of a depth, and fill the rest of the cache with copies [default: all]
    #[arg(long, value_name = "N", value_parser = between(PAGE_TOKENS, MAX_CONTEXT_LEN))]
    fill_from: Option<usize>,
    /// Rows in each step of decoding, as when drafts are checked
    #[arg(long, value_name = "N,...", default_value = "1", value_delimiter = ',', value_parser = between(1, SPARE_TOKENS))]
    rows: Vec<usize>,
    /// Instead, time real replies of up to -n tokens at each depth of drafting, and with the controller
    #[arg(long, conflicts_with_all = ["synthetic", "kernels"])]
    spec: bool,
    /// Timed runs of each test, after one to warm up
    #[arg(short, long, value_name = "N", default_value = "5", value_parser = between(1, 1_000_000))]
    repetitions: usize,
    /// Skip that run
    #[arg(long)]
    no_warmup: bool,
    /// A Markdown table or a JSON array
    #[arg(short, long, value_enum, ignore_case = true, default_value = "md")]
    output: Format,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    synthetic: SyntheticArgs,
    /// In place of a model, time a GPU's hot kernels, or those whose names contain the text
    #[arg(long, value_name = "TEXT", group = "source", num_args = 0..=1, default_missing_value = "")]
    kernels: Option<String>,
    #[command(flatten)]
    working_set: WorkingSetArgs,
    #[command(flatten)]
    compute: ComputeArgs,
    /// Numbers of CPU threads [default: one for each core]
    #[arg(short, long, value_name = "N,...", value_delimiter = ',', value_parser = thread_count())]
    threads: Vec<usize>,
    #[command(flatten)]
    drafts: DraftArgs,
}

pub fn run(args: Args) -> Result<()> {
    if let Some(filter) = &args.kernels {
        let processor = args.compute.processor(None)?;
        return kernels::run(&processor, filter, args.working_set.bytes(), args.repetitions, args.output);
    }
    if args.spec {
        let engine =
            EngineArgs { model: args.model, compute: args.compute, threads: args.threads.first().copied() };
        return drafts::run(&engine, &args.drafts, args.n_gen[0].max(2), args.repetitions, args.output);
    }
    let tests = args.tests();
    ensure!(!tests.is_empty(), "there is nothing to measure; give -p or -n a value above 0");
    let longest = tests.iter().map(|test| test.n_depth + test.tokens()).max();
    let threads =
        if args.threads.is_empty() { vec![ettin_cpu::default_threads()] } else { args.threads.clone() };

    let mut out = io::stdout().lock();
    let mut records = Vec::new();
    for n_threads in threads {
        let processor = args.compute.processor(Some(n_threads))?;
        let device = processor.open(Precision::Fast)?;
        let description = device.describe();
        let opened;
        let ((name, blueprint), checkpoint) = match args.synthetic.blueprint()? {
            Some(named) => (named, None),
            None => {
                opened = args.model.open()?;
                ((args.model.name(), Blueprint::new(&opened)?), Some(&opened))
            }
        };
        let guard = Guard::new(&args.compute.memory, &processor).with_ranks(
            (&blueprint, checkpoint),
            (&processor, device.as_ref()),
            Precision::Fast,
        )?;
        let snapshots = usize::from(tests.iter().any(|test| test.n_depth > 0));
        let wanted_rows = args.rows.iter().copied().max().unwrap_or(1);
        let defaults = Options {
            context_len: longest,
            snapshots,
            wanted_rows,
            logs: wanted_rows > 1,
            ..Options::default()
        };
        let options = args.compute.memory.over(defaults, blueprint.spec());
        let options = guard
            .fit(&blueprint, options, None)
            .map_err(|error| args.synthetic.advise(error))
            .with_context(|| name.clone())?;
        let plan = blueprint.plan(&options)?;
        ensure!(
            Some(plan.context_len) >= longest,
            "the tests do not fit -c {}; leave it out",
            plan.context_len
        );
        let model_size = plan.tensors.resident + plan.tensors.embedding + plan.tensors.ngram_table;
        let bits = 8.0 * model_size as f64 / blueprint.parameters() as f64;
        let (backends, cpu_info, gpu_info) = match processor {
            Processor::Cpu { .. } => ("CPU", description, String::new()),
            Processor::Gpu(..) => ("Vulkan", String::new(), description),
        };
        let setup = Setup {
            cpu_info,
            gpu_info,
            backends,
            model_filename: name,
            model_type: format!("{} {bits:.2} bpw", blueprint.spec().architecture),
            model_size,
            model_n_params: blueprint.parameters(),
            n_ubatch: plan.step_rows,
            n_threads,
        };
        let mut sequence = Sequence::new(load::backend(&blueprint, &options, &guard, device, &|_| {})?);
        for &test in &tests {
            let team = guard.team().map(|team| &**team);
            let times = test.measure(&mut sequence, &args, team)?;
            let record =
                Record::new(&setup, test, &times, Ranks::measure(team, test.tokens() * times.len())?);
            if args.output == Format::Md {
                record.write_row(&mut out, records.is_empty())?;
                record.describe_ranks().into_iter().for_each(report::note);
            }
            records.push(record);
        }
    }
    if args.output == Format::Json {
        writeln!(out, "{}", serde_json::to_string_pretty(&records)?)?;
    }
    Ok(())
}

impl Args {
    pub fn part(&self) -> Result<Part<'_>> {
        ensure!(self.kernels.is_none(), "--kernels times one GPU; start it without mpirun");
        let synthetic = self.synthetic.blueprint()?.map(|(_, blueprint)| blueprint);
        Ok(Part { model: &self.model, synthetic, compute: &self.compute, threads: &self.threads })
    }

    fn tests(&self) -> Vec<Test> {
        let prompts = self.n_prompt.iter().map(|&n_prompt| (n_prompt, 0, 1));
        let replies =
            self.n_gen.iter().flat_map(|&n_gen| self.rows.iter().map(move |&n_rows| (0, n_gen, n_rows)));
        let sizes = prompts.chain(replies);
        let at_depth = |&n_depth| {
            sizes.clone().map(move |(n_prompt, n_gen, n_rows)| Test { n_prompt, n_gen, n_depth, n_rows })
        };
        self.n_depth.iter().flat_map(at_depth).filter(|test| test.tokens() > 0).collect()
    }
}
