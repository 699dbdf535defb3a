//! Logits from transformers, and how far ettin's are from them.

use std::path::{Path, PathBuf};

use ettin_formats::safetensors;

use crate::logits;

/// What `--exact` allows at every position.
pub const EXACT_TOLERANCE: f32 = 1e-4;

pub struct Expected {
    pub tokens: Vec<u32>,
    /// Where a row is shorter than the vocabulary by a factor `n`, position `p` keeps every `n`th logit from
    /// token `p % n` on.
    pub rows: Vec<Vec<f32>>,
}

/// Where `scripts/make_golden_logits.py` writes, from the crate's folder.
pub fn committed() -> PathBuf {
    "tests/golden".into()
}

impl Expected {
    /// The committed logits of a tiny model.
    pub fn golden(name: &str) -> Self {
        Self::read(&committed().join(format!("{name}.safetensors")), "logits")
    }

    /// The file's tokens, and its tensor `name`.
    pub fn read(file: &Path, name: &str) -> Self {
        let tensors = safetensors::read(file).unwrap();
        let find = |name: &str| tensors.iter().find(|tensor| tensor.name == name);
        let tokens: Vec<_> = match find("input_ids") {
            Some(ids) => ids.data.as_chunks().0.iter().map(|&id| i64::from_le_bytes(id) as u32).collect(),
            None => find("tokens").unwrap().to_f32().unwrap().into_iter().map(|id| id as u32).collect(),
        };
        let values = find(name).unwrap().to_f32().unwrap();
        Self { rows: values.chunks(values.len() / tokens.len()).map(<[f32]>::to_vec).collect(), tokens }
    }

    /// Each position's relative error with `options`.
    pub fn errors(&self, model: &Path, options: &[&str]) -> Vec<f32> {
        errors(&logits(model, &self.tokens, options), &self.rows)
    }

    /// Checks each position with `--exact`, once for each number of prefilled tokens.
    pub fn check_exact(&self, label: &str, model: &Path, prefills: &[usize]) {
        for prefill in prefills.iter().map(usize::to_string) {
            let errors = self.errors(model, &["--exact", "--prefill", &prefill]);
            assert_under(EXACT_TOLERANCE, &errors, &format!("{label}, exact, {prefill} prefilled"));
        }
    }

    /// Prefills of every token, of none, and of a part that ends inside an indexer's group, past its budget
    /// and before the second page.
    pub fn phases(&self) -> [usize; 3] {
        [self.tokens.len(), 0, 46]
    }
}

/// For each position, the norm of the difference over the norm of the expected row.
pub fn errors(actual: &[Vec<f32>], expected: &[Vec<f32>]) -> Vec<f32> {
    assert_eq!(actual.len(), expected.len());
    let error = |(position, (actual, expected)): (usize, (&Vec<f32>, &Vec<f32>))| {
        assert_eq!(actual.len() % expected.len(), 0);
        let stride = actual.len() / expected.len();
        let kept = actual[position % stride..].iter().step_by(stride);
        let squares: f32 = kept.zip(expected).map(|(actual, expected)| (actual - expected).powi(2)).sum();
        (squares / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
    };
    actual.iter().zip(expected).enumerate().map(error).collect()
}

pub fn assert_under(tolerance: f32, errors: &[f32], label: &str) {
    for (position, error) in errors.iter().enumerate() {
        assert!(*error < tolerance, "{label}: position {position} is off by {error}");
    }
    println!("{label}: at most {:.1e}", errors.iter().copied().fold(0.0, f32::max));
}

/// For models with top-k choices, where rounding may flip one and move a few positions far.
pub fn assert_median_under(tolerance: f32, errors: &[f32], label: &str) -> f32 {
    let mut sorted = errors.to_vec();
    sorted.sort_by(f32::total_cmp);
    let median = sorted[sorted.len() / 2];
    assert!(median < tolerance, "{label}: the median position is off by {median}");
    println!("{label}: median {median:.1e}");
    median
}

pub fn bits(rows: &[Vec<f32>]) -> Vec<u32> {
    rows.iter().flatten().map(|value| value.to_bits()).collect()
}
