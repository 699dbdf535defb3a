//! Slices, transposes, stacks and shards of matrices, and the small tensors beside them.

use ettin_formats::exl3::{Codebook, Linear, Table};
use ettin_formats::{BlockType, Checkpoint, Dtype, Matrix, Tensor};
use fastrand::Rng;

use crate::support::{assert_exact, assert_refused, checkpoint_of, committed, filled, zeros};

/// The E4M3 code of 1.
const ONE: u8 = 0x38;

fn every_format() -> Vec<Matrix> {
    let blocks = Checkpoint::open(committed("blocks.gguf")).unwrap();
    let scaled = Checkpoint::open(committed("scaled")).unwrap();
    let mut matrices = BlockType::ALL.map(|kind| blocks.matrix(kind.name(), 2, 256).unwrap()).to_vec();
    matrices.extend([
        scaled.matrix("fp8", 129, 140).unwrap(),
        scaled.matrix("mxfp4", 2, 256).unwrap(),
        Matrix::Exl3(Linear::random(400, 140, 5, Codebook::Mul1, 0)),
        Matrix::Exl3Table(Table::random(9, 300, 4, 0)),
    ]);
    matrices
}

fn counting(name: &str, shape: &[usize]) -> Tensor {
    let values: Vec<f32> = (1..=shape.iter().product::<usize>()).map(|n| n as f32).collect();
    Tensor::from_f32(name, shape, &values)
}

fn fp8_ones(name: &str, shape: &[usize]) -> Tensor {
    Tensor::new(name, Dtype::F8_E4M3, shape, vec![ONE; shape.iter().product()])
}

#[test]
fn a_slice_of_a_slice_has_the_rows_of_the_whole() {
    let mut rng = Rng::with_seed(1);
    for whole in every_format() {
        let (name, cols, expected) = (whole.format_name(), whole.cols(), whole.to_f32());
        let step = match whole {
            Matrix::Exl3(_) => 128,
            Matrix::Fp8(_) => 32,
            _ => 1,
        };
        for _ in 0..8 {
            let (mut part, mut first) = (whole.clone(), 0);
            for _ in 0..2 {
                let start = rng.usize(..part.rows()) / step * step;
                part = part.slice_rows(start..rng.usize(start + 1..=part.rows())).unwrap();
                first += start;
                assert_exact(&part.to_f32(), &expected[first * cols..][..part.rows() * cols], &name);
            }
        }
        assert!(whole.slice_rows(0..whole.rows() + 1).is_none() && whole.slice_rows(0..0).is_none());
        assert!(step == 1 || whole.slice_rows(step / 2..step).is_none(), "{name}");
    }
    // A slice counts only its own tiles, although it spans the others'.
    let layer = Matrix::Exl3(Linear::random(512, 256, 4, Codebook::Mcg, 0));
    assert_eq!(layer.slice_rows(128..256).unwrap().stored_bytes(), 128 * 256 / 4 + 2 * (128 + 256));
}

#[test]
fn transposing_loses_nothing_and_keeps_plain_floats_narrow() {
    for matrix in every_format() {
        let (name, transposed) = (matrix.format_name(), matrix.transposed());
        let (rows, cols, values) = (matrix.rows(), matrix.cols(), matrix.to_f32());
        let expected: Vec<f32> = (0..rows * cols).map(|at| values[at % rows * cols + at / rows]).collect();
        assert_eq!((transposed.rows(), transposed.cols()), (cols, rows));
        assert_exact(&transposed.to_f32(), &expected, &name);
        assert_eq!(transposed.format_name(), if name.ends_with("F16") { &name } else { "F32" });
    }
}

