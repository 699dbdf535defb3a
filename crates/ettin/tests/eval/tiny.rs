//! Results and outputs, on tiny models.

use std::fs;

use ettin_formats::Checkpoint;
use ettin_testkit::{Storage, Tiny, stdout_of};
use serde_json::Value;

use crate::{Desk, number};

#[test]
fn a_model_against_itself_gives_exactly_0_and_100_percent() {
    let desk = Desk::new();
    let direct = desk.json("-m base --base base -f text -c 64 --save-base saved");
    let saved = desk.json("-m base --base saved -t 3 -ub 7");
    for report in [&direct, &saved] {
        for key in
            ["mean_kld", "max_kld", "min_kld", "mean_kld_se", "rms_delta_p", "ln_ppl_ratio", "ppl_diff"]
        {
            assert_eq!(report[key], 0.0, "{key}");
        }
        assert_eq!((number(report, "same_top"), &report["ppl"]), (1.0, &direct["base_ppl"]));
    }
    let coarse_cache = desk.json("-m base --base base -f text -c 64 -ctv q4_0");
    assert!(number(&coarse_cache, "mean_kld") > 1e-5 && coarse_cache["base_ppl"] == direct["base_ppl"]);
}

/// Each chunk must start afresh, though rings and recurrent state still hold the last one.
#[test]
fn perplexity_is_that_of_each_chunks_own_logits_in_every_architecture() {
    let desk = Desk::new();
    // No pair of these merges, so each is the token of its byte.
    let text: Vec<u8> = (0..50).map(|at| b'A' + (at * 7 % 26) as u8).collect();
    desk.write("capitals", &text);
    for (name, model) in Tiny::architectures() {
        model.write_folder(&desk.path(name));
        let mut losses = Vec::new();
        for chunk in text.chunks_exact(21) {
            let tokens = chunk.iter().map(u8::to_string).collect::<Vec<_>>().join(",");
            stdout_of(&mut desk.ettin(&format!("logits -m {name} --tokens {tokens} --out logits")));
            let file = Checkpoint::open_alone(&desk.path("logits")).unwrap();
            let logits = file.tensor("logits").unwrap().to_f32().unwrap();
            for (row, &next) in logits.chunks(Tiny::VOCAB_SIZE).zip(&chunk[1..]).skip(10) {
                let sum: f64 = row.iter().map(|&logit| f64::from(logit).exp()).sum();
                losses.push(sum.ln() - f64::from(row[usize::from(next)]));
            }
        }
        let report = desk.json(&format!("-m {name} -f capitals -c 21 -ub 8"));
        assert_eq!((number(&report, "positions"), report.get("mean_kld")), (20.0, None));
        let miss = number(&report, "ppl").ln() - losses.iter().sum::<f64>() / 20.0;
        assert!(miss.abs() < 1e-5, "{name}: {miss}");
    }
}

#[test]
fn saved_logits_stand_for_their_base() {
    let desk = Desk::new();
    let direct = desk.json("-m fp8 --base base -f text -c 32 --save-base with");
    assert!(number(&direct, "mean_kld") > 1e-5);
    desk.json("-m base -f text -c 32 --kl-divergence-base alone");
    assert!(desk.read("with") == desk.read("alone"));
    for options in ["--base with", "--base with -f text -c 32", "--kl-divergence-base with --kl-divergence"] {
        let saved = desk.json(&format!("-m fp8 {options} --chunks -1"));
        for key in ["ppl", "mean_kld", "p99_kld", "same_top", "chunks"] {
            assert_eq!(saved[key], direct[key], "{key}");
        }
        assert!((number(&saved, "base_ppl") / number(&direct, "base_ppl") - 1.0).abs() < 1e-4);
    }
    let [saved, direct] =
        ["with", "base -f text -c 32"].map(|base| desk.json(&format!("-m fp8 --chunks 2 --base {base}")));
    assert_eq!((number(&saved, "positions"), &saved["mean_kld"]), (30.0, &direct["mean_kld"]));
    assert_eq!(desk.names(), ["alone", "base", "fp8", "text", "with"]);
}

#[test]
fn a_bom_and_crlf_change_nothing() {
    let desk = Desk::new();
    let clean = String::from_utf8(desk.read("text")).unwrap();
    desk.write("windows", format!("\u{feff}{}", clean.replace('\n', "\r\n")));
    assert_eq!(
        desk.json("-m fp8 --base base -c 32 -f windows"),
        desk.json("-m fp8 --base base -c 32 -f text")
    );
}

#[test]
fn models_and_the_base_may_come_from_the_hub() {
    let (desk, commit) = (Desk::new(), "1".repeat(40));
    let repo = desk.path("hub/models--owner--name");
    Tiny::qwen3().write_folder(&repo.join("snapshots").join(&commit));
    fs::create_dir(repo.join("refs")).and_then(|()| fs::write(repo.join("refs/main"), commit)).unwrap();
    let reports = desk.json("-hf owner/name -m fp8 --base owner/name -f text -c 32");
    assert_eq!(reports[0]["mean_kld"], desk.json("-m fp8 --base base -f text -c 32")["mean_kld"]);
    assert_eq!((&reports[1]["model"], number(&reports[1], "mean_kld")), (&"owner/name".into(), 0.0));
}

#[test]
fn one_run_gives_a_table_csv_json_and_a_chart_of_several_models() {
    let desk = Desk::new();
    Tiny::qwen3().write_gguf(&desk.path("=a,b.gguf"));
    Tiny { storage: Storage::Exl3, ..Tiny::qwen3() }.write_folder(&desk.path("pack"));
    let words =
        "eval -m fp8 base -m =a,b.gguf pack --base base -f text -c 32 --out r.csv --out r.json --out r.SVG";
    let output = desk.ettin(words).output().unwrap();
    let [table, log, csv, svg] = [output.stdout, output.stderr, desk.read("r.csv"), desk.read("r.SVG")]
        .map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(log.contains("model 3 of 4, =a,b.gguf: 1 of 13 chunks, KLD") && log.contains(" s left"), "{log}");

    let reports: Vec<Value> = serde_json::from_slice(&desk.read("r.json")).unwrap();
    assert_eq!(reports[0], desk.json("-m fp8 --base base -f text -c 32"));
    let bytes: usize = Tiny::qwen3().tensors().iter().map(|tensor| tensor.data.len()).sum();
    assert_eq!((number(&reports[1], "bytes"), number(&reports[1], "bits_per_weight")), (bytes as f64, 16.0));
    for (line, report) in table.lines().skip(2).zip(&reports) {
        assert!(line.starts_with(&format!("| {} ", report["model"].as_str().unwrap())), "{table}");
        assert!(line.contains(&format!(" {:.6} ± ", number(report, "mean_kld"))), "{table}");
    }
    assert!(csv.lines().nth(3).unwrap().starts_with("\"'=a,b.gguf\",GGUF,"), "{csv}");
    assert_eq!((reports.len(), svg.matches("<circle").count()), (4, 4));
    assert_eq!([&reports[0]["format"], &reports[3]["format"]], ["safetensors", "EXL3"]);
}
