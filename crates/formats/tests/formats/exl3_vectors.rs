//! EXL3 against vectors made by ExLlamaV3's code. tests/data/exl3 holds a part of them.

use std::path::{Path, PathBuf};

use ettin_formats::exl3::{Codebook, Linear, decode_ring, hadamard, pack_states, unpack_states};
use ettin_formats::{Checkpoint, Matrix, Tensor, safetensors};
use ettin_testkit::outside;
use half::f16;

use crate::support::{assert_exact, checkpoint_of, committed, relative_error, values};

fn all_vectors() -> Option<PathBuf> {
    Some(outside("ETTIN_TEST_DATA")?.join("exl3/vectors"))
}

/// One file as a checkpoint, without the others in its folder.
fn open_alone(folder: &Path, stem: &str) -> Checkpoint {
    checkpoint_of(&safetensors::read(&folder.join(format!("{stem}.safetensors"))).unwrap())
}

fn with_suffix<'a>(checkpoint: &'a Checkpoint, suffix: &str) -> Vec<(&'a str, &'a Tensor)> {
    checkpoint
        .tensors()
        .iter()
        .filter_map(|tensor| Some((tensor.name.strip_suffix(suffix)?, tensor)))
        .collect()
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &[f32], tolerance: f64, what: &str) {
    let error = relative_error(actual, expected);
    println!("{error:.2e} {what}");
    assert!(error <= tolerance, "{what}: error {error:e}");
}

fn stored_linear(checkpoint: &Checkpoint, prefix: &str, trellis: &Tensor) -> Linear {
    match checkpoint.matrix(prefix, 16 * trellis.shape[1], 16 * trellis.shape[0]).unwrap() {
        Matrix::Exl3(layer) => layer,
        other => panic!("{prefix} is {other:?}"),
    }
}

/// The layer's outputs for each row of `x`, with its bias.
fn outputs(checkpoint: &Checkpoint, prefix: &str, layer: &Linear, x: &[f32]) -> Vec<f32> {
    let mut y: Vec<f32> = x.chunks(layer.cols).flat_map(|row| layer.forward(row)).collect();
    let bias = format!("{prefix}.bias");
    if checkpoint.contains(&bias) {
        let bias = checkpoint.vector(&bias, layer.rows).unwrap();
        y.iter_mut().zip(bias.iter().cycle()).for_each(|(y, bias)| *y += bias);
    }
    y
}

/// Returns the number of rate and codebook pairs checked.
fn check_tiles(folder: &Path) -> usize {
    let (file, mut cases) = (open_alone(folder, "tiles"), 0);
    for (rate, trellis) in with_suffix(&file, ".trellis") {
        let (k_tiles, n_tiles, half_bits) = (trellis.shape[0], trellis.shape[1], trellis.shape[2] / 8);
        let states = &file.tensor(&format!("{rate}.states")).unwrap().data;
        for (tile, states) in trellis.data.chunks(16 * half_bits).zip(states.chunks(512)) {
            let states = std::array::from_fn(|i| u16::from_le_bytes([states[2 * i], states[2 * i + 1]]));
            assert_eq!(unpack_states(tile), states, "{rate}");
            let mut packed = vec![0xFF; tile.len()];
            pack_states(&states, &mut packed);
            assert_eq!(packed, tile, "{rate}");
        }
        for codebook in Codebook::ALL.into_iter().filter(|codebook| codebook.allows(half_bits)) {
            let name = format!("{rate}.w_{}", codebook.name());
            let (expected, padded_rows) = (values(&file, &name), 16 * n_tiles);
            let layer = Linear {
                padded_rows,
                line_tiles: n_tiles,
                trellis: trellis.data.clone(),
                ..Linear::random(1, 1, half_bits, codebook, 0)
            };
            for (k, n) in (0..k_tiles).flat_map(|k| (0..n_tiles).map(move |n| (k, n))) {
                let mut tile = [0.0; 256];
                layer.decode_tile(k, n, &mut tile);
                for (input, weights) in tile.chunks(16).enumerate() {
                    assert_exact(weights, &expected[(16 * k + input) * padded_rows + 16 * n..][..16], &name);
                }
            }
            cases += 1;
        }
    }
    cases
}

/// Returns the number of layers checked.
fn check_linear(folder: &Path) -> usize {
    let file = open_alone(folder, "linear");
    let layers = with_suffix(&file, ".trellis");
    for &(prefix, trellis) in &layers {
        let layer = stored_linear(&file, prefix, trellis);
        let name = |suffix: &str| format!("{prefix}.{suffix}");
        let x = values(&file, &name("x"));

        let round = |value: f32| f16::from_f32(value).to_f32();
        let mut xh: Vec<f32> =
            x.iter().zip(layer.input_scales.iter().cycle()).map(|(x, s)| round(x * s)).collect();
        xh.chunks_mut(128).for_each(hadamard);
        assert_exact(&xh.into_iter().map(round).collect::<Vec<_>>(), &values(&file, &name("xh")), prefix);

        let y = outputs(&file, prefix, &layer, &x);
        assert_close(&y, &values(&file, &name("y")), 1e-3, &name("y"));
        assert_close(&y, &values(&file, &name("y_f16")), 1e-3, &name("y_f16"));
        if layer.codebook == Codebook::Mul1 {
            assert_close(&values(&file, &name("y_cpu_int8")), &y, 1e-2, &name("y_cpu_int8"));
        }
        if file.contains(&name("weight")) {
            let (rows, cols, weights) = (layer.rows, layer.cols, Matrix::Exl3(layer).to_f32());
            let transposed: Vec<f32> =
                (0..rows * cols).map(|i| weights[i % rows * cols + i / rows]).collect();
            assert_close(&transposed, &values(&file, &name("weight")), 1e-3, &name("weight"));
        }
    }
    layers.len()
}

