//! The settings of MiMo-V2.6-Flash: full or window attention, then a SwiGLU or experts.

use ettin_formats::Checkpoint;
use ettin_ops::{Pairing, RopeSpec, Scoring};

use super::common_spec as common;
use crate::names::{attention, mlp};
use crate::rope::{Rotary, Rotation};
use crate::spec::{MAX_HEADS, MAX_LAYERS, MAX_REACH};
use crate::{
    AttentionSpec, ExpertsSpec, FeedForwardSpec, LayerSpec, MixerSpec, ModelSpec, QkvLayout, Result,
    Settings, tensors,
};

const ROTATION: Rotation = Rotation::Partial(0.334);

/// The layer whose experts pass the range of f16, and what ExLlamaV3 divides their up projections by.
const LOUD_LAYER: usize = 47;
const LOUD_DIVISOR: f32 = 128.0;

pub(super) fn of_config(
    architecture: &'static str,
    checkpoint: &Checkpoint,
    config: &Settings,
) -> Result<ModelSpec> {
    let (base, layer_count) = common::of_config(architecture, checkpoint, config)?;
    config.only("attention_bias", false)?;
    config.only("n_shared_experts", 0)?;
    let flags = |key| config.flags_per_layer(key, layer_count)?.ok_or_else(|| config.missing(key));
    let (windowed, sparse) = (flags("hybrid_layer_pattern")?, flags("moe_layer_freq")?);

    let layer = |index: usize| {
        let feed_forward = if sparse[index] {
            let spec = common::experts_of_config(config, "n_routed_experts", Scoring::Sigmoid)?;
            let divisor = if index == LOUD_LAYER { loud_divisor(checkpoint, spec.count)? } else { 1.0 };
            FeedForwardSpec::Experts(ExpertsSpec { scale: spec.scale * divisor, ..spec })
        } else {
            FeedForwardSpec::Dense(common::mlp(config, "intermediate_size")?)
        };
        let attention = attention_of_config(checkpoint, config, index, windowed[index])?;
        Ok(LayerSpec { mixer: MixerSpec::Attention(attention), feed_forward })
    };
    let head_width = config.size("head_dim", MAX_HEADS)?;
    config.only("swa_head_dim", head_width)?;
    let rotary = Rotary::of_config(config, ROTATION, head_width, base.context_len)?;
    Ok(ModelSpec {
        context_len: rotary.context_len(base.context_len),
        norm_epsilon: config.positive("layernorm_epsilon")?.map_or(base.norm_epsilon, |value| value as f32),
        ropes: ropes(rotary, config.positive("swa_rope_theta")?),
        layers: (0..layer_count).map(layer).collect::<Result<_>>()?,
        draft_layers: config.count("num_nextn_predict_layers", MAX_LAYERS)?,
        ..base
    })
}

fn attention_of_config(
    checkpoint: &Checkpoint,
    config: &Settings,
    layer: usize,
    windowed: bool,
) -> Result<AttentionSpec> {
    // Window layers have keys of their own, where they differ.
    let size = |key: &str| {
        let own = format!("swa_{key}");
        config.size(if windowed && config.has(&own) { &own } else { key }, MAX_HEADS)
    };
    let heads = [size("num_attention_heads")?, size("num_key_value_heads")?];
    let (head_width, value_width) = (size("head_dim")?, size("v_head_dim")?);
    let layout = if tensors::has_matrix(checkpoint, attention::QKV.of(layer)) {
        config.only("attention_projection_layout", "fused_qkv".to_owned())?;
        // Even window layers, which have more heads, are in as many shards as the full layers have.
        let shards = config.size("num_key_value_heads", MAX_HEADS)?;
        if !heads.iter().all(|count| count.is_multiple_of(shards)) {
            return Err(
                config.error(format!("the heads of layer {layer} do not divide into {shards} shards"))
            );
        }
        QkvLayout::Sharded(shards)
    } else if checkpoint.is_pack() && value_width < head_width {
        QkvLayout::PaddedValues
    } else {
        QkvLayout::Plain
    };
    let sinks_key = if windowed { "add_swa_attention_sink_bias" } else { "add_full_attention_sink_bias" };
    Ok(AttentionSpec {
        value_width,
        // A pack has folded it into the output projection.
        value_scale: value_scale(config, "attention_value_scale")?.filter(|_| !checkpoint.is_pack()),
        sinks: config.get(sinks_key)?.unwrap_or(false),
        // transformers adds one to `sliding_window_size`. The engines that write these files do not.
        window: windowed.then(|| config.size("sliding_window", MAX_REACH)).transpose()?,
        rope: windowed.into(),
        layout,
        ..common::attention(config, heads, head_width)?
    })
}

