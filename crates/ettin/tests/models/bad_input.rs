//! A bad model or argument gets one line that names the cause, and exit status 1.

use std::fs;
use std::path::Path;
use std::process::Command;

use ettin_formats::gguf::Value as Meta;
use ettin_formats::{Tensor, safetensors};
use ettin_testkit::Tiny;
use serde_json::{Value, json};

use crate::{ettin, folder_of, scratch};

#[track_caller]
fn assert_refused(command: &mut Command, words: &[&str]) {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{words:?}: {message}");
    assert!(output.stdout.is_empty() && message.starts_with("error: "), "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "expected {words:?} in {message}");
}

#[track_caller]
fn assert_model_refused(model: &Path, words: &[&str]) {
    assert_refused(ettin("bench", model).args(["-p", "1", "-n", "0"]), words);
}

#[test]
fn a_config_that_would_be_misread_is_refused() {
    let model = Tiny::qwen2();
    let folder = folder_of(&model);
    let cases: [(&str, Value, &[&str]); 24] = [
        ("model_type", json!("mamba\n2"), &["config.json", "mamba", "llama, qwen2, qwen3"]),
        ("model_type", Value::Null, &["config.json", "model_type is missing"]),
        ("hidden_act", json!("gelu"), &["hidden_act", "gelu"]),
        ("use_sliding_window", json!(true), &["use_sliding_window"]),
        ("layer_types", json!(["full_attention", "sliding_attention"]), &["sliding_attention"]),
        ("is_causal", json!(false), &["is_causal"]),
        ("partial_rotary_factor", json!(0.5), &["partial_rotary_factor"]),
        ("rope_scaling", json!({"type": "dynamic", "factor": 2}), &["rope_scaling.type", "dynamic"]),
        ("rope_scaling", json!({"rope_type": "linear"}), &["rope_scaling.factor is missing"]),
        ("rope_scaling", json!({"mrope_section": [4, 6, 6]}), &["mrope_section"]),
        ("rope_scaling", json!({"full_attention": {"rope_theta": 5}}), &["rope_scaling.full_attention"]),
        ("rope_scaling", json!("yarn"), &["rope_scaling", "an object"]),
        ("rope_theta", json!(0), &["rope_theta", "positive"]),
        ("rms_norm_eps", json!("small"), &["rms_norm_eps"]),
        ("quantization_config", json!({"quant_method": "awq"}), &["config.json", "awq"]),
        ("num_hidden_layers", json!(1u64 << 40), &["num_hidden_layers", "1024"]),
        ("num_attention_heads", json!(0), &["num_attention_heads"]),
        ("num_key_value_heads", json!(4), &["6 query heads", "4"]),
        ("head_dim", json!(33), &["33 channels"]),
        ("max_position_embeddings", json!(-1), &["max_position_embeddings"]),
        ("vocab_size", json!(4_000_000), &["model.safetensors", "embed_tokens", "[272, 192]"]),
        ("num_hidden_layers", json!(4), &["model.layers.3", "missing"]),
        ("num_hidden_layers", json!(2), &["model.safetensors", "model.layers.2", "no place"]),
        ("tie_word_embeddings", json!(false), &["lm_head.weight", "missing"]),
    ];
    for (key, value, words) in cases {
        let mut config = model.config.clone();
        config[key] = value;
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        assert_model_refused(folder.path(), words);
    }
}

#[test]
fn gguf_metadata_that_would_be_misread_is_refused() {
    let (folder, good) = (scratch(), Tiny::llama().gguf());
    let file = folder.path().join("bad.gguf");
    let cases: [(&str, Meta); 12] = [
        ("general.architecture", "rwkv7".into()),
        ("llama.expert_count", 8u32.into()),
        ("llama.attention.sliding_window", 128u32.into()),
        ("llama.attention.causal", false.into()),
        ("llama.attention.value_length", 16u32.into()),
        ("llama.attention.head_count_kv", vec![2u32, 2, 1].into()),
        ("llama.attention.layer_norm_rms_epsilon", f32::NAN.into()),
        ("llama.rope.dimension_count", 16u32.into()),
        ("llama.rope.scaling.type", "longrope".into()),
        ("llama.logit_scale", 0.5f32.into()),
        ("llama.block_count", u64::MAX.into()),
        ("prism.hadamard.version", 1u32.into()),
    ];
    for (key, value) in cases {
        good.clone().set(key, value).write(&file).unwrap();
        assert_model_refused(&file, &["bad.gguf", key.trim_end_matches(".version")]);
    }
    good.clone().add(Tensor::from_f32("blk.1.attn_sinks.weight", &[6], &[0.0; 6])).write(&file).unwrap();
    assert_model_refused(&file, &["bad.gguf", "blk.1.attn_sinks.weight"]);
}

#[test]
fn damaged_files_are_refused() {
    let model = Tiny::qwen3();
    let folder = folder_of(&model);
    let (weights, gguf) = (folder.path().join("model.safetensors"), folder.path().join("tiny.gguf"));
    let overlay = folder.path().join("zz.safetensors");
    for (name, value) in [("model.norm.weight", f32::NAN), ("model.layers.0.mlp.down_proj.bias", 1.0)] {
        safetensors::write(&overlay, &[Tensor::from_f32(name, &[192], &[value; 192])]).unwrap();
        let output = ettin("bench", folder.path()).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && message.contains(name), "{message}");
    }
    fs::remove_file(overlay).unwrap();

    fs::remove_file(folder.path().join("config.json")).unwrap();
    assert_model_refused(folder.path(), &["no config.json"]);
    model.write_gguf(&gguf);
    for file in [&weights, &gguf] {
        let (name, bytes) = (file.file_name().unwrap().to_str().unwrap(), fs::read(file).unwrap());
        fs::write(file, &bytes[..bytes.len() / 2]).unwrap();
        assert_model_refused(file, &[name, "truncated"]);
        fs::write(file, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n").unwrap();
        assert_model_refused(file, &[name, "LFS"]);
    }
    assert_model_refused(&folder.path().join("absent.gguf"), &["absent.gguf"]);
    assert_model_refused(Path::new("owner/name"), &["owner/name", "-hf"]);
}

#[test]
fn a_corrupt_weight_is_reported_and_leaves_no_output() {
    let folder = folder_of(&Tiny::golden()[3].1);
    let mut values = vec![0.01; 288 * 192];
    values[3 * 192] = f32::NAN;
    let corrupt = Tensor::from_f32("model.layers.0.mlp.up_proj.weight", &[288, 192], &values);
    let file = folder.path().join("model.safetensors");
    let mut tensors = safetensors::read(&file).unwrap();
    tensors.retain(|tensor| !tensor.name.starts_with("model.layers.0.mlp.up_proj.weight"));
    tensors.push(corrupt);
    safetensors::write(&folder.path().join("corrupt.safetensors"), &tensors).unwrap();
    fs::remove_file(file).unwrap();

    let out = scratch();
    let mut logits = ettin("logits", folder.path());
    logits.args(["--tokens", "1,2", "--out"]).arg(out.path().join("logits"));
    for command in [&mut logits, ettin("run", folder.path()).args(["-p", "Hi"])] {
        let output = command.output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        let expected = format!("error: {}: the model's logits are not finite", folder.path().display());
        assert!(output.status.code() == Some(1) && log.contains(&expected), "{log}");
    }
    assert_eq!(fs::read_dir(out.path()).unwrap().count(), 0);
}

#[test]
fn bad_arguments_are_refused_and_lose_no_file() {
    let folder = folder_of(&Tiny::llama());
    let (out, weights) = (folder.path().join("kept"), folder.path().join("model.safetensors"));
    fs::write(&out, "kept").unwrap();
    let cases: [(&[&str], &[&str]); 8] = [
        (&["--tokens", "1,272"], &["272", "vocabulary"]),
        (&["--tokens", "1,x"], &["--tokens"]),
        (&["--tokens", "1,2", "--prefill", "3"], &["--prefill"]),
        (&["--tokens", "1,2,3", "-c", "2"], &["exceeds the available context size"]),
        (&["--tokens", "1", "-c", "99999999999"], &["--ctx-size"]),
        (&["--tokens", "1", "-t", "0"], &["--threads"]),
        (&["--tokens", "1", "--device", "cuda"], &["--device", "vulkan"]),
        (&["--tokens", "1", "-hf", "a/b"], &["--model", "--hf-repo"]),
    ];
    for (options, words) in cases {
        assert_refused(ettin("logits", folder.path()).arg("--out").arg(&out).args(options), words);
    }
    assert_eq!(fs::read(&out).unwrap(), b"kept");
    for (out, cause) in [
        (&weights, "part of the model"),
        (&out.join("below"), "cannot be written"),
        (&folder.path().to_owned(), "not a regular file"),
    ] {
        assert_refused(ettin("logits", folder.path()).args(["--tokens", "1", "--out"]).arg(out), &[cause]);
    }
    assert_refused(ettin("bench", folder.path()).args(["-p", "0", "-n", "0"]), &["nothing to measure"]);
    assert_refused(ettin("bench", folder.path()).args(["-c", "100"]), &["-c 100"]);
    assert_refused(crate::program().arg("inspect"), &["--model"]);
}
