//! Runs many jobs at once: encodes their rows, then shares all their outputs among the threads.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use ettin_ops::Result;

use super::input::PADDING;
use super::job::{Job, Pass};
use super::product::{Product, UNPACKED_LEN};
use super::tile::{BAND, FUSED_ROWS, TILE_ROWS};
use crate::memory::{Disjoint, Memory};
use crate::simd::Simd;
use crate::simd::math::HADAMARD_LEN;
use crate::workers::{VALUES_PER_TASK, Workers};

/// The most rows in a task: unpacking costs about 1% of their products, and a pass over their
/// activations fits in the second-level cache.
pub const TASK_ROWS: usize = 264;
/// Tasks for each thread, so that they finish close together.
const TASKS_PER_THREAD: usize = 6;
/// The same when every job has few rows. Narrow tasks cost those nothing.
const FUSED_TASKS_PER_THREAD: usize = 32;
/// Output transforms that take as long as waking the threads.
const RUNS_PER_TASK: usize = 48;

/// A job, and its share of each stage's work. The ranges count through all jobs.
struct Planned {
    job: Job,
    /// Where its rows' activations start, and their size.
    encoded_start: usize,
    row_bytes: usize,
    /// The rows to encode: none if an earlier job has the same activations.
    encodings: Range<usize>,
    tasks: Range<usize>,
    chunk_rows: usize,
    /// Outputs in a task.
    span: usize,
    /// Runs of the output transform, for each row, that wait for all their tasks. With few rows a task
    /// may be less than a run, which would leave most of sixteen cores idle on a narrow layer.
    runs: Range<usize>,
}

/// Working memory that lasts between steps.
#[derive(Default)]
pub struct Multiplier {
    plan: Vec<Planned>,
    encoded: Memory,
    waiting: Memory,
}

fn advance(total: &mut usize, count: usize) -> Range<usize> {
    *total += count;
    *total - count..*total
}

impl Multiplier {
    /// Makes room for passes of so many jobs, whose number changes from step to step.
    pub fn reserve(&mut self, jobs: usize) {
        self.plan.clear();
        self.plan.reserve(jobs);
    }

    pub fn run<S: Simd>(
        &mut self,
        workers: &mut Workers,
        pass: &Pass,
        jobs: impl Iterator<Item = Job>,
    ) -> Result<()> {
        let encoded_bytes = self.plan_encodings::<S>(pass, jobs);
        self.plan_tasks(pass, workers.threads());
        let Some(last) = self.plan.last() else { return Ok(()) };
        let plan = &self.plan[..];
        // The job that has an item of a stage, and the item's place among that job's.
        let find = |item: usize, stage: fn(&Planned) -> &Range<usize>| {
            let planned = &plan[plan.partition_point(|planned| stage(planned).end <= item)];
            (planned, item - stage(planned).start)
        };

        let padded = pass.source.width.next_multiple_of(PADDING);
        let encoded = self.encoded.scratch(encoded_bytes)?;
        let rows = Disjoint::new(&mut *encoded);
        workers.run_by(VALUES_PER_TASK.div_ceil(padded), last.encodings.end, padded, |item, values| {
            let (planned, row) = find(item, |planned| &planned.encodings);
            // SAFETY: each item has a row of its own.
            let out =
                unsafe { rows.part(planned.encoded_start + row * planned.row_bytes, planned.row_bytes) };
            pass.encode::<S>(&planned.job, row, values, out);
        })?;

        let waiting = Disjoint::new(self.waiting.scratch(last.runs.end * HADAMARD_LEN)?);
        let sums_len = TASK_ROWS * HADAMARD_LEN;
        workers.run(last.tasks.end, sums_len + UNPACKED_LEN.max(padded), |task, scratch| {
            let (planned, task) = find(task, |planned| &planned.tasks);
            let (sums, scratch) = scratch.split_at_mut(sums_len);
            let (rows, outputs) = planned.multiply::<S>(pass, task, encoded, sums, scratch);
            if planned.runs.is_empty() {
                // SAFETY: each task has its own rectangle of a job's rows and outputs.
                return unsafe { pass.finish::<S>(&planned.job, sums, rows, outputs) };
            }
            for (row, sums) in rows.zip(sums.chunks_exact(outputs.len())) {
                let run = planned.runs.start + outputs.start / HADAMARD_LEN * planned.job.rows + row;
                // SAFETY: as above.
                unsafe { waiting.part(run * HADAMARD_LEN + outputs.start % HADAMARD_LEN, sums.len()) }
                    .copy_from_slice(sums);
            }
        })?;

        workers.run_by(RUNS_PER_TASK, last.runs.end, 0, |item, _| {
            let (Planned { job, .. }, run) = find(item, |planned| &planned.runs);
            let (row, first) = (run % job.rows, run / job.rows * HADAMARD_LEN);
            // SAFETY: each item has one row of one run to itself, here and in the output.
            unsafe {
                pass.finish::<S>(
                    job,
                    waiting.part(item * HADAMARD_LEN, HADAMARD_LEN),
                    row..row + 1,
                    first..first + HADAMARD_LEN,
                );
            }
        })
    }

