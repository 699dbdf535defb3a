//! Whole packs of every architecture, against ExLlamaV3's own and against their sources.

mod layouts;
mod sources;
mod upstream;

use std::path::Path;

use ettin_engine::{Sequence, Wanted};
use ettin_formats::Checkpoint;
use ettin_formats::exl3::Codebook;
use ettin_model::{Blueprint, Model, Options};
use ettin_ops::{Device, Phase, Precision};
use ettin_quant::{Calibration, Host, Quantizer, Rate, Result, Settings};
use tempfile::TempDir;

/// The CPU, and random text.
struct Quiet;

impl Host for Quiet {
    fn device(&self) -> Result<Box<dyn Device>> {
        Ok(ettin_cpu::open(1, Precision::Fast).unwrap())
    }

    fn progress(&self, _: &'static str, _: usize, _: usize) {}

    fn note(&self, _: &str) {}
}

impl Calibration for Quiet {
    fn identity(&self) -> Vec<u8> {
        Vec::new()
    }

    fn texts(&self) -> Result<Vec<Vec<u32>>> {
        let mut rng = fastrand::Rng::with_seed(1);
        Ok((0..24).map(|_| (0..48).map(|_| rng.u32(5..200)).collect()).collect())
    }
}

fn settings(recipe: &str) -> Settings {
    let rate = |bits: &str| bits.parse().unwrap();
    Settings {
        budget: None,
        recipe: recipe.parse().unwrap(),
        head_rate: rate("6"),
        embed_rate: Rate::FLOATS,
        drafter_rate: rate("4"),
        ngram_rate: rate("6"),
        codebook: Codebook::Mul1,
        shard_bytes: 8 << 30,
    }
}

fn quantized(source: &Path, settings: Settings) -> TempDir {
    let (out, source) = (TempDir::new().unwrap(), Checkpoint::open(source).unwrap());
    Quantizer::new(&source, settings).unwrap().write(out.path(), &Quiet, None, &Quiet).unwrap();
    out
}

/// Every position's, in f32 throughout.
fn logits(model: &Path, tokens: &[u32]) -> Vec<f32> {
    let (checkpoint, len) = (Checkpoint::open(model).unwrap(), tokens.len());
    let options =
        Options { context_len: Some(len), step_rows: Some(len), wanted_rows: len, ..Options::default() };
    let device = ettin_cpu::open(1, Precision::Exact).unwrap();
    let model = Model::load(&Blueprint::new(&checkpoint).unwrap(), &options, device).unwrap();
    Sequence::new(model).step(tokens, Phase::Prefill, Wanted::All).unwrap().to_vec()
}

fn relative_error(actual: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len());
    let miss: f32 = actual.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    (miss / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

/// A few positions choose other experts or keys, so the median tells of the wiring.
fn median_error(actual: &[f32], expected: &[f32], positions: usize) -> f32 {
    let rows = actual.chunks(actual.len() / positions).zip(expected.chunks(expected.len() / positions));
    let mut errors = Vec::from_iter(rows.map(|(actual, expected)| relative_error(actual, expected)));
    errors.sort_by(f32::total_cmp);
    errors[positions / 2]
}
