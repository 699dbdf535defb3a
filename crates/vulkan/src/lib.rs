//! The Vulkan device. Internal to ettin.
//!
//! Operations become lists of [`Command`]s over device addresses, with no call to Vulkan. A [`Driver`]
//! holds the memory and runs the lists.

mod attention;
mod ceilings;
mod command;
mod connection;
mod device;
mod driver;
mod experts;
mod fusion;
mod history;
mod kernel;
mod matmul;
mod memory;
mod queue;
mod recurrence;
mod resources;
mod rows;
mod schedule;
mod step;
mod streams;
mod trial;

pub use ceilings::Ceilings;
pub use command::{Command, Order, Region};
pub use device::{Vulkan, WORKSPACE};
pub use driver::{
    Adapter, Compiled, Driver, Gpu, Intercepted, Kind, Matrices, Observer, Place, Planner, Pool, Profile,
    Settings, Tally, adapters, choose,
};
pub use kernel::{Kernel, Shader};
pub use matmul::{ProjectionKernel, projection_kernels};
pub use trial::open_checked;
