//! Dispatches, and the barriers and submits that follow from what they declare.

mod cost;
mod dispatch;
mod recording;
mod region;

pub use cost::{Cost, DISPATCH_SECONDS};
pub use dispatch::Dispatch;
pub use recording::Recording;
pub use region::Region;

use crate::Kernel;

/// Vulkan guarantees this many bytes of push constants.
const ARGUMENT_WORDS: usize = 32;
/// The most jobs in a dispatch, and the room for each part's arguments, as in `jobs.glsl`.
pub const MAX_JOBS: usize = 8;
pub const PART_BYTES: usize = 4 * ARGUMENT_WORDS;

/// What must precede a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    /// Nothing: it may overlap the commands before it.
    Free,
    /// A barrier, after which it sees all that they wrote.
    Barrier,
    /// A new submit, which starts with a barrier.
    Submit,
}

/// One dispatch. Steps whose commands are equal can share a recording.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Command {
    /// What runs.
    pub kernel: Kernel,
    /// Workgroups on each axis.
    pub groups: [u32; 3],
    /// The push constants.
    pub arguments: [u32; ARGUMENT_WORDS],
    /// What precedes it.
    pub order: Order,
    /// A high estimate of its time.
    pub seconds: f32,
    /// Its traffic with memory.
    pub bytes: usize,
    /// The weights that a product decodes.
    pub weights: usize,
    /// Its multiply-adds in cooperative matrices.
    pub matrix_products: usize,
}
