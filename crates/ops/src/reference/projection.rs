//! Linear layers and routed experts.

use super::{ReferenceDevice, best, dot, sigmoid, softmax, weighted_sum};
use crate::{Buffer, Experts, Gating, Routing, Scoring, Source, Target, WeightSet};

fn product(matrix: &[f32], row: &[f32]) -> Vec<f32> {
    matrix.chunks(row.len()).map(|weights| dot(row, weights) as f32).collect()
}

fn gated(gating: Gating, gate: &[f32], up: &[f32]) -> Vec<f32> {
    gate.iter().zip(up).map(|(&gate, &up)| gating.apply(gate, up)).collect()
}

impl ReferenceDevice {
    fn source(&self, source: Source) -> Vec<Vec<f32>> {
        let mut rows = self.rows(source.buffer());
        match source {
            Source::Plain(_) => {}
            Source::Normed(_, norm) => rows.iter_mut().for_each(|row| self.normalise(row, norm)),
            Source::Silu(_, factor) => {
                rows.iter_mut().flatten().for_each(|value| *value *= factor * sigmoid(*value * factor));
            }
            Source::Gated { up, gating, .. } => {
                rows.iter_mut().zip(self.rows(up)).for_each(|(gate, up)| *gate = gated(gating, gate, &up));
            }
        }
        rows
    }

    pub(super) fn project(&self, source: Source, target: &Target) -> Vec<f32> {
        let matrix = &self.weights[target.weight.0];
        let mut results: Vec<_> = self.source(source).iter().flat_map(|row| product(matrix, row)).collect();
        if let Some(bias) = target.bias {
            results.iter_mut().zip(self.vectors[bias.0].iter().cycle()).for_each(|(sum, bias)| *sum += bias);
        }
        if target.accumulate { self.added_to(target.output, &results) } else { results }
    }

    pub(super) fn project_heads(&self, input: Buffer, weights: WeightSet) -> Vec<f32> {
        let set = &self.sets[weights.0];
        let heads = self.buffers[input.0].0.chunks(self.width(input) / set.len());
        heads.zip(set.iter().cycle()).flat_map(|(head, matrix)| product(matrix, head)).collect()
    }

    /// A row's experts and their weights.
    fn route(&self, routing: &Routing, logits: &[f32]) -> Vec<(usize, f64)> {
        let scores = match routing.scoring {
            Scoring::Softmax => softmax(logits.iter().copied().map(f64::from)),
            Scoring::Sigmoid => logits.iter().map(|&logit| sigmoid(logit).into()).collect(),
        };
        let bias = |expert: usize| routing.bias.map_or(0.0, |bias| f64::from(self.vectors[bias.0][expert]));
        let ranks: Vec<_> = scores.iter().enumerate().map(|(expert, score)| score + bias(expert)).collect();
        let chosen = best(&ranks, routing.chosen);
        let total = chosen.iter().map(|&expert| scores[expert]).sum::<f64>() + 1e-20;
        let scale = f64::from(routing.scale) / if routing.normalise { total } else { 1.0 };
        chosen.into_iter().map(|expert| (expert, scores[expert] * scale)).collect()
    }

    pub(super) fn experts(&self, op: &Experts) -> Vec<f32> {
        let (width, logits) = (self.width(op.output), self.rows(op.routing.logits));
        let mut results = Vec::new();
        for (index, row) in self.source(op.source).iter().enumerate() {
            let mut terms = Vec::new();
            for (expert, weight) in self.route(&op.routing, &logits[index]) {
                let [gate, up, down] = [op.gate, op.up, op.down].map(|set| &self.sets[set.0][expert]);
                terms
                    .push((weight, product(down, &gated(op.gating, &product(gate, row), &product(up, row)))));
            }
            if let Some(shared) = op.shared {
                let weight = shared.gate.map_or(1.0, |gate| sigmoid(self.buffers[gate.0].0[index]));
                terms.push((weight.into(), self.buffers[shared.rows.0].0[index * width..][..width].to_vec()));
            }
            results.extend(weighted_sum(width, terms.iter().map(|(weight, row)| (*weight, &row[..]))));
        }
        if op.accumulate { self.added_to(op.output, &results) } else { results }
    }
}
