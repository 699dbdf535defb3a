//! A tiny model laid out as llama.cpp's converter lays it out.

use std::f64::consts::TAU;
use std::path::Path;

use ettin_formats::Tensor;
use ettin_formats::gguf::Writer;
use serde_json::Value;

use super::{Storage, Tiny, tokenizer};

impl Tiny {
    /// Writes a GGUF file of the model.
    pub fn write_gguf(&self, path: &Path) {
        self.gguf().write(path).expect("a written GGUF");
    }

    /// The model as a GGUF in F32, for a test to alter and write.
    ///
    /// # Panics
    /// If it is not a dense model with plain weights.
    pub fn gguf(&self) -> Writer {
        assert!(matches!(self.storage, Storage::Bf16 | Storage::F16), "only plain weights are converted");
        let architecture = self.config["model_type"].as_str().expect("a model type");
        let mut writer = Writer::default();
        writer.set("general.architecture", architecture);
        tokenizer::add_to_gguf(&mut writer);
        for (key, size) in [
            ("block_count", self.size("num_hidden_layers")),
            ("context_length", self.size("max_position_embeddings")),
            ("embedding_length", self.size("hidden_size")),
            ("feed_forward_length", self.size("intermediate_size")),
            ("attention.head_count", self.size("num_attention_heads")),
            ("attention.head_count_kv", self.size("num_key_value_heads")),
            ("attention.key_length", self.head_width()),
            ("attention.value_length", self.head_width()),
        ] {
            writer.set(format!("{architecture}.{key}"), size as u32);
        }
        let epsilon = number(&self.config["rms_norm_eps"]) as f32;
        writer.set(format!("{architecture}.attention.layer_norm_rms_epsilon"), epsilon);
        self.add_rope(&mut writer, architecture);

        for module in self.modules() {
            let is_rotated = module.gguf_name.ends_with(".attn_q") || module.gguf_name.ends_with(".attn_k");
            for tensor in module.tensors(self.storage) {
                let mut values = tensor.to_f32().expect("plain weights");
                if is_rotated && architecture == "llama" {
                    values = interleave_halves(&values, self.head_width(), values.len() / tensor.shape[0]);
                }
                let suffix = tensor.name.rsplit('.').next().unwrap_or_default();
                writer.add(Tensor::from_f32(
                    format!("{}.{suffix}", module.gguf_name),
                    &tensor.shape,
                    &values,
                ));
            }
        }
        writer
    }

    fn add_rope(&self, writer: &mut Writer, architecture: &str) {
        let rope = self.config.get("rope_parameters").unwrap_or(&self.config["rope_scaling"]);
        let theta = number(rope.get("rope_theta").unwrap_or(&self.config["rope_theta"]));
        let original_len = &rope["original_max_position_embeddings"];
        let key = |name: &str| format!("{architecture}.rope.{name}");
        writer.set(key("freq_base"), theta as f32);
        match rope.get("rope_type").unwrap_or(&rope["type"]).as_str() {
            None | Some("default") => {}
            Some("llama3") => {
                let [factor, low, high] =
                    ["factor", "low_freq_factor", "high_freq_factor"].map(|name| number(&rope[name]));
                let pairs = self.head_width() / 2;
                let divisor = |pair| {
                    let turns = number(original_len) / TAU / theta.powf(pair as f64 / pairs as f64);
                    let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                    (1.0 / (kept + (1.0 - kept) / factor)) as f32
                };
                writer.add(Tensor::from_f32(
                    "rope_freqs.weight",
                    &[pairs],
                    &(0..pairs).map(divisor).collect::<Vec<_>>(),
                ));
            }
            Some(kind) => {
                writer
                    .set(key("scaling.type"), kind)
                    .set(key("scaling.factor"), number(&rope["factor"]) as f32);
                if kind == "yarn" {
                    writer.set(key("scaling.original_context_length"), number(original_len) as u32);
                    writer.set(
                        key("scaling.yarn_beta_fast"),
                        rope["beta_fast"].as_f64().unwrap_or(32.0) as f32,
                    );
                }
            }
        }
    }
}

fn number(value: &Value) -> f64 {
    value.as_f64().expect("a number in the config")
}

/// Reorders each head's rows, so that those half a head apart become neighbours.
fn interleave_halves(values: &[f32], head_width: usize, row_len: usize) -> Vec<f32> {
    let source = |row: usize| row - row % head_width + row % head_width / 2 + row % 2 * head_width / 2;
    (0..values.len() / row_len).flat_map(|row| &values[source(row) * row_len..][..row_len]).copied().collect()
}
