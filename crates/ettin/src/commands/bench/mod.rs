//! `ettin bench`: llama-bench's method and output.

mod drafts;
mod kernels;
mod synthetic;
mod workloads;

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ettin_engine::{Sequence, Wanted};
use ettin_model::{Blueprint, MAX_CONTEXT_LEN, Options};
use ettin_ops::{PAGE_TOKENS, Phase, Precision, SPARE_TOKENS};
use serde::Serialize;

use self::synthetic::SyntheticArgs;
use crate::args::{ComputeArgs, EngineArgs, Format, ModelArgs, WorkingSetArgs, between, thread_count};
use crate::devices::Processor;
use crate::drafting::DraftArgs;
use crate::load;
use crate::memory::Guard;
use crate::report::{count, size};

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

#[derive(Clone, Copy, Serialize)]
struct Test {
    n_prompt: usize,
    n_gen: usize,
    n_depth: usize,
    n_rows: usize,
}

/// What a group of tests shares, under llama-bench's names.
#[derive(Clone, Serialize)]
struct Setup {
    cpu_info: String,
    gpu_info: String,
    backends: &'static str,
    model_filename: String,
    model_type: String,
    model_size: usize,
    model_n_params: usize,
    n_ubatch: usize,
    n_threads: usize,
}

#[derive(Serialize)]
struct Record {
    #[serde(flatten)]
    setup: Setup,
    #[serde(flatten)]
    test: Test,
    avg_ns: u64,
    stddev_ns: u64,
    avg_ts: f64,
    stddev_ts: f64,
    samples_ns: Vec<u64>,
    samples_ts: Vec<f64>,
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
        let checkpoint;
        let (name, blueprint) = match args.synthetic.blueprint()? {
            Some(named) => named,
            None => {
                checkpoint = args.model.open()?;
                (args.model.name(), Blueprint::new(&checkpoint)?)
            }
        };
        let guard = Guard::new(&args.compute.memory, &processor);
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
        let mut sequence = Sequence::new(load::model(&blueprint, &options, &guard, device, &|_| {})?);
        for &test in &tests {
            let record =
                Record::new(&setup, test, &test.measure(&mut sequence, args.repetitions, args.fill_from)?);
            if args.output == Format::Md {
                record.write_row(&mut out, records.is_empty())?;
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

impl Test {
    fn tokens(&self) -> usize {
        self.n_prompt + self.n_gen
    }

    fn name(&self) -> String {
        let name = if self.n_gen == 0 { format!("pp{}", self.n_prompt) } else { format!("tg{}", self.n_gen) };
        let name = if self.n_rows == 1 { name } else { format!("{name} by {}", self.n_rows) };
        if self.n_depth == 0 { name } else { format!("{name} @ d{}", self.n_depth) }
    }

    /// Times the test on random tokens. As in llama-bench, the warm-up is the whole prompt or one token,
    /// and nothing is sampled.
    fn measure(
        &self,
        sequence: &mut Sequence,
        repetitions: usize,
        fill_from: Option<usize>,
    ) -> Result<Vec<Duration>> {
        let vocab_size = sequence.model().spec().vocab_size as u32;
        let mut rng = fastrand::Rng::with_seed(0);
        let mut random = |len: usize| (0..len).map(|_| rng.u32(..vocab_size)).collect::<Vec<_>>();
        // What an earlier test left in the cache serves as depth.
        sequence.rewind(self.n_depth);
        let computed = fill_from.map_or(self.n_depth, |len| len.min(self.n_depth));
        feed(sequence, &random(computed.saturating_sub(sequence.tokens().len())), &[], 1)?;
        if sequence.tokens().len() < self.n_depth {
            sequence.repeat_to(self.n_depth)?;
        }
        sequence.snapshot()?;
        feed(sequence, &random(self.n_prompt), &random(self.n_gen.min(self.n_rows)), self.n_rows)?;
        (0..repetitions)
            .map(|_| {
                sequence.rewind(self.n_depth);
                let (prompt, generated) = (random(self.n_prompt), random(self.n_gen));
                let started = Instant::now();
                feed(sequence, &prompt, &generated, self.n_rows)?;
                Ok(started.elapsed())
            })
            .collect()
    }
}

fn feed(sequence: &mut Sequence, prompt: &[u32], generated: &[u32], rows: usize) -> Result<()> {
    let mut chunks = prompt.chunks(sequence.model().plan().step_rows);
    while let Some(chunk) = chunks.next() {
        sequence.step(chunk, Phase::Prefill, if chunks.len() == 0 { Wanted::Last } else { Wanted::None })?;
    }
    for tokens in generated.chunks(rows) {
        sequence.step(tokens, Phase::Decode, Wanted::All)?;
    }
    Ok(())
}

impl Record {
    fn new(setup: &Setup, test: Test, times: &[Duration]) -> Self {
        let nanoseconds: Vec<_> = times.iter().map(|time| time.as_nanos() as f64).collect();
        let samples_ts: Vec<_> = times.iter().map(|time| test.tokens() as f64 / time.as_secs_f64()).collect();
        let ((avg_ns, stddev_ns), (avg_ts, stddev_ts)) = (spread(&nanoseconds), spread(&samples_ts));
        Self {
            setup: setup.clone(),
            test,
            avg_ns: avg_ns as u64,
            stddev_ns: stddev_ns as u64,
            avg_ts,
            stddev_ts,
            samples_ns: nanoseconds.iter().map(|&time| time as u64).collect(),
            samples_ts,
        }
    }

    fn write_row(&self, out: &mut impl Write, with_header: bool) -> io::Result<()> {
        let mut line = |[model, size, params, backend, threads, test, rate]: [&str; 7]| {
            writeln!(
                out,
                "| {model:<30} | {size:>10} | {params:>10} | {backend:<10} | {threads:>7} | {test:>15} | {rate:>20} |"
            )
        };
        if with_header {
            line(["model", "size", "params", "backend", "threads", "test", "t/s"])?;
            let (left, right) = (|width| "-".repeat(width), |width: usize| format!("{:->width$}", ":"));
            line([&left(30), &right(10), &right(10), &left(10), &right(7), &right(15), &right(20)])?;
        }
        let setup = &self.setup;
        line([
            &setup.model_type,
            &size(setup.model_size),
            &count(setup.model_n_params),
            setup.backends,
            &setup.n_threads.to_string(),
            &self.test.name(),
            &format!("{:.2} ± {:.2}", self.avg_ts, self.stddev_ts),
        ])
    }
}

/// The mean, and the standard deviation of a sample.
fn spread(values: &[f64]) -> (f64, f64) {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (mean, (squares / (values.len() - 1).max(1) as f64).sqrt())
}
