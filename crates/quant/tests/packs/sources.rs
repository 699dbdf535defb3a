//! Turns a pack that ExLlamaV3 wrote back into a checkpoint, as its publisher would store it.

use std::collections::BTreeMap;
use std::fs;

use ettin_formats::{Checkpoint, Dtype, Tensor, safetensors};
use ettin_model::{MixerSpec, ModelSpec};
use half::bf16;
use tempfile::TempDir;

/// Each tensor's shape and values.
type Arrays = BTreeMap<String, (Vec<usize>, Vec<f32>)>;

/// A layer's inputs, if they may be fewer than it stores.
fn true_inputs(spec: &ModelSpec, module: &str) -> Option<usize> {
    let layer: usize = module.strip_suffix(".self_attn.o_proj")?.rsplit('.').next()?.parse().ok()?;
    match spec.layers[layer.min(spec.layers.len() - 1)].mixer {
        MixerSpec::Attention(own) => Some(own.query_heads * own.value_width),
        MixerSpec::Latent(own) => Some(own.heads * own.value_width),
        MixerSpec::Delta(_) => None,
    }
}

/// A layer less its padding. Padded outputs have scales of zero.
fn unpadded(pack: &Checkpoint, module: &str, cols: Option<usize>) -> (Vec<usize>, Vec<f32>) {
    let scales = |end| pack.tensor(&format!("{module}.{end}")).unwrap().to_f32().unwrap();
    let [outputs, inputs] = ["svh", "suh"].map(scales);
    let values = pack.matrix(module, outputs.len(), inputs.len()).unwrap().to_f32();
    let cols = cols.unwrap_or(inputs.len());
    let kept = values.chunks(inputs.len()).zip(outputs).filter(|(_, scale)| *scale != 0.0);
    let kept = Vec::from_iter(kept.flat_map(|(row, _)| &row[..cols]).copied());
    (vec![kept.len() / cols, cols], kept)
}

fn decoded(pack: &Checkpoint, spec: &ModelSpec) -> (Arrays, Vec<Tensor>) {
    let (mut arrays, mut kept) = (Arrays::new(), Vec::new());
    for tensor in pack.tensors() {
        let (module, end) = tensor.name.rsplit_once('.').unwrap();
        let array = match end {
            "suh" | "svh" | "mcg" | "mul1" | "signs" | "head_bias" => continue,
            "A_log" | "dt_bias" | "head_offsets" | "head_vocab_sizes" | "layer_multipliers" => {
                let name = tensor
                    .name
                    .replace("ngram_embedding.head_", "ngram_heads_")
                    .replace("ngram_embedding.", "");
                kept.push(Tensor { name, ..tensor.clone() });
                continue;
            }
            "trellis" if module.contains(".shard_") => {
                let (name, number) = module.rsplit_once(".shard_").unwrap();
                let (ngrams, rows) = (spec.ngrams.as_ref().unwrap(), tensor.shape[0]);
                let table = pack.ngram_table(name, ngrams.heads(), ngrams.head_width).unwrap();
                let offsets = pack.integers(&format!("{name}.head_offsets"), ngrams.heads()).unwrap();
                let mut values = vec![0.0; rows * table.cols()];
                for (out, row) in
                    values.chunks_mut(table.cols()).zip(number.parse::<usize>().unwrap() * rows..)
                {
                    table.decode_row(row, offsets.partition_point(|&first| first as usize <= row) - 1, out);
                }
                (vec![rows, table.cols()], values)
            }
            "trellis" if module.ends_with("embed_tokens") => {
                let [rows, cols] = [spec.vocab_size, spec.hidden_size];
                (vec![rows, cols], pack.matrix(module, rows, cols).unwrap().to_f32())
            }
            "trellis" => unpadded(pack, module, true_inputs(spec, module)),
            _ => (tensor.shape.clone(), tensor.to_f32().unwrap()),
        };
        arrays.insert(tensor.name.replace(".trellis", ".weight"), array);
    }
    (arrays, kept)
}

