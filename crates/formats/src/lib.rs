//! Model files and weight layouts: GGUF, safetensors and EXL3, with a plain decoder for each
//! layout. Internal to ettin.

mod blocks;
mod bytes;
mod error;
pub mod exl3;
pub mod grids;
mod matrix;

pub use blocks::BlockType;
pub use bytes::Bytes;
pub use error::{Error, Result};
pub use matrix::{BlockMatrix, Fp8Matrix, Matrix, Mxfp4Matrix, e4m3_to_f32, e8m0_halved};
