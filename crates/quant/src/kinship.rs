//! Tells whether two packs are of one model.

use ettin_formats::{Checkpoint, Dtype, Tensor};
use ettin_model::{Blueprint, FeedForwardSpec, ModelSpec};

use crate::names::Region;
use crate::{Error, Result};

/// Values are compared in so many runs of so many, evenly through each tensor.
const RUNS: usize = 8;
const RUN_LEN: usize = 512;

/// The settings of a pack that a loader accepts.
pub fn checked_spec(pack: &Checkpoint) -> Result<ModelSpec> {
    if !pack.is_pack() {
        return Err(Error::at(pack.path(), "is not an EXL3 pack; make one with `ettin quantize`"));
    }
    Ok(Blueprint::new(pack)?.spec().clone())
}

/// Refuses `other` unless its settings and its unquantized weights are those of `base`.
pub fn check(base: &Checkpoint, spec: &ModelSpec, other: &Checkpoint) -> Result<()> {
    let refused = |what: &str| {
        let cause = format_args!(
            "is not of the same model as {}: {what}; splice packs of one checkpoint",
            base.path().display()
        );
        Err(Error::at(other.path(), cause))
    };
    if comparable(checked_spec(other)?) != comparable(spec.clone()) {
        return refused("their configs differ");
    }
    let is_language =
        |own: &&Tensor| Region::of(&own.name, spec.layers.len()).is_some_and(|region| region <= Region::Head);
    let is_scale = |name: &str| [".suh", ".svh", ".signs"].iter().any(|end| name.ends_with(end));
    for own in base.tensors().iter().filter(is_language).filter(|own| !is_scale(&own.name)) {
        // Packs differ in the types of their floats, but one step of BF16 is a difference.
        let is_near = |(a, b): (f32, f32)| (a - b).abs() <= 1e-3 * a.abs() + 1e-7;
        let theirs = other.tensor(&own.name).filter(|theirs| theirs.shape == own.shape);
        if theirs.is_some_and(|theirs| !sample(own).into_iter().zip(sample(theirs)).all(is_near)) {
            return refused(&format!("{} differs", own.name));
        }
    }
    Ok(())
}

/// Without what packs of one model may differ in: the context that a user has set, and MiMo's divisor.
fn comparable(mut spec: ModelSpec) -> ModelSpec {
    for layer in &mut spec.layers {
        if let FeedForwardSpec::Experts(experts) = &mut layer.feed_forward {
            experts.scale = 1.0;
        }
    }
    ModelSpec { context_len: 0, ..spec }
}

/// Nothing, unless it is of floats.
fn sample(tensor: &Tensor) -> Vec<f32> {
    let (Dtype::Blocks(floats), len) = (tensor.dtype, tensor.elements()) else { return Vec::new() };
    let run = |start: usize| {
        let mut values = vec![0.0; RUN_LEN.min(len - start)];
        floats.decode(
            &tensor.data[floats.bytes_for(start)..floats.bytes_for(start + values.len())],
            &mut values,
        );
        values
    };
    (0..len).step_by(len.div_ceil(RUNS).max(RUN_LEN)).flat_map(run).collect()
}