/// How the names that end with `end` start.
fn owners(arrays: &Arrays, end: &str) -> Vec<String> {
    arrays.keys().filter_map(|name| Some(name.strip_suffix(end)?.to_owned())).collect()
}

fn undo_glm(arrays: &mut Arrays) {
    for (joined, end) in [("qkv_proj.weight", "proj.weight"), ("conv1d.weight", "conv1d.weight")] {
        for owner in owners(arrays, joined) {
            let (mut shape, values) = arrays.remove(&format!("{owner}{joined}")).unwrap();
            shape[0] /= 3;
            for (part, values) in ["q", "k", "v"].iter().zip(values.chunks(values.len() / 3)) {
                arrays.insert(format!("{owner}{part}_{end}"), (shape.clone(), values.to_vec()));
            }
        }
    }
}

fn undo_mimo(arrays: &mut Arrays, config: &serde_json::Value) {
    let shards = config["num_key_value_heads"].as_u64().unwrap() as usize;
    for owner in owners(arrays, "q_proj.weight") {
        let parts = ["q", "k", "v"].map(|part| arrays.remove(&format!("{owner}{part}_proj.weight")).unwrap());
        let runs = (0..shards)
            .flat_map(|shard| parts.iter().map(move |(_, own)| own.chunks(own.len() / shards).nth(shard)));
        let shape = vec![parts.iter().map(|(shape, _)| shape[0]).sum(), parts[0].0[1]];
        arrays
            .insert(format!("{owner}qkv_proj.weight"), (shape, runs.flatten().flatten().copied().collect()));
    }
    for (name, (_, values)) in arrays {
        let factor = match name {
            _ if name.contains("o_proj") => config["attention_value_scale"].as_f64().unwrap().recip() as f32,
            _ if name.contains(".47.mlp.experts") && name.contains("up_proj") => 128.0,
            _ => 1.0,
        };
        values.iter_mut().for_each(|value| *value *= factor);
    }
}

fn undo_qwen(arrays: &mut Arrays) {
    for owner in owners(arrays, "0.up_proj.weight") {
        let count = (0..)
            .take_while(|expert| arrays.contains_key(&format!("{owner}{expert}.up_proj.weight")))
            .count();
        for (name, parts) in [("gate_up_proj", &["gate_proj", "up_proj"][..]), ("down_proj", &["down_proj"])]
        {
            let names =
                (0..count).flat_map(|expert| parts.iter().map(move |part| format!("{expert}.{part}.weight")));
            let (shapes, values): (Vec<_>, Vec<_>) =
                names.map(|end| arrays.remove(&(owner.clone() + &end)).unwrap()).unzip();
            arrays.insert(
                owner.clone() + name,
                (vec![count, parts.len() * shapes[0][0], shapes[0][1]], values.concat()),
            );
        }
    }
}

pub fn source_of(pack: &Checkpoint) -> TempDir {
    let (spec, mut config) = (ModelSpec::read(pack).unwrap(), pack.json("config.json").unwrap().unwrap());
    let (mut arrays, mut tensors) = decoded(pack, &spec);
    match spec.architecture {
        "glm5_next" => undo_glm(&mut arrays),
        "mimo_v2" => undo_mimo(&mut arrays, &config),
        _ => undo_qwen(&mut arrays),
    }
    tensors.extend(arrays.into_iter().map(|(name, (shape, values))| {
        let bytes = values.into_iter().flat_map(|value| bf16::from_f32(value).to_le_bytes());
        Tensor::new(name, Dtype::BF16, &shape, Vec::from_iter(bytes))
    }));
    let folder = TempDir::new().unwrap();
    config.as_object_mut().unwrap().remove("quantization_config");
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    safetensors::write(&folder.path().join("model.safetensors"), &tensors).unwrap();
    folder
}
