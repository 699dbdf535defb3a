//! The files of a pack: shards, their index and configs.

use std::fs;
use std::ops::Range;
use std::path::Path;

use ettin_formats::exl3::Codebook;
use ettin_formats::{Checkpoint, Dtype, Tensor, safetensors};
use ettin_model::{Blueprint, DraftFiles};
use serde_json::{Map, Value, json};

use crate::names::{Region, is_quantized, last_word, parent};
use crate::side_files::SideFiles;
use crate::work::Work;
use crate::{Error, Result};

pub const NGRAM_FILE: &str = "ngram_embedding.safetensors";
const INDEX_FILE: &str = "model.safetensors.index.json";
pub const CONFIG_FILES: [&str; 2] = ["config.json", "quantization_config.json"];

/// What was written.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    /// Of all its files.
    pub bytes: usize,
    /// Of the layers' matrices, with their padding and scales.
    pub matrix_bytes: usize,
    /// Their average rate.
    pub bits: f64,
}

/// At most what a tensor adds to a header, the index and `quantization_config.json`.
pub fn listing_bytes(name: &str) -> usize {
    4 * name.len() + 400
}

/// Each shard's name and its run of the sections, which have these `sizes`.
pub fn shards(sizes: &[usize], shard_bytes: usize) -> Vec<(String, Range<usize>)> {
    let (mut runs, mut bytes) = (Vec::<Range<usize>>::new(), 0);
    for (index, size) in sizes.iter().enumerate() {
        bytes += size;
        match runs.last_mut().filter(|_| bytes <= shard_bytes) {
            Some(run) => run.end += 1,
            None => {
                runs.push(index..index + 1);
                bytes = *size;
            }
        }
    }
    let count = runs.len();
    let name =
        |number| if count == 1 { "model".to_owned() } else { format!("model-{number:05}-of-{count:05}") };
    (1..).map(|number| name(number) + ".safetensors").zip(runs).collect()
}

pub fn write_shard(work: &Work, name: &str, tensors: &[Tensor]) -> Result<()> {
    work.save(&work.pack().join(name), |path| Ok(safetensors::write(path, tensors)?))
}

/// The file of an n-gram table whose rows have `cols` values. ExLlamaV3 reads its shards as one run of rows.
pub fn write_ngrams(work: &Work, mut tensors: Vec<Tensor>, cols: usize) -> Result<()> {
    tensors.sort_by_key(|own| (own.name.contains(".shard_"), own.name.len(), own.name.clone()));
    let shards = Vec::from_iter(tensors.iter().filter(|own| last_word(&own.name) == "trellis"));
    let metadata = shards.first().map(|first| {
        let numbers = [
            ("version", 1),
            ("K", (first.elements() / first.shape[0] - 1) * 16 / cols),
            ("row_dim", cols),
            ("rows", shards.iter().map(|shard| shard.shape[0]).sum()),
            ("shard_rows", first.shape[0]),
        ];
        let words =
            [("format", "exl3_ngram_trellis"), ("codebook", "mul1")].map(|(key, own)| (key, own.to_owned()));
        Vec::from_iter(words.into_iter().chain(numbers.map(|(key, number)| (key, number.to_string()))))
    });
    let write =
        |path: &Path| Ok(safetensors::write_described(path, &tensors, &metadata.unwrap_or_default())?);
    work.save(&work.pack().join(NGRAM_FILE), write)
}

