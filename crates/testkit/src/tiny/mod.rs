//! Tiny random models, the same on every run. The committed logits in `crates/ettin/tests/golden` depend
//! on every value here: after a change, run `scripts/make_golden_logits.py` and `make_golden_images.py`, and
//! `make_golden_heads.py` and `make_golden_dflash.py` for those in `crates/engine/tests/drafting/golden`.

mod gguf;
mod hybrid;
mod tokenizer;
mod weights;

use std::fs;
use std::path::Path;

use ettin_formats::{Tensor, safetensors};
pub use hybrid::TinyDflash;
use serde_json::{Value, json};
use weights::{Module, Shape};
pub use weights::{Storage, scaled};

/// A model of a few layers, with a byte-level tokenizer and a ChatML template.
#[derive(Clone, Debug)]
pub struct Tiny {
    /// Its `config.json`, which also decides the tensors' shapes and a GGUF's metadata.
    pub config: Value,
    /// The format of its matrices in a folder.
    pub storage: Storage,
    /// Whether a layer's experts are stored as two 3-D tensors, as only Qwen's can be.
    pub stacks_experts: bool,
}

/// The keys of both objects. Where they share one, the second wins.
fn merged(mut base: Value, own: Value) -> Value {
    for (key, value) in own.as_object().into_iter().flatten() {
        base[key] = value.clone();
    }
    base
}

impl Tiny {
    /// The number of token ids: 256 bytes in order, a few merges, and three special tokens.
    pub const VOCAB_SIZE: usize = 272;
    /// The id of `<|im_end|>`, which ends a reply.
    pub const END_TOKEN: u32 = 271;
    /// The placeholder of an image, in a model with a tower.
    pub const IMAGE_TOKEN: u32 = 267;

    /// The widths are not multiples of 128, so FP8 has partial blocks and EXL3 has padding.
    fn new(storage: Storage, own: Value) -> Self {
        let config = json!({
            "vocab_size": Self::VOCAB_SIZE,
            "hidden_size": 192,
            "intermediate_size": 288,
            "num_hidden_layers": 3,
            "num_attention_heads": 6,
            "num_key_value_heads": 2,
            "max_position_embeddings": 512,
            "hidden_act": "silu",
            "rms_norm_eps": 1e-4,
            "tie_word_embeddings": false,
            "bos_token_id": Self::END_TOKEN - 2,
            "eos_token_id": Self::END_TOKEN,
        });
        Self { config: merged(config, own), storage, stacks_experts: false }
    }