pub(super) fn of_gguf(
    architecture: &'static str,
    checkpoint: &Checkpoint,
    keys: &Settings,
) -> Result<ModelSpec> {
    let (base, layer_count) = common::of_gguf(architecture, checkpoint, keys)?;
    let pattern_key = "attention.sliding_window_pattern";
    // A single number would be a period, not a flag.
    keys.require::<Vec<serde_json::Value>>(pattern_key)?;
    let windowed = keys.flags_per_layer(pattern_key, layer_count)?.unwrap_or_default();
    let query_heads = keys.sizes_per_layer("attention.head_count", layer_count, 1..=MAX_HEADS)?;
    let kv_heads = keys.sizes_per_layer("attention.head_count_kv", layer_count, 1..=MAX_HEADS)?;
    let head_width = keys.size("attention.key_length", MAX_HEADS)?;

    // Only their tensors tell which layers have sinks and which have experts.
    let layer = |index: usize| {
        let attention = AttentionSpec {
            value_width: keys.size("attention.value_length", MAX_HEADS)?,
            value_scale: value_scale(keys, "attention.value_scale")?,
            sinks: tensors::has_tensor(checkpoint, attention::SINKS.of(index), ""),
            window: windowed[index].then(|| keys.size("attention.sliding_window", MAX_REACH)).transpose()?,
            rope: windowed[index].into(),
            ..common::attention(keys, [query_heads[index], kv_heads[index]], head_width)?
        };
        let feed_forward = if tensors::has_matrix(checkpoint, mlp::DENSE[0].of(index)) {
            FeedForwardSpec::Dense(common::mlp(keys, "feed_forward_length")?)
        } else {
            FeedForwardSpec::Experts(common::experts_of_gguf(keys, Scoring::Sigmoid)?)
        };
        Ok(LayerSpec { mixer: MixerSpec::Attention(attention), feed_forward })
    };
    let rotary = Rotary::of_gguf(keys, ROTATION, head_width, base.context_len)?;
    keys.only("rope.dimension_count_swa", rotary.width)?;
    Ok(ModelSpec {
        context_len: rotary.context_len(base.context_len),
        ropes: ropes(rotary, keys.positive("rope.freq_base_swa")?),
        layers: (0..layer_count).map(layer).collect::<Result<_>>()?,
        ..base
    })
}

fn value_scale(settings: &Settings, key: &str) -> Result<Option<f32>> {
    Ok(settings.positive(key)?.map(|scale| scale as f32))
}

/// The full layers' rotation, and the window layers'.
fn ropes(full: Rotary, window_theta: Option<f64>) -> Vec<RopeSpec> {
    [full, full.for_windows(window_theta)].map(|rotary| rotary.spec(Pairing::Halves)).into()
}

/// What the loud layer's up projections were divided by. No key records it and older packs lack it, but
/// undivided they are about as large as the gates. A few experts vote, since one may be dead.
fn loud_divisor(checkpoint: &Checkpoint, experts: usize) -> Result<f32> {
    let [gate, up, _] = mlp::EXPERTS.map(|name| name.of(LOUD_LAYER));
    let mut votes = 0;
    for expert in 0..experts.min(7) {
        let magnitude = |name| tensors::exl3_magnitude(checkpoint, name, expert);
        if let (Some(gate), Some(up)) = (magnitude(gate)?, magnitude(up)?) {
            votes += if up * LOUD_DIVISOR.sqrt() < gate { 1 } else { -1 };
        }
    }
    Ok(if votes > 0 { LOUD_DIVISOR } else { 1.0 })
}
