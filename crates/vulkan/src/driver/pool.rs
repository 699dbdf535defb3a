//! Command buffers that are recorded together and discarded together.

use std::sync::Arc;

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use ettin_ops::Result;

use super::context::Context;

pub struct CommandPool {
    context: Arc<Context>,
    raw: vk::CommandPool,
    buffers: Vec<vk::CommandBuffer>,
    recorded: usize,
}

/// A command buffer that is being recorded.
#[derive(Clone, Copy)]
pub struct Recorder<'a> {
    pub device: &'a ash::Device,
    pub buffer: vk::CommandBuffer,
}

impl Recorder<'_> {
    /// Makes what follows in one stage wait for all that precedes in another, and see what it wrote.
    pub fn barrier(&self, earlier: Stage, later: Stage) {
        let barrier = vk::MemoryBarrier::default()
            .src_access_mask(Access::MEMORY_WRITE)
            .dst_access_mask(Access::MEMORY_READ | Access::MEMORY_WRITE);
        // SAFETY: the buffer is being recorded, and these accesses suit any stage.
        unsafe {
            self.device.cmd_pipeline_barrier(
                self.buffer,
                earlier,
                later,
                Default::default(),
                &[barrier],
                &[],
                &[],
            )
        };
    }
}

const ACTION: &str = "record commands";

impl CommandPool {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let info = vk::CommandPoolCreateInfo::default().queue_family_index(context.support.queue_family);
        // SAFETY: the device has a queue of this family.
        let raw = context.check(ACTION, unsafe { context.device.create_command_pool(&info, None) })?;
        Ok(Self { context: context.clone(), raw, buffers: Vec::new(), recorded: 0 })
    }

    /// Those recorded since the last reset, in order.
    pub fn recorded(&self) -> &[vk::CommandBuffer] {
        &self.buffers[..self.recorded]
    }

    /// Discards the recordings, which must have finished.
    pub fn reset(&mut self) -> Result<()> {
        self.recorded = 0;
        // SAFETY: the owner has waited for them.
        self.context
            .check(ACTION, unsafe { self.context.device.reset_command_pool(self.raw, Default::default()) })
    }

    /// Records one more buffer, whose work in `stage` follows that of all earlier submits.
    pub fn record(&mut self, stage: Stage, commands: impl FnOnce(&Recorder)) -> Result<vk::CommandBuffer> {
        let (context, device) = (&self.context, &self.context.device);
        if self.recorded == self.buffers.len() {
            let info =
                vk::CommandBufferAllocateInfo::default().command_pool(self.raw).command_buffer_count(1);
            // SAFETY: `&mut self` is the only use of the pool.
            self.buffers.extend(context.check(ACTION, unsafe { device.allocate_command_buffers(&info) })?);
        }
        let buffer = self.buffers[self.recorded];
        // SAFETY: the buffer is new, or was reset with its pool.
        context.check(ACTION, unsafe { device.begin_command_buffer(buffer, &Default::default()) })?;
        let recorder = Recorder { device, buffer };
        recorder.barrier(Stage::TRANSFER | Stage::COMPUTE_SHADER, stage);
        commands(&recorder);
        // SAFETY: it is being recorded.
        context.check(ACTION, unsafe { device.end_command_buffer(buffer) })?;
        self.recorded += 1;
        Ok(buffer)
    }
}

impl Drop for CommandPool {
    fn drop(&mut self) {
        // SAFETY: the owner has waited for its buffers.
        unsafe { self.context.device.destroy_command_pool(self.raw, None) };
    }
}
