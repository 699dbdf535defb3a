//! Scores the complete groups a block at a time, and keeps each row's best.
//!
//! The choice is exact, so a batch with few rows may split their groups in any way that suits its threads.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use ettin_ops::{Batch, Index, PAGE_TOKENS, Result, Run};

use super::best::{Best, rank};
use super::{Indexer, place};
use crate::attention::cache::Rows;
use crate::attention::plane::{Block, SIDE, TILE_LEN, Tile};
use crate::attention::product::{self, Ahead};
use crate::buffers::Buffers;
use crate::memory::{Disjoint, Memory};
use crate::simd::{Floats, LANES, Simd, array, array_mut, unroll, vectorised};
use crate::workers::Workers;

/// Query heads in a task, which share the work of widening each tile, and the most rows that they make.
const TASK_HEADS: usize = 192;
const TASK_ROWS: usize = 24;
const TASKS_PER_THREAD: usize = 2;
/// Parts of rows whose choices can wait to be merged.
const SLOTS: usize = 256;
const PART_BLOCKS: usize = 2;

/// Working memory that lasts between steps. Its size does not depend on their depth.
#[derive(Default)]
pub struct Scratch {
    /// The rows that have more groups than their budget, a few at a time, with the index of their run.
    scored: Vec<(usize, Range<usize>)>,
    /// Each slot holds a count, then room for a budget of ranks and a budget of groups.
    slots: Memory,
}

struct Scoring<'a> {
    indexer: &'a Indexer,
    batch: &'a Batch,
    queries: &'a [f32],
    head_weights: Option<&'a [f32]>,
    heads: usize,
    budget: usize,
}

fn write_groups(groups: impl Iterator<Item = u32>, out: &mut [f32]) {
    let written = out.iter_mut().zip(groups).map(|(out, group)| *out = group as i32 as f32).count();
    out[written..].fill(-1.0);
}

impl Indexer {
    pub fn choose<S: Simd>(
        &self,
        workers: &mut Workers,
        Scratch { scored, slots }: &mut Scratch,
        inputs: &Buffers,
        batch: &Batch,
        op: &Index,
        output: &mut [f32],
    ) -> Result<()> {
        let (heads, budget) =
            (inputs.width(op.query) / self.shape.key.width, output.len() / batch.rows().len().max(1));
        let head_weights = op.head_weights.map(|weights| inputs.rows(weights));
        let scoring =
            Scoring { indexer: self, batch, queries: inputs.rows(op.query), head_weights, heads, budget };
        let (wanted_tasks, rows) = (TASKS_PER_THREAD * workers.threads(), batch.rows().len().max(1));
        let (most_rows, most_parts) =
            ((TASK_HEADS / heads).clamp(1, TASK_ROWS), (SLOTS / rows).clamp(1, wanted_tasks));
        let task_rows = (rows * most_parts / wanted_tasks).clamp(1, most_rows);
        scored.clear();
        scored.reserve(rows);
        for (index, run) in batch.runs().iter().enumerate() {
            let unscored = run.rows.clone().take_while(|&row| scoring.groups(run, row) <= budget);
            let unscored = unscored.map(|row| {
                write_groups(0..scoring.groups(run, row) as u32, &mut output[row * budget..][..budget])
            });
            let starts = (run.rows.start + unscored.count()..run.rows.end).step_by(task_rows);
            scored.extend(starts.map(|start| (index, start..run.rows.end.min(start + task_rows))));
        }
        let blocks = |(run, rows): &(usize, Range<usize>)| {
            scoring.groups(&batch.runs()[*run], rows.end - 1).div_ceil(SIDE)
        };
        let parts = (scored.iter().map(blocks).max().unwrap_or(0) / PART_BLOCKS).clamp(1, most_parts);

        let (slot_len, words) = (1 + 2 * budget, Best::words(budget));
        let (slots, output) = (slots.scratch::<u32>(SLOTS * slot_len)?, Disjoint::new(output));
        let finish = |row: usize, groups: &[u32]| {
            // SAFETY: one task finishes each row.
            write_groups(groups.iter().copied(), unsafe { output.part(row * budget, budget) });
        };
        let (waiting, scratch_len) =
            (Disjoint::new(&mut *slots), TILE_LEN + most_rows * (heads * SIDE + words));
        workers.run(scored.len() * parts, scratch_len, |task, scratch| {
            let (entry @ (run, range), part) = (&scored[task / parts], task % parts);
            let (scratch, bests) = scratch.split_at_mut(TILE_LEN + range.len() * heads * SIDE);
            let (rows, bests) =
                (Rows { run: &batch.runs()[*run], range: range.clone() }, cast_slice_mut(bests));
            scoring.run::<S>(
                &rows,
                blocks(entry) * part / parts..blocks(entry) * (part + 1) / parts,
                bests,
                scratch,
            );
            for (row, words) in rows.range.zip(bests.chunks_exact_mut(words)) {
                let mut best = Best::of(words, budget);
                let (ranks, groups) = best.finish::<S>();
                if parts == 1 {
                    finish(row, groups);
                    continue;
                }
                // SAFETY: each part of each row has its own slot.
                let slot = unsafe { waiting.part((row * parts + part) * slot_len, slot_len) };
                slot[0] = ranks.len() as u32;
                slot[1..][..ranks.len()].copy_from_slice(ranks);
                slot[1 + budget..][..ranks.len()].copy_from_slice(groups);
            }
        })?;
        let slots = &*slots;
        workers.run(if parts > 1 { scored.len() } else { 0 }, words, |task, words| {
            for row in scored[task].1.clone() {
                let mut best = Best::of(cast_slice_mut(words), budget);
                best.clear();
                for slot in slots[row * parts * slot_len..].chunks_exact(slot_len).take(parts) {
                    let (pieces, best) = (
                        slot[1..][..slot[0] as usize].chunks(SIDE).zip(slot[1 + budget..].chunks(SIDE)),
                        &mut best,
                    );
                    vectorised!(S, {
                        for (ranks, groups) in pieces {
                            best.offer::<S>(ranks, groups.iter().copied());
                        }
                    });
                }
                finish(row, best.finish::<S>().1);
            }
        })
    }
}

