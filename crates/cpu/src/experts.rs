//! Routed experts: rows are grouped by expert, so that each expert's weights are read once.
//!
//! The groups run in waves of whole experts, which keeps the results small enough to stay in the
//! cache. Waves go in order of expert, and so does each row's sum, whatever the other rows chose.

use std::ops::Range;

use ettin_ops::{Experts, Result, Routing, Scoring};

use crate::buffers::Buffers;
use crate::matmul::{Destination, Job, Multiplier, Pass, Places, Rows, Store};
use crate::memory::{Disjoint, Memory};
use crate::rows;
use crate::simd::math::{self, load_padded, store_partial};
use crate::simd::{Floats, LANES, Simd, vectorised};
use crate::workers::Workers;

/// The most rows, over all its experts, in a wave.
const WAVE_ROWS: usize = 512;
/// Channels in a task that sums a wave's results.
const STRIP: usize = 256;

/// One of a row's experts.
#[derive(Clone, Copy, Default)]
struct Choice {
    expert: usize,
    weight: f32,
}

/// Working memory that lasts between steps.
#[derive(Default)]
pub struct Router {
    /// `[row, chosen]`.
    choices: Vec<Choice>,
    /// For each expert, where its choices end in the next two lists.
    ends: Vec<usize>,
    rows: Vec<usize>,
    weights: Vec<f32>,
    /// The source, which the output may overwrite.
    inputs: Memory,
    results: Memory,
}

impl Router {
    pub fn run<S: Simd>(
        &mut self,
        workers: &mut Workers,
        store: &Store,
        multiplier: &mut Multiplier,
        buffers: &mut Buffers,
        op: &Experts,
    ) -> Result<()> {
        self.route::<S>(workers, buffers, &op.routing)?;
        let (source, cols) = (Rows::of(buffers, op.source), buffers.width(op.source.buffer()));
        let inputs = self.inputs.scratch(buffers.live(op.output) * cols)?;
        workers.for_rows(inputs, cols, 0, |row, out, _| vectorised!(S, source.compute::<S>(row, out)))?;
        start_sums::<S>(workers, buffers, op)?;

        let (width, output_width) = (store.set(op.gate)[0].outputs, buffers.width(op.output));
        let capacity = WAVE_ROWS.min(self.rows.len());
        let results = self.results.scratch::<f32>(capacity * (2 * width + output_width))?;
        let (gated, downs) = results.split_at_mut(2 * capacity * width);
        let (gates, ups) = gated.split_at_mut(capacity * width);
        multiplier.reserve(2 * capacity.min(self.ends.len()));
        buffers.writing(op.output, |_, output| {
            let mut first = 0;
            while first < self.rows.len() {
                let wave = first..wave_end(&self.ends, first);
                first = wave.end;
                let (rows, weights) = (&self.rows[wave.clone()], &self.weights[wave.clone()]);
                let job = |set, output, width: usize, (expert, group): (usize, Range<usize>), sources| Job {
                    weights: store.member(set, expert),
                    bias: None,
                    rows: group.len(),
                    sources,
                    to: Destination { output, first: group.start * width, stride: width, accumulate: false },
                };

                let jobs = groups(&self.ends, wave.clone()).flat_map(|group| {
                    let sources = Places::Listed { first: group.1.start };
                    [job(op.gate, 0, width, group.clone(), sources), job(op.up, 1, width, group, sources)]
                });
                let outputs = &[Disjoint::new(&mut *gates), Disjoint::new(&mut *ups)];
                let source = Rows::plain(inputs, cols);
                multiplier.run::<S>(
                    workers,
                    &Pass { store, source, listed: rows, vectors: &[], outputs },
                    jobs,
                )?;

                let jobs = groups(&self.ends, wave).map(|group| {
                    let sources = Places::Even { first: group.1.start, step: 1 };
                    job(op.down, 0, output_width, group, sources)
                });
                let outputs = &[Disjoint::new(&mut *downs)];
                let source = Rows::gated(gates, ups, width, op.gating);
                multiplier.run::<S>(
                    workers,
                    &Pass { store, source, listed: &[], vectors: &[], outputs },
                    jobs,
                )?;
                add_results::<S>(workers, downs, rows, weights, output, output_width)?;
            }
            Ok(())
        })
    }

