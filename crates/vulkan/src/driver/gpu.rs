//! The [`Driver`] that calls Vulkan.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use ettin_ops::Result;
use rayon::prelude::*;

use super::allocations::{Allocation, Allocations};
use super::context::Context;
use super::pipelines::Pipelines;
use super::replays::Replays;
use super::statistics::{Compiled, inspect};
use super::timeline::Timeline;
use super::transfers::Transfers;
use super::{Adapter, Driver, Place, Profile, Settings};
use crate::{Command, Kernel, Region};

/// An open Vulkan device.
pub struct Gpu {
    context: Arc<Context>,
    /// Leaked if the device is lost, since it may still be using them, and destroying them may then block.
    objects: ManuallyDrop<Objects>,
}

struct Objects {
    replays: Replays,
    pipelines: Pipelines,
    transfers: Transfers,
    allocations: Allocations,
    timeline: Timeline,
}

impl Gpu {
    /// Opens the adapter that [`choose`](crate::choose) gives, which may be a software one.
    pub fn open(settings: &Settings) -> Result<Self> {
        let context = Arc::new(Context::new(settings)?);
        let objects = Objects {
            replays: Replays::default(),
            pipelines: Pipelines::new(&context, settings.cache_folder.as_deref())?,
            transfers: Transfers::new(&context)?,
            allocations: Allocations::default(),
            timeline: Timeline::new(&context)?,
        };
        Ok(Self { context, objects: ManuallyDrop::new(objects) })
    }

    /// What was opened, and its memory at that time.
    pub fn adapter(&self) -> &Adapter {
        &self.context.adapter
    }

    /// Compiles kernels, in parallel, only to describe their machine code.
    pub fn inspect(&self, kernels: &[Kernel]) -> Result<Vec<Compiled>> {
        let (context, pipelines) = (&self.context, &self.objects.pipelines);
        kernels.par_iter().map(|&kernel| inspect(context, pipelines, kernel)).collect()
    }

    /// How many lists of commands were recorded rather than replayed.
    pub fn recordings(&self) -> usize {
        self.objects.replays.recordings
    }

    /// Sets how long one submit may take before the device counts as lost.
    pub fn set_patience(&mut self, patience: Duration) {
        self.objects.timeline.patience = patience;
    }
}

impl Driver for Gpu {
    fn profile(&self) -> &Profile {
        &self.context.support.profile
    }

    fn allocate(&mut self, bytes: usize, place: Place, what: &'static str) -> Result<Region> {
        self.context.healthy()?;
        let Objects { transfers, allocations, timeline, .. } = &mut *self.objects;
        let allocation = Allocation::new(&self.context, bytes, place, what)?;
        if place == Place::Device {
            transfers.zero(timeline, &allocation)?;
        }
        let region = allocation.region;
        allocations.insert(allocation);
        Ok(region)
    }

    fn free(&mut self, allocation: Region) {
        // A transfer may still name it. If the wait fails, it stays.
        if self.execute(&[]).is_ok() {
            self.objects.allocations.remove(allocation);
        }
    }

    fn mapped(&mut self, region: Region) -> &mut [u8] {
        self.objects.allocations.holding(region).mapped(region)
    }

    fn upload(&mut self, to: Region, fill: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        self.context.healthy()?;
        let Objects { transfers, allocations, timeline, .. } = &mut *self.objects;
        if to.len == 0 { Ok(()) } else { transfers.upload(timeline, allocations.holding(to), to, fill) }
    }

    fn execute(&mut self, commands: &[Command]) -> Result<()> {
        self.context.healthy()?;
        let Objects { replays, pipelines, transfers, timeline, .. } = &mut *self.objects;
        transfers.submit(timeline)?;
        if !commands.is_empty() {
            for &buffer in replays.buffers(&self.context, pipelines, commands)? {
                timeline.submit(buffer)?;
            }
        }
        timeline.drain()
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // Only a loss matters here; the instance reports a failed validation.
        let _ = self.objects.timeline.drain();
        if !self.context.is_lost() {
            // SAFETY: they are not used again.
            unsafe { ManuallyDrop::drop(&mut self.objects) };
        }
    }
}
