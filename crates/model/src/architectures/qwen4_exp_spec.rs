//! The settings of Qwen3.8-Flash-Next: those of the other hybrids, with streams, an indexer and n-grams.

use ettin_formats::Checkpoint;
use ettin_ops::{MAX_STREAMS, PAGE_TOKENS, RECENT_TOKENS};
use serde_json::Value;

use super::{common_spec as common, qwen3_5_spec};
use crate::names::mean_index;
use crate::spec::{MAX_HEADS, MAX_TAPS, MAX_WIDTH};
use crate::{
    IndexerSpec, MixerSpec, ModelSpec, NgramHash, NgramSpec, ResidualSpec, Result, Settings, tensors,
};

const PUBLISHED_GROUP_LEN: usize = 4;

pub(super) fn of_config(
    architecture: &'static str,
    checkpoint: &Checkpoint,
    config: &Settings,
) -> Result<ModelSpec> {
    let mut spec = qwen3_5_spec::of_config(architecture, checkpoint, config)?;
    spec.residual = streams(config, "hc_count", "hc_lowrank")?;
    config.only("indexer_kv_heads", 1)?;
    add_indexers(config, &mut spec, |_| {
        let group_len = config.size("indexer_compress_ratio", PAGE_TOKENS)?;
        common::indexer(config, ["indexer_n_heads", "indexer_head_dim", "indexer_budget"], group_len)
    })?;

    let Some(layer) = ngram_layer(config, "ple_layer_ids", 1, &spec)? else { return Ok(spec) };
    let boundary_token = match config.require::<Value>("eos_token_id")? {
        Value::Array(_) => config.require::<Vec<u32>>("eos_token_id")?.first().copied(),
        _ => config.get("eos_token_id")?,
    };
    let boundary_token = boundary_token.ok_or_else(|| config.missing("eos_token_id"))?;
    let mut ngrams = NgramSpec {
        image_token: config.root().get("image_token_id")?.unwrap_or(boundary_token),
        ..ngrams(config, "ple_conv_kernel_size", layer, boundary_token)?
    };
    let width = config.size_or("ple_embed_dim", MAX_WIDTH, spec.hidden_size)?;
    if !width.is_multiple_of(ngrams.heads()) {
        return Err(
            config.unexpected("ple_embed_dim", &format!("a multiple of the {} hash heads", ngrams.heads()))
        );
    }
    ngrams.head_width = width / ngrams.heads();
    Ok(ModelSpec { ngrams: Some(ngrams), ..spec })
}

pub(super) fn of_gguf(
    architecture: &'static str,
    checkpoint: &Checkpoint,
    keys: &Settings,
) -> Result<ModelSpec> {
    let mut spec = qwen3_5_spec::of_gguf(architecture, checkpoint, keys)?;
    spec.residual = streams(keys, "hyper_connection.count", "hyper_connection.low_rank")?;
    let group_lens = keys.sizes_per_layer("attention.compress_ratios", spec.layers.len(), 0..=PAGE_TOKENS)?;
    add_indexers(keys, &mut spec, |layer| match group_lens[layer] {
        // The converter writes this if transformers has renamed the layers' type, and keeps the weights.
        0 if tensors::has_matrix(checkpoint, mean_index::KEY.of(layer)) => {
            common::indexer(keys, common::GGUF_INDEXER, PUBLISHED_GROUP_LEN)
        }
        0 => Err(keys.error(format!(
            "attention.compress_ratios is 0 for layer {layer}, which drops its indexer; convert the model \
             again from the publisher's config.json"
        ))),
        group_len => common::indexer(keys, common::GGUF_INDEXER, group_len),
    })?;

    let ple = keys.section("ple")?;
    let Some(layer) = ngram_layer(&ple, "layers", 0, &spec)? else { return Ok(spec) };
    let ngrams = ngrams(&ple, "conv_kernel", layer, ple.require("eos_token_id")?)?;
    let constants = |key, len| match ple.require::<Vec<i64>>(key)? {
        values if values.len() == len => Ok(values),
        _ => Err(ple.unexpected(key, &format!("{len} whole numbers"))),
    };
    let ngrams = NgramSpec {
        head_width: keys.size("embedding_length_per_layer_input", MAX_WIDTH / ngrams.heads())?,
        image_token: ple.get("image_token_id")?.unwrap_or(ngrams.boundary_token),
        hash: Some(NgramHash {
            multipliers: constants("layer_multipliers", ngrams.len)?,
            offsets: constants("head_offsets", ngrams.heads())?,
            sizes: constants("head_vocab_sizes", ngrams.heads())?,
        }),
        ..ngrams
    };
    Ok(ModelSpec { ngrams: Some(ngrams), ..spec })
}

fn streams(settings: &Settings, count: &str, rank: &str) -> Result<ResidualSpec> {
    Ok(ResidualSpec::Gated {
        streams: settings.size(count, MAX_STREAMS)?,
        rank: settings.size(rank, MAX_WIDTH)?,
    })
}

/// Gives each attention layer the indexer that `read` finds for it.
fn add_indexers(
    settings: &Settings,
    spec: &mut ModelSpec,
    read: impl Fn(usize) -> Result<IndexerSpec>,
) -> Result<()> {
    for (index, layer) in spec.layers.iter_mut().enumerate() {
        let MixerSpec::Attention(attention) = &mut layer.mixer else { continue };
        let (indexer, rotated) = (read(index)?, 2 * spec.ropes[attention.rope].frequencies.len());
        if rotated > indexer.head_width {
            return Err(settings
                .error(format!("the indexer's heads are narrower than the {rotated} rotated channels")));
        }
        attention.indexer = Some(indexer);
    }
    Ok(())
}

/// The layer that n-grams join, from a list that numbers the first layer `first`.
fn ngram_layer(settings: &Settings, key: &str, first: usize, spec: &ModelSpec) -> Result<Option<usize>> {
    match settings.get::<Vec<usize>>(key)?.as_deref() {
        None | Some([]) => Ok(None),
        Some([number]) if (first..first + spec.layers.len()).contains(number) => Ok(Some(number - first)),
        Some(_) => Err(settings.unsupported(key, "one of the model's layers")),
    }
}

/// All but the width and the hash.
fn ngrams(settings: &Settings, taps: &str, layer: usize, boundary_token: u32) -> Result<NgramSpec> {
    let len = settings.size("ngram_size", RECENT_TOKENS + 1)?;
    if len == 1 {
        return Err(settings.unexpected("ngram_size", "at least 2"));
    }
    Ok(NgramSpec {
        layer,
        len,
        heads_per_len: settings.size("heads_per_ngram", MAX_HEADS)?,
        head_width: 0,
        taps: settings.size(taps, MAX_TAPS)?,
        boundary_token,
        image_token: boundary_token,
        hash: None,
    })
}
