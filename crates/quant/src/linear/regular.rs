//! The scales and the rotation that make a layer's weights look Gaussian.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};
use rayon::prelude::*;

use super::RUN;

/// Feedback cannot undo all the error on a loud input, so those get finer steps. On SmolLM2 this power leaves
/// less error than 0 or 0.25.
const LOUDNESS_POWER: f32 = 0.125;

/// A padded layer, as `weights` times both scales. Each square of 128 has an RMS of about 1.
pub struct Regular {
    pub weights: Array2<f32>,
    pub input_scales: Array1<f32>,
    pub output_scales: Array1<f32>,
}

impl Regular {
    /// `energies` are the inputs' mean squares.
    pub fn new(source: ArrayView2<f32>, energies: Option<ArrayView1<f32>>, seed: u64) -> Self {
        let (rows, cols) = source.dim();
        let mut weights = Array2::zeros((rows.next_multiple_of(RUN), cols.next_multiple_of(RUN)));
        weights.slice_mut(s![..rows, ..cols]).assign(&source);
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut signed = |scale: f32| if rng.bool() { scale } else { -scale };

        // An output's error follows its scale. The root of its size is best if all outputs matter alike.
        let mut output_scales = sizes(&weights, Axis(0)).mapv(|size| signed(size.sqrt()));
        output_scales /= rms(output_scales.view()).max(f32::MIN_POSITIVE);
        divide(&mut weights, Axis(0), &output_scales);

        let mut input_scales = sizes(&weights, Axis(1));
        if let Some(energies) = energies {
            let loudness = &energies * &input_scales * &input_scales;
            let usual = loudness.iter().filter(|&&own| own > 0.0).map(|own| own.ln());
            let usual = (usual.clone().sum::<f32>() / usual.count().max(1) as f32).exp();
            input_scales.zip_mut_with(&loudness, |scale, own| {
                *scale /= (own / usual).clamp(0.1, 1e3).powf(LOUDNESS_POWER)
            });
        }
        input_scales.mapv_inplace(signed);
        divide(&mut weights, Axis(1), &input_scales);

        for (axis, scales) in [(Axis(1), &mut input_scales), (Axis(0), &mut output_scales)] {
            let mut runs = sizes(&weights, axis);
            for mut run in runs.exact_chunks_mut(RUN) {
                let size = rms(run.view());
                run.fill(size);
            }
            divide(&mut weights, axis, &runs);
            *scales *= &runs;
        }
        Self { weights, input_scales, output_scales }
    }

    /// The moments of the inputs that `weights` multiplies, from those of the layer's.
    pub fn moments(&self, mut moments: Array2<f32>) -> Array2<f32> {
        moments *= &self.input_scales;
        moments *= &self.input_scales.view().insert_axis(Axis(1));
        moments
    }
}

fn rms(values: ArrayView1<f32>) -> f32 {
    (values.dot(&values) / values.len() as f32).sqrt()
}

/// The RMS of each row or column.
fn sizes(weights: &Array2<f32>, axis: Axis) -> Array1<f32> {
    let other = Axis(1 - axis.0);
    let sums = weights.fold_axis(other, 0.0, |sum, &weight| sum + f64::from(weight).powi(2));
    sums.mapv(|sum| (sum / weights.len_of(other) as f64).sqrt() as f32)
}

/// A scale of zero stands for a row or a column of zeros.
fn divide(weights: &mut Array2<f32>, axis: Axis, scales: &Array1<f32>) {
    let factors = scales.mapv(|scale| if scale.is_normal() { scale.recip() } else { 0.0 });
    *weights *= &factors.insert_axis(Axis(1 - axis.0));
}

/// Transforms each square of 128 on both sides. It is its own inverse.
pub fn rotate(matrix: &mut Array2<f32>) {
    let cols = matrix.ncols();
    matrix.as_slice_mut().expect("rows in order").par_chunks_mut(RUN * cols).for_each(|band| {
        band.chunks_exact_mut(RUN).for_each(ettin_formats::exl3::hadamard);
        for stride in (0..RUN.ilog2()).map(|step| cols << step) {
            for (low, high) in band.chunks_exact_mut(2 * stride).map(|rows| rows.split_at_mut(stride)) {
                low.iter_mut().zip(high).for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
            }
        }
        let norm = (RUN as f32).sqrt().recip();
        band.iter_mut().for_each(|value| *value *= norm);
    });
}
