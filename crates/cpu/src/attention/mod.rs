//! Fused attention over paged keys and values, with no matrix of scores.
//!
//! A task is one cached head and all the query heads that read it. Prefilled rows go over their
//! pages in one pass. A generated row's pages are split among tasks, at places that depend only on
//! its position, and the parts are merged in order.

mod cache;
mod page;

use std::ops::Range;

use ettin_ops::{Batch, CacheType, Mask, PAGE_TOKENS, Phase, Result, Run};

pub use self::cache::Pages;
use self::cache::{Element, Half, Layout, Single};
use self::page::{STATE_TRAILER, TILE_QUERIES, Visit};
use crate::memory::{Disjoint, Memory};
use crate::simd::{Simd, vectorised};
use crate::workers::Workers;

/// Queries in a prefill task, which all use a page while it is in the first-level cache.
const TASK_QUERIES: usize = 48;
/// A generated row is split into at most this many parts, of at least `PART_PAGES`.
const MAX_PARTS: usize = 32;
const PART_PAGES: usize = 4;
/// With fewer rows, storing them takes less than waking the threads.
const PARALLEL_STORE_ROWS: usize = 8;

/// Rows of one run against some of its pages. Each cached head makes a task of it.
struct Part {
    run: usize,
    rows: Range<usize>,
    pages: Range<usize>,
    /// Where its states wait to be merged, if its row is split.
    slot: Option<usize>,
}

/// Working memory that lasts between steps.
#[derive(Default)]
pub struct Scratch {
    parts: Vec<Part>,
    /// Each row that is split, and its slots.
    splits: Vec<(usize, Range<usize>)>,
    states: Memory,
}

pub struct Attention<'a> {
    pub batch: &'a Batch,
    pub queries: &'a [f32],
    pub keys: &'a [f32],
    pub values: &'a [f32],
    pub scale: f32,
    pub mask: Mask,
    pub output: Disjoint<'a, f32>,
}

/// An attention's view of its cache.
struct Heads<'a> {
    layout: &'a Layout,
    pages: &'a [u8],
    /// Query heads for each cached head.
    group: usize,
    state_len: usize,
}

