//! Residuals of several streams.

use ettin_ops::{Buffer, MAX_STREAMS, Match, Reading, Result, Sinkhorn, Writing};

use crate::buffers::Buffers;
use crate::rows::map;
use crate::simd::math::{self, load_padded, store_partial};
use crate::simd::{Floats, LANES, Simd, vectorised};
use crate::workers::Workers;

/// A row's balancing takes as long as streaming thousands of values.
const SINKHORN_ROWS_PER_TASK: usize = 8;

fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

pub fn sinkhorn(workers: &mut Workers, buffers: &mut Buffers, op: &Sinkhorn) -> Result<()> {
    buffers.writing(op.rows, |inputs, rows| {
        let (n, scales, bias) = (op.streams, inputs.vector(op.scales), inputs.vector(op.bias));
        workers.for_rows_by(SINKHORN_ROWS_PER_TASK, rows, bias.len(), 0, |_, row, _| {
            for (at, (logit, bias)) in row.iter_mut().zip(bias).enumerate() {
                *logit = *logit * scales[(at / n).min(2)] + bias;
            }
            row[..n].iter_mut().for_each(|logit| *logit = sigmoid(*logit) + op.epsilon);
            row[n..2 * n].iter_mut().for_each(|logit| *logit = 2.0 * sigmoid(*logit));
            balance(&mut row[2 * n..], op);
        })
    })
}

fn balance(matrix: &mut [f32], &Sinkhorn { streams: n, rounds, epsilon, .. }: &Sinkhorn) {
    for line in matrix.chunks_exact_mut(n) {
        let largest = line.iter().copied().fold(f32::MIN, f32::max);
        line.iter_mut().for_each(|logit| *logit = (*logit - largest).exp());
        let total: f32 = line.iter().sum();
        line.iter_mut().for_each(|share| *share = *share / total + epsilon);
    }
    for round in 0..rounds {
        let mut columns = [epsilon; MAX_STREAMS];
        for line in matrix.chunks_exact_mut(n) {
            let scale = if round == 0 { 1.0 } else { (line.iter().sum::<f32>() + epsilon).recip() };
            for (share, column) in line.iter_mut().zip(&mut columns) {
                *share *= scale;
                *column += *share;
            }
        }
        let scales = columns.map(f32::recip);
        for line in matrix.chunks_exact_mut(n) {
            line.iter_mut().zip(scales).for_each(|(share, scale)| *share *= scale);
        }
    }
}

pub fn read<S: Simd>(
    workers: &mut Workers,
    buffers: &mut Buffers,
    streams: Buffer,
    reading: Reading,
    output: Buffer,
) -> Result<()> {
    map(workers, buffers, output, |inputs, row, out| {
        let (streams, width) = (inputs.row(streams, row), out.len());
        let mean = [((streams.len() / width) as f32).recip(); MAX_STREAMS];
        let (weights, logits) = match reading {
            Reading::Mean => (&mean[..], None),
            Reading::Mixed(mixing) => (inputs.row(mixing, row), None),
            Reading::Gated(logits) => (&mean[..], Some(inputs.row(logits, row))),
        };
        let weights = &weights[..streams.len() / width];
        vectorised!(
            S,
            for at in (0..width).step_by(LANES) {
                let mut sum = S::F::splat(0.0);
                for (stream, &weight) in weights.iter().enumerate() {
                    let mut values = load_padded::<S>(&streams[stream * width + at..]);
                    if let Some(logits) = logits {
                        values =
                            values * math::sigmoid::<S>(load_padded::<S>(&logits[stream * width + at..]));
                    }
                    sum = values.mul_add(S::F::splat(weight), sum);
                }
                store_partial::<S>(sum, &mut out[at..]);
            }
        );
    })
}

pub fn write<S: Simd>(
    workers: &mut Workers,
    buffers: &mut Buffers,
    input: Buffer,
    writing: Writing,
    streams: Buffer,
) -> Result<()> {
    map(workers, buffers, streams, |inputs, row, streams| {
        let input = inputs.row(input, row);
        let (width, n) = (input.len(), streams.len() / input.len());
        match writing {
            Writing::Fill => streams.chunks_exact_mut(width).for_each(|stream| stream.copy_from_slice(input)),
            Writing::Gated(logits) => vectorised!(S, {
                for (stream, logit) in streams.chunks_exact_mut(width).zip(inputs.row(logits, row)) {
                    math::add_scaled(stream, input, 2.0 * sigmoid(logit / n as f32));
                }
            }),
            Writing::Mixed(mixing) => {
                let (weights, matrix) = inputs.row(mixing, row)[n..].split_at(n);

                vectorised!(
                    S,
                    for at in (0..width).step_by(LANES) {
                        let mut old = [S::F::splat(0.0); MAX_STREAMS];
                        for (from, old) in old[..n].iter_mut().enumerate() {
                            *old = load_padded::<S>(&streams[from * width + at..]);
                        }
                        for (to, &weight) in weights.iter().enumerate() {
                            let mut sum = load_padded::<S>(&input[at..]) * S::F::splat(weight);
                            for (from, old) in old[..n].iter().enumerate() {
                                sum = old.mul_add(S::F::splat(matrix[from * n + to]), sum);
                            }
                            store_partial::<S>(sum, &mut streams[to * width + at..(to + 1) * width]);
                        }
                    }
                );
            }
        }
    })
}

pub fn gate_by_match<S: Simd>(workers: &mut Workers, buffers: &mut Buffers, op: &Match) -> Result<()> {
    map(workers, buffers, op.output, |inputs, row, out| {
        let value = inputs.row(op.value, row);
        let [queries, keys] =
            [op.query, op.key].map(|streams| inputs.row(streams, row).chunks_exact(value.len()));
        vectorised!(
            S,
            for ((query, key), out) in queries.zip(keys).zip(out.chunks_exact_mut(value.len())) {
                let gate = sigmoid(Match::logit(math::dot::<S>(query, key) / (value.len() as f32).sqrt()));
                out.iter_mut().zip(value).for_each(|(out, value)| *out = gate * value);
            }
        );
    })
}
