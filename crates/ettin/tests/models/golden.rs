//! Tiny models against transformers' logits, which `scripts/make_golden_logits.py` wrote.

use std::fs;
use std::path::{Path, PathBuf};

use ettin_formats::safetensors;
use ettin_testkit::{Storage, Tiny, convert_to_gguf, script, stdout_of};

use crate::{folder_of, logits, scratch};

/// Position `p` keeps every eighth logit, from token `p % 8` on.
const STRIDE: usize = 8;

struct Golden {
    tokens: Vec<u32>,
    logits: Vec<f32>,
}

fn committed() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden")
}

fn relative_error(actual: impl Iterator<Item = f32>, expected: &[f32]) -> f32 {
    let error: f32 = actual.zip(expected).map(|(actual, expected)| (actual - expected).powi(2)).sum();
    (error / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

impl Golden {
    fn read(folder: &Path, name: &str) -> Self {
        let tensors = safetensors::read(&folder.join(format!("{name}.safetensors"))).unwrap();
        let [logits, tokens] = [0, 1].map(|index| tensors[index].to_f32().unwrap());
        Self { tokens: tokens.into_iter().map(|token| token as u32).collect(), logits }
    }

    /// Checks each position with `--exact`, prefilled and then token by token.
    fn check_exact(&self, label: &str, model: &Path) {
        for options in [&["--exact"][..], &["--exact", "--prefill", "0"]] {
            let rows = logits(model, &self.tokens, options);
            let expected = self.logits.chunks(Tiny::VOCAB_SIZE / STRIDE);
            let errors = rows.iter().zip(expected).enumerate().map(|(at, (row, expected))| {
                assert_eq!(row.len(), Tiny::VOCAB_SIZE);
                relative_error(row[at % STRIDE..].iter().copied().step_by(STRIDE), expected)
            });
            assert_under(1e-4, errors, &format!("{label} {options:?}"));
        }
    }
}

fn assert_under(tolerance: f32, errors: impl Iterator<Item = f32>, label: &str) {
    let mut worst = 0f32;
    for (position, error) in errors.enumerate() {
        assert!(error < tolerance, "{label}: position {position} is off by {error}");
        worst = worst.max(error);
    }
    println!("{label}: at most {worst:.1e}");
}

fn is_plain(model: &Tiny) -> bool {
    matches!(model.storage, Storage::Bf16 | Storage::F16)
}

#[test]
fn folders_match_transformers() {
    for (name, model) in Tiny::golden() {
        let (folder, golden) = (folder_of(&model), Golden::read(&committed(), name));
        golden.check_exact(name, folder.path());

        // Default arithmetic is held to whole exact rows, as the committed eighth of a row is too small a
        // sample of rounding noise. Activations in int8 cost up to 1% in each of 13 projections in a row.
        let exact = logits(folder.path(), &golden.tokens, &["--exact"]);
        for options in [&[][..], &["--prefill", "0"]] {
            let rows = logits(folder.path(), &golden.tokens, options).into_iter();
            let errors = rows.zip(&exact).map(|(row, exact)| relative_error(row.into_iter(), exact));
            assert_under(if is_plain(&model) { 0.02 } else { 0.05 }, errors, &format!("{name} {options:?}"));
        }
    }
}

#[test]
fn gguf_files_match_transformers() {
    let folder = scratch();
    for (name, model) in Tiny::golden().iter().filter(|(_, model)| is_plain(model)) {
        let file = folder.path().join(format!("{name}.gguf"));
        model.write_gguf(&file);
        Golden::read(&committed(), name).check_exact(name, &file);
    }
}

#[test]
fn llama_cpp_conversions_match_transformers() {
    let plain = ["--outtype", "f32"];
    let fused = ["--outtype", "bf16", "--fuse-qkv"];
    // transformers ignores this key, and the converter copies it.
    let mut qwen3 = Tiny::qwen3();
    qwen3.config["rope_parameters"]["attn_factor"] = 0.878.into();
    for (name, model, options) in [
        ("llama", Tiny::llama(), &plain[..]),
        ("qwen2", Tiny::qwen2(), &fused[..]),
        ("qwen3", qwen3, &plain[..]),
    ] {
        let folder = folder_of(&model);
        let file = folder.path().join("converted.gguf");
        let Some(()) = convert_to_gguf(folder.path(), &file, options) else { return };
        let is_fused = ettin_formats::Checkpoint::open(&file).unwrap().contains("blk.0.attn_qkv.weight");
        assert_eq!(is_fused, options == fused);
        Golden::read(&committed(), name).check_exact(name, &file);
    }
}

#[test]
fn the_committed_logits_are_what_the_script_makes() {
    let Some(mut script) = script("make_golden_logits.py") else { return };
    let (models, out) = (scratch(), scratch());
    for (name, model) in Tiny::golden() {
        model.write_folder(&models.path().join(name));
    }
    stdout_of(script.arg("--models").arg(models.path()).arg("--out").arg(out.path()));
    for (name, _) in Tiny::golden() {
        let (fresh, old) = (Golden::read(out.path(), name), Golden::read(&committed(), name));
        assert_eq!(fresh.tokens, old.tokens);
        assert!(relative_error(fresh.logits.into_iter(), &old.logits) < 1e-5, "{name}");
    }
}

#[test]
fn logits_have_the_same_bits_for_any_chunk_size_and_thread_count() {
    let tokens: Vec<u32> = (0..150).map(|index| index * 37 % 272).collect();
    for (name, model) in Tiny::golden() {
        let folder = folder_of(&model);
        let bits = |threads, chunk| -> Vec<u32> {
            let rows = logits(folder.path(), &tokens, &["--prefill", "140", "-t", threads, "-ub", chunk]);
            rows.concat().into_iter().map(f32::to_bits).collect()
        };
        let expected = bits("1", "512");
        for (threads, chunk) in [("2", "512"), ("1", "1"), ("3", "7"), ("2", "65")] {
            assert!(
                bits(threads, chunk) == expected,
                "{name} differs with {threads} threads and chunks of {chunk}"
            );
        }
    }
}

#[test]
fn a_config_saved_on_windows_and_logits_saved_beside_it_change_nothing() {
    let model = Tiny::qwen3();
    let folder = folder_of(&model);
    let pretty = serde_json::to_string_pretty(&model.config).unwrap();
    fs::write(folder.path().join("config.json"), format!("\u{feff}{}", pretty.replace('\n', "\r\n")))
        .unwrap();
    fs::copy(committed().join("llama.safetensors"), folder.path().join("saved.safetensors")).unwrap();
    Golden::read(&committed(), "qwen3").check_exact("qwen3", folder.path());
}
