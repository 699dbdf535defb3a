//! Fits the scales again, once the codes are fixed.

use ndarray::{Array1, Array2, Axis, Zip};

use crate::algebra::{Moments, cholesky, product, solve};

/// Holds an input's factor near 1 where the calibration says little about it.
const RIDGE: f32 = 1e-3;

/// Factors for the inputs and for the outputs of `coded` that bring it nearest to `weights`, on inputs with these
/// `moments`. Channels whose scale is zero keep it.
pub fn corrections(
    mut weights: Array2<f32>,
    mut coded: Array2<f32>,
    moments: Option<Array2<f32>>,
    input_scales: &Array1<f32>,
    output_scales: &Array1<f32>,
) -> (Array1<f32>, Array1<f32>) {
    let output_scales = output_scales.view().insert_axis(Axis(1));
    weights *= &output_scales;
    coded *= &output_scales;
    coded *= &input_scales.mapv(|scale| f32::from(scale != 0.0));
    let mut inputs = Array1::ones(coded.ncols());
    let Some(moments) = moments else { return (inputs, best_factors(&coded, &coded, &weights)) };

    let misses = product((&weights - &coded).view(), moments.view());
    let mut changes = (misses * &coded).sum_axis(Axis(0)) / coded.nrows() as f32;
    let mut system = Moments::of(coded.view()).mean(coded.ncols()) * &moments;
    system.diag_mut().mapv_inplace(|value| if value > 0.0 { value * (1.0 + RIDGE) } else { 1.0 });
    if let Some(upper) = cholesky(system) {
        solve(&upper, &mut changes);
        inputs += &changes;
        coded *= &inputs;
    }
    let seen = product(coded.view(), moments.view());
    (inputs, best_factors(&seen, &coded, &weights))
}

/// The least-squares factor of each row of `coded`, which is `seen` once multiplied by the moments.
fn best_factors(seen: &Array2<f32>, coded: &Array2<f32>, weights: &Array2<f32>) -> Array1<f32> {
    Zip::from(seen.rows()).and(coded.rows()).and(weights.rows()).map_collect(|seen, coded, weights| {
        Some(seen.dot(&weights) / seen.dot(&coded)).filter(|factor| factor.is_finite()).unwrap_or(1.0)
    })
}
