//! The gated delta rule, one token after another.
//!
//! A task is one value head of one run. Its state is kept as strips of value channels, `[strip, key, lane]`,
//! because the channels are independent and a strip fits in the first-level cache.

use std::f32::consts::LOG2_E;

use ettin_ops::{Batch, Decay, Delta, DeviceError, Result};

use super::States;
use crate::buffers::Buffers;
use crate::memory::Disjoint;
use crate::simd::math::{self, load_padded, store_partial};
use crate::simd::{Floats, LANES, Simd, array, array_mut, unroll, vectorised};
use crate::workers::Workers;

/// Tokens that pass over one strip before the next.
const BLOCK_TOKENS: usize = 16;

/// What a token does to every strip. The slices go by key channel.
#[derive(Clone, Copy)]
struct Factors<'a> {
    decay: &'a [f32],
    key: &'a [f32],
    /// The key and the query times the decay, which read the state as it was.
    decayed_key: &'a [f32],
    decayed_query: &'a [f32],
    beta: f32,
    /// The product of the query and the key.
    overlap: f32,
}

impl<'a> Factors<'a> {
    fn len(key_width: usize) -> usize {
        4 * key_width + LANES
    }

    #[inline(always)]
    fn of(values: &'a [f32], key_width: usize) -> Self {
        let part = |index: usize| &values[index * key_width..][..key_width];
        let [beta, overlap] = *array(values, 4 * key_width);
        Self { decay: part(0), key: part(1), decayed_key: part(2), decayed_query: part(3), beta, overlap }
    }
}

/// One value head's inputs.
#[derive(Clone, Copy)]
struct Head<'a> {
    inputs: &'a Buffers,
    op: &'a Delta,
    index: usize,
    heads: usize,
}

impl States {
    pub fn delta<S: Simd>(
        &mut self,
        workers: &mut Workers,
        inputs: &Buffers,
        batch: &Batch,
        op: &Delta,
        output: &mut [f32],
    ) -> Result<()> {
        let (heads, key_width) = (inputs.width(op.beta), op.key_width);
        let width = inputs.width(op.value) / heads;
        if !width.is_multiple_of(LANES) {
            let cause =
                format!("linear attention needs value heads of a multiple of {LANES} channels, not {width}");
            return Err(DeviceError::Unsupported(cause));
        }
        let ((slot_len, slots), output) = (self.slots(op.state), Disjoint::new(output));
        let (factors_len, state_len) = (Factors::len(key_width), key_width * width);
        workers.run(batch.runs().len() * heads, BLOCK_TOKENS * (factors_len + width), |task, scratch| {
            let (run, head) = (&batch.runs()[task / heads], Head { inputs, op, index: task % heads, heads });
            // SAFETY: no two runs share a slot, and a task has one head of one run.
            let state = unsafe { slots.part(run.slot * slot_len + head.index * state_len, state_len) };
            if run.cached_len == 0 {
                state.fill(0.0);
            }
            let (all_values, all_factors) = scratch.split_at_mut(BLOCK_TOKENS * width);
            let (output, (norm, epsilon)) = (&output, inputs.norm(op.norm));
            vectorised!(
                S,
                for first in run.rows.clone().step_by(BLOCK_TOKENS) {
                    let rows = first..run.rows.end.min(first + BLOCK_TOKENS);
                    let values = &mut all_values[..rows.len() * width];
                    let tokens =
                        all_factors.chunks_exact_mut(factors_len).zip(values.chunks_exact_mut(width));
                    for (row, (factors, values)) in rows.clone().zip(tokens) {
                        head.prepare::<S>(row, factors);
                        values.copy_from_slice(&inputs.row(op.value, row)[head.index * width..][..width]);
                    }
                    if const { S::REGISTERS >= 16 } && width.is_multiple_of(4 * LANES) {
                        advance::<S, 4>(state, key_width, all_factors, values);
                    } else if width.is_multiple_of(2 * LANES) {
                        advance::<S, 2>(state, key_width, all_factors, values);
                    } else {
                        advance::<S, 1>(state, key_width, all_factors, values);
                    }
                    for (row, results) in rows.zip(values.chunks_exact_mut(width)) {
                        math::normalise::<S>(results, norm, epsilon);
                        // SAFETY: as above.
                        unsafe { output.part((row * heads + head.index) * width, width) }
                            .copy_from_slice(results);
                    }
                }
            );
        })
    }
}

