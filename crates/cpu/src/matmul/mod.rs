//! Projections, as jobs for the one scheduler that routed experts also use.

mod blocks;
mod floats;
mod input;
mod job;
mod panel;
mod product;
mod schedule;
mod source;
mod tile;
mod trellis;
mod weights;

use std::mem::take;
use std::ops::Range;

use ettin_ops::{Result, Source, Target, WeightSet};

pub use self::job::{Destination, Job, Pass, Places};
pub use self::schedule::Multiplier;
pub use self::source::Rows;
pub use self::weights::{Store, Weights};
use crate::buffers::Buffers;
use crate::memory::{Disjoint, Memory};
use crate::simd::Simd;
use crate::workers::Workers;

/// Targets that one pass serves.
const MAX_TARGETS: usize = 8;
/// The most rows that are encoded at once, which bounds the working memory.
const PASS_ROWS: usize = 2 * schedule::TASK_ROWS;

/// Cuts `rows` into passes of nearly equal length.
fn passes(rows: usize) -> impl Iterator<Item = Range<usize>> {
    let count = rows.div_ceil(PASS_ROWS);
    (0..count).map(move |pass| rows * pass / count..rows * (pass + 1) / count)
}

impl Multiplier {
    pub fn project<S: Simd>(
        &mut self,
        workers: &mut Workers,
        store: &Store,
        buffers: &mut Buffers,
        source: Source,
        targets: &[Target],
    ) -> Result<()> {
        for targets in targets.chunks(MAX_TARGETS) {
            let mut taken: [Memory; MAX_TARGETS] = Default::default();
            for (memory, target) in taken.iter_mut().zip(targets) {
                *memory = take(&mut buffers.memory[target.output.0]);
            }
            let outputs = &taken.each_mut().map(|memory| Disjoint::new(memory.floats_mut()));
            let pass = Pass {
                store,
                source: Rows::of(buffers, source),
                listed: &[],
                vectors: &buffers.vectors,
                outputs,
            };
            let result = passes(buffers.live(source.buffer())).try_for_each(|rows| {
                let jobs =
                    targets.iter().enumerate().map(|(output, &Target { weight, bias, accumulate, .. })| {
                        let stride = store.weight(weight).outputs;
                        Job {
                            weights: store.place(weight),
                            bias,
                            rows: rows.len(),
                            sources: Places::Even { first: rows.start, step: 1 },
                            to: Destination { output, first: rows.start * stride, stride, accumulate },
                        }
                    });
                self.run::<S>(workers, &pass, jobs)
            });
            for (memory, target) in taken.into_iter().zip(targets) {
                buffers.memory[target.output.0] = memory;
            }
            result?;
        }
        Ok(())
    }

    pub fn project_heads<S: Simd>(
        &mut self,
        workers: &mut Workers,
        store: &Store,
        input: &[f32],
        set: WeightSet,
        output: &mut [f32],
    ) -> Result<()> {
        let (heads, width) = (store.set(set).len(), store.set(set)[0].outputs);
        let (all_rows, stride) = (output.len() / (heads * width), heads * width);
        let source = Rows::plain(input, input.len() / (all_rows * heads).max(1));
        let pass = Pass { store, source, listed: &[], vectors: &[], outputs: &[Disjoint::new(output)] };
        passes(all_rows).try_for_each(|rows| {
            let jobs = (0..heads).map(|head| Job {
                weights: store.member(set, head),
                bias: None,
                rows: rows.len(),
                sources: Places::Even { first: rows.start * heads + head, step: heads },
                to: Destination {
                    output: 0,
                    first: rows.start * stride + head * width,
                    stride,
                    accumulate: false,
                },
            });
            self.run::<S>(workers, &pass, jobs)
        })
    }
}
