//! What `bench` and `inspect` print.

use std::fs;

use ettin_formats::{Tensor, safetensors};
use ettin_testkit::{Tiny, stdout_of};
use serde_json::Value;

use crate::{ettin, folder_of, logits, scratch};

/// Three layers of 264,192 weights, 1,280 biases and 384 norm weights; two tables; the final norm.
const LLAMA_PARAMETERS: usize = 3 * (264_192 + 1_280 + 384) + 2 * 272 * 192 + 192;

#[test]
fn bench_writes_a_record_for_each_combination() {
    let folder = folder_of(&Tiny::llama());
    let options = ["-p", "8,0,70", "-n", "3", "-d", "0,5", "-t", "1,2", "-r", "3", "-o", "json"];
    let records: Vec<Value> =
        serde_json::from_str(&stdout_of(ettin("bench", folder.path()).args(options))).unwrap();
    let shape = |record: &Value| {
        ["n_threads", "n_depth", "n_prompt", "n_gen"].map(|key| record[key].as_u64().unwrap())
    };
    let tests = |[threads, depth]: [u64; 2]| {
        [[threads, depth, 8, 0], [threads, depth, 70, 0], [threads, depth, 0, 3]]
    };
    assert_eq!(
        records.iter().map(shape).collect::<Vec<_>>(),
        [[1, 0], [1, 5], [2, 0], [2, 5]].map(tests).concat()
    );
    for record in &records {
        let [_, _, prompt, generated] = shape(record);
        let rate = |time: &Value| (prompt + generated) as f64 * 1e9 / time.as_f64().unwrap();
        let mean = record["samples_ns"].as_array().unwrap().iter().map(rate).sum::<f64>() / 3.0;
        assert!((record["avg_ts"].as_f64().unwrap() / mean - 1.0).abs() < 1e-6, "{record}");
        assert_eq!(record["model_n_params"], LLAMA_PARAMETERS);
    }
}

#[test]
fn bench_writes_a_markdown_table() {
    let folder = folder_of(&Tiny::qwen3());
    let table = stdout_of(ettin("bench", folder.path()).args(["-p", "4", "-n", "2", "-d", "9", "-r", "1"]));
    let rows: Vec<Vec<_>> =
        table.lines().map(|line| line.trim_matches('|').split('|').map(str::trim).collect()).collect();
    assert_eq!(rows.len(), 4);
    assert_eq!(rows[0], ["model", "size", "params", "backend", "threads", "test", "t/s"]);
    assert_eq!([rows[2][5], rows[3][5]], ["pp4 @ d9", "tg2 @ d9"]);
    assert!(rows[3][0].starts_with("qwen3 16.0") && rows[3][6].ends_with(" ± 0.00"), "{table}");
}

fn inspect(model: &std::path::Path) -> Vec<String> {
    condensed(&stdout_of(&mut ettin("inspect", model)))
}

/// The lines, with each run of spaces as one.
fn condensed(output: &str) -> Vec<String> {
    output.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

fn assert_line(lines: &[String], start: &str, end: &str) {
    let found = lines.iter().any(|line| line.starts_with(start) && line.ends_with(end));
    assert!(found, "no line {start} ... {end} in\n{}", lines.join("\n"));
}

#[test]
fn inspect_reports_bits_per_weight_in_each_format() {
    let [.., (_, mxfp4), (_, exl3), (_, fp8)] = Tiny::golden();
    let lines = inspect(folder_of(&mxfp4).path());
    assert_line(&lines, "architecture", " llama");
    assert_line(&lines, "parameters", &format!("({LLAMA_PARAMETERS})"));
    assert_line(&lines, "MXFP4 44 ", " 4.25");
    assert_line(&lines, "model.layers.2.mlp.up_proj.weight", "U8 [288, 96]");
    assert_line(&inspect(folder_of(&fp8).path()), "FP8 44 ", " 8.00");
    assert_line(&inspect(folder_of(&exl3).path()), "EXL3 table 2 ", " 3.12");

    let folder = scratch();
    Tiny::qwen2().write_gguf(&folder.path().join("tiny.gguf"));
    let lines = inspect(folder.path());
    assert_line(&lines, "bits per weight", " 32.00");
    assert_line(&lines, "vocabulary", "272, tied head");
}

#[test]
fn inspect_describes_a_model_that_cannot_run() {
    let mut model = Tiny::llama();
    model.config["model_type"] = "gpt_neox".into();
    let folder = folder_of(&model);
    let refused = |cause: &str| {
        let output = ettin("inspect", folder.path()).output().unwrap();
        let [report, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(
            output.status.code() == Some(1) && error.lines().count() == 1 && error.contains(cause),
            "{error}"
        );
        condensed(&report)
    };
    let lines = refused("llama, qwen2, qwen3");
    assert_line(&lines, "architecture", " gpt_neox");
    assert_line(&lines, "parameters", &format!("({LLAMA_PARAMETERS})"));
    assert_line(&lines, "bits per weight", " 16.00");

    fs::remove_file(folder.path().join("config.json")).unwrap();
    assert_line(&refused("config.json"), "architecture", " unknown");
}

#[test]
fn an_overlay_is_listed_and_used() {
    let folder = folder_of(&Tiny::llama());
    let silence = Tensor::from_f32("model.norm.weight", &[192], &[0.0; 192]);
    safetensors::write(&folder.path().join("zz.safetensors"), &[silence]).unwrap();
    assert_line(&inspect(folder.path()), "model.norm.weight:", "zz.safetensors replaces model.safetensors");
    assert_eq!(logits(folder.path(), &[1], &[]), [[0.0; Tiny::VOCAB_SIZE]]);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let folder = folder_of(&Tiny::llama());
    for (command, options) in [("inspect", &[][..]), ("bench", &["-p", "1", "-n", "1"][..])] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut ettin = ettin(command, folder.path());
        let status = ettin.args(options).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert_eq!(status.code(), Some(0), "{command}");
    }
}

#[test]
fn hf_with_one_dash_finds_a_cached_model() {
    let (cache, commit) = (scratch(), "5".repeat(40));
    let repo = cache.path().join("models--owner--tiny");
    Tiny::qwen3().write_folder(&repo.join("snapshots").join(&commit));
    fs::create_dir(repo.join("refs")).unwrap();
    fs::write(repo.join("refs/main"), commit).unwrap();
    for spelling in [&["-hf", "owner/tiny"][..], &["-hf=owner/tiny"], &["--hf-repo", "owner/tiny"]] {
        let mut ettin = crate::program();
        ettin.env("LLAMA_CACHE", cache.path()).args(["inspect", "--offline"]).args(spelling);
        assert!(stdout_of(&mut ettin).contains("qwen3"));
    }
}

#[test]
fn logits_replace_an_earlier_output_in_the_models_folder() {
    let folder = folder_of(&Tiny::llama());
    let out = folder.path().join("logits.safetensors");
    for (tokens, rows) in [("1,2", 2), ("1,2,3", 3)] {
        stdout_of(ettin("logits", folder.path()).args(["--tokens", tokens, "--out"]).arg(&out));
        assert_eq!(safetensors::read(&out).unwrap()[0].shape, [rows, Tiny::VOCAB_SIZE]);
    }
}
