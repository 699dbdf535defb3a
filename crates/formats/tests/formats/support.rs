//! Small files to open, and ways to compare results.

use std::fmt::Debug;
use std::path::{Path, PathBuf};

use ettin_formats::exl3::{Codebook, Linear};
use ettin_formats::{Checkpoint, Dtype, Result, Tensor, safetensors};
use tempfile::TempDir;

/// A file or folder committed with the tests.
pub fn committed(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

/// An empty folder with a space and an accent in its name.
pub fn scratch() -> TempDir {
    TempDir::with_prefix("mod\u{e8}le ").unwrap()
}

pub fn filled(name: &str, shape: &[usize], value: f32) -> Tensor {
    Tensor::from_f32(name, shape, &vec![value; shape.iter().product()])
}

pub fn zeros(name: &str, dtype: Dtype, shape: &[usize]) -> Tensor {
    Tensor::new(name, dtype, shape, vec![0; dtype.bytes_for(shape).unwrap()])
}

/// The tensors of a random mul1 layer named `p`.
pub fn exl3_layer(rows: usize, cols: usize, half_bits: usize) -> (Linear, Vec<Tensor>) {
    let layer = Linear::random(rows, cols, half_bits, Codebook::Mul1, 1);
    let tiles = [layer.padded_cols / 16, layer.padded_rows / 16, 8 * half_bits];
    let tensors = vec![
        Tensor::new("p.trellis", Dtype::I16, &tiles, layer.trellis.clone()),
        Tensor::new("p.suh", Dtype::F16, &[layer.padded_cols], layer.input_scales.bytes().clone()),
        Tensor::new("p.svh", Dtype::F16, &[layer.padded_rows], layer.output_scales.bytes().clone()),
        Tensor::new("p.mul1", Dtype::I32, &[], Codebook::Mul1.multiplier().to_le_bytes().to_vec()),
    ];
    (layer, tensors)
}

/// Opens a folder with these tensors in model.safetensors. The mapping outlives the folder.
pub fn checkpoint_of(tensors: &[Tensor]) -> Checkpoint {
    let folder = scratch();
    safetensors::write(&folder.path().join("model.safetensors"), tensors).unwrap();
    Checkpoint::open(folder.path()).unwrap()
}

/// A safetensors file with any header.
pub fn safetensors_bytes(header: &str, data_len: usize) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &vec![0; data_len]].concat()
}

/// Asserts that the result is a one-line error that holds every one of `parts`.
#[track_caller]
pub fn assert_refused(result: Result<impl Debug>, parts: &[&str]) {
    let message = result.expect_err(&format!("expected an error with {parts:?}")).to_string();
    assert!(!message.contains(char::is_control) && message.chars().count() < 2000, "{message:?}");
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}

/// The L2 norm of the difference, over that of `expected`.
pub fn relative_error(actual: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(actual.len(), expected.len());
    let difference: f64 = actual.iter().zip(expected).map(|(&a, &b)| f64::from(a - b).powi(2)).sum();
    (difference / expected.iter().map(|&b| f64::from(b).powi(2)).sum::<f64>()).sqrt()
}

#[track_caller]
pub fn assert_exact(actual: &[f32], expected: &[f32], what: &str) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    for (index, (a, b)) in actual.iter().zip(expected).enumerate() {
        assert!(a == b || (a.is_nan() && b.is_nan()), "{what}[{index}] is {a:e}, expected {b:e}");
    }
}

pub fn values(checkpoint: &Checkpoint, name: &str) -> Vec<f32> {
    checkpoint.tensor(name).unwrap_or_else(|| panic!("no {name}")).to_f32().unwrap()
}
