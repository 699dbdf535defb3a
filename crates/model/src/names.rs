//! Canonical weights, and their names in transformers' checkpoints and in GGUF files.

use ettin_formats::Checkpoint;

/// A module, without the suffix (`.weight`, `.bias`, `.trellis`) of its tensors.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Name {
    folder: &'static str,
    gguf: &'static str,
    layer: Option<usize>,
    /// A GGUF module that may hold this one's rows, the first of them, and all its rows.
    fusion: Option<(&'static str, usize, usize)>,
}

const fn name(folder: &'static str, gguf: &'static str) -> Name {
    Name { folder, gguf, layer: None, fusion: None }
}

pub(crate) const EMBEDDING: Name = name("model.embed_tokens", "token_embd");
pub(crate) const FINAL_NORM: Name = name("model.norm", "output_norm");
pub(crate) const HEAD: Name = name("lm_head", "output");

pub(crate) const ATTENTION_NORM: Name = name("input_layernorm", "attn_norm");
pub(crate) const QUERY: Name = name("self_attn.q_proj", "attn_q");
pub(crate) const KEY: Name = name("self_attn.k_proj", "attn_k");
pub(crate) const VALUE: Name = name("self_attn.v_proj", "attn_v");
pub(crate) const QKV: Name = name("self_attn.qkv_proj", "attn_qkv");
pub(crate) const QUERY_NORM: Name = name("self_attn.q_norm", "attn_q_norm");
pub(crate) const KEY_NORM: Name = name("self_attn.k_norm", "attn_k_norm");
pub(crate) const ATTENTION_OUTPUT: Name = name("self_attn.o_proj", "attn_output");

pub(crate) const MLP_NORM: Name = name("post_attention_layernorm", "ffn_norm");
pub(crate) const GATE: Name = name("mlp.gate_proj", "ffn_gate");
pub(crate) const UP: Name = name("mlp.up_proj", "ffn_up");
pub(crate) const DOWN: Name = name("mlp.down_proj", "ffn_down");

/// A GGUF's divisors of the rotary frequencies.
pub(crate) const ROPE_FACTORS: &str = "rope_freqs.weight";

impl Name {
    /// This module of a decoder layer.
    pub fn of(self, layer: usize) -> Self {
        Self { layer: Some(layer), ..self }
    }

    /// This module, which a GGUF may store from row `start` of the `total` rows of `whole`.
    pub fn or_part_of(self, whole: Name, start: usize, total: usize) -> Self {
        Self { fusion: Some((whole.gguf, start, total)), ..self }
    }

    /// The fused module that `checkpoint` holds in place of this one, with `start` and `total`.
    pub fn fused(self, checkpoint: &Checkpoint) -> Option<(String, usize, usize)> {
        let (gguf, start, total) = self.fusion.filter(|_| checkpoint.gguf().is_some())?;
        let module = Self { gguf, ..self }.within(checkpoint);
        checkpoint.has_matrix(&module).then_some((module, start, total))
    }

    /// The name as `checkpoint` spells it.
    pub fn within(self, checkpoint: &Checkpoint) -> String {
        let (layers, module) =
            if checkpoint.gguf().is_some() { ("blk", self.gguf) } else { ("model.layers", self.folder) };
        match self.layer {
            Some(layer) => format!("{layers}.{layer}.{module}"),
            None => module.to_owned(),
        }
    }
}
