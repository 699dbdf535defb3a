//! The thread pool together with each thread's working memory.

use ettin_ops::{DeviceError, Result};

use crate::memory::{Disjoint, Memory};
use crate::pool::Pool;

/// Values that are worth a task of their own in an operation that only streams rows.
pub const VALUES_PER_TASK: usize = 16 << 10;

pub struct Workers {
    pool: Pool,
    scratch: Memory,
}

impl Workers {
    pub fn new(threads: usize) -> Result<Self> {
        let pool = Pool::new(threads).map_err(|error| {
            DeviceError::Unsupported(format!(
                "cannot start {threads} threads: {error}; ask for fewer with -t"
            ))
        })?;
        Ok(Self { pool, scratch: Memory::default() })
    }

    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    /// Calls `job(task, scratch)` for each task, with `scratch_len` aligned values of any contents.
    pub fn run(
        &mut self,
        tasks: usize,
        scratch_len: usize,
        job: impl Fn(usize, &mut [f32]) + Sync,
    ) -> Result<()> {
        // Whole pages, so that one thread's prefetcher leaves its neighbour's lines alone.
        let stride = scratch_len.next_multiple_of(1024);
        let scratch = Disjoint::new(self.scratch.scratch(stride * self.pool.threads())?);
        self.pool.run(tasks, &|thread, task| {
            // SAFETY: calls with one thread index do not overlap.
            job(task, unsafe { scratch.part(thread * stride, scratch_len) });
        });
        Ok(())
    }

    /// Likewise for each of `count` items, `per_task` to a task.
    pub fn run_by(
        &mut self,
        per_task: usize,
        count: usize,
        scratch_len: usize,
        job: impl Fn(usize, &mut [f32]) + Sync,
    ) -> Result<()> {
        self.run(count.div_ceil(per_task), scratch_len, |task, scratch| {
            (task * per_task..count.min((task + 1) * per_task)).for_each(|item| job(item, scratch));
        })
    }

    /// Calls `job(index, piece, scratch)` for each `width` items of `items`, a few to a task.
    pub fn for_rows<T: Send>(
        &mut self,
        items: &mut [T],
        width: usize,
        scratch_len: usize,
        job: impl Fn(usize, &mut [T], &mut [f32]) + Sync,
    ) -> Result<()> {
        self.for_rows_by(VALUES_PER_TASK.div_ceil(width.max(1)), items, width, scratch_len, job)
    }

    /// Likewise, with `per_task` pieces to a task.
    pub fn for_rows_by<T: Send>(
        &mut self,
        per_task: usize,
        items: &mut [T],
        width: usize,
        scratch_len: usize,
        job: impl Fn(usize, &mut [T], &mut [f32]) + Sync,
    ) -> Result<()> {
        let (rows, items) = (items.len().checked_div(width).unwrap_or(0), Disjoint::new(items));
        self.run_by(per_task, rows, scratch_len, |row, scratch| {
            // SAFETY: each row belongs to one task.
            job(row, unsafe { items.part(row * width, width) }, scratch);
        })
    }
}
