//! One task of attention: the queries of a few rows that read one cached head, against some blocks of keys.
//!
//! A row's keys form a list: its sequence's tokens, or those that it selected. Blocks are cut from the list
//! at multiples of [`SIDE`], so a row that selects everything has its sequence's pages for blocks.

use std::f32::consts::LOG2_E;
use std::ops::Range;

use bytemuck::cast_slice_mut;
use ettin_ops::{Attend, Batch, PAGE_TOKENS, Run};

use super::cache::Cache;
use super::plane::{Block, SIDE, TILE_LEN, Tile};
use super::product::{self, Ahead, Product};
use super::softmax;
use crate::simd::{Simd, vectorised};

/// The groups that each row of the batch chose.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub groups: &'a [f32],
    pub budget: usize,
    pub group_len: usize,
}

impl Selection<'_> {
    /// The groups of a row that could see `len` tokens. Whatever names no complete group is ignored.
    fn chosen(&self, row: usize, len: usize) -> impl Iterator<Item = u32> {
        let complete = (len / self.group_len) as f32;
        let groups = self.groups[row * self.budget..][..self.budget].iter();
        groups.filter(move |&&group| (0.0..complete).contains(&group)).map(|&group| group as u32)
    }

    /// The length of a row's list, unless that is simply its `len` tokens.
    fn list_len(&self, row: usize, len: usize) -> Option<usize> {
        let complete = len / self.group_len;
        let everything = complete <= self.budget && self.chosen(row, len).eq(0..complete as u32);
        (!everything).then(|| self.chosen(row, len).count() * self.group_len + len % self.group_len)
    }
}

/// Rows of one run against some of their blocks. Each cached head makes a task of it.
pub struct Part {
    pub run: usize,
    pub rows: Range<usize>,
    pub blocks: Range<usize>,
    /// See [`Selection::list_len`]. A part that has one has a single row.
    pub list_len: Option<usize>,
    /// Whether it has its rows' first keys, and with them their sinks.
    pub leads: bool,
    /// Where its first row's states wait to be merged, if its rows are split.
    pub slot: Option<usize>,
}

/// An operation's inputs.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub batch: &'a Batch,
    pub op: &'a Attend,
    pub queries: &'a [f32],
    pub keys_and_values: [&'a [f32]; 2],
    pub sinks: Option<&'a [f32]>,
    pub selection: Option<Selection<'a>>,
    pub window: Option<usize>,
    /// Query heads for each cached head.
    pub group: usize,
}

impl Inputs<'_> {
    /// The places in its list of the keys that a row sees.
    fn seen(&self, run: &Run, row: usize, list_len: Option<usize>) -> Range<usize> {
        list_len.map_or_else(|| self.op.mask.visible(run, row, self.window), |len| 0..len)
    }

    /// A row's [`Selection::list_len`], and the blocks in which it sees anything.
    pub fn reach(&self, run: &Run, row: usize) -> (Option<usize>, Range<usize>) {
        let list_len =
            self.selection.and_then(|selection| selection.list_len(row, self.op.mask.visible_len(run, row)));
        let seen = self.seen(run, row, list_len);
        (list_len, seen.start / SIDE..seen.end.div_ceil(SIDE))
    }

    /// The working memory of a task with at most `rows` rows.
    pub fn scratch_len(&self, cache: &Cache, rows: usize) -> usize {
        let list_len = self.selection.map_or(0, |selection| selection.budget + 1);
        TILE_LEN + rows * self.group * (SIDE + cache.shape.key.width) + list_len
    }
}

pub struct Task<'a> {
    pub inputs: &'a Inputs<'a>,
    pub cache: &'a Cache,
    pub part: &'a Part,
    pub head: usize,
}