impl Head<'_> {
    /// Writes a row's [`Factors`].
    #[inline(always)]
    fn prepare<S: Simd>(&self, row: usize, out: &mut [f32]) {
        let (Self { inputs, op, index, heads }, width) = (*self, self.op.key_width);
        let start = op.order.key_head(index, inputs.width(op.key) / width, heads) * width;
        let (query, key) =
            (&inputs.row(op.query, row)[start..][..width], &inputs.row(op.key, row)[start..][..width]);
        let query_scale =
            ((math::dot::<S>(query, query) + Delta::LENGTH_EPSILON) * width as f32).sqrt().recip();
        let key_scale = (math::dot::<S>(key, key) + Delta::LENGTH_EPSILON).sqrt().recip();
        out[4 * width] = math::sigmoid::<S>(S::F::splat(inputs.row(op.beta, row)[index])).first();
        out[4 * width + 1] = math::dot::<S>(query, key) * query_scale * key_scale;

        let (decays, rest) = out.split_at_mut(width);
        self.decays::<S>(row, decays);
        let (keys, rest) = rest.split_at_mut(width);
        let (decayed_keys, decayed_queries) = rest[..2 * width].split_at_mut(width);
        for at in 0..width {
            keys[at] = key[at] * key_scale;
            decayed_keys[at] = keys[at] * decays[at];
            decayed_queries[at] = query[at] * query_scale * decays[at];
        }
    }

    #[inline(always)]
    fn decays<S: Simd>(&self, row: usize, out: &mut [f32]) {
        let Self { inputs, op, index, heads } = *self;
        let (len, rate) = (inputs.width(op.decay) / heads, inputs.vector(op.decay_rates)[index]);
        let logits =
            inputs.row(op.decay, row)[index * len..].iter().zip(&inputs.vector(op.decay_bias)[index * len..]);
        let distinct = &mut out[..len];
        distinct.iter_mut().zip(logits).for_each(|(out, (logit, bias))| *out = logit + bias);
        match op.decay_rule {
            Decay::Softplus => {
                distinct
                    .iter_mut()
                    .for_each(|x| *x = (-rate * (x.max(0.0) + (-x.abs()).exp().ln_1p())).exp());
            }
            Decay::Bounded(bound) => {
                for logits in distinct.chunks_mut(LANES) {
                    let share = math::sigmoid::<S>(load_padded::<S>(logits) * S::F::splat(rate));
                    store_partial::<S>(math::exp2::<S>(share * S::F::splat(bound * LOG2_E)), logits);
                }
            }
        }
        if len == 1 {
            out.fill(out[0]);
        }
    }
}

/// Passes tokens over strips of `V` vectors, and replaces each token's values by its results.
#[inline(always)]
fn advance<S: Simd, const V: usize>(
    state: &mut [f32],
    key_width: usize,
    factors: &[f32],
    values: &mut [f32],
) {
    let width = state.len() / key_width;
    for (index, strip) in state.chunks_exact_mut(key_width * V * LANES).enumerate() {
        for (values, factors) in
            values.chunks_exact_mut(width).zip(factors.chunks_exact(Factors::len(key_width)))
        {
            let (token, values) = (Factors::of(factors, key_width), &mut values[index * V * LANES..]);
            let (mut recalled, mut read) = ([S::F::splat(0.0); V], [S::F::splat(0.0); V]);
            for (line, (&key, &query)) in
                strip.chunks_exact(V * LANES).zip(token.decayed_key.iter().zip(token.decayed_query))
            {
                unroll!(vector in V => {
                    let old = S::F::load(array(line, vector * LANES));
                    recalled[vector] = old.mul_add(S::F::splat(key), recalled[vector]);
                    read[vector] = old.mul_add(S::F::splat(query), read[vector]);
                });
            }
            let mut errors = recalled;
            unroll!(vector in V => {
                let values = array_mut(values, vector * LANES);
                errors[vector] = (S::F::load(values) - recalled[vector]) * S::F::splat(token.beta);
                errors[vector].mul_add(S::F::splat(token.overlap), read[vector]).store(values);
            });
            for (line, (&decay, &key)) in
                strip.chunks_exact_mut(V * LANES).zip(token.decay.iter().zip(token.key))
            {
                unroll!(vector in V => {
                    let line = array_mut(line, vector * LANES);
                    S::F::load(line).mul_add(S::F::splat(decay), errors[vector] * S::F::splat(key)).store(line);
                });
            }
        }
    }
}