    /// Chooses each row's experts, and lists the choices by expert.
    fn route<S: Simd>(&mut self, workers: &mut Workers, inputs: &Buffers, routing: &Routing) -> Result<()> {
        let (experts, count) = (inputs.width(routing.logits), inputs.live(routing.logits) * routing.chosen);
        let bias = routing.bias.map(|bias| inputs.vector(bias));
        self.choices.resize(count, Choice::default());
        workers.for_rows_by(LANES, &mut self.choices, routing.chosen, experts, |row, choices, scores| {
            vectorised!(S, {
                score::<S>(inputs.row(routing.logits, row), routing.scoring, scores);
                choose(scores, bias, routing, choices);
            });
        })?;

        self.ends.clear();
        self.ends.resize(experts, 0);
        self.choices.iter().for_each(|choice| self.ends[choice.expert] += 1);
        // Each expert's place starts at its first choice, and moves to its end.
        let mut total = 0;
        self.ends.iter_mut().for_each(|count| total += std::mem::replace(count, total));
        self.rows.resize(count, 0);
        self.weights.resize(count, 0.0);
        for (index, choice) in self.choices.iter().enumerate() {
            let place = &mut self.ends[choice.expert];
            (self.rows[*place], self.weights[*place]) = (index / routing.chosen, choice.weight);
            *place += 1;
        }
        Ok(())
    }
}

#[inline(always)]
fn score<S: Simd>(logits: &[f32], scoring: Scoring, scores: &mut [f32]) {
    let largest = logits.iter().copied().fold(f32::MIN, f32::max);
    for (logits, scores) in logits.chunks(LANES).zip(scores.chunks_mut(LANES)) {
        let logits = load_padded::<S>(logits);
        let values = match scoring {
            Scoring::Softmax => math::exp::<S>(logits - S::F::splat(largest)),
            Scoring::Sigmoid => math::sigmoid::<S>(logits),
        };
        store_partial::<S>(values, scores);
    }
    if scoring == Scoring::Softmax {
        let scale = scores.iter().sum::<f32>().recip();
        scores.iter_mut().for_each(|score| *score *= scale);
    }
}

#[inline(always)]
fn choose(scores: &[f32], bias: Option<&[f32]>, routing: &Routing, choices: &mut [Choice]) {
    // Until the end, a choice's weight is its rank. They are kept best first.
    for (expert, score) in scores.iter().enumerate() {
        let rank = score + bias.map_or(0.0, |bias| bias[expert]);
        let mut place = expert.min(choices.len());
        while place > 0 && rank > choices[place - 1].weight {
            if place < choices.len() {
                choices[place] = choices[place - 1];
            }
            place -= 1;
        }
        if place < choices.len() {
            choices[place] = Choice { expert, weight: rank };
        }
    }
    let total = choices.iter().map(|choice| scores[choice.expert]).sum::<f32>() + 1e-20;
    let scale = routing.scale / if routing.normalise { total } else { 1.0 };
    choices.iter_mut().for_each(|choice| choice.weight = scores[choice.expert] * scale);
}

/// The end of the wave from `first`: that of the last expert that fits, if one does.
fn wave_end(ends: &[usize], first: usize) -> usize {
    let fitting = &ends[..ends.partition_point(|&end| end <= first + WAVE_ROWS)];
    fitting.last().copied().filter(|&end| end > first).unwrap_or(first + WAVE_ROWS)
}

/// Each expert that has rows in a wave, and their places in it.
fn groups(ends: &[usize], wave: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    let within = move |place: usize| place.clamp(wave.start, wave.end) - wave.start;
    let starts = std::iter::once(0).chain(ends.iter().copied());
    let groups = starts.zip(ends).map(move |(start, &end)| within(start)..within(end));
    groups.enumerate().filter(|(_, group)| !group.is_empty())
}

/// Leaves in the output what the routed experts are added to.
fn start_sums<S: Simd>(workers: &mut Workers, buffers: &mut Buffers, op: &Experts) -> Result<()> {
    rows::map(workers, buffers, op.output, |inputs, row, out| {
        if !op.accumulate {
            out.fill(0.0);
        }
        let Some(shared) = op.shared else { return };
        vectorised!(S, {
            let logit = shared.gate.map_or(f32::INFINITY, |gate| inputs.row(gate, row)[0]);
            math::add_scaled(
                out,
                inputs.row(shared.rows, row),
                math::sigmoid::<S>(S::F::splat(logit)).first(),
            );
        });
    })
}

fn add_results<S: Simd>(
    workers: &mut Workers,
    results: &[f32],
    rows: &[usize],
    weights: &[f32],
    output: &mut [f32],
    width: usize,
) -> Result<()> {
    let output = &Disjoint::new(output);
    workers.run(width.div_ceil(STRIP), 0, |task, _| {
        let (start, len) = (task * STRIP, STRIP.min(width - task * STRIP));
        vectorised!(
            S,
            for ((&row, &weight), results) in rows.iter().zip(weights).zip(results.chunks_exact(width)) {
                // SAFETY: each task has a strip of its own.
                math::add_scaled(unsafe { output.part(row * width + start, len) }, &results[start..], weight);
            }
        );
    })
}
