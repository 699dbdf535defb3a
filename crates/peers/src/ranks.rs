//! Two ranks of one thread over TCP on loopback, against one rank of one thread.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::bench::{GENERATED_TOKENS, name};
use crate::rounds::{Rounds, median};
use crate::{Method, program};

const PROMPT_TOKENS: usize = 8192;
/// Without these, Open MPI would join ranks on one machine through shared memory.
const OVER_LOOPBACK: [[&str; 2]; 4] =
    [["pml", "ob1"], ["btl", "self,tcp"], ["btl_tcp_if_include", "lo"], ["oob_tcp_if_include", "lo"]];

#[derive(Debug, Deserialize)]
struct Record {
    avg_ts: f64,
    peak_bytes: Vec<f64>,
    link_bytes_per_token: f64,
    round_trips_per_token: f64,
    round_trip_ns: f64,
}

/// Of the prompt, and then of the reply.
type Records = [Record; 2];

fn measure(command: &mut Command, model: &Path, method: &Method) -> Result<Records> {
    // A prompt takes so long that a run to warm up would only lengthen the time between the two sides.
    command.args(["bench", "--device", "cpu", "-t", "1", "--no-warmup", "-o", "json", "-m"]).arg(model);
    for (flag, count) in [("-p", PROMPT_TOKENS), ("-n", GENERATED_TOKENS), ("-r", method.repetitions)] {
        command.args([flag, &count.to_string()]);
    }
    serde_json::from_str(&program::output(command)?).context("ettin bench did not print its JSON")
}

/// Measures, and returns the table. `ettin` has the `mpi` feature.
pub fn compare(ettin: &Path, model: &Path, method: &Method) -> Result<String> {
    let mut rounds = Vec::new();
    for number in 1..=method.rounds {
        let mut mpirun = Command::new("mpirun");
        mpirun.args(["--allow-run-as-root", "--quiet", "--bind-to", "none", "-n", "2"]);
        OVER_LOOPBACK.iter().for_each(|setting| _ = mpirun.arg("--mca").args(setting));
        let pair =
            [measure(mpirun.arg(ettin), model, method)?, measure(&mut Command::new(ettin), model, method)?];
        eprintln!("{}, round {number}: {pair:.4?}", model.display());
        rounds.push(pair);
    }
    table(&name(model).to_string(), &rounds)
}

/// Each round has two ranks' records, and then one's.
fn table(model: &str, rounds: &[[Records; 2]]) -> Result<String> {
    let mut table = format!(
        "{model}: two ranks of one thread over TCP on loopback, against one.\n\n\
         | Test | 2 ranks | 1 rank | Ratio | Range | Bytes a token | Round trips a token |\n|---|--:|--:|--:|--:|--:|--:|\n"
    );
    let cells = |figure: &dyn Fn(&Records) -> f64| {
        let mut pairs = Rounds::default();
        rounds.iter().for_each(|[two, one]| pairs.push(figure(two), figure(one)));
        pairs.cells()
    };
    let of_two = |figure: &dyn Fn(&Records) -> f64| median(rounds.iter().map(|[two, _]| figure(two)));
    for (test, name) in
        [format!("pp{PROMPT_TOKENS}"), format!("tg{GENERATED_TOKENS}")].into_iter().enumerate()
    {
        writeln!(
            table,
            "| {name}, tokens/s | {} | {:.0} | {:.4} |",
            cells(&|records| records[test].avg_ts),
            of_two(&|records| records[test].link_bytes_per_token),
            of_two(&|records| records[test].round_trips_per_token),
        )?;
    }
    for rank in 0..2 {
        let peak = |[_, last]: &Records| {
            last.peak_bytes
                .get(rank)
                .or(last.peak_bytes.first())
                .map_or(0.0, |bytes| bytes / f64::from(1 << 20))
        };
        writeln!(table, "| Peak of rank {rank}, MiB | {} | | |", cells(&peak))?;
    }
    let microseconds = of_two(&|[_, reply]| reply.round_trip_ns / 1e3);
    writeln!(table, "\nA generated token's round trip takes {microseconds:.0} µs besides the ranks' work.")?;
    Ok(table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rank_s_peak_is_set_against_the_one_rank_s() {
        let records = |rates: [f64; 2], peaks: &[f64]| {
            rates.map(|avg_ts| Record {
                avg_ts,
                peak_bytes: peaks.iter().map(|mib| mib * f64::from(1 << 20)).collect(),
                link_bytes_per_token: avg_ts,
                round_trips_per_token: 0.5,
                round_trip_ns: 1e3 * avg_ts,
            })
        };
        let table =
            table("m", &[[records([160.0, 19.0], &[55.0, 50.0]), records([100.0, 20.0], &[100.0])]]).unwrap();
        for line in [
            "| pp8192, tokens/s | 160.0 | 100.0 | **1.60** | 1.60 to 1.60 | 160 | 0.5000 |",
            "| tg64, tokens/s | 19.0 | 20.0 | **0.95** |",
            "| Peak of rank 0, MiB | 55.0 | 100.0 | **0.55** |",
            "| Peak of rank 1, MiB | 50.0 | 100.0 | **0.50** |",
            "takes 19 µs",
        ] {
            assert!(table.contains(line), "{line} in {table}");
        }
    }
}
