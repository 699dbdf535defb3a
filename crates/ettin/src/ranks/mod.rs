//! One model over the ranks that mpirun starts. Rank 0 runs the command, and the others follow it.

#[cfg(feature = "mpi")]
mod job;
mod team;

use std::ffi::OsString;

use anyhow::Result;
use ettin_model::Blueprint;
pub use team::{load, state_layout};

use crate::args::{ComputeArgs, EngineArgs, ModelArgs};
use crate::commands::Command;

/// Open MPI's, and that of MPICH and its kin.
const RANK_COUNTS: [&str; 2] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"];

/// What a follower takes from its own command line. Rank 0 decides the rest.
#[cfg_attr(not(feature = "mpi"), expect(dead_code))]
pub struct Part<'a> {
    pub model: &'a ModelArgs,
    /// In place of the model's files.
    pub synthetic: Option<Blueprint<'static>>,
    pub compute: &'a ComputeArgs,
    /// For each load in turn.
    pub threads: &'a [usize],
}

impl EngineArgs {
    pub fn part(&self) -> Part<'_> {
        Part { model: &self.model, synthetic: None, compute: &self.compute, threads: self.threads.as_slice() }
    }
}

/// Runs a command, alone or as a rank.
pub fn run(command: Command, words: &[OsString]) -> Result<()> {
    let count = RANK_COUNTS.iter().find_map(|name| std::env::var(name).ok()?.parse::<usize>().ok());
    match count {
        None | Some(..=1) => command.run(words),
        #[cfg(feature = "mpi")]
        Some(count) => job::run(command, words, count),
        #[cfg(not(feature = "mpi"))]
        Some(count) => command.part().and_then(|_| {
            anyhow::bail!(
                "this ettin was built without MPI, so it cannot run as {count} ranks; build it with \
                 `cargo build --release --features mpi`, or start it without mpirun"
            )
        }),
    }
}
