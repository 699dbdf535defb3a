//! What the commands that write a pack share: their output, their device and their progress.

mod sampled;
mod text;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use ettin_ops::{Device, Precision};
use ettin_quant::{Host, Summary};
pub use text::TextArgs;

use crate::args::{DeviceArgs, thread_count};
use crate::devices::Processor;
use crate::report;

const PROGRESS_PERIOD: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct OutputArgs {
    /// The new pack's folder; it must not exist, or be empty
    #[arg(short, long, value_name = "DIR")]
    pub out: PathBuf,
    /// The size of its files
    #[arg(long, value_name = "SIZE", default_value = "8GiB", value_parser = ettin_fit::quantity::memory)]
    pub shard_size: usize,
    #[command(flatten)]
    device: DeviceArgs,
    /// CPU threads [default: one for each core]
    #[arg(short, long, value_name = "N", value_parser = thread_count())]
    threads: Option<usize>,
}

/// A pack in the making.
pub struct Job {
    out: PathBuf,
    processor: Processor,
    threads: usize,
    started: Instant,
    stage: Mutex<Option<Stage>>,
}

struct Stage {
    name: &'static str,
    /// When it was first heard of, and what was done by then.
    first: (Instant, usize),
    last_line: Instant,
}

impl OutputArgs {
    pub fn start(&self) -> Result<Job> {
        let threads = self.threads.unwrap_or_else(ettin_cpu::default_threads);
        ettin_quant::prepare(threads, &self.out)?;
        let processor = self.device.device.find(self.threads)?;
        Ok(Job {
            out: self.out.clone(),
            processor,
            threads,
            started: Instant::now(),
            stage: Mutex::default(),
        })
    }
}

impl Job {
    /// The search runs here, whatever runs the model.
    pub fn cpu(&self) -> Processor {
        Processor::Cpu { threads: self.threads }
    }

    pub fn report(&self, Summary { bytes, matrix_bytes, bits }: Summary) -> Result<()> {
        let (out, time) = (self.out.display(), report::duration(self.started.elapsed()));
        let [size, matrices] = [bytes, matrix_bytes].map(report::size);
        let line = format!(
            "wrote {out} in {time}: {size}, of which {matrices} are the layers' matrices at {bits:.2} bits"
        );
        Ok(writeln!(std::io::stdout(), "{}", report::printable(&line))?)
    }
}

/// An error of the program's, for the quantizer to pass back.
fn refusal(error: anyhow::Error) -> ettin_quant::Error {
    ettin_quant::Error::Refused(report::causes(&error))
}

impl Host for Job {
    fn device(&self) -> ettin_quant::Result<Box<dyn Device>> {
        self.processor.open(Precision::Fast).map_err(refusal)
    }

    fn progress(&self, name: &'static str, done: usize, total: usize) {
        let (mut stage, now) = (self.stage.lock().expect("no panic"), Instant::now());
        let Some(Stage { first: (started, first), last_line, .. }) =
            stage.as_mut().filter(|own| own.name == name)
        else {
            *stage = Some(Stage { name, first: (now, done), last_line: now });
            return report::note(name);
        };
        // Long stages write less often, so that a log of a day stays readable.
        if done > *first && now - *last_line >= PROGRESS_PERIOD.max((now - *started) / 50) {
            let left = (now - *started).mul_f64(total.saturating_sub(done) as f64 / (done - *first) as f64);
            report::note(format_args!("{name}: {}%, {} left", 100 * done / total, report::duration(left)));
            *last_line = now;
        }
    }

    fn note(&self, line: &str) {
        report::note(line);
    }
}
