//! The public Rust API. No type of an internal crate appears in it, so that those stay free to change.

mod conversation;
mod error;
mod loader;
mod model;

pub use conversation::{ChatOptions, Event, Finish, Message, Reply};
pub use error::{Error, ErrorKind};
pub use loader::{Device, Loader};
pub use model::Model;
