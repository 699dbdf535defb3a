//! The best of a stream of scores, in linear time and in memory that depends only on how many are wanted.

use crate::attention::plane::SIDE;
use crate::simd::{Simd, vectorised};

/// Candidates gather until there are this many times as many as are wanted.
const SLACK: usize = 4;

/// Orders scores as `total_cmp` does, but with one zero. No rank is 0.
#[inline(always)]
pub fn rank(score: f32) -> u32 {
    let bits = (score + 0.0).to_bits();
    (bits ^ ((bits as i32 >> 31) as u32 | 1 << 31)).max(1)
}

/// Candidates in the order of their groups, kept in borrowed words.
pub struct Best<'a> {
    budget: usize,
    len: &'a mut u32,
    /// A later group must outrank this.
    floor: &'a mut u32,
    ranks: &'a mut [u32],
    groups: &'a mut [u32],
}

impl<'a> Best<'a> {
    pub fn words(budget: usize) -> usize {
        2 * (SLACK * budget + SIDE) + 2
    }

    /// Continues with what the words hold. New ones must be cleared.
    #[inline(always)]
    pub fn of(words: &'a mut [u32], budget: usize) -> Self {
        let [lists @ .., len, floor] = words else { unreachable!("the words have room for the counts") };
        let (ranks, groups) = lists.split_at_mut(lists.len() / 2);
        Self { budget, len, floor, ranks, groups }
    }

    pub fn clear(&mut self) {
        (*self.len, *self.floor) = (0, 0);
    }

    /// Offers at most [`SIDE`] groups, which follow all the earlier ones.
    #[inline(always)]
    pub fn offer<S: Simd>(&mut self, ranks: &[u32], groups: impl Iterator<Item = u32>) {
        let (mut len, floor) = (*self.len as usize, *self.floor);
        if ranks.iter().fold(0, |most, &rank| rank.max(most)) <= floor {
            return;
        }
        for (&rank, group) in ranks.iter().zip(groups) {
            (self.ranks[len], self.groups[len]) = (rank, group);
            len += usize::from(rank > floor);
        }
        *self.len = len as u32;
        if len > SLACK * self.budget {
            self.prune::<S>();
        }
    }

    /// The ranks and groups of the best, in the order of the groups.
    pub fn finish<S: Simd>(&mut self) -> (&[u32], &[u32]) {
        self.prune::<S>();
        (&self.ranks[..*self.len as usize], &self.groups[..*self.len as usize])
    }

    /// Finds the rank of the last that is wanted a bit at a time, by counting, which vectorises.
    fn prune<S: Simd>(&mut self) {
        let (len, budget) = (*self.len as usize, self.budget as u32);
        if len <= self.budget {
            return;
        }
        let ranks = &self.ranks[..len];
        let (floor, mut ties) = vectorised!(S, {
            let mut floor = 0;
            for bit in (0..u32::BITS).rev() {
                if count_above(ranks, floor | ((1 << bit) - 1)) >= budget {
                    floor |= 1 << bit;
                }
            }
            (floor, budget - count_above(ranks, floor))
        });
        let mut kept = 0;
        for index in 0..len {
            let (rank, group) = (self.ranks[index], self.groups[index]);
            (self.ranks[kept], self.groups[kept]) = (rank, group);
            kept += usize::from(rank > floor);
            if rank == floor && ties > 0 {
                (kept, ties) = (kept + 1, ties - 1);
            }
        }
        (*self.len, *self.floor) = (budget, floor);
    }
}

#[inline(always)]
fn count_above(ranks: &[u32], floor: u32) -> u32 {
    let mut count = 0;
    for &rank in ranks {
        count += u32::from(rank > floor);
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::{Isa, WithSimd};

    struct Choose<'a>(&'a [f32], usize);

    impl WithSimd for Choose<'_> {
        type Output = Vec<u32>;

        fn call<S: Simd>(self) -> Vec<u32> {
            let mut words = vec![0; Best::words(self.1)];
            let mut best = Best::of(&mut words, self.1);
            for (scores, first) in self.0.chunks(SIDE).zip((0..).step_by(SIDE)) {
                best.offer::<S>(&scores.iter().copied().map(rank).collect::<Vec<_>>(), first..);
            }
            best.finish::<S>().1.to_vec()
        }
    }

    #[test]
    fn it_chooses_what_a_stable_sort_does() {
        let mut rng = fastrand::Rng::with_seed(3);
        let special = [0.0, -0.0, 1.0, -1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
        for round in 0..400 {
            let score = |index| match round % 4 {
                0 => special[rng.usize(..special.len())],
                1 => rng.i8(-3..3).into(),
                2 => index as f32,
                _ => rng.f32() - 0.5,
            };
            let (scores, budget): (Vec<f32>, _) = ((0..round * 3).map(score).collect(), rng.usize(1..90));
            let mut expected: Vec<u32> = (0..scores.len() as u32).collect();
            expected.sort_by(|&a, &b| (scores[b as usize] + 0.0).total_cmp(&(scores[a as usize] + 0.0)));
            expected.truncate(budget);
            expected.sort_unstable();
            assert_eq!(Isa::available()[0].with(Choose(&scores, budget)), expected, "round {round}");
        }
    }
}
