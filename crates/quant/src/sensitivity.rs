//! Measures how much the model's output suffers from the errors of each group of matrices.

use std::collections::BTreeMap;

use ettin_formats::Checkpoint;

use crate::layout::{Layout, Weights};
use crate::linear::Prepared;
use crate::names::{Region, group, without_expert};
use crate::passes::{Block, Hidden, Inputs, Noise, Probes};
use crate::viterbi::usual_error;
use crate::{Host, Result};

/// The rate whose errors are imitated. They stand well clear of rounding, and still add up.
const PROBE_HALF_BITS: usize = 4;

/// A layer's experts are judged by so many of them.
const SAMPLED_EXPERTS: usize = 3;

/// For each group, the KL divergence that it adds, over the squared error of its codes.
pub type Sensitivities = BTreeMap<String, f64>;

pub fn measure(
    checkpoint: &Checkpoint,
    layout: &Layout,
    texts: &[Vec<u32>],
    host: &dyn Host,
) -> Result<Sensitivities> {
    let (mut hidden, mut probes, layers) = (Hidden::default(), Probes::new(texts), layout.layers());
    // Probes gather as the layers go by. At about the middle they cost as much as the rest.
    let work = |layers_done: usize| layers_done * (layers + layers_done);
    for layer in 0..layers {
        host.progress("measuring sensitivity", work(layer), work(layers));
        let matrices = &layout.sections[&Region::Layer(layer)].matrices;
        let mut block = Block::load(checkpoint, layer, &layout.watched(layer), texts, host)?;
        let inputs;
        (hidden, inputs) = block.record(texts, &hidden)?;
        probes.advance(&mut block)?;
        for (name, noise) in noises(matrices, &inputs)? {
            probes.launch(&name, |texts, before| block.run_disturbed(texts, before, noise))?;
        }
    }
    host.progress("measuring sensitivity", work(layers), work(layers));
    probes
        .divergences()
        .map(|own| own.map(|(name, loss)| (name, loss / usual_error(PROBE_HALF_BITS))))
        .collect()
}

/// For each group of a block, noise of the size that quantizing it would leave.
fn noises(matrices: &[Weights], inputs: &Inputs) -> Result<BTreeMap<String, Noise>> {
    let experts =
        matrices.iter().filter_map(|own| without_expert(&own.name).1).max().map_or(1, |last| last + 1);
    let step = experts.div_ceil(SAMPLED_EXPERTS);
    let mut noises = BTreeMap::<_, Noise>::new();
    for (index, matrix) in matrices.iter().enumerate() {
        let expert = without_expert(&matrix.name).1;
        if expert.is_some_and(|expert| expert % step != 0) {
            continue;
        }
        let (weights, noise) = (matrix.read()?, noises.entry(group(&matrix.name)).or_default());
        inputs.with(matrices, index, |moments| {
            let errors = Prepared::new(weights.view(), moments, 0).output_errors();
            let errors = errors * usual_error(PROBE_HALF_BITS).sqrt() as f32;
            match moments.filter(|_| expert.is_some()) {
                Some(moments) => {
                    let share =
                        errors.dot(&errors) / moments.output_energy(weights.view()).max(f32::MIN_POSITIVE);
                    noise.routed += share / experts.div_ceil(step) as f32;
                }
                None => _ = noise.outputs.insert(index, errors / matrix.factor),
            }
        })?;
    }
    Ok(noises)
}
