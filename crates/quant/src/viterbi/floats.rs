//! Costs in f32, for rates whose errors are too small for 16 bits.

use super::{Chunk, Metric, Step};

/// From 5 bits on, so many adjacent states come from one node.
const LEN: usize = 32;

pub(super) struct Floats;

impl Metric for Floats {
    type Value = f32;
    type Chunk = Chunk<f32, LEN>;
    type Cost = f32;
    const CHUNK_LEN: usize = LEN;
    const FREE: f32 = 0.0;
    const BARRED: f32 = f32::INFINITY;

    fn value(value: f32) -> f32 {
        value
    }

    fn chunk(value: impl Fn(usize) -> f32) -> Self::Chunk {
        Chunk(std::array::from_fn(value))
    }

    fn error(chunk: &Self::Chunk, lane: usize, target: f32) -> f32 {
        (chunk.0[lane] - target).powi(2)
    }

    fn step(&self, step: Step<Self>) -> f32 {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: the processor has the feature.
            return unsafe { avx512(step) };
        } else if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: the processor has both features.
            return unsafe { avx2(step) };
        }
        plain(step)
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
fn avx512(step: Step<Floats>) -> f32 {
    plain(step)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn avx2(step: Step<Floats>) -> f32 {
    plain(step)
}

/// The compiler vectorises this for each caller's instruction set.
#[inline(always)]
fn plain(Step { table, target, bits, costs, next, .. }: Step<Floats>) -> f32 {
    let (nodes, next) = (next.len(), next.as_chunks_mut::<LEN>().0);
    for (index, (chunks, out)) in table.chunks_exact(table.len() / next.len()).zip(next).enumerate() {
        let (mut best, mut node) = ([f32::INFINITY; LEN], (index * LEN) >> bits);
        for Chunk(values) in chunks {
            let before = costs[node];
            for lane in 0..LEN {
                let miss = values[lane] - target;
                let cost = miss.mul_add(miss, before);
                best[lane] = if best[lane] < cost { best[lane] } else { cost };
            }
            node += nodes >> bits;
        }
        *out = best;
    }
    0.0
}