/// Adds everything but the shards, checks the pack as a loader would, and publishes it. `described` is the
/// config's `quantization_config`, less its rates.
pub fn finish(
    work: Work,
    source: &Checkpoint,
    side_files: &SideFiles,
    mut described: Value,
    layers: usize,
) -> Result<Summary> {
    let folder = work.pack();
    side_files.copy(source, &work)?;
    let write = |name: &str, value: &Value| {
        work.save(&folder.join(name), |path| {
            fs::write(path, format!("{value:#}\n")).map_err(Error::writing(path))
        })
    };
    let mut config = source.json(CONFIG_FILES[0])?.unwrap_or_default();
    for key in ["/tie_word_embeddings", "/text_config/tie_word_embeddings"] {
        config.pointer_mut(key).into_iter().for_each(|is_tied| *is_tied = false.into());
    }
    config["tie_word_embeddings"] = false.into();
    config["quantization_config"] = described.clone();
    write(CONFIG_FILES[0], &config)?;

    let pack = Checkpoint::open(&folder)?;
    let quantized = |is_within: fn(Region) -> bool| {
        let is_own = move |own: &&Tensor| Region::of(&own.name, layers).is_some_and(is_within);
        pack.tensors().iter().filter(|own| is_quantized(parent(&own.name))).filter(is_own)
    };
    let is_layer = |region| matches!(region, Region::Layer(_));
    let bits = mean_bits(quantized(is_layer)).unwrap_or(16.0);
    described["bits"] = json!((bits * 100.0).round() / 100.0);
    described["head_bits"] = number(mean_bits(quantized(|region| region == Region::Head)).unwrap_or(16.0));
    if let Some(bits) = mean_bits(quantized(|region| region == Region::Drafter)) {
        described["mtp_bits"] = number(bits);
    }
    config["quantization_config"] = described.clone();
    write(CONFIG_FILES[0], &config)?;
    described["tensor_storage"] = storage(&pack).into();
    write(CONFIG_FILES[1], &described)?;
    if !folder.join("model.safetensors").exists() {
        let place = |own: &Tensor| {
            (own.name.clone(), own.file.file_name().unwrap_or_default().to_string_lossy().into())
        };
        let total_size: usize = pack.tensors().iter().map(|own| own.data.len()).sum();
        let places: Map<_, _> = pack.tensors().iter().map(place).collect();
        write(INDEX_FILE, &json!({"metadata": {"total_size": total_size}, "weight_map": places}))?;
    }

    let blueprint = Blueprint::new(&pack)?;
    blueprint.with_drafters(DraftFiles::within(&pack, blueprint.spec())?.as_slice())?;
    let written = pack.files().iter().cloned().chain(side_files.files.iter().map(|file| folder.join(file)));
    let written = written.chain(CONFIG_FILES.iter().chain([&INDEX_FILE]).map(|name| folder.join(name)));
    let summary = Summary {
        bytes: written.filter_map(|path| Some(path.metadata().ok()?.len() as usize)).sum(),
        matrix_bytes: quantized(is_layer).map(|own| own.data.len()).sum(),
        bits,
    };
    work.publish()?;
    Ok(summary)
}

/// The average rate of the linear layers among `tensors`, over their padded size.
pub fn mean_bits<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> Option<f64> {
    let counts = tensors.filter_map(|own| match (last_word(&own.name), &own.shape[..]) {
        ("trellis", [lines, tiles, _]) => Some((own.data.len(), 256 * lines * tiles)),
        ("weight", [_, _]) => Some((own.data.len(), own.elements())),
        _ => None,
    });
    let (bytes, weights) = counts.fold((0, 0), |sums, own| (sums.0 + own.0, sums.1 + own.1));
    (weights > 0).then(|| 8.0 * bytes as f64 / weights as f64)
}

/// ExLlamaV3 writes a whole rate as an integer.
fn number(bits: f64) -> Value {
    if bits.fract() == 0.0 { json!(bits as u64) } else { json!((bits * 100.0).round() / 100.0) }
}

/// Each module's tensors, in ExLlamaV3's words.
fn storage(pack: &Checkpoint) -> Map<String, Value> {
    let mut modules = Map::new();
    for tensor in pack.tensors() {
        let module = modules.entry(parent(&tensor.name)).or_insert_with(|| json!({}));
        let dtype = match tensor.dtype {
            Dtype::BF16 => "bfloat16".to_owned(),
            Dtype::F8_E4M3 => "float8_e4m3fn".to_owned(),
            other => other.name().replace('I', "int").replace('U', "uint").replace('F', "float"),
        };
        module["stored_tensors"][&tensor.name] =
            json!({"shape": tensor.shape, "n_bytes": tensor.data.len(), "dtype": format!("torch.{dtype}")});
        if let Some(bits) = mean_bits([tensor].into_iter().filter(|own| own.shape.len() == 3)) {
            (module["quant_format"], module["bits_per_weight"]) = ("exl3".into(), number(bits));
        }
        if let Some(codebook) = Codebook::ALL.into_iter().find(|own| own.name() == last_word(&tensor.name)) {
            module[format!("{}_multiplier", codebook.name())] = codebook.multiplier().into();
        }
    }
    modules
}
