//! Whole models on the Vulkan device, held to the CPU's tolerances.

use std::path::Path;
use std::process::Command;

use ettin_testkit::{SmolLm2, Tiny, outside, stdout_of};
use serde_json::Value;

use crate::expected::{Expected, assert_median_under, assert_under, bits, errors};
use crate::packs::{DEFAULT_TOLERANCE, PACKS, pack};
use crate::{ettin, folder_of, logits, program};

const VULKAN: [&str; 2] = ["--device", "vulkan"];

fn has_driver() -> bool {
    outside("ETTIN_TEST_VULKAN").is_some()
}

fn on_vulkan(model: &Path, tokens: &[u32], options: &[&str]) -> Vec<Vec<f32>> {
    logits(model, tokens, &[&VULKAN, options].concat())
}

/// Each position's error for each split of the phases, after a check that the size of a step changes no bit.
fn errors_by_phase(label: &str, model: &Path, golden: &Expected, chunks: &[&str]) -> [Vec<f32>; 3] {
    golden.phases().map(|prefill| {
        let run =
            |chunk| on_vulkan(model, &golden.tokens, &["--prefill", &prefill.to_string(), "-ub", chunk]);
        let whole = run("512");
        if prefill == golden.phases()[2] {
            assert!(
                chunks.iter().copied().all(|chunk| bits(&run(chunk)) == bits(&whole)),
                "{label}: chunks matter"
            );
        }
        errors(&whole, &golden.rows)
    })
}

#[test]
fn the_five_architectures_match_transformers_with_the_same_bits_for_any_chunk() {
    for (name, model) in Tiny::architectures().into_iter().filter(|_| has_driver()) {
        let (folder, golden) = (folder_of(&model), Expected::golden(name));
        for errors in errors_by_phase(name, folder.path(), &golden, &["1", "19"]) {
            assert_median_under(0.01, &errors, &format!("{name} on Vulkan"));
        }
        let exact = golden.errors(folder.path(), &["--device", "vulkan", "--exact", "--prefill", "46"]);
        assert_under(crate::expected::EXACT_TOLERANCE, &exact, &format!("{name} on Vulkan, exact"));
    }
}

#[test]
fn packs_meet_their_stated_tolerances() {
    for name in PACKS {
        let Some((pack, golden)) = pack(name).filter(|_| has_driver()) else { return };
        for errors in errors_by_phase(name, &pack, &golden, &["19"]) {
            assert_under(DEFAULT_TOLERANCE, &errors, &format!("the {name} pack on Vulkan"));
        }
    }
}

fn log_probabilities(logits: &[f32]) -> Vec<f64> {
    let largest = f64::from(logits.iter().copied().fold(f32::MIN, f32::max));
    let total: f64 = logits.iter().map(|&logit| (f64::from(logit) - largest).exp()).sum();
    logits.iter().map(|&logit| f64::from(logit) - largest - total.ln()).collect()
}

#[test]
fn smollm2_gives_the_cpu_s_distribution() {
    const TEXT: &str = "The lighthouse stood on a rock two miles from the shore, and for forty years one family kept it. \
        Each evening they climbed the stairs, trimmed the wick and polished the lens, and each morning they wrote \
        down the weather and the ships that had passed. When the lamp was made automatic in 1962, they moved inland.";
    let Some(model) = SmolLm2::M135.checkpoint().filter(|_| has_driver()) else { return };
    let chat = ettin_chat::Chat::load(&ettin_formats::Checkpoint::open(&model).unwrap()).unwrap();
    let tokens = chat.encode_text(TEXT, usize::MAX).unwrap();
    let prefill = ["--prefill", "56"];
    let (cpu, gpu) = (logits(&model, &tokens, &prefill), on_vulkan(&model, &tokens, &prefill));
    let divergence = |(cpu, gpu): (&Vec<f32>, &Vec<f32>)| {
        let pairs = log_probabilities(cpu).into_iter().zip(log_probabilities(gpu));
        pairs.map(|(expected, actual)| expected.exp() * (expected - actual)).sum::<f64>()
    };
    let all: Vec<f64> = cpu.iter().zip(&gpu).map(divergence).collect();
    for (phase, part) in [("prefilled", &all[..56]), ("generated", &all[56..])] {
        let mean = part.iter().sum::<f64>() / part.len() as f64;
        println!("mean KL divergence from the CPU, {} {phase} positions: {mean:.1e}", part.len());
        assert!(mean < 0.002, "{phase}: {mean}");
    }
}

