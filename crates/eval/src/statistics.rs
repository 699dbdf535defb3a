//! From positions to means, standard errors and percentiles.

use crate::Position;

/// The percentiles that are reported, each with its name.
pub(crate) const PERCENTILES: [(&str, f64); 13] = [
    ("max", 100.0),
    ("p99_9", 99.9),
    ("p99", 99.0),
    ("p95", 95.0),
    ("p90", 90.0),
    ("p75", 75.0),
    ("median", 50.0),
    ("p25", 25.0),
    ("p10", 10.0),
    ("p5", 5.0),
    ("p1", 1.0),
    ("p0_1", 0.1),
    ("min", 0.0),
];

/// A figure and its standard error.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    /// The figure.
    pub value: f64,
    /// Its standard error, if positions were independent.
    pub error: f64,
}

impl Estimate {
    fn mean(samples: impl ExactSizeIterator<Item = f64> + Clone) -> Self {
        let count = samples.len() as f64;
        let value = samples.clone().sum::<f64>() / count;
        let squares: f64 = samples.map(|sample| (sample - value).powi(2)).sum();
        Self { value, error: (squares / count / (count - 1.0)).sqrt() }
    }

    fn exp(self) -> Self {
        Self { value: self.value.exp(), error: self.value.exp() * self.error }
    }

    fn sqrt(self) -> Self {
        let value = self.value.sqrt();
        Self { value, error: if value > 0.0 { self.error / (2.0 * value) } else { 0.0 } }
    }
}

/// The exponential of the mean loss.
pub fn perplexity(losses: &[f32]) -> Estimate {
    Estimate::mean(losses.iter().map(|&loss| loss.into())).exp()
}

/// How a model differs from its base. A shift is its probability for the text's next token less the base's.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct Fidelity {
    pub perplexity: Estimate,
    pub base_perplexity: Estimate,
    /// Of the two models' losses.
    pub correlation: f64,
    /// Of the perplexities, as are the next two.
    pub log_ratio: Estimate,
    pub ratio: Estimate,
    pub difference: Estimate,
    pub divergence: Estimate,
    pub divergence_percentiles: [f64; PERCENTILES.len()],
    pub shift: Estimate,
    pub rms_shift: Estimate,
    pub shift_percentiles: [f64; PERCENTILES.len()],
    pub same_top: Estimate,
}

impl Fidelity {
    /// `positions` must not be empty.
    pub fn of(positions: &[Position]) -> Self {
        let mean = |sample: &dyn Fn(&Position) -> f64| Estimate::mean(positions.iter().map(sample));
        let (loss, base_loss) = (|at: &Position| f64::from(at.loss), |at: &Position| f64::from(at.base_loss));
        let shift = |at: &Position| (-loss(at)).exp() - (-base_loss(at)).exp();
        let (own, base, log_ratio) = (mean(&loss), mean(&base_loss), mean(&|at| loss(at) - base_loss(at)));
        let (perplexity, base_perplexity) = (own.exp(), base.exp());
        // To first order a perplexity moves by its own size times its mean loss's move.
        let linear_difference =
            mean(&|at| perplexity.value * loss(at) - base_perplexity.value * base_loss(at));
        let (own_variance, base_variance) = (own.error.powi(2), base.error.powi(2));
        Self {
            perplexity,
            base_perplexity,
            correlation: (own_variance + base_variance - log_ratio.error.powi(2))
                / (2.0 * own.error * base.error),
            log_ratio,
            ratio: log_ratio.exp(),
            difference: Estimate { value: perplexity.value - base_perplexity.value, ..linear_difference },
            divergence: mean(&|at| at.divergence.into()),
            divergence_percentiles: percentiles(positions.iter().map(|at| at.divergence.into()).collect()),
            shift: mean(&shift),
            rms_shift: mean(&|at| shift(at).powi(2)).sqrt(),
            shift_percentiles: percentiles(positions.iter().map(shift).collect()),
            same_top: mean(&|at| at.same_top.into()),
        }
    }

    /// The divergence at one of [`PERCENTILES`].
    pub(crate) fn divergence_at(&self, name: &str) -> f64 {
        let index = PERCENTILES.iter().position(|&(own, _)| own == name);
        self.divergence_percentiles[index.expect("a reported percentile")]
    }
}

/// Interpolates between neighbouring samples.
fn percentiles(mut samples: Vec<f64>) -> [f64; PERCENTILES.len()] {
    samples.sort_unstable_by(f64::total_cmp);
    PERCENTILES.map(|(_, percent)| {
        let place = percent / 100.0 * (samples.len() - 1) as f64;
        let (below, above) = (samples[place as usize], samples[place.ceil() as usize]);
        below + place.fract() * (above - below)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_those_worked_out_by_hand() {
        // The model gives the next tokens 1/2, 1/2 and 1/16, and the base gives them 1, 1/4 and 1/4.
        let rows = [(1.0, 0.0, 0.0, true), (1.0, 2.0, 4.0, false), (4.0, 2.0, 2.0, true)];
        let found = Fidelity::of(&rows.map(|(bits, base_bits, divergence, same_top)| Position {
            loss: bits * 2f32.ln(),
            base_loss: base_bits * 2f32.ln(),
            divergence,
            same_top,
            is_floored: false,
        }));
        let (ln_2, base) = (2f64.ln(), 2f64.powf(4.0 / 3.0));
        let difference_variance = 16.0 + base * base * 4.0 / 9.0 - 2.0 * 4.0 * base / 3.0;
        for (estimate, value, error) in [
            (found.perplexity, 4.0, 4.0 * ln_2),
            (found.base_perplexity, base, base * ln_2 * 2.0 / 3.0),
            (found.log_ratio, ln_2 * 2.0 / 3.0, ln_2 * 7f64.sqrt() / 3.0),
            (found.ratio, 4.0 / base, 4.0 / base * ln_2 * 7f64.sqrt() / 3.0),
            (found.difference, 4.0 - base, ln_2 * difference_variance.sqrt()),
            (found.divergence, 2.0, 2.0 / 3f64.sqrt()),
            (found.shift, -7.0 / 48.0, 109f64.sqrt() / 48.0),
            (found.rms_shift, (89.0f64 / 768.0).sqrt(), (2689.0f64 / 768.0 / 89.0).sqrt() / 2.0),
            (found.same_top, 2.0 / 3.0, 1.0 / 3.0),
        ] {
            let miss = (estimate.value - value).abs().max((estimate.error - error).abs());
            assert!(miss < 1e-6, "{estimate:?} is not {value} ± {error}");
        }
        assert!((found.correlation - 0.5).abs() < 1e-6);
        assert_eq!(
            ["max", "p75", "median", "min"].map(|name| found.divergence_at(name)),
            [4.0, 3.0, 2.0, 0.0]
        );
    }
}
