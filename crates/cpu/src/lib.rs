//! The CPU device. Internal to ettin.
//!
//! Kernels are written once over sixteen-lane vectors, and compiled for AVX-512, AVX2 and plain
//! arrays. Each operation is cut into tasks for a pool of spinning threads, in a way that never
//! changes the order of a sum.

mod attention;
mod buffers;
mod device;
mod experts;
mod matmul;
mod memory;
mod pool;
mod recurrence;
mod rotary;
mod rows;
mod simd;
mod streams;
mod workers;

use ettin_ops::{Device, DeviceError, Precision, Result};

pub use crate::simd::Isa;
use crate::simd::{Simd, WithSimd};

/// The most threads in a device.
pub const MAX_THREADS: usize = 1024;

/// One thread for each physical core that the process may use. A core's second thread adds no
/// arithmetic or bandwidth, and delays every barrier.
pub fn default_threads() -> usize {
    num_cpus::get_physical().min(num_cpus::get())
}

/// A device with this processor's fastest instruction set.
pub fn open(threads: usize, precision: Precision) -> Result<Box<dyn Device>> {
    open_with(Isa::available()[0], threads, precision)
}

/// A device with the given instruction set.
pub fn open_with(isa: Isa, threads: usize, precision: Precision) -> Result<Box<dyn Device>> {
    struct Open(Isa, usize, Precision);

    impl WithSimd for Open {
        type Output = Result<Box<dyn Device>>;

        fn call<S: Simd>(self) -> Self::Output {
            Ok(Box::new(device::Cpu::<S>::new(self.0, self.1, self.2)?))
        }
    }

    if !(1..=MAX_THREADS).contains(&threads) {
        return Err(DeviceError::Unsupported(format!(
            "threads must be from 1 to {MAX_THREADS}, not {threads}"
        )));
    }
    isa.with(Open(isa, threads, precision))
}
