//! Costs in 16-bit integers, which fill a vector with twice as many states.

use super::{Chunk, Metric, Step};

const LEN: usize = 64;

/// The integer for a value of 1. Every codebook stays within 4.
const UNIT: f32 = 8192.0;

/// A build of the kernel that this processor can run. All give the same bits.
#[derive(Clone, Copy)]
pub(super) struct Words([unsafe fn(Step<Words>) -> u16; Words::MAX_BITS]);

impl Words {
    /// A step's usual error is 9 units at this rate, and would be 2 at the next.
    pub const MAX_BITS: usize = 4;

    /// The fastest first.
    pub fn available() -> Vec<Self> {
        let mut builds = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            use x86::{avx2, avx512};
            if is_x86_feature_detected!("avx512bw") {
                builds.push(Self([avx512::<1>, avx512::<2>, avx512::<3>, avx512::<4>]));
            }
            if is_x86_feature_detected!("avx2") {
                builds.push(Self([avx2::<1>, avx2::<2>, avx2::<3>, avx2::<4>]));
            }
        }
        builds.push(Self([portable::<1>, portable::<2>, portable::<3>, portable::<4>]));
        builds
    }
}

impl Metric for Words {
    type Value = i16;
    type Chunk = Chunk<i16, LEN>;
    type Cost = u16;
    const CHUNK_LEN: usize = LEN;
    const FREE: u16 = 0;
    /// No cost passes it, so adding an error never overflows. A plain add has more ports than a saturating one.
    const BARRED: u16 = u16::MAX / 2;

    fn value(value: f32) -> i16 {
        (value * UNIT).round() as i16
    }

    fn chunk(value: impl Fn(usize) -> i16) -> Self::Chunk {
        Chunk(std::array::from_fn(value))
    }

    fn error(chunk: &Self::Chunk, lane: usize, target: i16) -> f32 {
        squared_miss(chunk.0[lane], target).into()
    }

    fn step(&self, step: Step<Self>) -> u16 {
        // SAFETY: only `available` makes one, from kernels whose features it has detected.
        unsafe { self.0[step.bits - 1](step) }
    }
}

/// What x86's rounding multiply gives.
#[inline(always)]
fn squared_miss(value: i16, target: i16) -> u16 {
    ((i32::from(target.saturating_sub(value)).pow(2) + (1 << 14)) >> 15) as u16
}

/// The loop of every build, over `N` vectors to a chunk. `candidates` gets a chunk's costs, from its first node
/// on, and returns those of its states.
#[inline(always)]
fn sweep<V: bytemuck::Pod, const N: usize, const BITS: usize>(
    Step { table, costs, floor, next, .. }: Step<Words>,
    candidates: impl Fn([V; N], &[u16; LEN]) -> [V; N],
    least: impl Fn(V, V) -> V,
    lowered: impl Fn(V, V) -> V,
) -> u16 {
    let all = |cost: u16| bytemuck::cast::<_, [V; N]>([cost; LEN]);
    let (stride, next) = (next.len() >> BITS, next.as_chunks_mut::<LEN>().0);
    let (floor, mut lowest) = (all(floor)[0], all(u16::MAX));
    for (index, (chunks, out)) in table.chunks_exact(table.len() / next.len()).zip(next).enumerate() {
        let (mut best, mut node) = (all(Words::BARRED), (index * LEN) >> BITS);
        for chunk in chunks {
            let own =
                candidates(bytemuck::cast(chunk.0), costs[node..node + LEN].try_into().expect("its length"));
            for vector in 0..N {
                best[vector] = least(best[vector], own[vector]);
            }
            node += stride;
        }
        for vector in &mut best {
            *vector = lowered(*vector, floor);
            lowest[0] = least(lowest[0], *vector);
        }
        *out = bytemuck::cast(best);
    }
    bytemuck::cast::<_, [u16; LEN]>(lowest).into_iter().fold(u16::MAX, u16::min)
}

fn portable<const BITS: usize>(step: Step<Words>) -> u16 {
    let target = step.target;
    let candidates = |values: [u16; LEN], costs: &[u16; LEN]| {
        std::array::from_fn(|lane| costs[lane >> BITS] + squared_miss(values[lane] as i16, target))
    };
    sweep::<u16, LEN, BITS>(step, candidates, u16::min, u16::saturating_sub)
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::array::from_fn;

    use bytemuck::{cast, cast_slice, pod_read_unaligned};

    use super::{LEN, Step, Words, sweep};

    #[target_feature(enable = "avx2")]
    pub fn avx2<const BITS: usize>(step: Step<Words>) -> u16 {
        let target = _mm256_set1_epi16(step.target);
        let spread = cast::<[u8; 32], _>(from_fn(|byte| (2 * ((byte / 2) >> BITS) + byte % 2) as u8));
        let candidates = |mut values: [__m256i; 4], costs: &[u16; LEN]| {
            for (vector, value) in values.iter_mut().enumerate() {
                let before = pod_read_unaligned(cast_slice(&costs[(16 * vector) >> BITS..][..8]));
                let before = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(before), spread);
                let miss = _mm256_subs_epi16(target, *value);
                *value = _mm256_add_epi16(before, _mm256_mulhrs_epi16(miss, miss));
            }
            values
        };
        sweep::<_, 4, BITS>(step, candidates, |a, b| _mm256_min_epu16(a, b), |a, b| _mm256_subs_epu16(a, b))
    }

    #[target_feature(enable = "avx512bw")]
    pub fn avx512<const BITS: usize>(step: Step<Words>) -> u16 {
        let target = _mm512_set1_epi16(step.target);
        let spread = cast::<[u16; 32], _>(from_fn(|lane| (lane >> BITS) as u16));
        let candidates = |mut values: [__m512i; 2], costs: &[u16; LEN]| {
            for (vector, value) in values.iter_mut().enumerate() {
                let before = pod_read_unaligned(cast_slice(&costs[(32 * vector) >> BITS..][..16]));
                let before = _mm512_permutexvar_epi16(spread, _mm512_zextsi256_si512(before));
                let miss = _mm512_subs_epi16(target, *value);
                *value = _mm512_add_epi16(before, _mm512_mulhrs_epi16(miss, miss));
            }
            values
        };
        sweep::<_, 2, BITS>(step, candidates, |a, b| _mm512_min_epu16(a, b), |a, b| _mm512_subs_epu16(a, b))
    }
}
