//! The settings of Llama, Qwen2 and Qwen3.

use ettin_formats::Checkpoint;
use ettin_ops::Pairing;

use super::common_spec as common;
use crate::names::{Name, attention, mlp};
use crate::rope::{Rotary, Rotation};
use crate::spec::MAX_HEADS;
use crate::{
    AttentionSpec, FeedForwardSpec, LayerSpec, MAX_CONTEXT_LEN, MixerSpec, MlpSpec, ModelSpec, Result,
    Settings, tensors,
};

pub(super) fn of_config(
    architecture: &'static str,
    checkpoint: &Checkpoint,
    config: &Settings,
) -> Result<ModelSpec> {
    let (base, layer_count) = common::of_config(architecture, checkpoint, config)?;
    let is_default_llama = architecture == "llama" && !config.has("max_position_embeddings");
    let context_len = if is_default_llama { 2048 } else { base.context_len };
    // Dual-chunk attention only stretches the context. Without it, as in transformers, the original holds.
    let dual_chunk = config.section("dual_chunk_attention_config")?;
    let context_len = dual_chunk.size_or("original_max_position_embeddings", MAX_CONTEXT_LEN, context_len)?;
    refuse_windows(config, layer_count)?;

    let query_heads = config.size("num_attention_heads", MAX_HEADS)?;
    let heads = [query_heads, config.size_or("num_key_value_heads", MAX_HEADS, query_heads)?];
    let default_width = if architecture == "qwen3" { 128 } else { base.hidden_size / query_heads };
    let attention_bias = config.get("attention_bias")?.unwrap_or(false);
    let attention = AttentionSpec {
        qkv_bias: attention_bias || architecture == "qwen2",
        output_bias: attention_bias && architecture != "qwen2",
        head_norms: architecture == "qwen3",
        ..common::attention(config, heads, config.size_or("head_dim", MAX_HEADS, default_width)?)?
    };
    let mlp = MlpSpec {
        bias: config.get("mlp_bias")?.unwrap_or(false),
        ..common::mlp(config, "intermediate_size")?
    };
    let rotary = Rotary::of_config(config, Rotation::Whole, attention.head_width, context_len)?;
    Ok(ModelSpec {
        context_len: rotary.context_len(context_len),
        ropes: vec![rotary.spec(Pairing::Halves)],
        layers: layers(attention, mlp, layer_count),
        ..base
    })
}

pub(super) fn of_gguf(
    architecture: &'static str,
    checkpoint: &Checkpoint,
    keys: &Settings,
) -> Result<ModelSpec> {
    let (base, layer_count) = common::of_gguf(architecture, checkpoint, keys)?;
    keys.only("expert_count", 0)?;
    common::refuse_gguf_window(keys, base.context_len)?;

    let has_bias = |name: Name| tensors::has_tensor(checkpoint, name.of(0), ".bias");
    let query_heads = keys.size("attention.head_count", MAX_HEADS)?;
    let heads = [query_heads, keys.size_or("attention.head_count_kv", MAX_HEADS, query_heads)?];
    let head_width = keys.size_or("attention.key_length", MAX_HEADS, base.hidden_size / query_heads)?;
    keys.only("attention.value_length", head_width)?;
    let attention = AttentionSpec {
        qkv_bias: has_bias(attention::QUERY) || has_bias(attention::QKV),
        output_bias: has_bias(attention::OUTPUT),
        head_norms: architecture == "qwen3",
        ..common::attention(keys, heads, head_width)?
    };
    let mlp = MlpSpec { bias: has_bias(mlp::DENSE[0]), ..common::mlp(keys, "feed_forward_length")? };

    // llama.cpp's converter reorders Llama's query and key rows, and leaves Qwen's.
    let pairing = if architecture == "llama" { Pairing::Adjacent } else { Pairing::Halves };
    let rotary = Rotary::of_gguf(keys, Rotation::Whole, head_width, base.context_len)?;
    let mut rope = rotary.spec(pairing);
    tensors::apply_rope_factors(checkpoint, &mut rope.frequencies)?;
    Ok(ModelSpec {
        context_len: rotary.context_len(base.context_len),
        ropes: vec![rope],
        layers: layers(attention, mlp, layer_count),
        ..base
    })
}

fn layers(attention: AttentionSpec, mlp: MlpSpec, count: usize) -> Vec<LayerSpec> {
    vec![
        LayerSpec { mixer: MixerSpec::Attention(attention), feed_forward: FeedForwardSpec::Dense(mlp) };
        count
    ]
}

/// Qwen's configs describe a window even when no layer uses it.
fn refuse_windows(config: &Settings, layer_count: usize) -> Result<()> {
    if let Some(types) = config.get::<Vec<String>>("layer_types")? {
        return match types.iter().find(|kind| *kind != "full_attention") {
            Some(kind) => {
                Err(config.error(format!("layer_types has {kind:?}, but ettin supports only full_attention")))
            }
            None => Ok(()),
        };
    }
    if config.get("max_window_layers")?.unwrap_or(28) < layer_count {
        config.only("use_sliding_window", false)?;
    }
    Ok(())
}
