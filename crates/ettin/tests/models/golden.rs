//! Tiny models against transformers' logits, which `scripts/make_golden_logits.py` wrote: the dense ones,
//! and what holds for all alike.

use std::fs;

use ettin_formats::{Checkpoint, safetensors};
use ettin_testkit::{Storage, Tiny, convert_to_gguf, script, stdout_of};

use crate::expected::{Expected, assert_under, bits, committed, errors};
use crate::{folder_of, logits, scratch};

const PREFILLS: [usize; 2] = [80, 0];

fn is_plain(model: &Tiny) -> bool {
    matches!(model.storage, Storage::Bf16 | Storage::F16)
}

fn every_model() -> impl Iterator<Item = (&'static str, Tiny)> {
    Tiny::golden().into_iter().chain(Tiny::hybrids())
}

#[test]
fn folders_match_transformers() {
    for (name, model) in Tiny::golden() {
        let (folder, golden) = (folder_of(&model), Expected::golden(name));
        golden.check_exact(name, folder.path(), &PREFILLS);

        // Default arithmetic is held to whole exact rows, as the committed eighth of a row is too small a
        // sample of rounding noise. Activations in int8 cost up to 1% in each of 13 projections in a row.
        let exact = logits(folder.path(), &golden.tokens, &["--exact"]);
        assert_eq!(exact[0].len(), Tiny::VOCAB_SIZE);
        for options in [&[][..], &["--prefill", "0"]] {
            let errors = errors(&logits(folder.path(), &golden.tokens, options), &exact);
            assert_under(if is_plain(&model) { 0.02 } else { 0.05 }, &errors, &format!("{name} {options:?}"));
        }
    }
}

#[test]
fn gguf_files_match_transformers() {
    let folder = scratch();
    for (name, model) in Tiny::golden().iter().filter(|(_, model)| is_plain(model)) {
        let file = folder.path().join(format!("{name}.gguf"));
        model.write_gguf(&file);
        Expected::golden(name).check_exact(name, &file, &PREFILLS);
    }
}

#[test]
fn llama_cpp_conversions_match_transformers() {
    let plain = ["--outtype", "f32"];
    let fused = ["--outtype", "bf16", "--fuse-qkv"];
    // transformers ignores this key, and the converter copies it.
    let mut qwen3 = Tiny::qwen3();
    qwen3.config["rope_parameters"]["attn_factor"] = 0.878.into();
    let cases =
        [("llama", Tiny::llama(), &plain[..]), ("qwen2", Tiny::qwen2(), &fused), ("qwen3", qwen3, &plain)];
    let folder = scratch();
    let jobs = cases.each_ref().map(|(name, model, options)| {
        model.write_folder(&folder.path().join(name));
        (folder.path().join(name), *options)
    });
    let Some(files) = convert_to_gguf(&jobs) else { return };
    for ((name, _, options), file) in cases.iter().zip(files) {
        assert_eq!(Checkpoint::open(&file).unwrap().contains("blk.0.attn_qkv.weight"), *options == fused);
        Expected::golden(name).check_exact(name, &file, &PREFILLS);
    }
}

#[test]
fn the_committed_logits_are_what_the_script_makes() {
    let Some(mut script) = script("make_golden_logits.py") else { return };
    let (models, out) = (scratch(), scratch());
    for (name, model) in every_model() {
        model.write_folder(&models.path().join(name));
    }
    stdout_of(script.arg("--models").arg(models.path()).arg("--out").arg(out.path()));
    for (name, _) in every_model() {
        let files = [out.path(), &committed()].map(|folder| folder.join(format!("{name}.safetensors")));
        for tensor in safetensors::read(&files[0]).unwrap().iter().filter(|tensor| tensor.name != "tokens") {
            let [fresh, old] = files.each_ref().map(|file| Expected::read(file, &tensor.name));
            assert_eq!(fresh.tokens, old.tokens);
            assert_under(1e-5, &errors(&fresh.rows, &old.rows), &format!("{name}, {}", tensor.name));
        }
    }
}

#[test]
fn logits_have_the_same_bits_for_any_chunk_size_and_thread_count() {
    let tokens: Vec<u32> = (0..150).map(|index| index * 37 % 272).collect();
    for (name, model) in every_model() {
        let folder = folder_of(&model);
        let bits = |threads, chunk| {
            bits(&logits(folder.path(), &tokens, &["--prefill", "138", "-t", threads, "-ub", chunk]))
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
    Expected::golden("qwen3").check_exact("qwen3", folder.path(), &PREFILLS);
}
