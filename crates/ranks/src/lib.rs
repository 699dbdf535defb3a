//! One model across several processes, which MPI calls ranks. Internal to ettin.
//!
//! They form a ring. Rank 0 gathers a [`Team`], and its [`Pipeline`] is a model like any other to the engine. It
//! runs the first layers of a step, each [`follow`]er runs its own and passes the residual on, and rank 0 ends
//! the step with the last layer and the head. So logits, drafts and images never cross a link.

mod follower;
mod identity;
mod link;
mod message;
#[cfg(feature = "mpi")]
mod mpi;
mod note;
mod pipeline;
mod team;

pub use follower::{Opened, follow};
pub use identity::Identity;
pub use link::{Link, Lost, Words};
#[cfg(feature = "mpi")]
pub use mpi::Mpi;
pub use note::Offer;
pub use pipeline::Pipeline;
pub use team::{Team, Traffic, peak_bytes};
