//! Model files and weight layouts: GGUF, safetensors and EXL3, with a plain decoder for each
//! layout. Internal to ettin.

mod blocks;
mod bytes;
mod checkpoint;
mod error;
pub mod exl3;
pub mod gguf;
pub mod grids;
mod matrix;
mod placeholder;
pub mod safetensors;
mod tensor;

pub use blocks::BlockType;
pub use bytes::Bytes;
pub use checkpoint::{Checkpoint, Overlay};
pub use error::{Error, Result};
pub use matrix::{BlockMatrix, Fp8Matrix, Matrix, Mxfp4Matrix, e4m3_to_f32, e8m0_halved};
pub use tensor::{Dtype, Tensor};
