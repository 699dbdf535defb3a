//! A [`Driver`] with no GPU, which only takes note of what it is asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ettin_ops::Result;

use super::allocations::{ALIGNMENT, usable};
use super::{Driver, Place, Profile, UPLOAD_BYTES};
use crate::{Command, Kernel, Order, Region};

/// What a [`Planner`] was asked for.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// The size of the largest allocation.
    pub largest_allocation: usize,
    /// Allocations that are live.
    pub allocations: usize,
    /// Their bytes.
    pub bytes: usize,
    /// The most that `bytes` has been.
    pub peak_bytes: usize,
    /// Every kernel that was dispatched.
    pub kernels: BTreeSet<Kernel>,
    /// The most workgroups of any dispatch on each axis.
    pub most_groups: [u32; 3],
    /// All commands so far.
    pub dispatches: usize,
    /// Those that follow a barrier inside a submit.
    pub barriers: usize,
    /// Those that start a submit.
    pub submits: usize,
    /// The highest estimate of a submit's time.
    pub longest_submit_seconds: f32,
    /// The last list that was not empty.
    pub last_commands: Vec<Command>,
}

/// Reads a planner's tally after a device has taken the planner.
#[derive(Clone, Default)]
pub struct Observer(Arc<Mutex<Tally>>);

impl Observer {
    /// The tally so far.
    pub fn tally(&self) -> Tally {
        self.lock().clone()
    }

    fn lock(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Gives out addresses with no memory behind them, reads no weights and computes nothing.
pub struct Planner {
    profile: Profile,
    observer: Observer,
    next_address: u64,
    /// The contents of each host allocation, by address.
    host: BTreeMap<u64, Vec<u64>>,
}

impl Profile {
    /// Strix Halo under RADV.
    pub fn gfx1151() -> Self {
        Self {
            name: "gfx1151".into(),
            subgroup: 32,
            matrix_tile: Some(16),
            max_allocation: usable((4 << 30) - 4),
            max_groups: [u32::MAX, 65535, 65535],
        }
    }
}

impl Default for Planner {
    fn default() -> Self {
        Self::new(Profile::gfx1151())
    }
}

impl Planner {
    /// A GPU with endless memory.
    pub fn new(profile: Profile) -> Self {
        Self { profile, observer: Observer::default(), next_address: 1 << 47, host: BTreeMap::new() }
    }

    /// A view of its tally.
    pub fn observer(&self) -> Observer {
        self.observer.clone()
    }
}

impl Driver for Planner {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn allocate(&mut self, bytes: usize, place: Place, what: &'static str) -> Result<Region> {
        self.profile.admit(bytes, what)?;
        let mut tally = self.observer.lock();
        tally.allocations += 1;
        tally.bytes += bytes;
        tally.peak_bytes = tally.peak_bytes.max(tally.bytes);
        tally.largest_allocation = tally.largest_allocation.max(bytes);
        let region = Region { address: self.next_address, len: bytes };
        self.next_address = (region.end() + 1).next_multiple_of(ALIGNMENT as u64);
        if place == Place::Host {
            self.host.insert(region.address, vec![0; bytes.div_ceil(size_of::<u64>())]);
        }
        Ok(region)
    }

    fn free(&mut self, allocation: Region) {
        let mut tally = self.observer.lock();
        tally.allocations -= 1;
        tally.bytes -= allocation.len;
        self.host.remove(&allocation.address);
    }

    fn mapped(&mut self, region: Region) -> &mut [u8] {
        let (start, words) = self.host.range_mut(..=region.address).next_back().expect("it is host memory");
        &mut bytemuck::cast_slice_mut(words)[(region.address - start) as usize..][..region.len]
    }

    fn upload(&mut self, to: Region, _: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        assert!(to.len <= UPLOAD_BYTES, "{to:?} is too much for one upload");
        Ok(())
    }

    fn execute(&mut self, commands: &[Command]) -> Result<()> {
        let mut tally = self.observer.lock();
        for command in commands {
            tally.kernels.insert(command.kernel);
            tally.most_groups = std::array::from_fn(|axis| tally.most_groups[axis].max(command.groups[axis]));
            tally.dispatches += 1;
            tally.barriers += usize::from(command.order == Order::Barrier);
            tally.submits += usize::from(command.order == Order::Submit);
        }
        for submit in commands.chunk_by(|_, next| next.order != Order::Submit) {
            let seconds = submit.iter().map(|command| command.seconds).sum();
            tally.longest_submit_seconds = tally.longest_submit_seconds.max(seconds);
        }
        if !commands.is_empty() {
            commands.clone_into(&mut tally.last_commands);
        }
        Ok(())
    }
}