impl Scoring<'_> {
    /// The groups that are complete at a row.
    fn groups(&self, run: &Run, row: usize) -> usize {
        (Rows::of(run).token(row) + 1) / self.indexer.shape.group_len
    }

    /// Leaves each row's candidates among `blocks` in its words of `bests`.
    fn run<S: Simd>(&self, rows: &Rows, blocks: Range<usize>, bests: &mut [u32], scratch: &mut [f32]) {
        let Self { indexer: Indexer { shape, pooled, .. }, heads, budget, .. } = *self;
        let ((tile, dots), words) = (scratch.split_at_mut(TILE_LEN), Best::words(budget));
        let (count, end) = (rows.range.len() * heads, self.groups(rows.run, rows.range.end - 1));
        let (queries, piece_len) =
            (&self.queries[rows.range.start * heads * shape.key.width..], PAGE_TOKENS / shape.group_len);
        let locate = |index: usize, block: &mut Block| {
            block.fill(
                (index * SIDE..end).step_by(piece_len).map(|group| place(shape, self.batch, rows.run, group)),
            );
        };
        bests.chunks_exact_mut(words).for_each(|words| Best::of(words, budget).clear());
        let (mut located, mut ahead) = ([Block::new(piece_len), Block::new(piece_len)], Ahead::new());
        locate(blocks.start, &mut located[blocks.start % 2]);
        for index in blocks {
            locate(index + 1, &mut located[(index + 1) % 2]);
            ahead.aim(std::iter::once(pooled), &located[(index + 1) % 2], count, shape.key.width);
            let whole =
                Tile { block: &located[index % 2], entries: 0..SIDE.min(end - index * SIDE), rows: count };
            product::score::<S>(pooled, &whole, queries, dots, tile, &mut ahead);
            for ((row, dots), words) in
                rows.range.clone().zip(dots.chunks_exact(heads * SIDE)).zip(bests.chunks_exact_mut(words))
            {
                let len = self.groups(rows.run, row).saturating_sub(index * SIDE).min(SIDE);
                let weights = self.head_weights.map(|weights| &weights[row * heads..][..heads]);
                vectorised!(
                    S,
                    Best::of(words, budget)
                        .offer::<S>(&ranks::<S>(dots, weights)[..len], (index * SIDE) as u32..)
                );
            }
        }
    }
}

/// Sums a row's lines of products, one for each head.
#[inline(always)]
fn ranks<S: Simd>(dots: &[f32], weights: Option<&[f32]>) -> [u32; SIDE] {
    let zero = S::F::splat(0.0);
    let (mut sums, mut scores, mut ranks) = ([zero; SIDE / LANES], [0.0; SIDE], [0; SIDE]);
    for (head, dots) in dots.as_chunks::<SIDE>().0.iter().enumerate() {
        let weight = S::F::splat(weights.map_or(1.0, |weights| weights[head]));
        unroll!(at in SIDE / LANES => sums[at] = S::F::load(array(dots, at * LANES)).max(zero).mul_add(weight, sums[at]));
    }
    unroll!(at in SIDE / LANES => sums[at].store(array_mut(&mut scores, at * LANES)));
    ranks.iter_mut().zip(scores).for_each(|(out, score)| *out = rank(score));
    ranks
}
