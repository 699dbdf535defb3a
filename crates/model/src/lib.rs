//! Architectures, written once for every weight format and device. Internal to ettin.
//!
//! [`ModelSpec::read`] interprets a checkpoint's settings, [`Blueprint::new`] checks its tensors against
//! them, [`MemoryPlan::new`] sizes every allocation, [`fit`] brings them within a budget and
//! [`Model::load`] makes them on a device.

mod architectures;
mod blueprint;
mod budget;
mod drafters;
mod error;
mod layers;
mod loader;
mod model;
mod names;
mod needs;
mod outline;
mod plan;
mod rope;
mod settings;
mod share;
mod sharing;
mod spec;
mod split;
mod targets;
mod tensors;
mod tower;

pub use blueprint::Blueprint;
pub use budget::{Fit, Limit, LimitKind, Shortfall, fit};
pub use drafters::{DraftFiles, DraftKind, DraftPass, DrafterInfo, FEATURE_BACKLOG};
pub use error::{Error, Result};
pub use loader::RandomWeights;
pub use model::Model;
pub use needs::{Capacity, Rows, Scratch, State};
pub use outline::{Listed, Outline, Part};
pub use plan::{MAX_CONTEXT_LEN, MemoryPlan, Options};
pub use settings::Settings;
pub use share::Share;
pub use sharing::Sharing;
pub use spec::*;
pub use split::{Member, Split, link_bytes, steps_under_way};
pub use targets::{TARGET_MODELS, TargetModel};
pub use tensors::TensorBytes;
pub use tower::{Encoding, TowerFiles};