fn check_rows(folder: &Path) {
    let file = open_alone(folder, "rows");
    for bits in 1..=8 {
        let name = |suffix: &str| format!("ngram_k{bits}.{suffix}");
        let rings = &file.tensor(&name("trellis")).unwrap().data;
        let mut decoded = vec![0.0; 3 * 160];
        rings
            .chunks(2 + 20 * bits)
            .zip(decoded.chunks_mut(160))
            .for_each(|(ring, row)| decode_ring(ring, row));
        decoded.iter_mut().zip(values(&file, &name("bias"))).for_each(|(value, bias)| *value += bias);
        assert_exact(&decoded, &values(&file, &name("out")), &name("out"));
    }
    for bits in [3, 4, 6] {
        let prefix = format!("embed_k{bits}");
        let table = file.matrix(&prefix, 2, 320).unwrap();
        assert_eq!(table.format_name(), format!("EXL3 {bits} table"));
        assert_close(&table.to_f32(), &values(&file, &format!("{prefix}.out")), 1e-3, &prefix);
    }
}

#[test]
fn the_committed_part_of_the_vectors_passes() {
    let folder = committed("exl3");
    assert_eq!(check_tiles(&folder), 27);
    assert_eq!(check_linear(&folder), 3);
    check_rows(&folder);
}

#[test]
fn all_tiles_layers_and_rows_pass() {
    let Some(folder) = all_vectors() else { return };
    assert_eq!(check_tiles(&folder), 27);
    assert_eq!(check_linear(&folder), 8);
    check_rows(&folder);
}

#[test]
fn every_state_of_every_codebook_is_exact() {
    let Some(folder) = all_vectors() else { return };
    let file = open_alone(&folder, "codebooks");
    for codebook in Codebook::ALL {
        let actual: Vec<f32> = (0..=u16::MAX).map(|state| codebook.value(state)).collect();
        assert_exact(&actual, &values(&file, codebook.name()), codebook.name());
    }
}

#[test]
fn every_quantized_layer_of_the_packs_matches_its_probe() {
    let Some(folder) = all_vectors().map(|folder| folder.join("packs")) else { return };
    let mut checked = 0;
    for name in ["glm5_next", "mimo_v2", "qwen3_5_moe"] {
        let pack = Checkpoint::open(folder.join(name)).unwrap();
        let probes = open_alone(&folder, &format!("{name}.probes"));
        for (prefix, x) in with_suffix(&probes, ".x") {
            let layer = stored_linear(&pack, prefix, pack.tensor(&format!("{prefix}.trellis")).unwrap());
            let y = outputs(&pack, prefix, &layer, &x.to_f32().unwrap());
            assert_close(&y, &values(&probes, &format!("{prefix}.y")), 1e-3, prefix);
            checked += 1;
        }
    }
    assert_eq!(checked, 87);
}

#[test]
fn every_matrix_of_the_whole_models_decodes() {
    let Some(folder) = all_vectors() else { return };
    for name in ["glm5_next", "mimo_v2", "mimo_v2_48", "qwen3_5_moe", "qwen4_exp"] {
        let pack = Checkpoint::open(folder.join("models").join(name)).unwrap();
        let config = pack.json("config.json").unwrap().unwrap();
        let hidden = config.get("text_config").unwrap_or(&config)["hidden_size"].as_u64().unwrap() as usize;
        let mut decoded = Vec::new();
        for (prefix, trellis) in with_suffix(&pack, ".trellis") {
            decoded.push(if trellis.shape.len() == 3 {
                Matrix::Exl3(stored_linear(&pack, prefix, trellis)).to_f32()
            } else if prefix.contains("ngram_embedding") {
                let mut rows = vec![0.0; trellis.shape[0] * 160];
                let rings = trellis.data.chunks(2 * trellis.shape[1]);
                rings.zip(rows.chunks_mut(160)).for_each(|(ring, row)| decode_ring(ring, row));
                rows
            } else {
                pack.matrix(prefix, 320, hidden).unwrap().to_f32()
            });
        }
        for (prefix, weight) in with_suffix(&pack, ".weight") {
            if let [rows, cols] = weight.shape[..] {
                decoded.push(pack.matrix(prefix, rows, cols).unwrap().to_f32());
            }
        }
        assert!(decoded.len() > 30 && pack.overlays().is_empty(), "{name}");
        assert!(decoded.iter().flatten().all(|value| value.is_finite()), "{name}");
    }
}
