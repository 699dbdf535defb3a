//! The settings of the Qwen hybrids: GDN or gated attention, then a SwiGLU or experts.

use ettin_formats::Checkpoint;
use ettin_ops::{Decay, Gating, HeadOrder, Pairing, Scoring};

use super::common_spec as common;
use crate::rope::{Rotary, Rotation};
use crate::spec::{MAX_HEADS, MAX_LAYERS, MAX_TAPS};
use crate::{
    AttentionSpec, DeltaKind, DeltaSpec, ExpertsSpec, FeedForwardSpec, LayerSpec, MixerSpec, MlpSpec,
    ModelSpec, Result, Settings,
};

const ROTATION: Rotation = Rotation::Multimodal(0.25);
/// The only one of the family without experts.
const DENSE: &str = "qwen3_5";
const FLASH_NEXT: &str = "qwen4_exp";

pub(super) fn of_config(
    architecture: &'static str,
    checkpoint: &Checkpoint,
    config: &Settings,
) -> Result<ModelSpec> {
    let (base, layer_count) = common::of_config(architecture, checkpoint, config)?;
    config.only("attention_bias", false)?;
    config.only("attn_output_gate", true)?;
    let heads =
        [config.size("num_attention_heads", MAX_HEADS)?, config.size("num_key_value_heads", MAX_HEADS)?];
    let attention = common::attention(config, heads, config.size_or("head_dim", MAX_HEADS, 256)?)?;
    let delta_keys =
        ["linear_num_key_heads", "linear_num_value_heads", "linear_key_head_dim", "linear_conv_kernel_dim"];
    let delta = DeltaSpec {
        value_width: config.size("linear_value_head_dim", MAX_HEADS)?,
        gating: match config.get::<String>("output_gate_type")?.as_deref() {
            None | Some("silu" | "swish") => Gating::Silu,
            Some("sigmoid") if architecture == FLASH_NEXT => Gating::Sigmoid,
            Some(_) => return Err(config.unsupported("output_gate_type", "silu, and sigmoid in qwen4_exp")),
        },
        ..delta(config, delta_keys, HeadOrder::Grouped)?
    };
    let feed_forward = if architecture == DENSE {
        FeedForwardSpec::Dense(common::mlp(config, "intermediate_size")?)
    } else {
        let routed = common::experts_of_config(config, "num_experts", Scoring::Softmax)?;
        with_shared(routed, common::mlp(config, "shared_expert_intermediate_size")?)
    };

    // transformers saves the full layers of Flash-Next under the last of these.
    let kinds = [("linear_attention", true), ("full_attention", false), ("indexed_attention", false)];
    let kinds = if architecture == FLASH_NEXT { &kinds[..] } else { &kinds[..2] };
    let linear = config.kinds_per_layer("layer_types", layer_count, kinds)?;
    let rotary = Rotary::of_config(config, ROTATION, attention.head_width, base.context_len)?;
    Ok(ModelSpec {
        context_len: rotary.context_len(base.context_len),
        norm_offset: 1.0,
        ropes: vec![rotary.spec(Pairing::Halves)],
        layers: layers(&linear_layers(config, linear, layer_count)?, delta, attention, feed_forward),
        draft_layers: config.count("mtp_num_hidden_layers", MAX_LAYERS)?,
        ..base
    })
}

pub(super) fn of_gguf(
    architecture: &'static str,
    checkpoint: &Checkpoint,
    keys: &Settings,
) -> Result<ModelSpec> {
    let (base, layer_count) = common::of_gguf(architecture, checkpoint, keys)?;
    common::refuse_gguf_window(keys, base.context_len)?;
    let heads =
        [keys.size("attention.head_count", MAX_HEADS)?, keys.size("attention.head_count_kv", MAX_HEADS)?];
    let attention = common::attention(keys, heads, keys.size("attention.key_length", MAX_HEADS)?)?;
    keys.only("attention.value_length", attention.head_width)?;
    let delta_keys = ["ssm.group_count", "ssm.time_step_rank", "ssm.state_size", "ssm.conv_kernel"];
    let delta = DeltaSpec {
        // No key records this.
        gating: if architecture == FLASH_NEXT { Gating::Sigmoid } else { Gating::Silu },
        ..delta(keys, delta_keys, HeadOrder::Tiled)?
    };
    keys.only("ssm.inner_size", delta.value_heads * delta.value_width)?;
    let feed_forward = if architecture == DENSE {
        FeedForwardSpec::Dense(common::mlp(keys, "feed_forward_length")?)
    } else {
        let routed = common::experts_of_gguf(keys, Scoring::Softmax)?;
        with_shared(routed, common::mlp(keys, "expert_shared_feed_forward_length")?)
    };

    let linear = keys.flags_per_layer("attention.recurrent_layers", layer_count)?;
    let rotary = Rotary::of_gguf(keys, ROTATION, attention.head_width, base.context_len)?;
    Ok(ModelSpec {
        context_len: rotary.context_len(base.context_len),
        ropes: vec![rotary.spec(Pairing::Halves)],
        layers: layers(&linear_layers(keys, linear, layer_count)?, delta, attention, feed_forward),
        ..base
    })
}

/// GDN with square states, from the keys of its key heads, value heads, head width and taps.
fn delta(
    settings: &Settings,
    [key_heads, value_heads, width, taps]: [&str; 4],
    order: HeadOrder,
) -> Result<DeltaSpec> {
    let width = settings.size(width, MAX_HEADS)?;
    let spec = DeltaSpec {
        kind: DeltaKind::Gdn,
        key_heads: settings.size(key_heads, MAX_HEADS)?,
        value_heads: settings.size(value_heads, MAX_HEADS)?,
        key_width: width,
        value_width: width,
        taps: settings.size(taps, MAX_TAPS)?,
        order,
        decay: Decay::Softplus,
        gating: Gating::Silu,
    };
    if !spec.value_heads.is_multiple_of(spec.key_heads) {
        return Err(
            settings.unexpected(value_heads, &format!("a multiple of the {} key heads", spec.key_heads))
        );
    }
    Ok(spec)
}

fn with_shared(routed: ExpertsSpec, shared: MlpSpec) -> FeedForwardSpec {
    FeedForwardSpec::Experts(ExpertsSpec { shared: Some(shared), shared_gate: true, ..routed })
}

/// Whether each layer is GDN: as `listed`, or else unless it ends an interval.
fn linear_layers(settings: &Settings, listed: Option<Vec<bool>>, count: usize) -> Result<Vec<bool>> {
    let interval = settings.size_or("full_attention_interval", MAX_LAYERS, 4)?;
    Ok(listed.unwrap_or_else(|| (1..=count).map(|number| number % interval != 0).collect()))
}

fn layers(
    linear: &[bool],
    delta: DeltaSpec,
    attention: AttentionSpec,
    feed_forward: FeedForwardSpec,
) -> Vec<LayerSpec> {
    let attention = AttentionSpec { head_norms: true, gated: true, ..attention };
    let mixer = |linear| if linear { MixerSpec::Delta(delta) } else { MixerSpec::Attention(attention) };
    linear.iter().map(|&linear| LayerSpec { mixer: mixer(linear), feed_forward }).collect()
}
