//! Online softmax: a few queries take in one page at a time.

use std::marker::PhantomData;

use ettin_ops::PAGE_TOKENS;

use super::cache::{Element, Layout};
use crate::simd::{Floats, LANES, Simd, VECTOR_BYTES, array, array_mut, math, prefetch, unroll, vectorised};

/// Queries that share each load of keys and values.
pub const TILE_QUERIES: usize = 6;

/// A query's state is its weighted sum of values, then its total weight spread over a vector, then
/// a vector that starts with the largest score so far, to which the weights are relative.
pub const STATE_TRAILER: usize = 2 * LANES;

pub fn reset(state: &mut [f32]) {
    state.fill(0.0);
    state[state.len() - LANES] = f32::MIN;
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

/// Writes the result of a state that has seen all its keys.
#[inline(always)]
pub fn finish<S: Simd>(state: &[f32], out: &mut [f32]) {
    let scale = S::F::load(array(state, state.len() - STATE_TRAILER)).sum().recip();
    out.iter_mut().zip(state).for_each(|(out, sum)| *out = sum * scale);
}

/// Up to [`TILE_QUERIES`] queries and one head's page.
pub struct Visit<'a> {
    pub layout: &'a Layout,
    pub page: &'a [u8],
    /// The page to fetch meanwhile.
    pub next_page: Option<&'a [u8]>,
    /// Scaled so that scores are powers of two.
    pub queries: &'a [f32],
    /// How many of the page's tokens each query sees.
    pub visible: &'a [usize],
    pub states: &'a mut [f32],
}

impl Visit<'_> {
    pub fn run<S: Simd, E: Element>(self) {
        match self.visible.len() {
            1 => self.tile::<S, E, 1>(),
            2 => self.tile::<S, E, 2>(),
            3 => self.tile::<S, E, 3>(),
            4 => self.tile::<S, E, 4>(),
            5 => self.tile::<S, E, 5>(),
            _ => self.tile::<S, E, TILE_QUERIES>(),
        }
    }

    fn tile<S: Simd, E: Element, const R: usize>(self) {
        let Self { layout, page, next_page, queries, visible, states } = self;
        let (key_width, value_width) = (layout.shape.key_width, layout.padded_value_width);
        let state_len = value_width + STATE_TRAILER;
        let tokens = visible.iter().copied().max().unwrap_or(0);
        let (keys, values) = page.split_at(layout.key_bytes);
        // With no next page, this asks again for lines that were just read.
        let ahead = next_page.unwrap_or(page).as_ptr().addr().wrapping_sub(page.as_ptr().addr());
        let mut scores = [[0.0; PAGE_TOKENS]; R];
        let product = |a, a_stride, b, b_stride, depth| Product::<S, E, R> {
            a,
            a_stride,
            b,
            b_stride,
            depth,
            ahead,
            types: PhantomData,
        };
        product(queries, key_width, keys, PAGE_TOKENS, key_width).add_to(
            scores.as_flattened_mut(),
            PAGE_TOKENS,
            tokens,
        );
        let weights = &mut scores;
        let (all_states, visible) = (&mut *states, *array::<_, R>(visible, 0));
        vectorised!(S, {
            for ((scores, state), visible) in
                weights.iter_mut().zip(all_states.chunks_exact_mut(state_len)).zip(visible)
            {
                weigh::<S>(scores, visible, state);
            }
        });
        product(scores.as_flattened(), PAGE_TOKENS, values, value_width, tokens).add_to(
            states,
            state_len,
            value_width,
        );
    }
}

/// Turns a query's scores into weights, and brings its state to the same scale.
#[inline(always)]
fn weigh<S: Simd>(scores: &mut [f32; PAGE_TOKENS], visible: usize, state: &mut [f32]) {
    if visible < PAGE_TOKENS {
        scores[visible..].fill(f32::NEG_INFINITY);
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

/// `R` rows of `a` times `depth` lines of the cache.
struct Product<'a, S, E, const R: usize> {
    a: &'a [f32],
    a_stride: usize,
    b: &'a [u8],
    /// In elements.
    b_stride: usize,
    depth: usize,
    /// The distance from `b` to the same place in the next page.
    ahead: usize,
    types: PhantomData<(S, E)>,
}

impl<S: Simd, E: Element, const R: usize> Product<'_, S, E, R> {
    /// Adds the first `width` columns, rounded up to vectors, to the rows of `out`.
    fn add_to(self, out: &mut [f32], out_stride: usize, width: usize) {
        vectorised!(S, {
            let (mut vector, vectors) = (0, width.div_ceil(LANES));
            while vector < vectors {
                let out = &mut out[vector * LANES..];
                vector += if const { S::REGISTERS >= 4 * R + 4 } && vectors - vector >= 4 {
                    self.columns::<4>(vector, out, out_stride)
                } else if const { S::REGISTERS >= 2 * R + 2 } && vectors - vector >= 2 {
                    self.columns::<2>(vector, out, out_stride)
                } else {
                    self.columns::<1>(vector, out, out_stride)
                };
            }
        })
    }

    /// Does `V` vectors of columns from `first`, and returns `V`.
    #[inline(always)]
    fn columns<const V: usize>(&self, first: usize, out: &mut [f32], out_stride: usize) -> usize {
        let (line_bytes, vector_bytes) = (self.b_stride * E::BYTES, LANES * E::BYTES);
        let (mut rows, mut sums) = ([self.a; R], [[S::F::splat(0.0); V]; R]);
        unroll!(row in R => {
            rows[row] = &self.a[row * self.a_stride..][..self.depth];
            unroll!(vector in V => sums[row][vector] = S::F::load(array(out, row * out_stride + vector * LANES)));
        });
        assert!((first + V) * vector_bytes <= line_bytes && self.depth * line_bytes <= self.b.len());
        #[expect(clippy::needless_range_loop, reason = "the index reads every row")]
        for index in 0..self.depth {
            let start = index * line_bytes + first * vector_bytes;
            // SAFETY: by the assertion, these columns lie inside each of the first `depth` lines.
            let line = unsafe { self.b.get_unchecked(start..start + V * vector_bytes) };
            let mut columns = [S::F::splat(0.0); V];
            unroll!(vector in V => {
                columns[vector] = E::load::<S>(&line[vector * vector_bytes..]);
                if (vector * vector_bytes).is_multiple_of(VECTOR_BYTES) {
                    prefetch(line.as_ptr().wrapping_add(self.ahead).wrapping_add(vector * vector_bytes));
                }
            });
            unroll!(row in R => {
                let factor = S::F::splat(rows[row][index]);
                unroll!(vector in V => sums[row][vector] = columns[vector].mul_add(factor, sums[row][vector]));
            });
        }
        unroll!(row in R => {
            unroll!(vector in V => sums[row][vector].store(array_mut(out, row * out_stride + vector * LANES)));
        });
        V
    }
}