fn log_of(command: &mut Command) -> String {
    String::from_utf8(command.output().unwrap().stderr).unwrap()
}

#[test]
fn auto_takes_no_software_driver_and_a_missing_one_is_named() {
    let folder = folder_of(&Tiny::qwen3());
    let bench = |device| {
        let mut command = ettin("bench", folder.path());
        command.args(["-p", "1", "-n", "0", "-r", "1", "--device", device]);
        command
    };
    assert!(log_of(bench("auto").env("VK_DRIVER_FILES", "/none")).contains(" on CPU, "));
    let refusal = log_of(bench("vulkan").env("VK_DRIVER_FILES", "/none"));
    assert!(
        refusal.starts_with("error: no Vulkan driver was found") && refusal.lines().count() == 1,
        "{refusal}"
    );
    if has_driver() {
        let (asked, chosen) = (log_of(&mut bench("vulkan")), log_of(&mut bench("auto")));
        assert!(asked.contains(" on Vulkan, "), "{asked}");
        assert_eq!(chosen.contains(" on CPU, "), asked.contains("llvmpipe"), "{chosen}");
    }
}

#[test]
fn doctor_reports_the_driver_the_ceilings_and_the_kernels() {
    let doctor = |device| {
        stdout_of(program().args(["doctor", "--cases", "Q4_0, D", "--working-set", "4", "--device", device]))
    };
    assert!(doctor("cpu").contains(": 1 cases agree with the reference"));
    assert!(log_of(program().args(["doctor", "--cases", "no such"])).contains("no case's name contains"));
    if has_driver() {
        let report = doctor("vulkan");
        for part in ["; Vulkan 1.", " GB/s of reads, ", "portable kernels: 1 cases agree"] {
            assert!(report.contains(part), "{report}");
        }
    }
}

fn bench_json(options: &str) -> Vec<Value> {
    let mut command = program();
    serde_json::from_str(&stdout_of(
        command.args(["bench", "-r", "1", "-o", "json"]).args(options.split(';')),
    ))
    .unwrap()
}

#[test]
fn kernels_are_timed_against_the_measured_bandwidth() {
    assert!(log_of(program().args(["bench", "--kernels"])).contains("--kernels measures a GPU"));
    if has_driver() {
        let records = bench_json("--device;vulkan;--working-set;4;--kernels;decode 1: 4096 to 8192, Q4_K");
        let [record] = &records[..] else { panic!("{records:?}") };
        let number = |key: &str| record[key].as_f64().unwrap();
        let bytes = number("bytes_per_second") * number("microseconds") / 1e6;
        assert!((bytes - 4096.0 * 8192.0 * 4.5 / 8.0).abs() < 1.0 && number("share") > 0.0, "{record}");
        assert_eq!(record["ceiling"], "bandwidth");
    }
}

#[test]
fn a_synthetic_model_runs_on_either_device_without_files() {
    for (device, backend) in [("cpu", "CPU")].into_iter().chain(has_driver().then_some(("vulkan", "Vulkan")))
    {
        let records = bench_json(&format!(
            "--synthetic;Qwen-MoE;--layers;1;--weights;q4_0;-p;0;-n;1;--device;{device}"
        ));
        assert!(
            records[0]["backends"] == backend && records[0]["avg_ts"].as_f64().unwrap() > 0.0,
            "{records:?}"
        );
        // Two tables, and 257 experts of three matrices, are nearly all of it.
        let parameters = records[0]["model_n_params"].as_f64().unwrap();
        assert!((parameters / (2048.0 * (2.0 * 248_320.0 + 257.0 * 3.0 * 512.0)) - 1.0).abs() < 0.02);
    }
    for (options, cause) in [
        ("glm --layers 46", "has only 45 layers"),
        ("glm --memory 8", "--layers and --weights make it smaller"),
        ("gpt", "one of glm"),
        ("glm --weights Q9", "exl3-4"),
    ] {
        let log = log_of(program().args(["bench", "--synthetic"]).args(options.split(' ')));
        assert!(log.contains(cause) && log.lines().count() == 1, "{log}");
    }
}
