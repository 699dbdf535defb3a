//! Submits, numbered in order, and waits that cannot hang.

use std::sync::Arc;
use std::time::Duration;

use ash::vk;
use ettin_ops::Result;

use super::Kind;
use super::context::Context;

/// For one submit. The kernel resets a stuck GPU well before, so this catches only a driver that stays silent.
const GPU_PATIENCE: Duration = Duration::from_secs(60);
/// A software driver compiles inside a submit, and is a thousand times slower than the estimates.
const SOFTWARE_PATIENCE: Duration = Duration::from_secs(1800);

pub struct Timeline {
    context: Arc<Context>,
    queue: vk::Queue,
    semaphore: vk::Semaphore,
    submitted: u64,
    finished: u64,
    pub patience: Duration,
}

impl Timeline {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let mut kind = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        // SAFETY: the device has timeline semaphores, and one queue of this family.
        let (semaphore, queue) = unsafe {
            (
                context.device.create_semaphore(&info, None),
                context.device.get_device_queue(context.support.queue_family, 0),
            )
        };
        let semaphore = context.check("make a semaphore", semaphore)?;
        let patience = if context.adapter.kind == Kind::Software { SOFTWARE_PATIENCE } else { GPU_PATIENCE };
        Ok(Self { context: context.clone(), queue, semaphore, submitted: 0, finished: 0, patience })
    }

    /// Starts a recorded command buffer that is not running, and returns its number.
    pub fn submit(&mut self, commands: vk::CommandBuffer) -> Result<u64> {
        // What validation refused must not run.
        self.context.healthy()?;
        let (commands, semaphore, number) = ([commands], [self.semaphore], [self.submitted + 1]);
        let mut values = vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&number);
        let info = vk::SubmitInfo::default()
            .command_buffers(&commands)
            .signal_semaphores(&semaphore)
            .push_next(&mut values);
        // SAFETY: only this uses the queue, and the owner waits before it resets or frees what the commands use.
        let result = unsafe { self.context.device.queue_submit(self.queue, &[info], vk::Fence::null()) };
        // Whatever the cause, memory now holds half a step or half a model.
        result.map_err(|error| self.context.lose(format!("a submit failed with {error:?}")))?;
        self.submitted += 1;
        Ok(self.submitted)
    }

    /// Waits for the submits up to this one.
    pub fn wait(&mut self, number: u64) -> Result<()> {
        while self.finished < number && !self.context.is_lost() {
            let (semaphore, next) = ([self.semaphore], [self.finished + 1]);
            let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphore).values(&next);
            // SAFETY: the semaphore is the device's.
            let result =
                unsafe { self.context.device.wait_semaphores(&info, self.patience.as_nanos() as u64) };
            result.map_err(|error| {
                self.context.lose(match error {
                    vk::Result::TIMEOUT => format!("it did not answer in {:?}", self.patience),
                    _ => format!("a wait ended with {error:?}"),
                })
            })?;
            self.finished += 1;
        }
        self.context.healthy()
    }

    pub fn drain(&mut self) -> Result<()> {
        self.wait(self.submitted)
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        // SAFETY: the owner has drained it.
        unsafe { self.context.device.destroy_semaphore(self.semaphore, None) };
    }
}
