//! A test's results, as llama-bench prints them.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use ettin_ranks::{Team, Traffic, peak_bytes};
use serde::Serialize;

use super::Test;
use crate::report::{count, size};

/// What a group of tests shares, under llama-bench's names.
#[derive(Clone, Serialize)]
pub struct Setup {
    pub cpu_info: String,
    pub gpu_info: String,
    pub backends: &'static str,
    pub model_filename: String,
    pub model_type: String,
    pub model_size: usize,
    pub model_n_params: usize,
    pub n_ubatch: usize,
    pub n_threads: usize,
}

#[derive(Serialize)]
pub struct Record {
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
    #[serde(flatten)]
    ranks: Ranks,
}

/// What a test took of the ranks, of which a process that runs alone is the only one.
#[derive(Serialize)]
pub struct Ranks {
    /// Each one's most resident memory so far.
    peak_bytes: Vec<usize>,
    link_bytes_per_token: f64,
    round_trips_per_token: f64,
    /// What a round trip took besides the followers' work.
    round_trip_ns: f64,
}

impl Ranks {
    /// After timed runs of so many `tokens` in all.
    pub fn measure(team: Option<&Team>, tokens: usize) -> Result<Self> {
        let Traffic { bytes, round_trips, delay } = team.map(Team::take_traffic).unwrap_or_default();
        Ok(Self {
            peak_bytes: team.map_or_else(|| Ok(vec![peak_bytes()]), Team::peaks)?,
            link_bytes_per_token: bytes as f64 / tokens as f64,
            round_trips_per_token: round_trips as f64 / tokens as f64,
            round_trip_ns: delay.as_nanos() as f64 / round_trips.max(1) as f64,
        })
    }
}

impl Record {
    pub fn new(setup: &Setup, test: Test, times: &[Duration], ranks: Ranks) -> Self {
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
            ranks,
        }
    }

    /// What the table has no columns for, if there are several ranks.
    pub fn describe_ranks(&self) -> Option<String> {
        let Ranks { peak_bytes, link_bytes_per_token, round_trips_per_token, .. } = &self.ranks;
        let peaks = Vec::from_iter(peak_bytes.iter().map(|&bytes| size(bytes))).join(", ");
        (peak_bytes.len() > 1).then(|| format!(
            "{}: {link_bytes_per_token:.0} bytes and {round_trips_per_token:.4} round trips a token; peak memory {peaks}",
            self.test.name()
        ))
    }

    pub fn write_row(&self, out: &mut impl Write, with_header: bool) -> io::Result<()> {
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
pub fn spread(values: &[f64]) -> (f64, f64) {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (mean, (squares / (values.len() - 1).max(1) as f64).sqrt())
}