    /// Llama in BF16, with Llama 3's rope scaling and a bias on every projection.
    pub fn llama() -> Self {
        let own = json!({
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "attention_bias": true,
            "mlp_bias": true,
            "rope_theta": 500.0,
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 64,
            },
        });
        Self::new(Storage::Bf16, own)
    }

    /// Qwen2 in F16, with a tied head, linear rope scaling and a sliding window that is switched off.
    pub fn qwen2() -> Self {
        let own = json!({
            "architectures": ["Qwen2ForCausalLM"],
            "model_type": "qwen2",
            "tie_word_embeddings": true,
            "use_sliding_window": false,
            "sliding_window": 16,
            "max_window_layers": 1,
            "rope_theta": 1000.0,
            "rope_scaling": {"type": "linear", "factor": 2.0},
        });
        Self::new(Storage::F16, own)
    }

    /// Qwen3 in BF16, with YaRN in the newer spelling and heads that together are wider than the residual.
    pub fn qwen3() -> Self {
        let own = json!({
            "architectures": ["Qwen3ForCausalLM"],
            "model_type": "qwen3",
            "num_attention_heads": 4,
            "head_dim": 64,
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 2000.0,
                "factor": 4.0,
                "beta_fast": 8.0,
                "original_max_position_embeddings": 128,
            },
        });
        Self::new(Storage::Bf16, own)
    }

    /// The dense models that have committed logits, by name.
    pub fn golden() -> [(&'static str, Self); 6] {
        let mut exl3 = Self { storage: Storage::Exl3, ..Self::qwen2() };
        exl3.config["tie_word_embeddings"] = false.into();
        let mut fp8 = Self { storage: Storage::Fp8, ..Self::qwen3() };
        fp8.config["rope_parameters"] = json!({"rope_type": "default", "rope_theta": 1e6});
        let mut mxfp4 = Self { storage: Storage::Mxfp4, ..Self::llama() };
        mxfp4.config["rope_scaling"] = json!({
            "rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 256,
            "truncate": false, "mscale": 2.0, "mscale_all_dim": 0.5,
        });
        [
            ("llama", Self::llama()),
            ("qwen2", Self::qwen2()),
            ("qwen3", Self::qwen3()),
            ("llama-mxfp4", mxfp4),
            ("qwen2-exl3", exl3),
            ("qwen3-fp8", fp8),
        ]
    }

    /// The tensors of the folder.
    pub fn tensors(&self) -> Vec<Tensor> {
        let dense = || self.modules().iter().flat_map(|module| module.tensors(self.storage)).collect();
        self.hybrid_tensors().unwrap_or_else(dense)
    }

    /// A temporary transformers folder, named as users name theirs.
    pub fn folder(&self) -> tempfile::TempDir {
        let folder = tempfile::TempDir::with_prefix("modèle d'essai ").expect("a temporary folder");
        self.write_folder(folder.path());
        folder
    }

    /// Writes a transformers folder, making it if need be.
    pub fn write_folder(&self, folder: &Path) {
        let mut config = self.config.clone();
        if let (None, Some(quantization)) =
            (config.get("quantization_config"), self.storage.quantization_config())
        {
            config["quantization_config"] = quantization;
        }
        fs::create_dir_all(folder).expect("a folder for the model");
        let files = [
            ("config.json", config),
            ("tokenizer.json", tokenizer::json(self)),
            ("tokenizer_config.json", tokenizer::config()),
        ];
        for (name, json) in
            files.into_iter().chain(self.preprocessor_config().map(|own| ("preprocessor_config.json", own)))
        {
            fs::write(folder.join(name), json.to_string()).expect("a written file");
        }
        safetensors::write(&folder.join("model.safetensors"), &self.tensors()).expect("written weights");
    }

    fn size(&self, key: &str) -> usize {
        self.config[key].as_u64().unwrap_or_else(|| panic!("the config has no {key}")) as usize
    }

    fn head_width(&self) -> usize {
        let derived = self.size("hidden_size") / self.size("num_attention_heads");
        self.config["head_dim"].as_u64().map_or(derived, |width| width as usize)
    }

    fn modules(&self) -> Vec<Module> {
        let (hidden, mlp, head) =
            (self.size("hidden_size"), self.size("intermediate_size"), self.head_width());
        let (query, kv) = (self.size("num_attention_heads") * head, self.size("num_key_value_heads") * head);
        let (attention_bias, mlp_bias) =
            (self.config["attention_bias"] == true, self.config["mlp_bias"] == true);
        let qkv_bias = attention_bias || self.config["model_type"] == "qwen2";
        let linear = |rows, cols, bias| Shape::Linear { rows, cols, bias };
        let mut layer = vec![
            ("input_layernorm", "attn_norm", Shape::Norm(hidden)),
            ("self_attn.q_proj", "attn_q", linear(query, hidden, qkv_bias)),
            ("self_attn.k_proj", "attn_k", linear(kv, hidden, qkv_bias)),
            ("self_attn.v_proj", "attn_v", linear(kv, hidden, qkv_bias)),
            ("self_attn.o_proj", "attn_output", linear(hidden, query, attention_bias)),
            ("post_attention_layernorm", "ffn_norm", Shape::Norm(hidden)),
            ("mlp.gate_proj", "ffn_gate", linear(mlp, hidden, mlp_bias)),
            ("mlp.up_proj", "ffn_up", linear(mlp, hidden, mlp_bias)),
            ("mlp.down_proj", "ffn_down", linear(hidden, mlp, mlp_bias)),
        ];
        if self.config["model_type"] == "qwen3" {
            layer.push(("self_attn.q_norm", "attn_q_norm", Shape::Norm(head)));
            layer.push(("self_attn.k_norm", "attn_k_norm", Shape::Norm(head)));
        }

        let vocab = self.size("vocab_size");
        let mut modules = vec![
            Module::new("model.embed_tokens", "token_embd", Shape::Table { rows: vocab, cols: hidden }),
            Module::new("model.norm", "output_norm", Shape::Norm(hidden)),
        ];
        if self.config["tie_word_embeddings"] != true {
            modules.push(Module::new("lm_head", "output", linear(vocab, hidden, false)));
        }
        for index in 0..self.size("num_hidden_layers") {
            modules.extend(layer.iter().map(|&(name, gguf_name, shape)| {
                Module::new(
                    &format!("model.layers.{index}.{name}"),
                    &format!("blk.{index}.{gguf_name}"),
                    shape,
                )
            }));
        }
        modules
    }
}
