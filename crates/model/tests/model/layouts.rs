//! What settings and names mean, and what becomes of each tensor.

use ettin_formats::{Checkpoint, Tensor};
use ettin_model::{Blueprint, MixerSpec};
use ettin_testkit::{Tiny, outside};
use serde_json::json;

use crate::{Sequence, folder_of, folder_with, load, spec_of, text_config, tokens};

fn bytes_of(checkpoint: &Checkpoint, parts: &[&str]) -> usize {
    let named =
        checkpoint.tensors().iter().filter(|tensor| parts.iter().any(|part| tensor.name.contains(part)));
    named.map(|tensor| tensor.data.len()).sum()
}

#[test]
fn drafters_encoders_and_tables_are_counted_apart_from_the_resident_weights() {
    for (name, tiny) in Tiny::hybrids() {
        let folder = folder_of(&tiny);
        let checkpoint = Checkpoint::open(&folder).unwrap();
        let blueprint = Blueprint::new(&checkpoint).unwrap();
        let (bytes, next_layer) = (blueprint.bytes(), format!("layers.{}.", blueprint.spec().layers.len()));
        let apart = [bytes.drafter, bytes.vision, bytes.embedding, bytes.ngram_table];
        let expected: [&[&str]; 4] = [
            &["mtp.", &next_layer],
            &["visual.", "audio_", "speech_"],
            &["embed_tokens"],
            &["ngram_embedding"],
        ];
        assert_eq!(apart, expected.map(|parts| bytes_of(&checkpoint, parts)), "{name}");
        assert!(bytes.drafter > 0, "{name}");
        // Norms and convolutions are widened to f32.
        let stored = bytes_of(&checkpoint, &[""]) - apart.iter().sum::<usize>();
        assert!(
            (stored..stored + stored / 50).contains(&bytes.resident),
            "{name}: {bytes:?}, {stored} stored"
        );
    }
}

#[test]
fn a_model_saved_without_its_vision_tower_gives_the_same_logits() {
    let tokens = tokens(6);
    let batch = Sequence::of(&tokens).batch(0..6, |_| true);
    for whole in [Tiny::glm(), Tiny::qwen_hybrid(), Tiny::qwen_moe(), Tiny::flash_next()] {
        let text = Tiny { config: whole.text_config().clone(), ..whole.clone() };
        let tensors = whole.tensors().into_iter().filter(|tensor| !tensor.name.contains("visual."));
        let tensors: Vec<_> = tensors
            .map(|tensor| Tensor { name: tensor.name.replace("language_model.", ""), ..tensor })
            .collect();
        let (mut whole, mut text) = (load(folder_of(&whole)), load(folder_with(&text, &tensors)));
        assert_eq!(text.forward(&batch).unwrap(), whole.forward(&batch).unwrap());
    }
}

/// These small packs have widths at which an EXL3 matrix cannot be cut, and two have a drafter.
#[test]
fn packs_in_exllama_s_own_layout_load_and_run() {
    let Some(data) = outside("ETTIN_TEST_DATA") else { return };
    for (name, drafter) in [("glm5_next", "layers.2."), ("mimo_v2", "mtp."), ("qwen3_5_moe", "mtp.")] {
        let path = data.join("exl3/vectors/packs").join(name);
        let checkpoint = Checkpoint::open(&path).unwrap();
        assert_eq!(Blueprint::new(&checkpoint).unwrap().bytes().drafter, bytes_of(&checkpoint, &[drafter]));
        let mut model = load(&path);
        let logits = model.forward(&Sequence::of(&[5, 6, 7]).batch(0..3, |at| at == 2)).unwrap();
        assert!(logits.len() == 200 && logits.iter().all(|logit| logit.is_normal()), "{name}");
    }
}

#[test]
fn qwen_s_pairs_follow_the_three_axes_by_turns_until_a_section_is_spent() {
    let mut model = Tiny::qwen_hybrid();
    let config = text_config(&mut model.config);
    config["head_dim"] = 80.into();
    config["rope_parameters"]["mrope_section"] = json!([5, 3, 2]);
    assert_eq!(spec_of(&model).ropes[0].axes, [0, 1, 2, 0, 1, 2, 0, 1, 0, 0]);
}

#[test]
fn yarn_stretches_the_default_context() {
    let mut model = Tiny::qwen3();
    model.config["max_position_embeddings"] = 128.into();
    assert_eq!(spec_of(&model).context_len, 512);
}

#[test]
fn yarn_added_to_mimo_slows_the_rotated_part_of_its_full_layers_only() {
    let mut model = Tiny::mimo();
    let plain = spec_of(&model);
    model.config["rope_scaling"] =
        json!({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4096});
    let stretched = spec_of(&model);
    for layer in &stretched.layers {
        let MixerSpec::Attention(attention) = layer.mixer else { panic!("MiMo has {layer:?}") };
        let (before, after) = (&plain.ropes[attention.rope], &stretched.ropes[attention.rope]);
        let last = attention.head_width / 6 - 1;
        let slowed = [0, last].map(|pair| before.frequencies[pair] / after.frequencies[pair]);
        assert_eq!(after.frequencies.len(), last + 1);
        assert_eq!(slowed, [1.0, if attention.window.is_some() { 1.0 } else { 4.0 }]);
        assert_eq!(after.magnitude > 1.0, attention.window.is_none());
    }
}

#[test]
fn a_dual_chunk_config_keeps_its_original_context() {
    let mut model = Tiny::qwen2();
    model.config["dual_chunk_attention_config"]["original_max_position_embeddings"] = 100.into();
    assert_eq!(spec_of(&model).context_len, 100);
}
