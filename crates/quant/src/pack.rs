//! The files of a pack: shards, their index, configs and what is copied from the source.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};

use ettin_formats::exl3::Codebook;
use ettin_formats::{Checkpoint, Dtype, Tensor, safetensors};
use ettin_model::{Blueprint, DraftFiles};
use serde_json::{Map, Value, json};

use crate::names::{Region, last_word, parent};
use crate::work::Work;
use crate::{Error, Result};

pub const NGRAM_FILE: &str = "ngram_embedding.safetensors";
const INDEX_FILE: &str = "model.safetensors.index.json";
const CONFIG_FILES: [&str; 2] = ["config.json", "quantization_config.json"];
/// Folders of a model's own that are copied whole.
const COMPANIONS: [&str; 3] = ["drafter", "dflash", "vision"];
const WEIGHT_EXTENSIONS: [&str; 8] = ["safetensors", "gguf", "bin", "pt", "pth", "onnx", "h5", "partial"];

/// What was written.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    /// Of all its files.
    pub bytes: usize,
    /// Of the layers' quantized matrices, with their padding and scales.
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

/// The files of `source` that a pack copies, from its folder, and their size with the config's.
pub fn side_files(source: &Checkpoint) -> Result<(Vec<PathBuf>, usize)> {
    let (root, mut files) = (source.folder().unwrap_or(source.path()), Vec::new());
    // The config is written again with indents, and its quantization settings twice.
    let mut bytes = 4096 + 3 * format!("{:#}", source.json(CONFIG_FILES[0])?.unwrap_or_default()).len();
    for folder in [""].into_iter().chain(COMPANIONS).filter(|folder| root.join(folder).is_dir()) {
        for entry in root.join(folder).read_dir().map_err(Error::reading(root))? {
            let name = entry.map_err(Error::reading(root))?.file_name();
            let (file, text) = (Path::new(folder).join(&name), name.to_string_lossy().to_lowercase());
            let is_replaced = WEIGHT_EXTENSIONS.contains(&last_word(&text))
                || CONFIG_FILES.contains(&text.as_str())
                || text.ends_with(".index.json");
            let is_wanted = !(text.starts_with('.') || folder.is_empty() && is_replaced);
            if let Some(metadata) = root.join(&file).metadata().ok().filter(|own| is_wanted && own.is_file())
            {
                bytes += metadata.len() as usize;
                files.push(file);
            }
        }
    }
    Ok((files, bytes))
}

/// Adds everything but the shards, checks the pack as a loader would, and publishes it. `described` is the
/// config's `quantization_config`, less its rates, and `files` are among [`side_files`].
pub fn finish(
    work: Work,
    source: &Checkpoint,
    files: &[PathBuf],
    mut described: Value,
    layers: usize,
) -> Result<Summary> {
    let (folder, root) = (work.pack(), source.folder().unwrap_or(source.path()));
    for file in files {
        let (from, to) = (root.join(file), folder.join(file));
        let mut reader = File::open(&from).map_err(Error::reading(&from))?;
        fs::create_dir_all(to.parent().unwrap_or(&folder)).map_err(Error::writing(&to))?;
        work.save(&to, |path| {
            File::create(path)
                .and_then(|mut file| std::io::copy(&mut reader, &mut file))
                .map(drop)
                .map_err(Error::writing(&to))
        })?;
    }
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
        pack.tensors()
            .iter()
            .filter(|own| pack.contains(&format!("{}.trellis", parent(&own.name))))
            .filter(is_own)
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
    let written = pack.files().iter().cloned().chain(files.iter().map(|file| folder.join(file)));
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
    let trellises = tensors.filter(|own| last_word(&own.name) == "trellis" && own.shape.len() == 3);
    let (words, tiles) = trellises
        .fold((0, 0), |(words, tiles), own| (words + own.elements(), tiles + own.shape[0] * own.shape[1]));
    (tiles > 0).then(|| words as f64 / (16 * tiles) as f64)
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
        if let Some(bits) = mean_bits([tensor].into_iter()) {
            (module["quant_format"], module["bits_per_weight"]) = ("exl3".into(), number(bits));
        }
        if let Some(codebook) = Codebook::ALL.into_iter().find(|own| own.name() == last_word(&tensor.name)) {
            module[format!("{}_multiplier", codebook.name())] = codebook.multiplier().into();
        }
    }
    modules
}
