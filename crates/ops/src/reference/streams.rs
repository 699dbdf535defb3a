//! Residuals of several streams.

use super::{ReferenceDevice, dot, sigmoid, softmax, weighted_sum};
use crate::{Buffer, Match, Reading, Sinkhorn, Writing};

impl ReferenceDevice {
    pub(super) fn sinkhorn(&self, op: &Sinkhorn) -> Vec<f32> {
        let (n, epsilon) = (op.streams, f64::from(op.epsilon));
        let (scales, bias) = (&self.vectors[op.scales.0], &self.vectors[op.bias.0]);
        let mut results = Vec::new();
        for row in self.rows(op.rows) {
            let logits: Vec<f32> =
                (0..row.len()).map(|at| row[at] * scales[(at / n).min(2)] + bias[at]).collect();
            results.extend(logits[..n].iter().map(|&logit| sigmoid(logit) + op.epsilon));
            results.extend(logits[n..2 * n].iter().map(|&logit| 2.0 * sigmoid(logit)));
            let lines =
                logits[2 * n..].chunks(n).flat_map(|line| softmax(line.iter().copied().map(f64::from)));
            let mut matrix: Vec<f64> = lines.map(|share| share + epsilon).collect();
            for pass in 0..(2 * op.rounds).saturating_sub(1) {
                let line_of = |at: usize| if pass % 2 == 0 { at % n } else { at / n };
                let mut sums = vec![epsilon; n];
                matrix.iter().enumerate().for_each(|(at, share)| sums[line_of(at)] += share);
                matrix.iter_mut().enumerate().for_each(|(at, share)| *share /= sums[line_of(at)]);
            }
            results.extend(matrix.into_iter().map(|share| share as f32));
        }
        results
    }

    pub(super) fn read_streams(&self, streams: Buffer, reading: Reading, width: usize) -> Vec<f32> {
        let n = self.width(streams) / width;
        let mut results = Vec::new();
        for (index, mut row) in self.rows(streams).into_iter().enumerate() {
            let mut weights = vec![1.0 / n as f32; n];
            match reading {
                Reading::Mean => {}
                Reading::Mixed(mixing) => weights.copy_from_slice(&self.row(mixing, index)[..n]),
                Reading::Gated(logits) => {
                    row.iter_mut()
                        .zip(self.row(logits, index))
                        .for_each(|(value, &logit)| *value *= sigmoid(logit));
                }
            }
            results.extend(weighted_sum(width, weights.into_iter().map(f64::from).zip(row.chunks(width))));
        }
        results
    }

    pub(super) fn write_streams(&self, input: Buffer, writing: Writing, streams: Buffer) -> Vec<f32> {
        let (width, n) = (self.width(input), self.width(streams) / self.width(input));
        let mut results = Vec::new();
        for (index, input) in self.rows(input).iter().enumerate() {
            let stream = |from: usize| &self.row(streams, index)[from * width..];
            for to in 0..n {
                let terms: Vec<(f32, &[f32])> = match writing {
                    Writing::Fill => vec![(1.0, input)],
                    Writing::Mixed(mixing) => {
                        let weights = self.row(mixing, index);
                        let mixed = (0..n).map(|from| (weights[(2 + from) * n + to], stream(from)));
                        mixed.chain([(weights[n + to], &input[..])]).collect()
                    }
                    Writing::Gated(logits) => {
                        vec![
                            (1.0, stream(to)),
                            (2.0 * sigmoid(self.row(logits, index)[to] / n as f32), input),
                        ]
                    }
                };
                results
                    .extend(weighted_sum(width, terms.into_iter().map(|(weight, row)| (weight.into(), row))));
            }
        }
        results
    }

    pub(super) fn match_streams(&self, op: &Match) -> Vec<f32> {
        let (width, mut results) = (self.width(op.value), Vec::new());
        for (index, value) in self.rows(op.value).iter().enumerate() {
            for (query, key) in
                self.row(op.query, index).chunks(width).zip(self.row(op.key, index).chunks(width))
            {
                let gate = sigmoid(Match::logit((dot(query, key) / (width as f64).sqrt()) as f32));
                results.extend(value.iter().map(|value| gate * value));
            }
        }
        results
    }
}
