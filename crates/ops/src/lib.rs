//! The contract between models and devices. Internal to ettin.
//!
//! A model loads weights into a [`Device`], describes each step as a [`Batch`] and hands over a
//! short list of coarse [`Op`]s. [`reference`] defines their results in plain loops, and
//! [`conformance`] holds every other device to it.

mod batch;
pub mod conformance;
mod device;
mod ledger;
mod op;
pub mod reference;

pub use batch::{Batch, Input, PAGE_TOKENS, Phase, Row, Run};
pub use device::{
    Buffer, Cache, CacheShape, CacheType, Device, DeviceError, Precision, Result, Rope, Usage, Vector, Weight,
};
pub use ledger::{BufferShape, Ledger};
pub use op::{Mask, Norm, Op, Pairing, RopeSpec, Source, Target};
