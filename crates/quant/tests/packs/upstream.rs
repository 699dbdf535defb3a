//! Packs of the checkpoints behind ExLlamaV3's packs.

use std::collections::{BTreeMap, BTreeSet};

use ettin_formats::exl3::Codebook;
use ettin_formats::{Checkpoint, safetensors};
use ettin_model::ModelSpec;
use ettin_quant::{Budget, Settings};
use ettin_testkit::{outside, script, stdout_of};

use crate::sources::source_of;
use crate::{logits, median_error, quantized, relative_error, settings};

fn theirs(name: &str) -> Option<Checkpoint> {
    Some(Checkpoint::open(outside("ETTIN_TEST_DATA")?.join("exl3/vectors").join(name)).unwrap())
}

/// Each tensor's name, type and shape. Unless `with_rates`, it lacks the extent that holds one.
fn listing(pack: &Checkpoint, with_rates: bool) -> BTreeSet<String> {
    let line = |tensor: &ettin_formats::Tensor| {
        let rank = tensor.shape.len() - usize::from(!with_rates && tensor.name.ends_with(".trellis"));
        format!("{} {} {:?}", tensor.name, tensor.dtype, &tensor.shape[..rank])
    };
    pack.tensors().iter().map(line).collect()
}

fn assert_same_listing(ours: &Checkpoint, theirs: &Checkpoint, with_rates: bool) {
    let [ours, theirs] = [ours, theirs].map(|pack| listing(pack, with_rates));
    let (extra, missing) =
        (Vec::from_iter(ours.difference(&theirs)), Vec::from_iter(theirs.difference(&ours)));
    assert!(extra.is_empty() && missing.is_empty(), "only ours: {extra:#?}\nonly theirs: {missing:#?}");
}

/// The settings that pin every rate of `pack`, and its codebook.
fn settings_of(pack: &Checkpoint) -> Settings {
    let (layers, mut pins) = (ModelSpec::read(pack).unwrap().layers.len(), BTreeMap::new());
    for tensor in pack.tensors() {
        let Some(module) = tensor.name.strip_suffix(".trellis") else { continue };
        let part = match module.split_once("layers.").and_then(|(_, rest)| rest.split_once('.')) {
            Some((layer, words)) => {
                let words =
                    Vec::from_iter(words.split('.').filter(|word| word.parse::<usize>().is_err())).join(".");
                let is_drafter = module.contains("mtp.") || layer.parse() == Ok(layers);
                if is_drafter { format!("drafter.{words}") } else { format!("{words}:{layer}") }
            }
            None => module.rsplit('.').next().unwrap().to_owned(),
        };
        pins.insert(part, (tensor.shape[tensor.shape.len() - 1] / 8) as f32 / 2.0);
    }
    let recipe: String = pins.iter().map(|(part, bits)| format!("\"{part}\" = {bits}\n")).collect();
    Settings { codebook: codebook_of(pack), ..settings(&recipe) }
}

fn codebook_of(pack: &Checkpoint) -> Codebook {
    if pack.contains("lm_head.mcg") { Codebook::Mcg } else { Codebook::Mul1 }
}

#[test]
fn packs_have_the_names_types_and_shapes_of_exllamav3s() {
    for name in ["glm5_next", "mimo_v2", "qwen3_5_moe"] {
        let Some(theirs) = theirs(&format!("packs/{name}")) else { return };
        let shard_bytes = if theirs.files().len() > 1 { 100_000 } else { usize::MAX };
        let folder = quantized(source_of(&theirs).path(), Settings { shard_bytes, ..settings_of(&theirs) });
        let ours = Checkpoint::open(folder.path()).unwrap();
        assert_same_listing(&ours, &theirs, true);

        let [own, expected] =
            [&ours, &theirs].map(|pack| pack.json("quantization_config.json").unwrap().unwrap());
        for key in ["quant_method", "version", "head_bits", "codebook"] {
            assert_eq!(own[key], expected[key], "{name}: {key}");
        }
        let layers = expected["tensor_storage"].as_object().unwrap().iter();
        for (module, stored) in layers.filter(|(_, stored)| stored["quant_format"] == "exl3") {
            assert_eq!(own["tensor_storage"][module], *stored, "{module}");
        }
        let index = ours.json("model.safetensors.index.json").unwrap();
        let indexed = index.map(|index| index["weight_map"].as_object().unwrap().len());
        assert_eq!(indexed, (theirs.files().len() > 1).then_some(ours.tensors().len()));
        if ours.files().len() == 1 {
            assert_numpy_reads(&ours);
        }
    }
}

fn assert_numpy_reads(pack: &Checkpoint) {
    let (Some(mut decoder), out) = (script("decode_pack.py"), pack.path().join("decoded.st")) else { return };
    stdout_of(decoder.arg(pack.path()).arg(&out));
    let decoded = safetensors::read(&out).unwrap();
    assert_eq!(decoded.len(), pack.tensors().iter().filter(|own| own.name.ends_with(".trellis")).count());
    for tensor in decoded {
        let ours = pack.matrix(&tensor.name, tensor.shape[0], tensor.shape[1]).unwrap().to_f32();
        assert!(relative_error(&ours, &tensor.to_f32().unwrap()) < 1e-5, "{}", tensor.name);
    }
}

/// The expected logits are transformers', on ExLlamaV3's weights, which the source holds as BF16.
fn assert_near_golden(name: &str, recipe: &str, is_measured: bool) {
    let Some(theirs) = theirs(&format!("models/{name}")) else { return };
    let wishes = Settings {
        budget: is_measured.then_some(Budget::Bits(7.0)),
        codebook: codebook_of(&theirs),
        ..settings(recipe)
    };
    let folder = quantized(source_of(&theirs).path(), wishes);
    if is_measured {
        let ours = Checkpoint::open(folder.path()).unwrap();
        assert_same_listing(&ours, &theirs, false);
        let mut indexers =
            ours.tensors().iter().filter(|own| own.name.contains("indexer") && own.shape.len() == 3);
        assert!(indexers.all(|own| own.shape[2] == 6 * 16));
    }
    let golden = Checkpoint::open_alone(&theirs.path().with_extension("golden.safetensors")).unwrap();
    let tokens = Vec::from_iter(golden.integers("input_ids", 99).unwrap().into_iter().map(|id| id as u32));
    let expected = golden.tensor("logits").unwrap().to_f32().unwrap();
    let error = median_error(&logits(folder.path(), &tokens), &expected, tokens.len());
    // Each matrix is off by about 1%. A wrong factor or order gives 0.08 or far more.
    assert!(error < 0.05, "{name}: {error}");
}

#[test]
fn glm_gives_transformers_logits() {
    assert_near_golden("glm5_next", "head = 8", true);
}

#[test]
fn mimo_gives_transformers_logits() {
    assert_near_golden("mimo_v2", "head = 8", true);
    assert_near_golden("mimo_v2_48", "head = 8\nlayers = 16\no_proj = 8\n\"experts:47\" = 8", false);
}

#[test]
fn qwen_gives_transformers_logits() {
    assert_near_golden("qwen3_5_moe", "head = 8\nembeddings = 8", true);
}

#[test]
fn flash_next_gives_transformers_logits() {
    assert_near_golden("qwen4_exp", "head = 8\nngrams = 8", true);
}