    /// Lists the jobs, and returns the size of their activations.
    fn plan_encodings<S: Simd>(&mut self, pass: &Pass, jobs: impl Iterator<Item = Job>) -> usize {
        let (mut bytes, mut encodings) = (0, 0);
        self.plan.clear();
        for job in jobs.filter(|job| job.rows > 0) {
            let weights = &pass.store.all[job.weights];
            let row_bytes = weights.form().row_bytes::<S>(pass.source.width);
            let neighbours = self.plan.iter().rev();
            let twin = neighbours
                .take_while(|other| (other.job.sources, other.job.rows) == (job.sources, job.rows))
                .find(|other| {
                    let other = &pass.store.all[other.job.weights];
                    // Each EXL3 layer has input scales of its own.
                    other.form() == weights.form() && other.transform.is_none() && weights.transform.is_none()
                });
            let own_rows = if twin.is_some() { 0 } else { job.rows };
            let own_start = advance(&mut bytes, own_rows * row_bytes).start;
            self.plan.push(Planned {
                job,
                encoded_start: twin.map_or(own_start, |twin| twin.encoded_start),
                row_bytes,
                encodings: advance(&mut encodings, own_rows),
                tasks: 0..0,
                // Every kernel's height divides this.
                chunk_rows: job.rows.div_ceil(job.rows.div_ceil(TASK_ROWS)).next_multiple_of(2 * TILE_ROWS),
                span: 0,
                runs: 0..0,
            });
        }
        bytes
    }

    /// Cuts the jobs into the widest tasks that are still enough for the threads.
    fn plan_tasks(&mut self, pass: &Pass, threads: usize) {
        let fused = self.plan.iter().all(|planned| planned.job.rows <= FUSED_ROWS);
        let wanted = threads * if fused { FUSED_TASKS_PER_THREAD } else { TASKS_PER_THREAD };
        for span in [HADAMARD_LEN, 2 * BAND, BAND] {
            let (mut tasks, mut runs) = (0, 0);
            for planned in &mut self.plan {
                let (weights, rows) = (&pass.store.all[planned.job.weights], planned.job.rows);
                let transformed = weights.transform.is_some();
                planned.span = if transformed && !fused { HADAMARD_LEN } else { span };
                let spans = weights.stored_outputs.div_ceil(planned.span);
                planned.tasks = advance(&mut tasks, rows.div_ceil(planned.chunk_rows) * spans);
                let waits = transformed && planned.span < HADAMARD_LEN;
                planned.runs =
                    advance(&mut runs, usize::from(waits) * rows * weights.stored_outputs / HADAMARD_LEN);
            }
            if tasks >= wanted {
                return;
            }
        }
    }
}

impl Planned {
    /// Computes the sums of one of the job's tasks, and returns their rows and outputs.
    fn multiply<S: Simd>(
        &self,
        pass: &Pass,
        task: usize,
        encoded: &[u8],
        sums: &mut [f32],
        scratch: &mut [f32],
    ) -> (Range<usize>, Range<usize>) {
        let weights = &pass.store.all[self.job.weights];
        let spans = weights.stored_outputs.div_ceil(self.span);
        let (first_row, first_output) = (task / spans * self.chunk_rows, task % spans * self.span);
        let rows = first_row..self.job.rows.min(first_row + self.chunk_rows);
        let outputs =
            first_output..weights.stored_outputs.next_multiple_of(BAND).min(first_output + self.span);
        // A tall tile's spare rows are cleared too: stale denormals there would slow it.
        let cleared_rows = if rows.len() == 1 { 1 } else { rows.len().next_multiple_of(4) };
        sums[..cleared_rows * outputs.len()].fill(0.0);
        let (inputs, input_stride) =
            (&encoded[self.encoded_start + first_row * self.row_bytes..], self.row_bytes);
        let mut product = Product { outputs: outputs.clone(), rows: rows.len(), inputs, input_stride, sums };
        match (&weights.packed, &weights.matrix) {
            (Some(packed), _) => {
                product.packed(packed, pass.store.arena.get(&packed.span), cast_slice_mut(scratch))
            }
            (None, matrix) => {
                product.plain::<S>(matrix.as_ref().expect("a matrix is packed or kept"), scratch)
            }
        }
        (rows, outputs)
    }
}
