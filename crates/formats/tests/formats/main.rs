//! The crate's tests, as one program so that it links once.

mod bad_input;
mod block_vectors;
mod exl3_vectors;
mod folders;
mod gguf_files;
mod layers;
mod memory;
mod ngram_tables;
mod parts;
mod support;
