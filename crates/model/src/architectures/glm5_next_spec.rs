//! The settings of GLM-5.3-Flash.

use ettin_formats::Checkpoint;
use ettin_ops::{Decay, Gating, HeadOrder, MAX_STREAMS, PAGE_TOKENS, Scoring};

use super::common_spec as common;
use crate::spec::{MAX_HEADS, MAX_LAYERS, MAX_TAPS, MAX_WIDTH};
use crate::{
    DeltaKind, DeltaSpec, ExpertsSpec, FeedForwardSpec, LatentSpec, LayerSpec, MixerSpec, MlpSpec, ModelSpec,
    ResidualSpec, Result, Settings, names, tensors,
};

const MAX_SINKHORN_ROUNDS: usize = 1000;
const MAX_SHARED_EXPERTS: usize = 16;
const INDEX_EPSILON: f64 = 1e-6;
const DECAY_BOUND: f32 = -5.0;

pub(super) fn of_config(
    architecture: &'static str,
    checkpoint: &Checkpoint,
    config: &Settings,
) -> Result<ModelSpec> {
    let (base, layer_count) = common::of_config(architecture, checkpoint, config)?;
    config.only("attention_bias", false)?;
    config.only("qk_rope_head_dim", 0)?;
    for key in ["mhc", "mla_use_nope", "index_kpool_compress", "index_kpool_always_select_tail"] {
        config.only(key, true)?;
    }
    // The alternative is to reuse an earlier layer's selection.
    if config.kinds_per_layer("indexer_types", layer_count, &[("full", ())])?.is_none() {
        config.only("index_topk_freq", 1)?;
        config.refuse_any(&["index_topk_pattern"])?;
    }

    let group_len = config.size("index_kpool", PAGE_TOKENS)?;
    let latent = MixerSpec::Latent(LatentSpec {
        heads: config.size("num_attention_heads", MAX_HEADS)?,
        query_rank: config.size("q_lora_rank", MAX_WIDTH)?,
        latent_width: config.size("kv_lora_rank", MAX_HEADS)?,
        head_width: config.size("qk_nope_head_dim", MAX_HEADS)?,
        value_width: config.size("v_head_dim", MAX_HEADS)?,
        indexer: common::indexer(config, ["index_n_heads", "index_head_dim", "index_topk"], group_len)?,
        index_epsilon: INDEX_EPSILON as f32,
    });
    // The publisher nests what transformers saves flat.
    let nested = config.section("linear_attn_config")?;
    let delta = if nested.is_empty() {
        let keys = ["linear_num_heads", "linear_head_dim", "linear_conv_kernel_dim", "linear_lower_bound"];
        kda(config, keys)?
    } else {
        nested.only("safe_gate", true)?;
        kda(&nested, ["num_heads", "head_dim", "short_conv_kernel_size", "gate_lower_bound"])?
    };
    let kinds = [
        ("linear_attention", delta),
        ("deepseek_sparse_attention", latent),
        ("indexed_attention", latent),
        ("full_attention", latent),
    ];
    let mixers = config.kinds_per_layer("layer_types", layer_count, &kinds)?;

    let gating = Gating::ClampedSilu(config.positive("swiglu_limit")?.unwrap_or(10.0) as f32);
    let dense = FeedForwardSpec::Dense(MlpSpec { gating, ..common::mlp(config, "intermediate_size")? });
    let routed = ExpertsSpec {
        scale: config.positive("routed_scaling_factor")?.unwrap_or(2.5) as f32,
        ..common::experts_of_config(config, "n_routed_experts", Scoring::Sigmoid)?
    };
    let sparse = experts(routed, config.size_or("n_shared_experts", MAX_SHARED_EXPERTS, 1)?, [gating; 2]);
    let feed_forwards =
        config.kinds_per_layer("mlp_layer_types", layer_count, &[("dense", dense), ("sparse", sparse)])?;
    let dense_layers = config.get("first_k_dense_replace")?.unwrap_or(3);

    let layer = |index: usize| LayerSpec {
        mixer: mixers.as_ref().map_or(if index % 4 == 3 { latent } else { delta }, |listed| listed[index]),
        feed_forward: feed_forwards
            .as_ref()
            .map_or(if index < dense_layers { dense } else { sparse }, |listed| listed[index]),
    };
    Ok(ModelSpec {
        norm_epsilon: config.positive("rms_norm_eps")?.unwrap_or(1e-5) as f32,
        residual: streams(config, ["hc_mult", "hc_sinkhorn_iters", "hc_eps"])?,
        layers: (0..layer_count).map(layer).collect(),
        draft_layers: config.count("num_nextn_predict_layers", MAX_LAYERS)?,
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
    keys.only("rope.dimension_count", 0)?;
    let index = keys.section("attention.indexer")?;
    index.only("kpool_select_tail", true)?;
    if index.flags_per_layer("types", layer_count)?.is_some_and(|own| own.contains(&false)) {
        return Err(index.unsupported("types", "an indexer in every attention layer"));
    }

    let pool_key = if index.has("block_size") && !index.has("kpool") { "block_size" } else { "kpool" };
    let latent = MixerSpec::Latent(LatentSpec {
        heads: keys.size("attention.head_count", MAX_HEADS)?,
        query_rank: keys.size("attention.q_lora_rank", MAX_WIDTH)?,
        latent_width: keys.size("attention.kv_lora_rank", MAX_HEADS)?,
        head_width: keys.size("attention.key_length_mla", MAX_HEADS)?,
        value_width: keys.size("attention.value_length_mla", MAX_HEADS)?,
        indexer: common::indexer(keys, common::GGUF_INDEXER, index.size(pool_key, PAGE_TOKENS)?)?,
        index_epsilon: keys.positive("attention.layer_norm_epsilon")?.unwrap_or(INDEX_EPSILON) as f32,
    });
    let width_key = if keys.has("ssm.state_size") && !keys.has("kda.head_dim") {
        "ssm.state_size"
    } else {
        "kda.head_dim"
    };
    let delta = kda(keys, ["attention.head_count", width_key, "ssm.conv_kernel", "kda.gate_lower_bound"])?;
    let kv_heads = keys.sizes_per_layer("attention.head_count_kv", layer_count, 0..=MAX_HEADS)?;
    // Some files give one count for all layers.
    let is_kda = |index: usize| {
        kv_heads[index] == 0 || tensors::has_tensor(checkpoint, names::kda::COMMON.decay_rates.of(index), "")
    };

    let routed_gatings = clamps(keys, "swiglu_clamp_exp", vec![Gating::Silu; layer_count])?;
    let gatings = clamps(keys, "swiglu_clamp_shexp", routed_gatings.clone())?;
    let routed = ExpertsSpec {
        normalise: keys.get("expert_weights_norm")?.unwrap_or(false),
        ..common::experts_of_gguf(keys, Scoring::Sigmoid)?
    };
    let shared = keys.size("expert_shared_count", MAX_SHARED_EXPERTS)?;
    let dense_layers = keys.count("leading_dense_block_count", MAX_LAYERS)?;

    let layer = |index: usize| {
        let feed_forward = if index < dense_layers {
            FeedForwardSpec::Dense(MlpSpec {
                gating: gatings[index],
                ..common::mlp(keys, "feed_forward_length")?
            })
        } else {
            experts(routed, shared, [routed_gatings[index], gatings[index]])
        };
        Ok(LayerSpec { mixer: if is_kda(index) { delta } else { latent }, feed_forward })
    };
    Ok(ModelSpec {
        residual: streams(&keys.section("hyper_connection")?, ["count", "sinkhorn_iterations", "epsilon"])?,
        layers: (0..layer_count).map(layer).collect::<Result<_>>()?,
        ..base
    })
}

/// KDA, from the keys of its heads, their width, its taps and the bound of its decay.
fn kda(settings: &Settings, [heads, width, taps, bound]: [&str; 4]) -> Result<MixerSpec> {
    let (heads, width) = (settings.size(heads, MAX_HEADS)?, settings.size(width, MAX_HEADS)?);
    Ok(MixerSpec::Delta(DeltaSpec {
        kind: DeltaKind::Kda,
        key_heads: heads,
        value_heads: heads,
        key_width: width,
        value_width: width,
        taps: settings.size(taps, MAX_TAPS)?,
        order: HeadOrder::Grouped,
        decay: match settings.get::<f32>(bound)? {
            None => Decay::Bounded(DECAY_BOUND),
            Some(value) if value < 0.0 && value.is_finite() => Decay::Bounded(value),
            Some(_) => return Err(settings.unexpected(bound, "a negative number")),
        },
        gating: Gating::Sigmoid,
    }))
}

/// `routed` beside `shared` experts of the same width, each kind with its activation.
fn experts(routed: ExpertsSpec, shared: usize, [gating, shared_gating]: [Gating; 2]) -> FeedForwardSpec {
    let shared = MlpSpec { width: shared * routed.width, bias: false, gating: shared_gating };
    FeedForwardSpec::Experts(ExpertsSpec { gating, shared: Some(shared), ..routed })
}

/// Each layer's activation, from its limit. A limit of 0 is none.
fn clamps(keys: &Settings, key: &str, default: Vec<Gating>) -> Result<Vec<Gating>> {
    let listed = keys.per_layer(key, default.len(), "a limit", |value| match value.as_f64()? {
        0.0 => Some(Gating::Silu),
        limit => (limit > 0.0).then_some(Gating::ClampedSilu(limit as f32)),
    })?;
    Ok(listed.unwrap_or(default))
}

fn streams(settings: &Settings, [count, rounds, epsilon]: [&str; 3]) -> Result<ResidualSpec> {
    Ok(ResidualSpec::Mixed {
        streams: settings.size_or(count, MAX_STREAMS, 4)?,
        rounds: settings.size_or(rounds, MAX_SINKHORN_ROUNDS, 20)?,
        epsilon: settings.positive(epsilon)?.unwrap_or(1e-6) as f32,
    })
}
