//! The HTTP server, and the path from a request to a reply that it shares with the library.
//! Internal to ettin.
//!
//! An API dialect translates a body into a [`Request`]. A model's [`Generator`] checks and tokenizes it into
//! a [`Job`], whose worker runs it on the engine and gives events, which the dialect translates back.

mod access;
mod body;
mod dialects;
mod error;
mod events;
mod generator;
mod images;
mod models;
mod request;
mod routes;
mod serve;
mod web;
mod worker;

use std::io::Write;

pub use access::Access;
pub use dialects::check_body;
pub use error::Error;
pub use generator::{Defaults, Generator, Job, Update};
pub use images::{Attachments, Image};
pub use models::{AUTO, Loading, ModelEntry, Rule};
pub use request::{Prompt, Request, SamplingOptions};
pub use serve::{Config, ServeError, Server};

/// Unlike `eprintln!`, this does not panic when nobody reads the log.
fn log(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}