impl Task<'_> {
    /// Computes the states of its queries, in order of row and then query head.
    pub fn run<S: Simd>(&self, states: &mut [f32], scratch: &mut [f32]) {
        let Self { inputs, cache, part, .. } = *self;
        let (count, shape) = (part.rows.len() * inputs.group, cache.shape);
        let (tile, scratch) = scratch.split_at_mut(TILE_LEN);
        let (scores, scratch) = scratch.split_at_mut(count * SIDE);
        let (queries, list) = scratch.split_at_mut(count * shape.key.width);
        self.begin::<S>(queries, states);
        let (list, piece_len) = self.list(cast_slice_mut(list));
        let (mut blocks, mut ahead) = ([Block::new(piece_len), Block::new(piece_len)], Ahead::new());
        let lines = shape.key.width + shape.value_width().next_multiple_of(SIDE);
        self.locate(list, piece_len, part.blocks.start, &mut blocks[part.blocks.start % 2]);
        for index in part.blocks.clone() {
            // After the last, this is usually the first block of the thread's next task.
            self.locate(list, piece_len, index + 1, &mut blocks[(index + 1) % 2]);
            ahead.aim(cache.planes(), &blocks[(index + 1) % 2], count, lines);
            let (first, last) = (self.seen(part.rows.start, index), self.seen(part.rows.end - 1, index));
            let whole = Tile { block: &blocks[index % 2], entries: first.start..last.end, rows: count };
            product::score::<S>(&cache.keys, &whole, queries, scores, tile, &mut ahead);
            self.weigh::<S>(index, scores, states);
            self.add_values::<S>(&whole, index, scores, states, tile, &mut ahead);
        }
    }

    fn run_of_rows(&self) -> &Run {
        &self.inputs.batch.runs()[self.part.run]
    }

    fn state_len(&self) -> usize {
        softmax::state_len(self.cache.shape.value_width())
    }

    /// Scales the queries so that scores are powers of two, and resets their states.
    fn begin<S: Simd>(&self, queries: &mut [f32], states: &mut [f32]) {
        let (Inputs { group, sinks, .. }, shape) = (*self.inputs, self.cache.shape);
        let (row_len, scale, state_len) =
            (group * shape.key.width, self.inputs.op.scale * LOG2_E, self.state_len());
        let sinks = sinks.filter(|_| self.part.leads).map(|sinks| &sinks[self.head * group..]);
        vectorised!(S, {
            for (row, scaled) in self.part.rows.clone().zip(queries.chunks_exact_mut(row_len)) {
                let source = &self.inputs.queries[(row * shape.heads + self.head) * row_len..];
                scaled.iter_mut().zip(source).for_each(|(scaled, query)| *scaled = query * scale);
            }
            for (query, state) in states.chunks_exact_mut(state_len).enumerate() {
                softmax::reset(state, sinks.map(|sinks| sinks[query % group] * LOG2_E));
            }
        })
    }

    /// The groups of a row that selects, with its open group last, and the tokens in a piece of a block.
    fn list<'a>(&self, room: &'a mut [u32]) -> (Option<&'a [u32]>, usize) {
        let (Some(selection), Some(_)) = (self.inputs.selection, self.part.list_len) else {
            return (None, SIDE);
        };
        let row = self.part.rows.start;
        let len = self.inputs.op.mask.visible_len(self.run_of_rows(), row);
        let open = (!len.is_multiple_of(selection.group_len)).then_some((len / selection.group_len) as u32);
        let mut count = 0;
        selection.chosen(row, len).chain(open).for_each(|group| (room[count], count) = (group, count + 1));
        (Some(&room[..count]), selection.group_len)
    }

    /// Finds block `index`, which is empty if no row sees it.
    fn locate(&self, list: Option<&[u32]>, piece_len: usize, index: usize, block: &mut Block) {
        let (paging, run) = (self.cache.paging(), self.run_of_rows());
        let place = |token: usize| {
            let page = paging.page(self.inputs.batch, run, token / PAGE_TOKENS);
            paging.first_place(page, self.head) + token % PAGE_TOKENS
        };
        if let Some(list) = list {
            let groups = list.iter().skip(index * SIDE / piece_len);
            return block.fill(groups.map(|&group| place(group as usize * piece_len)));
        }
        let end = self.inputs.op.mask.visible_len(run, self.part.rows.end - 1);
        block.fill((index * SIDE < end).then(|| place(index * SIDE)).into_iter());
    }

    /// The entries of block `index` that a row sees.
    fn seen(&self, row: usize, index: usize) -> Range<usize> {
        let seen = self.inputs.seen(self.run_of_rows(), row, self.part.list_len);
        let inside = |place: usize| place.saturating_sub(index * SIDE).min(SIDE);
        inside(seen.start)..inside(seen.end)
    }

    /// The queries that see anything of block `index`, gathered by what they see.
    fn spans(&self, index: usize) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        let (rows, group) = (self.part.rows.clone(), self.inputs.group);
        let mut start = rows.start;
        let spans = std::iter::from_fn(move || {
            let seen = (start < rows.end).then(|| self.seen(start, index))?;
            let end = if self.seen(rows.end - 1, index) == seen {
                rows.end
            } else {
                (start + 1..rows.end).find(|&row| self.seen(row, index) != seen)?
            };
            let queries = (start - rows.start) * group..(end - rows.start) * group;
            start = end;
            Some((queries, seen))
        });
        spans.filter(|(_, seen)| !seen.is_empty())
    }

    fn weigh<S: Simd>(&self, index: usize, scores: &mut [f32], states: &mut [f32]) {
        let state_len = self.state_len();
        for (queries, seen) in self.spans(index) {
            let states = states[queries.start * state_len..].chunks_exact_mut(state_len);
            let pairs = scores.as_chunks_mut().0[queries].iter_mut().zip(states);
            vectorised!(S, {
                for (scores, state) in pairs {
                    softmax::weigh::<S>(scores, seen.clone(), state);
                }
            });
        }
    }

    /// A query reads only the values that it sees: even with no weight, a NaN would reach it.
    fn add_values<S: Simd>(
        &self,
        whole: &Tile,
        index: usize,
        weights: &[f32],
        states: &mut [f32],
        tile: &mut [f32],
        ahead: &mut Ahead,
    ) {
        let (width, state_len) = (self.cache.shape.value_width(), self.state_len());
        for first_channel in (0..width).step_by(SIDE) {
            let lines = self.cache.values().by_entry::<S>(whole, first_channel, tile);
            for (queries, seen) in self.spans(index) {
                Product {
                    factors: &weights[queries.start * SIDE..],
                    factor_stride: SIDE,
                    rows: queries.len(),
                    lines,
                    depth: seen,
                    columns: 0..SIDE.min(width - first_channel),
                    out: &mut states[queries.start * state_len + first_channel..],
                    out_stride: state_len,
                    accumulate: true,
                }
                .run::<S>(ahead);
            }
        }
    }
}
