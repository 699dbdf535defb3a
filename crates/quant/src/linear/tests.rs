use ettin_formats::Matrix;
use ettin_formats::exl3::Codebook;

use super::*;
use crate::testing::vectors;

fn quantized(weights: ArrayView2<f32>, inputs: Option<&Moments>, seed: u64) -> Array2<f32> {
    let layer = Prepared::new(weights, inputs, seed).quantize(&Trellis::new(Codebook::Mul1, 6), &|_| {});
    Array2::from_shape_vec(weights.dim(), Matrix::Exl3(layer).to_f32()).unwrap()
}

fn relative_error(rows: &Array2<f32>, weights: ArrayView2<f32>, coded: &Array2<f32>) -> f32 {
    rows.dot(&(coded - &weights).t()).pow2().sum() / rows.dot(&weights.t()).pow2().sum()
}

#[test]
fn the_error_on_exllamav3s_layer_is_no_more_than_its_own() {
    let vectors = vectors("quantizer");
    let [source, rows] = ["source", "calib"].map(|name| {
        let tensor = vectors.tensor(name).unwrap();
        Array2::from_shape_vec((tensor.shape[0], tensor.shape[1]), tensor.to_f32().unwrap()).unwrap()
    });
    let (weights, inputs) = (source.t(), Moments::of(rows.view()));
    // ExLlamaV3 gives 0.0048 to 0.0051 over six seeds, and 0.016 without calibration.
    for seed in 0..3 {
        let error = relative_error(&rows, weights, &quantized(weights, Some(&inputs), seed));
        let predicted = Prepared::new(weights, Some(&inputs), seed).output_errors().pow2().sum()
            * crate::viterbi::usual_error(6) as f32
            / (rows.dot(&source).pow2().sum() / rows.nrows() as f32);
        assert!(error < 0.0048, "seed {seed}: {error}");
        assert!((0.8..1.25).contains(&(error / predicted)), "{error}, but {predicted} was predicted");
    }
    let error = relative_error(&rows, weights, &quantized(weights, None, 0));
    assert!(error < 0.0165, "{error}");
}

#[test]
fn dead_and_loud_channels_and_few_rows_do_no_harm() {
    let mut rng = fastrand::Rng::with_seed(4);
    let mut weights = Array2::from_shape_fn((70, 150), |_| rng.f32() - 0.5);
    let mut rows = Array2::from_shape_fn((40, 150), |_| rng.f32() - 0.5);
    weights.row_mut(3).fill(0.0);
    weights.column_mut(5).fill(0.0);
    rows.column_mut(7).fill(0.0);
    rows[(0, 9)] = 80_000.0;
    let mut inputs = Moments::new(150);
    inputs.add_inputs(rows.clone());
    let coded = quantized(weights.view(), Some(&inputs), 0);
    assert!(coded.row(3).iter().all(|&weight| weight == 0.0));
    // The loud row must not be served at the others' cost.
    let error = relative_error(&rows.slice(ndarray::s![1.., ..]).to_owned(), weights.view(), &coded);
    assert!(error < 0.02, "{error}");

    let silent = Moments::of(Array2::zeros((4, 150)).view());
    assert!(
        relative_error(&Array2::eye(150), weights.view(), &quantized(weights.view(), Some(&silent), 0))
            < 0.02
    );
    assert!(quantized(Array2::zeros((70, 150)).view(), Some(&silent), 0).iter().all(|&weight| weight == 0.0));
}
