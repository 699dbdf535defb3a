//! Block, FP8 and MXFP4 decoders against gguf-py, torch and transformers.

use std::path::Path;
use std::process::Command;

use ettin_formats::exl3::{Codebook, Linear, Table};
use ettin_formats::{BlockType, Checkpoint, Matrix, e8m0_halved};
use ettin_testkit::outside;

use crate::support::{assert_exact, committed, scratch, values};

/// Checks a folder written by scripts/make_block_vectors.py.
fn check_vectors(folder: &Path, rows: usize) {
    let blocks = Checkpoint::open(folder.join("blocks.gguf")).unwrap();
    for name in BlockType::ALL.map(BlockType::name) {
        let matrix = blocks.matrix(name, rows, 256).unwrap();
        assert_eq!(matrix.format_name(), name);
        assert_exact(&matrix.to_f32(), &values(&blocks, &format!("{name}.expected")), name);
    }

    let scaled = Checkpoint::open(folder.join("scaled")).unwrap();
    let fp8 = scaled.matrix("fp8", 129, 140).unwrap().to_f32();
    assert_exact(&fp8[127 * 140..], &values(&scaled, "fp8.expected_last_rows"), "FP8");
    let mxfp4 = scaled.matrix("mxfp4", rows, 256).unwrap().to_f32();
    assert_exact(&mxfp4, &values(&scaled, "mxfp4.expected"), "MXFP4");
}

#[test]
fn every_type_matches_the_committed_vectors() {
    check_vectors(&committed(""), 2);
}

/// 1024 rows draw each entry of the largest codebook 16 times on average, so none goes unchecked.
#[test]
fn every_codebook_entry_matches_gguf_py() {
    let Some(python) = outside("ETTIN_TEST_PYTHON") else { return };
    let Some(llama) = outside("ETTIN_TEST_LLAMA_SRC") else { return };
    let folder = scratch();
    let status = Command::new(python)
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/make_block_vectors.py"))
        .arg(folder.path())
        .args(["--rows", "1024"])
        .env("PYTHONPATH", llama.join("gguf-py"))
        .status();
    assert!(status.unwrap().success());
    check_vectors(folder.path(), 1024);
}

#[test]
fn every_mxfp4_scale_is_its_power_of_two() {
    for scale in 0..=255 {
        assert_eq!(f64::from(e8m0_halved(scale)), 2f64.powi(i32::from(scale) - 128));
    }
}

#[test]
fn random_weights_are_seeded_centred_and_near_unit_size() {
    let check = |name: &str, weights: Vec<f32>| {
        let mean = weights.iter().sum::<f32>() / weights.len() as f32;
        let rms = (weights.iter().map(|weight| weight * weight).sum::<f32>() / weights.len() as f32).sqrt();
        assert!(mean.abs() < 0.2 && (0.7..1.5).contains(&rms), "{name}: mean {mean}, RMS {rms}");
    };
    for block_type in BlockType::ALL {
        let mut weights = vec![0.0; 1 << 16];
        block_type.decode(&block_type.random(weights.len(), 1), &mut weights);
        check(block_type.name(), weights);
        assert_eq!(block_type.random(256, 1), block_type.random(256, 1));
        assert_ne!(block_type.random(256, 1), block_type.random(256, 2));
    }
    for codebook in Codebook::ALL {
        check(codebook.name(), Matrix::Exl3(Linear::random(130, 200, 6, codebook, 1)).to_f32());
    }
    check("table", Matrix::Exl3Table(Table::random(50, 300, 3, 1)).to_f32());
}