#[test]
fn a_stack_is_found_under_each_spelling() {
    let checkpoint = checkpoint_of(&[
        counting("exps.weight", &[2, 1, 3]),
        counting("bare", &[2, 3]),
        fp8_ones("fused", &[2, 130, 1]),
        counting("fused_scale_inv", &[2, 2, 1]),
        zeros("packed", Dtype::U8, &[2, 1, 3]),
    ]);
    let values = |name, count, rows, cols| -> Vec<Vec<f32>> {
        checkpoint.stacked(name, count, rows, cols).unwrap().iter().map(Matrix::to_f32).collect()
    };
    assert_eq!(values("exps", 2, 1, 3), [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]);
    assert_eq!(values("bare", 1, 2, 3), [[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]]);
    let expert = |first: f32| [vec![first; 128], vec![first + 1.0; 2]].concat();
    assert_eq!(values("fused", 2, 130, 1), [expert(1.0), expert(3.0)]);
    assert!(
        checkpoint.has_stacked("exps") && checkpoint.has_stacked("fused") && !checkpoint.has_stacked("x")
    );
    assert_refused(checkpoint.stacked("exps", 3, 1, 2), &["[2, 1, 3], expected [3, 1, 2]"]);
    assert_refused(checkpoint.stacked("packed", 2, 1, 3), &["packed has type U8"]);
    assert_refused(checkpoint.stacked("absent", 2, 1, 3), &["absent is missing"]);
}

#[test]
fn each_fp8_shard_has_its_own_grid() {
    let checkpoint =
        checkpoint_of(&[fp8_ones("p.weight", &[320, 1]), counting("p.weight_scale_inv", &[4, 1])]);
    let expected = [vec![1.0; 128], vec![2.0; 32], vec![3.0; 128], vec![4.0; 32]].concat();
    let matrix = checkpoint.sharded_matrix("p", 2, 320, 1).unwrap();
    assert_eq!(matrix.to_f32(), expected);
    assert_eq!(matrix.slice_rows(96..300).unwrap().to_f32(), expected[96..300]);
    assert_refused(checkpoint.matrix("p", 320, 1), &["[4, 1]", "would have [3, 1]"]);
    assert_refused(checkpoint.sharded_matrix("p", 4, 320, 1), &["320 FP8 rows in 4 shards"]);
}

#[test]
fn bad_scales_are_found_by_verifying_and_not_by_listing() {
    let checkpoint = checkpoint_of(&[
        fp8_ones("p.weight", &[1, 1]),
        filled("p.weight_scale_inv", &[1, 1], f32::INFINITY),
        fp8_ones("fused", &[1, 1, 1]),
        filled("fused_scale_inv", &[1, 1, 1], f32::NAN),
    ]);
    assert!(checkpoint.matrix("p", 1, 1).is_ok() && checkpoint.stacked("fused", 1, 1, 1).is_ok());
    assert_refused(checkpoint.verify("p"), &["p.weight_scale_inv holds inf"]);
    assert_refused(checkpoint.verify("fused"), &["fused_scale_inv holds NaN"]);
}

#[test]
fn small_tensors_are_read_by_shape() {
    // More bits than an f64 keeps.
    let large = (1i64 << 60) + 1;
    let checkpoint = checkpoint_of(&[
        counting("conv", &[2, 1, 2]),
        Tensor::new("wide", Dtype::I64, &[2], [large, -1].map(i64::to_le_bytes).concat()),
        Tensor::new("narrow", Dtype::I32, &[1], (-7i32).to_le_bytes().to_vec()),
    ]);
    assert_eq!(checkpoint.float_tensor("conv", &[2, 2]).unwrap().to_f32().unwrap(), [1.0, 2.0, 3.0, 4.0]);
    assert_refused(checkpoint.float_tensor("conv", &[4]), &["[2, 1, 2], expected [4]"]);
    assert_eq!(checkpoint.integers("wide", 2).unwrap(), [large, -1]);
    assert_eq!(checkpoint.integers("narrow", 1).unwrap(), [-7]);
    assert_refused(checkpoint.integers("wide", 3), &["expected [3]"]);
    assert_refused(checkpoint_of(&[filled("a", &[1], 1.0)]).integers("a", 1), &["F32, expected I64"]);
}