impl Attention<'_> {
    pub fn run<S: Simd>(
        &self,
        workers: &mut Workers,
        cache: &mut Pages,
        scratch: &mut Scratch,
    ) -> Result<()> {
        match cache.layout.shape.element {
            _ if self.keys.is_empty() => Ok(()),
            CacheType::F16 => self.run_as::<S, Half>(workers, cache, scratch),
            CacheType::F32 => self.run_as::<S, Single>(workers, cache, scratch),
        }
    }

    fn run_as<S: Simd, E: Element>(
        &self,
        workers: &mut Workers,
        cache: &mut Pages,
        scratch: &mut Scratch,
    ) -> Result<()> {
        self.store::<S, E>(workers, cache)?;
        let (layout, head_count) = (&cache.layout, cache.layout.shape.heads);
        let (group, state_len) =
            (self.queries.len() / self.keys.len(), layout.padded_value_width + STATE_TRAILER);
        let heads = Heads { layout, pages: &cache.memory, group, state_len };
        let task_rows = (TASK_QUERIES / group).max(1);
        let most_slots = self.plan(task_rows, scratch);

        let group_len = group * state_len;
        let slots = scratch.states.scratch::<f32>(most_slots * head_count * group_len)?;
        let (parts, waiting) = (&scratch.parts, Disjoint::new(&mut *slots));
        let scratch_len = task_rows * (group_len + group * layout.shape.key_width);
        workers.run(head_count * parts.len(), scratch_len, |task, scratch| {
            let (head, part) = (task / parts.len(), &parts[task % parts.len()]);
            let (states, queries) = scratch.split_at_mut(part.rows.len() * group_len);
            self.attend::<S, E>(&heads, head, part, queries, states);
            match part.slot {
                // SAFETY: a slot belongs to one part, and each head has its own place in it.
                Some(slot) => unsafe { waiting.part((slot * head_count + head) * group_len, group_len) }
                    .copy_from_slice(states),
                None => self.finish::<S>(&heads, head, part.rows.start, states),
            }
        })?;

        let (splits, slots) = (&scratch.splits, &*slots);
        workers.run(head_count * splits.len(), group_len, |task, states| {
            let (head, (row, parts)) = (task % head_count, &splits[task / head_count]);
            let part = |slot: usize| &slots[(slot * head_count + head) * group_len..][..group_len];
            states.copy_from_slice(part(parts.start));
            for later in parts.clone().skip(1).map(part) {
                let pairs = states.chunks_exact_mut(state_len).zip(later.chunks_exact(state_len));
                vectorised!(
                    S,
                    for (state, later) in pairs {
                        page::merge::<S>(state, later)
                    }
                );
            }
            self.finish::<S>(&heads, head, *row, states);
        })
    }

    fn store<S: Simd, E: Element>(&self, workers: &mut Workers, cache: &mut Pages) -> Result<()> {
        let (layout, memory) = (&cache.layout, Disjoint::new(&mut cache.memory));
        let (shape, batch) = (layout.shape, self.batch);
        let tasks = if batch.rows().len() < PARALLEL_STORE_ROWS { 1 } else { shape.heads };
        workers.run(tasks, 0, |task, _| {
            let memory = &memory;
            vectorised!(S, {
                for head in (task..shape.heads).step_by(tasks) {
                    for run in batch.runs() {
                        for (row, token) in run.rows.clone().zip(run.cached_len..) {
                            let start = layout.head_start(batch.pages(run)[token / PAGE_TOKENS], head);
                            // SAFETY: each head belongs to one task.
                            let page = unsafe { memory.part(start, layout.head_bytes) };
                            let key =
                                &self.keys[(row * shape.heads + head) * shape.key_width..][..shape.key_width];
                            let value = &self.values[(row * shape.heads + head) * shape.value_width..]
                                [..shape.value_width];
                            layout.store::<S, E>(page, token % PAGE_TOKENS, key, value);
                        }
                    }
                }
            });
        })
    }

    /// Cuts the batch into parts. Returns the slots that these rows could need at any depth, so that
    /// a growing context allocates nothing.
    fn plan(&self, task_rows: usize, Scratch { parts, splits, .. }: &mut Scratch) -> usize {
        let generated = self.batch.runs().iter().filter(|run| run.phase == Phase::Decode);
        let generated: usize = generated.map(|run| run.rows.len()).sum();
        parts.clear();
        parts.reserve(self.batch.rows().len() + generated * MAX_PARTS);
        splits.clear();
        splits.reserve(generated);
        let mut slots = 0;
        for (index, run) in self.batch.runs().iter().enumerate() {
            let step = if run.phase == Phase::Decode { 1 } else { task_rows };
            for row in run.rows.clone().step_by(step) {
                let rows = row..run.rows.end.min(row + step);
                let pages = self.mask.visible_len(run, rows.end - 1).div_ceil(PAGE_TOKENS);
                if run.phase == Phase::Prefill || pages <= PART_PAGES {
                    parts.push(Part { run: index, rows, pages: 0..pages, slot: None });
                    continue;
                }
                let (span, first_slot) = (pages.div_ceil(MAX_PARTS).max(PART_PAGES), slots);
                for first in (0..pages).step_by(span) {
                    let pages = first..pages.min(first + span);
                    parts.push(Part { run: index, rows: rows.clone(), pages, slot: Some(slots) });
                    slots += 1;
                }
                splits.push((row, first_slot..slots));
            }
        }
        generated * MAX_PARTS
    }

    /// Computes the states of a part's queries for one head, in order of row and then query head.
    fn attend<S: Simd, E: Element>(
        &self,
        heads: &Heads,
        head: usize,
        part: &Part,
        queries: &mut [f32],
        states: &mut [f32],
    ) {
        let Heads { layout, group, state_len, .. } = *heads;
        let (run, key_width): (&Run, _) = (&self.batch.runs()[part.run], layout.shape.key_width);
        let scale = self.scale * std::f32::consts::LOG2_E;
        for (row, scaled) in part.rows.clone().zip(queries.chunks_exact_mut(group * key_width)) {
            let source = &self.queries[(row * layout.shape.heads + head) * group * key_width..];
            scaled.iter_mut().zip(source).for_each(|(scaled, query)| *scaled = query * scale);
        }
        states.chunks_exact_mut(state_len).for_each(page::reset);

        let page = |index: usize| {
            &heads.pages[layout.head_start(self.batch.pages(run)[index], head)..][..layout.head_bytes]
        };
        let count = part.rows.len() * group;
        // Tiles of nearly equal height: a last one of a single query would run at a third of the speed.
        let height = count.div_ceil(count.div_ceil(TILE_QUERIES));
        for index in part.pages.clone() {
            let mut next_page = (index + 1 < part.pages.end).then(|| page(index + 1));
            for (tile, states) in states.chunks_mut(height * state_len).enumerate() {
                let mut visible = [0; TILE_QUERIES];
                let visible = &mut visible[..states.len() / state_len];
                for (query, visible) in (tile * height..).zip(&mut *visible) {
                    let len = self.mask.visible_len(run, part.rows.start + query / group);
                    *visible = len.saturating_sub(index * PAGE_TOKENS).min(PAGE_TOKENS);
                }
                let queries = &queries[tile * height * key_width..];
                Visit { layout, page: page(index), next_page: next_page.take(), queries, visible, states }
                    .run::<S, E>();
            }
        }
    }

    /// Writes one head's results for the rows from `first_row`.
    fn finish<S: Simd>(&self, heads: &Heads, head: usize, first_row: usize, states: &[f32]) {
        let (group, state_len, shape) = (heads.group, heads.state_len, heads.layout.shape);
        vectorised!(S, {
            for (query, state) in states.chunks_exact(state_len).enumerate() {
                let place = ((first_row + query / group) * shape.heads + head) * group + query % group;
                // SAFETY: one task finishes each row's head.
                page::finish::<S>(state, unsafe {
                    self.output.part(place * shape.value_width, shape.value_width)
                });
            }
        })
    }
}
