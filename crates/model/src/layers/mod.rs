//! Layers that architectures share. Each declares its scratch and state, loads its weights and runs.

mod attention;
mod ends;
mod mlp;

pub(crate) use attention::Attention;
pub(crate) use ends::Ends;
use ettin_ops::{Batch, Buffer, Device, Op, Source, Target};
pub(crate) use mlp::Mlp;

use crate::Result;

/// A device at work on a batch.
pub(crate) struct Step<'a> {
    pub device: &'a mut dyn Device,
    pub batch: &'a Batch,
    /// How many of the batch's rows are wanted.
    pub wanted_rows: usize,
}

impl Step<'_> {
    pub fn run(&mut self, op: Op) -> Result<()> {
        Ok(self.device.run(self.batch, &op)?)
    }

    pub fn project(&mut self, source: Source, targets: &[Target]) -> Result<()> {
        self.run(Op::Project { source, targets })
    }

    /// Drops the rows that are not wanted from `buffers`.
    pub fn keep_wanted(&mut self, buffers: &[Buffer]) -> Result<()> {
        if self.wanted_rows == self.batch.rows().len() {
            return Ok(());
        }
        buffers.iter().try_for_each(|&buffer| self.run(Op::Select { input: buffer, output: buffer }))
    }
}
