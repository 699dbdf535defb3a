//! Runs language models from GGUF, EXL3 and safetensors.

mod access;
mod args;
mod available;
mod caching;
#[doc(hidden)]
pub mod cli;
mod commands;
#[allow(dead_code)]
mod corpus;
mod devices;
mod drafting;
mod generation;
mod gpu_memory;
mod images;
mod load;
mod memory;
mod report;
mod sampling;
mod spelling;
