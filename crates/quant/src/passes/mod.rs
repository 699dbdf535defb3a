//! Runs a model one block at a time, to see its layers' inputs and what their errors do.

mod block;
mod inputs;
mod observer;
mod probes;

pub use block::{Block, Hidden};
pub use inputs::Inputs;
pub use observer::Noise;
pub use probes::Probes;
