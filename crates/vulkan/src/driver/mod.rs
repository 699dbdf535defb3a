//! What the device needs of a GPU, and its two implementations: Vulkan itself and a planner.

mod adapter;
mod allocations;
mod cache_file;
mod context;
mod features;
mod gpu;
mod instance;
mod intercepted;
mod pipelines;
mod planner;
mod pool;
mod replays;
mod settings;
mod statistics;
mod timeline;
mod transfers;

use ettin_ops::{DeviceError, Result};

pub use adapter::{Adapter, Kind, Pool, adapters, choose};
pub use gpu::Gpu;
pub use intercepted::Intercepted;
pub use planner::{Observer, Planner, Tally};
pub use settings::{Matrices, Settings};
pub use statistics::Compiled;
pub use transfers::STAGING_BYTES;

use crate::{Command, Region};

/// The most bytes in one [`Driver::upload`].
pub const UPLOAD_BYTES: usize = 32 << 20;

/// What a GPU can do.
#[derive(Clone, Debug)]
pub struct Profile {
    /// As the driver names it.
    pub name: String,
    /// Lanes in a subgroup: 8 to 64.
    pub subgroup: usize,
    /// The side of the cooperative matrices to use, f16 into f32. Without them the portable kernels run.
    pub matrix_tile: Option<usize>,
    /// The largest allocation.
    pub max_allocation: usize,
    /// The most workgroups of a dispatch on each axis.
    pub max_groups: [u32; 3],
}

impl Profile {
    fn admit(&self, bytes: usize, what: &str) -> Result<()> {
        if bytes <= self.max_allocation {
            return Ok(());
        }
        Err(DeviceError::Unsupported(format!(
            "{bytes} bytes of {what} are more than the {} that this GPU allows in one piece; lower -c or -ub",
            self.max_allocation
        )))
    }
}

/// Where memory lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Where the GPU reads fastest. It starts as zeros.
    Device,
    /// Mapped, coherent and cached, for a step's inputs and results.
    Host,
}

/// Memory and execution. Once the device is lost, every call that can fail does.
pub trait Driver: Send {
    /// What it can do.
    fn profile(&self) -> &Profile;

    /// Memory at an address that is a multiple of 256.
    fn allocate(&mut self, bytes: usize, place: Place, what: &'static str) -> Result<Region>;

    /// Frees a whole allocation, which no later command uses.
    fn free(&mut self, allocation: Region);

    /// The bytes of part of an allocation in [`Place::Host`].
    fn mapped(&mut self, region: Region) -> &mut [u8];

    /// Has `fill` write every byte of a region of device memory, in time for the next
    /// [`execute`](Self::execute). The bytes that it is given may be slow to read. Uploads before
    /// one `execute` must not overlap.
    fn upload(&mut self, to: Region, fill: &mut dyn FnMut(&mut [u8])) -> Result<()>;

    /// Runs commands after all earlier ones, and waits until their results are visible to the host.
    fn execute(&mut self, commands: &[Command]) -> Result<()>;
}
