//! Runs language models from GGUF, EXL3 and safetensors, on a GPU through Vulkan or on the CPU.
//!
//! A [`Loader`] makes a [`Model`], whose [`chat`](Model::chat) streams a reply:
//!
//! ```no_run
//! use std::ops::ControlFlow;
//!
//! use ettin::{ChatOptions, Event, Loader, Message};
//!
//! let mut model = Loader::from_hub("HuggingFaceTB/SmolLM2-360M-Instruct").load()?;
//! model.chat(&[Message::user("Why is the sky blue?")], &ChatOptions::default(), |event| {
//!     if let Event::Text(text) = event {
//!         print!("{text}");
//!     }
//!     ControlFlow::Continue(())
//! })?;
//! # Ok::<(), ettin::Error>(())
//! ```
//!
//! Nothing is printed. The lines that the `ettin` program would show go to the `log` crate, under the target
//! `ettin`.

mod access;
mod api;
mod args;
mod available;
mod caching;
#[doc(hidden)]
pub mod cli;
mod commands;
mod devices;
mod download;
mod drafting;
mod files;
mod generation;
mod gpu_memory;
mod images;
mod load;
mod memory;
mod packing;
mod ranks;
mod report;
mod sampling;
mod spelling;

pub use api::{ChatOptions, Device, Error, ErrorKind, Event, Finish, Loader, Message, Model, Reply};
