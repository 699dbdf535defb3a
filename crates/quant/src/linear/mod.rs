//! Quantizes one linear layer. Matrices here are `[outputs, inputs]`, as in a checkpoint.

mod feedback;
mod refit;
mod regular;

use ettin_formats::exl3::{Linear, Scales};
use ndarray::{Array1, Array2, ArrayView2};

use crate::algebra::{Moments, median};
use crate::viterbi::Trellis;
use feedback::Feedback;
use regular::Regular;

const TILE: usize = 16;
const RUN: usize = Linear::TRANSFORM_LEN;

/// The inputs that a layer is calibrated on.
struct Calibration {
    /// Damped, so that no direction is taken to be free.
    moments: Array2<f32>,
    feedback: Feedback,
}

/// A layer that is ready for any rate.
pub struct Prepared {
    regular: Regular,
    calibration: Option<Calibration>,
    shape: (usize, usize),
}

impl Prepared {
    /// `weights` and `inputs` are finite. `seed` picks the signs.
    pub fn new(weights: ArrayView2<f32>, inputs: Option<&Moments>, seed: u64) -> Self {
        let moments = inputs.map(|inputs| inputs.mean(weights.ncols().next_multiple_of(RUN)));
        let regular = Regular::new(weights, moments.as_ref().map(|own| own.diag()), seed);
        let calibration = moments.and_then(|moments| Calibration::new(regular.moments(moments)));
        Self { regular, calibration, shape: weights.dim() }
    }

    /// The RMS of each output's error on the calibration rows, if the codes had an error of 1.
    pub fn output_errors(&self) -> Array1<f32> {
        let inputs = self.calibration.as_ref().map_or(0.0, |own| own.feedback.error_gain.sqrt());
        self.regular.output_scales.iter().take(self.shape.0).map(|scale| scale.abs() * inputs).collect()
    }

    /// Advances `on_tiles` by the layer's tiles in all.
    pub fn quantize(self, trellis: &Trellis, on_tiles: &(dyn Fn(usize) + Sync)) -> Linear {
        let Self { regular: Regular { mut weights, mut input_scales, mut output_scales }, shape, .. } = self;
        let feedback = self.calibration.as_ref().map(|own| &own.feedback);
        let mut rotated = weights.clone();
        regular::rotate(&mut rotated);
        let gain = feedback::best_gain(rotated.view(), feedback, trellis);
        rotated *= gain;
        let tiles = feedback::encode(&mut rotated, feedback, trellis, on_tiles);
        regular::rotate(&mut rotated);
        weights *= gain;
        let moments = self.calibration.map(|own| own.moments);
        let (inputs, outputs) = refit::corrections(weights, rotated, moments, &input_scales, &output_scales);
        input_scales = input_scales * inputs / gain;
        output_scales *= &outputs;
        let (padded_rows, padded_cols) = (output_scales.len(), input_scales.len());
        Linear {
            rows: shape.0,
            cols: shape.1,
            padded_rows,
            padded_cols,
            half_bits: trellis.half_bits(),
            codebook: trellis.codebook(),
            trellis: tiles.into(),
            line_tiles: padded_rows / TILE,
            input_scales: Scales::from_iter(input_scales),
            output_scales: Scales::from_iter(output_scales),
        }
    }
}

impl Calibration {
    /// The share of a typical input's energy that is added to each.
    const DAMPING: f32 = 0.01;
    /// A few inputs can be thousands of times the rest. They count as no more than so many times the median.
    const LOUDEST: f32 = 100.0;

    /// `None` if the inputs are all zero.
    fn new(mut moments: Array2<f32>) -> Option<Self> {
        let energies = Vec::from_iter(moments.diag().iter().copied().filter(|&energy| energy > 0.0));
        if energies.is_empty() {
            return None;
        }
        let cap = Self::LOUDEST * median(energies.iter().copied());
        let typical = energies.iter().map(|energy| energy.min(cap)).sum::<f32>() / energies.len() as f32;
        // More damping mends a factorisation that rounding has broken.
        (0..8)
            .map(|tries| typical * Self::DAMPING * 10f32.powi(tries))
            .find_map(|damping| {
                moments.diag_mut().mapv_inplace(|energy| energy + damping);
                let mut rotated = moments.clone();
                regular::rotate(&mut rotated);
                Feedback::new(rotated)
            })
            .map(|feedback| Self { moments, feedback })
    }
}

#[cfg(test)]
mod tests;
