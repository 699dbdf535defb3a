//! Online softmax: a query takes in one block of scores at a time. Scores are powers of two.
//!
//! A query's state is its weighted sum of values, then its total weight spread over a vector, then a vector
//! that starts with the largest score so far, to which the weights are relative.

use std::ops::Range;

use super::codec::BLOCK;
use super::plane::SIDE;
use crate::simd::{Floats, LANES, Simd, array, math};

const TRAILER: usize = 2 * LANES;

pub fn state_len(value_width: usize) -> usize {
    value_width.next_multiple_of(BLOCK) + TRAILER
}

/// Starts a state that has seen nothing but its sink, if it has one.
#[inline(always)]
pub fn reset(state: &mut [f32], sink: Option<f32>) {
    state.fill(0.0);
    state[state.len() - LANES] = f32::MIN;
    if let Some(sink) = sink.filter(|&sink| sink > f32::MIN) {
        (state[state.len() - TRAILER], state[state.len() - LANES]) = (1.0, sink);
    }
}

/// Turns the scores that a query sees into weights, and brings its state to the same scale.
#[inline(always)]
pub fn weigh<S: Simd>(scores: &mut [f32; SIDE], seen: Range<usize>, state: &mut [f32]) {
    if seen.len() < SIDE {
        scores[..seen.start].fill(f32::NEG_INFINITY);
        scores[seen.end..].fill(f32::NEG_INFINITY);
    }
    let (sums, tail) = state.split_at_mut(state.len() - LANES);
    let (scores, sums) = (scores.as_chunks_mut().0, sums.as_chunks_mut().0);
    let mut largest = S::F::splat(tail[0]);
    for scores in &*scores {
        largest = largest.max(S::F::load(scores));
    }
    let largest = largest.largest();
    if largest != tail[0] {
        let kept = math::exp2::<S>(S::F::splat(tail[0] - largest));
        for sums in &mut *sums {
            (S::F::load(sums) * kept).store(sums);
        }
        tail[0] = largest;
    }
    let totals = &mut sums[sums.len() - 1];
    let mut total = S::F::load(totals);
    for scores in scores {
        let weights = math::exp2::<S>(S::F::load(scores) - S::F::splat(largest));
        weights.store(scores);
        total = total + weights;
    }
    total.store(totals);
}

/// Folds the state of later keys into that of earlier ones.
#[inline(always)]
pub fn merge<S: Simd>(state: &mut [f32], later: &[f32]) {
    let at = state.len() - LANES;
    let largest = state[at].max(later[at]);
    let kept = math::exp2::<S>(S::F::splat(state[at] - largest));
    let added = math::exp2::<S>(S::F::splat(later[at] - largest));
    for (sums, later) in state[..at].as_chunks_mut().0.iter_mut().zip(later.as_chunks().0) {
        S::F::load(later).mul_add(added, S::F::load(sums) * kept).store(sums);
    }
    state[at] = largest;
}

/// Writes the result of a state that has seen all its keys. Without any, it is zero.
#[inline(always)]
pub fn finish<S: Simd>(state: &[f32], factor: f32, out: &mut [f32]) {
    let total = S::F::load(array(state, state.len() - TRAILER)).sum();
    let scale = if total == 0.0 { 0.0 } else { factor / total };
    out.iter_mut().zip(state).for_each(|(out, sum)| *out = sum * scale);
}
