//! The settings of Llama, Qwen2 and Qwen3. Defaults are transformers' and llama.cpp's.

use ettin_formats::Checkpoint;
use ettin_ops::Pairing;

use super::Architecture;
use crate::rope::Rotary;
use crate::spec::{MAX_HEADS, MAX_LAYERS, MAX_VOCAB, MAX_WIDTH};
use crate::{
    AttentionSpec, LayerSpec, MAX_CONTEXT_LEN, MlpSpec, ModelSpec, Result, Settings, names, tensors,
};

pub(super) fn of_config(
    family: &'static Architecture,
    checkpoint: &Checkpoint,
    config: &Settings,
) -> Result<ModelSpec> {
    let architecture = family.model_type;
    let hidden_size = config.size("hidden_size", MAX_WIDTH)?;
    let layer_count = config.size("num_hidden_layers", MAX_LAYERS)?;
    let default_context = if architecture == "llama" { 2048 } else { 32768 };
    let context_len = config.size_or("max_position_embeddings", MAX_CONTEXT_LEN, default_context)?;
    // Dual-chunk attention only stretches the context. Without it, as in transformers, the original holds.
    let dual_chunk = config.section("dual_chunk_attention_config")?;
    let context_len = dual_chunk.size_or("original_max_position_embeddings", MAX_CONTEXT_LEN, context_len)?;

    if !matches!(config.get::<String>("hidden_act")?.as_deref(), None | Some("silu" | "swish")) {
        return Err(config.unsupported("hidden_act", "silu"));
    }
    config.only("is_causal", true)?;
    config.only("use_bidirectional_attention", false)?;
    refuse_windows(config, layer_count)?;

    let query_heads = config.size("num_attention_heads", MAX_HEADS)?;
    let default_width = if architecture == "qwen3" { 128 } else { hidden_size / query_heads };
    let attention_bias = config.get("attention_bias")?.unwrap_or(false);
    let attention = AttentionSpec {
        query_heads,
        kv_heads: config.size_or("num_key_value_heads", MAX_HEADS, query_heads)?,
        head_width: config.size_or("head_dim", MAX_HEADS, default_width)?,
        qkv_bias: attention_bias || architecture == "qwen2",
        output_bias: attention_bias && architecture != "qwen2",
        head_norms: architecture == "qwen3",
    };
    check_heads(config, &attention)?;
    let mlp = MlpSpec {
        width: config.size("intermediate_size", MAX_WIDTH)?,
        bias: config.get("mlp_bias")?.unwrap_or(false),
    };
    let rotary = Rotary::of_config(config, context_len)?;
    Ok(ModelSpec {
        architecture,
        vocab_size: config.size("vocab_size", MAX_VOCAB)?,
        hidden_size,
        context_len: rotary.context_len(context_len),
        norm_epsilon: config.positive("rms_norm_eps")?.unwrap_or(1e-6) as f32,
        // Some tied checkpoints store the head too. It is then used, as in transformers.
        tied_head: config.get("tie_word_embeddings")?.unwrap_or(false)
            && !tensors::has_matrix(checkpoint, names::HEAD),
        rope: rotary.spec(attention.head_width, Pairing::Halves),
        layers: vec![LayerSpec { attention, mlp }; layer_count],
    })
}

pub(super) fn of_gguf(
    family: &'static Architecture,
    checkpoint: &Checkpoint,
    keys: &Settings,
) -> Result<ModelSpec> {
    let architecture = family.model_type;
    let hidden_size = keys.size("embedding_length", MAX_WIDTH)?;
    let context_len = keys.size("context_length", MAX_CONTEXT_LEN)?;

    keys.only("expert_count", 0)?;
    keys.only("attention.causal", true)?;
    keys.only("hidden_activation", "silu".to_owned())?;
    for key in [
        "attention.max_alibi_bias",
        "attention.clamp_kqv",
        "attn_logit_softcapping",
        "final_logit_softcapping",
    ] {
        keys.only(key, 0.0)?;
    }
    keys.refuse_any(&["attention.scale", "embedding_scale", "residual_scale", "logit_scale"])?;
    if keys.get::<usize>("attention.sliding_window")?.is_some_and(|window| (1..context_len).contains(&window))
    {
        return Err(keys.unsupported("attention.sliding_window", "full attention"));
    }

    let has_bias = |name: names::Name| tensors::has_bias(checkpoint, name.of(0));
    let query_heads = keys.size("attention.head_count", MAX_HEADS)?;
    let attention = AttentionSpec {
        query_heads,
        kv_heads: keys.size_or("attention.head_count_kv", MAX_HEADS, query_heads)?,
        head_width: keys.size_or("attention.key_length", MAX_HEADS, hidden_size / query_heads)?,
        qkv_bias: has_bias(names::QUERY) || has_bias(names::QKV),
        output_bias: has_bias(names::ATTENTION_OUTPUT),
        head_norms: architecture == "qwen3",
    };
    check_heads(keys, &attention)?;
    keys.only("attention.value_length", attention.head_width)?;
    let mlp = MlpSpec { width: keys.size("feed_forward_length", MAX_WIDTH)?, bias: has_bias(names::GATE) };

    // llama.cpp's converter reorders Llama's query and key rows, and leaves Qwen's.
    let pairing = if architecture == "llama" { Pairing::Adjacent } else { Pairing::Halves };
    let rotary = Rotary::of_gguf(keys, attention.head_width, context_len)?;
    let mut rope = rotary.spec(attention.head_width, pairing);
    tensors::apply_rope_factors(checkpoint, &mut rope.frequencies)?;
    Ok(ModelSpec {
        architecture,
        vocab_size: tensors::gguf_vocab_size(checkpoint)?,
        hidden_size,
        context_len: rotary.context_len(context_len),
        norm_epsilon: keys.require_positive("attention.layer_norm_rms_epsilon")? as f32,
        tied_head: !tensors::has_matrix(checkpoint, names::HEAD),
        rope,
        layers: vec![LayerSpec { attention, mlp }; keys.size("block_count", MAX_LAYERS)?],
    })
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

fn check_heads(settings: &Settings, attention: &AttentionSpec) -> Result<()> {
    let AttentionSpec { query_heads, kv_heads, head_width, .. } = *attention;
    if !query_heads.is_multiple_of(kv_heads) {
        return Err(settings
            .error(format!("{query_heads} query heads cannot share {kv_heads} key and value heads evenly")));
    }
    if !head_width.is_multiple_of(2) {
        return Err(settings.error(format!("heads of {head_width} channels cannot be rotated in pairs")));
    }
    Ok(())
}
