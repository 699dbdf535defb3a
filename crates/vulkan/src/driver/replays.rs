//! The last few lists of commands with their recordings, so that a repeated step is not recorded again.

use std::sync::Arc;

use ash::vk::{self, PipelineStageFlags as Stage};
use ettin_ops::Result;

use super::context::Context;
use super::pipelines::Pipelines;
use super::pool::{CommandPool, Recorder};
use crate::{Command, Order};

/// Enough for decode steps of a few shapes to outlast the prefill between them.
const KEPT: usize = 8;

struct Replay {
    commands: Vec<Command>,
    pool: CommandPool,
}

/// The most recently used come first.
#[derive(Default)]
pub struct Replays {
    kept: Vec<Replay>,
    /// How many lists had to be recorded.
    pub recordings: usize,
}

impl Replays {
    /// A command buffer for each submit of a list that is not empty. All earlier ones must have finished.
    pub fn buffers(
        &mut self,
        context: &Arc<Context>,
        pipelines: &mut Pipelines,
        commands: &[Command],
    ) -> Result<&[vk::CommandBuffer]> {
        let index = match self.kept.iter().position(|replay| replay.commands == commands) {
            Some(index) => index,
            None => {
                pipelines.prepare(commands.iter().map(|command| command.kernel))?;
                if self.kept.len() < KEPT {
                    self.kept.push(Replay { commands: Vec::new(), pool: CommandPool::new(context)? });
                }
                let oldest = self.kept.len() - 1;
                self.kept[oldest].record(pipelines, commands)?;
                self.recordings += 1;
                oldest
            }
        };
        self.kept[..=index].rotate_right(1);
        Ok(self.kept[0].pool.recorded())
    }
}

impl Replay {
    fn record(&mut self, pipelines: &Pipelines, commands: &[Command]) -> Result<()> {
        self.commands.clear();
        self.pool.reset()?;
        for submit in commands.chunk_by(|_, next| next.order != Order::Submit) {
            self.pool.record(Stage::COMPUTE_SHADER, |recorder| dispatch(recorder, pipelines, submit))?;
        }
        self.commands.extend(commands);
        Ok(())
    }
}

fn dispatch(recorder: &Recorder, pipelines: &Pipelines, commands: &[Command]) {
    let (Recorder { device, buffer }, mut bound) = (*recorder, None);
    for &Command { kernel, groups: [x, y, z], ref arguments, order, .. } in commands {
        if order == Order::Barrier {
            recorder.barrier(Stage::COMPUTE_SHADER, Stage::COMPUTE_SHADER);
        }
        // SAFETY: every pipeline has this layout, and lasts as long as the recordings. The addresses among the
        // arguments are regions that the device allocated.
        unsafe {
            if bound.replace(kernel) != Some(kernel) {
                device.cmd_bind_pipeline(buffer, vk::PipelineBindPoint::COMPUTE, pipelines.get(kernel));
            }
            device.cmd_push_constants(
                buffer,
                pipelines.layout,
                vk::ShaderStageFlags::COMPUTE,
                0,
                bytemuck::cast_slice(arguments),
            );
            device.cmd_dispatch(buffer, x, y, z);
        }
    }
    recorder.barrier(Stage::COMPUTE_SHADER, Stage::HOST);
}
