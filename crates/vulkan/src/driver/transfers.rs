//! Zeroing and uploads, in batches. The host fills one staging buffer while the GPU empties the other.

use std::sync::Arc;

use ash::vk::{self, PipelineStageFlags as Stage};
use ettin_ops::Result;

use super::allocations::{ALIGNMENT, Allocation};
use super::context::Context;
use super::pool::CommandPool;
use super::timeline::Timeline;
use super::{Place, UPLOAD_BYTES};
use crate::Region;
use crate::command::{Cost, DISPATCH_SECONDS};

/// The host memory that uploads pass through.
pub const STAGING_BYTES: usize = 2 * UPLOAD_BYTES;

struct Side {
    staging: Allocation,
    pool: CommandPool,
    /// The number of its last submit.
    submit: u64,
}

pub struct Transfers {
    /// The first belongs to the open batch.
    sides: [Side; 2],
    staged_bytes: usize,
    copies: Vec<(vk::Buffer, vk::BufferCopy)>,
    zeroed_bytes: usize,
    zeroed: Vec<vk::Buffer>,
}

impl Transfers {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let side = || {
            let staging = Allocation::new(context, UPLOAD_BYTES, Place::Host, "staging")?;
            CommandPool::new(context).map(|pool| Side { staging, pool, submit: 0 })
        };
        Ok(Self {
            sides: [side()?, side()?],
            staged_bytes: 0,
            copies: Vec::new(),
            zeroed_bytes: 0,
            zeroed: Vec::new(),
        })
    }

    pub fn zero(&mut self, timeline: &mut Timeline, allocation: &Allocation) -> Result<()> {
        let bytes = allocation.region.len;
        if (Cost { bytes: self.zeroed_bytes + bytes, ..Cost::default() }).seconds() > DISPATCH_SECONDS {
            self.submit(timeline)?;
        }
        self.zeroed.push(allocation.buffer);
        self.zeroed_bytes += bytes;
        Ok(())
    }

    pub fn upload(
        &mut self,
        timeline: &mut Timeline,
        allocation: &Allocation,
        to: Region,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<()> {
        if self.staged_bytes + to.len > UPLOAD_BYTES {
            self.submit(timeline)?;
        }
        let Side { staging, submit, .. } = &mut self.sides[0];
        timeline.wait(*submit)?;
        let from = staging.region.part(self.staged_bytes..self.staged_bytes + to.len);
        fill(staging.mapped(from));
        let copy = vk::BufferCopy {
            src_offset: staging.offset(from),
            dst_offset: allocation.offset(to),
            size: to.len as u64,
        };
        self.copies.push((allocation.buffer, copy));
        self.staged_bytes += to.len.next_multiple_of(ALIGNMENT);
        Ok(())
    }

    /// Starts the open batch, if it has anything.
    pub fn submit(&mut self, timeline: &mut Timeline) -> Result<()> {
        if self.zeroed.is_empty() && self.copies.is_empty() {
            return Ok(());
        }
        let Side { staging, pool, submit } = &mut self.sides[0];
        timeline.wait(*submit)?;
        pool.reset()?;
        let commands = pool.record(Stage::TRANSFER, |recorder| {
            for &buffer in &self.zeroed {
                // SAFETY: a buffer is freed only after the batches that name it have run.
                unsafe { recorder.device.cmd_fill_buffer(recorder.buffer, buffer, 0, vk::WHOLE_SIZE, 0) };
            }
            recorder.barrier(Stage::TRANSFER, Stage::TRANSFER);
            for &(buffer, copy) in &self.copies {
                // SAFETY: likewise, and `offset` checked both ranges.
                unsafe { recorder.device.cmd_copy_buffer(recorder.buffer, staging.buffer, buffer, &[copy]) };
            }
        })?;
        *submit = timeline.submit(commands)?;
        self.sides.swap(0, 1);
        self.copies.clear();
        self.zeroed.clear();
        (self.staged_bytes, self.zeroed_bytes) = (0, 0);
        Ok(())
    }
}
