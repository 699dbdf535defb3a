//! A named array as a file stores it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::{BlockType, Bytes, Error, Result};

/// The most tensors in a checkpoint. The largest published ones have about 150,000.
pub(crate) const MAX_TENSORS: usize = 1 << 20;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Dtype {
    /// Plain floats or ggml blocks, which decode by themselves.
    Blocks(BlockType),
    /// Any other type, under its safetensors name.
    Raw {
        /// The name, such as `I16`.
        name: &'static str,
        /// Bits in an element.
        bits: u8,
    },
}

impl Dtype {
    /// IEEE single precision.
    pub const F32: Self = Self::Blocks(BlockType::F32);
    /// IEEE half precision.
    pub const F16: Self = Self::Blocks(BlockType::F16);
    /// The upper half of an F32.
    pub const BF16: Self = Self::Blocks(BlockType::BF16);
    /// FP8 codes.
    pub const F8_E4M3: Self = Self::Raw { name: "F8_E4M3", bits: 8 };
    /// Powers of two.
    pub const F8_E8M0: Self = Self::Raw { name: "F8_E8M0", bits: 8 };
    /// Bytes, such as packed MXFP4 codes.
    pub const U8: Self = Self::Raw { name: "U8", bits: 8 };
    /// 16-bit integers, such as the words of a trellis.
    pub const I16: Self = Self::Raw { name: "I16", bits: 16 };
    /// 32-bit integers.
    pub const I32: Self = Self::Raw { name: "I32", bits: 32 };
    /// 64-bit integers.
    pub const I64: Self = Self::Raw { name: "I64", bits: 64 };

    /// The type that safetensors calls `name`.
    pub fn from_safetensors_name(name: &str) -> Option<Self> {
        const RAW: [(u8, &[&str]); 6] = [
            (4, &["F4"]),
            (6, &["F6_E2M3", "F6_E3M2"]),
            (8, &["BOOL", "U8", "I8", "F8_E4M3", "F8_E5M2", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"]),
            (16, &["U16", "I16"]),
            (32, &["U32", "I32"]),
            (64, &["U64", "I64", "F64", "C64"]),
        ];
        let raw =
            RAW.iter().flat_map(|&(bits, names)| names.iter().map(move |name| Self::Raw { name, bits }));
        [Self::F32, Self::F16, Self::BF16].into_iter().chain(raw).find(|dtype| dtype.name() == name)
    }

    /// The name that the file format gives the type.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Blocks(block_type) => block_type.name(),
            Self::Raw { name, .. } => name,
        }
    }

    /// The size of a tensor, or `None` if it overflows or its rows are not whole blocks.
    pub fn bytes_for(self, shape: &[usize]) -> Option<usize> {
        // A zero extent counts as one here, so that no partial product of a valid shape overflows.
        let bound = shape.iter().try_fold(1usize, |product, &extent| product.checked_mul(extent.max(1)))?;
        let elements = if shape.contains(&0) { 0 } else { bound };
        match self {
            Self::Blocks(block) => {
                shape.last().unwrap_or(&1).is_multiple_of(block.block_len()).then_some(())?;
                (elements / block.block_len()).checked_mul(block.block_bytes())
            }
            Self::Raw { bits, .. } => Some(elements.checked_mul(bits.into())?.div_ceil(8)),
        }
    }
}

impl From<BlockType> for Dtype {
    fn from(block_type: BlockType) -> Self {
        Self::Blocks(block_type)
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A stored array. Listing one reads none of its data.
#[derive(Clone, Debug)]
pub struct Tensor {
    /// Its name in the file.
    pub name: String,
    /// The type of its elements.
    pub dtype: Dtype,
    /// Its extents, with the contiguous one (a matrix's input) last in every file format.
    pub shape: Vec<usize>,
    /// Its little-endian bytes.
    pub data: Bytes,
    /// The file that holds it; empty for a tensor made in memory.
    pub file: Arc<Path>,
}

impl Tensor {
    /// A tensor to be written.
    ///
    /// # Panics
    /// If `data` is not the size that the type and shape call for.
    pub fn new(
        name: impl Into<String>,
        dtype: impl Into<Dtype>,
        shape: &[usize],
        data: impl Into<Bytes>,
    ) -> Self {
        let (name, dtype, data) = (name.into(), dtype.into(), data.into());
        assert_eq!(dtype.bytes_for(shape), Some(data.len()), "the bytes of {name}, {dtype} {shape:?}");
        Self { name, dtype, shape: shape.to_vec(), data, file: Path::new("").into() }
    }

    /// An F32 tensor to be written.
    pub fn from_f32(name: impl Into<String>, shape: &[usize], values: &[f32]) -> Self {
        let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Self::new(name, Dtype::F32, shape, bytes)
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// Decodes a tensor of floats or ggml blocks, and releases the pages that it has copied.
    pub fn to_f32(&self) -> Result<Vec<f32>> {
        let block_type = self.block_type()?;
        let mut values = vec![0.0; self.elements()];
        block_type.decode(&self.data, &mut values);
        self.data.release(0..self.data.len());
        Ok(values)
    }

    pub(crate) fn block_type(&self) -> Result<BlockType> {
        match self.dtype {
            Dtype::Blocks(block_type) => Ok(block_type),
            other => Err(self.error(format_args!("has type {other}, expected F32, F16 or BF16"))),
        }
    }

    /// An error that names this tensor and its file. `cause` continues "tensor NAME ...".
    pub fn error(&self, cause: impl fmt::Display) -> Error {
        Error::new(&self.file, format_args!("tensor {} {cause}", self.name))
    }
}

/// Sorts tensors by name and refuses a name that appears twice.
pub(crate) fn sort_distinct(tensors: &mut [Tensor]) -> Result<()> {
    tensors.sort_by(|a, b| a.name.cmp(&b.name));
    match tensors.array_windows().find(|[a, b]| a.name == b.name) {
        Some([_, twin]) => {
            Err(Error::corrupt(&twin.file, format_args!("tensor {} is listed twice", twin.name)))
        }
        None => Ok(()),
    }
}
