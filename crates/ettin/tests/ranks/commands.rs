//! `logits`, `run` and `bench`.

use std::path::Path;

use ettin_formats::Checkpoint;
use ettin_model::ModelSpec;
use ettin_testkit::{Tiny, outside, stdout_of};
use serde_json::Value;

use crate::job::{ETTIN, ettin, folder_of, mpirun};

/// The file of a prompt that passes the window and the indexer's budget, with an image, and of some generated tokens.
fn logits(ranks: usize, model: &Path, options: &[&str]) -> Vec<u8> {
    let ids =
        |range: std::ops::Range<usize>| Vec::from_iter(range.map(|at| (at * 31 % 256).to_string())).join(",");
    let (out, tokens) = (tempfile::tempdir().unwrap(), format!("{},image,{}", ids(0..20), ids(20..90)));
    let mut command = ettin(ranks, "logits", model);
    command
        .args(["--tokens", &tokens, "--prefill", "95", "-ub", "40", "--image"])
        .arg(model.join(Tiny::IMAGES[0].0));
    stdout_of(command.args(options).arg("--out").arg(out.path().join("logits")));
    std::fs::read(out.path().join("logits")).unwrap()
}

#[test]
fn logits_on_two_and_three_ranks_equal_one_rank_s_bit_for_bit() {
    for (name, tiny) in Tiny::architectures() {
        let model = folder_of(&tiny);
        let expected = logits(1, model.path(), &[]);
        assert!(expected.len() > 105 * Tiny::VOCAB_SIZE * size_of::<f32>());
        for ranks in [2, 3] {
            assert!(logits(ranks, model.path(), &[]) == expected, "{name} on {ranks}");
        }
    }
    let model = folder_of(&Tiny::glm());
    assert!(logits(2, model.path(), &["--exact"]) == logits(1, model.path(), &["--exact"]));
}

#[test]
fn so_they_do_on_the_gpu() {
    let Some(_) = outside("ETTIN_TEST_VULKAN") else { return };
    let (model, options) = (folder_of(&Tiny::glm()), ["--device", "vulkan"]);
    assert!(logits(2, model.path(), &options) == logits(1, model.path(), &options));
}

#[test]
fn run_writes_one_rank_s_reply_once() {
    let model = folder_of(&Tiny::mimo());
    let reply =
        |ranks| stdout_of(ettin(ranks, "run", model.path()).args(["-p", "Hello", "-n", "30", "--seed", "1"]));
    assert!(reply(1).len() > 10);
    assert_eq!(reply(2), reply(1));
}

#[test]
fn bench_reports_the_traffic_that_fit_assumes() {
    let model = folder_of(&Tiny::glm());
    let spec = ModelSpec::read(&Checkpoint::open(model.path()).unwrap()).unwrap();
    // Each number of threads loads the model again.
    let options = ["-t", "2", "-p", "200", "-n", "16", "-ub", "50", "-r", "2", "--no-warmup", "-o", "json"];
    let json = stdout_of(ettin(2, "bench", model.path()).args(options));
    let records: Vec<Value> = serde_json::from_str(&json).unwrap();
    assert_eq!(records.len(), 4);
    for (record, rows) in records.iter().zip([50, 1].into_iter().cycle()) {
        let (expected, number) =
            (ettin_fit::Crossing::of(&spec, 2, rows), |name: &str| record[name].as_f64().unwrap());
        let bytes = (expected.hops * expected.bytes) as f64 / rows as f64;
        assert!((number("link_bytes_per_token") / bytes - 1.0).abs() < 0.02, "{record} against {bytes}");
        assert_eq!(number("round_trips_per_token"), 1.0 / rows as f64);
        assert!(number("round_trip_ns") > 0.0 && record["peak_bytes"][1].as_u64() > Some(1 << 20));
    }
}

#[test]
fn rank_zero_says_what_is_wrong_with_another() {
    let (model, other) = (folder_of(&Tiny::qwen3()), folder_of(&Tiny::llama()));
    let cases: [(&Path, &[&str], &str); 3] = [
        (other.path(), &[], "rank 1: its model differs from that of rank 0"),
        (Path::new("/missing"), &[], "rank 1: /missing: cannot be read"),
        (model.path(), &["--memory", "0.001"], "does not fit in the ranks' memory"),
    ];
    for (second, options, expected) in cases {
        let (mut job, words) = (mpirun(), ["-n", "1", ETTIN, "run", "-p", "Hi", "-m"]);
        let output = job
            .args(words)
            .arg(model.path())
            .arg(":")
            .args(words)
            .arg(second)
            .args(options)
            .output()
            .unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && log.matches(expected).count() == 1, "{log}");
    }
}
