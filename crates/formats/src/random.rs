//! Matrices of random weights in a format that a user names, for benchmarks.

use std::fmt;
use std::str::FromStr;

use crate::exl3::{Codebook, Linear};
use crate::{BlockMatrix, BlockType, Matrix};

/// A GGUF type, or EXL3 with the mul1 codebook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RandomFormat {
    /// Spelled as its name.
    Blocks(BlockType),
    /// Spelled as `exl3-2.5`.
    Exl3 {
        /// Twice the bits a weight.
        half_bits: usize,
    },
}

impl RandomFormat {
    /// This, or for rows that are not whole blocks the type that llama.cpp would fall back to.
    pub fn fitted(self, cols: usize) -> Self {
        match self {
            Self::Blocks(kind) if !cols.is_multiple_of(kind.block_len()) => {
                let is_coarse = 16 * kind.block_bytes() <= 9 * kind.block_len();
                Self::Blocks(if is_coarse { BlockType::IQ4_NL } else { BlockType::Q8_0 })
            }
            _ => self,
        }
    }

    /// The size of [`Self::matrix`].
    pub fn stored_bytes(self, rows: usize, cols: usize) -> usize {
        match self {
            Self::Blocks(kind) => rows * kind.bytes_for(cols),
            Self::Exl3 { half_bits } => {
                let [rows, cols] = [rows, cols].map(|len| len.next_multiple_of(Linear::TRANSFORM_LEN));
                rows * cols * half_bits / 16 + 2 * (rows + cols)
            }
        }
    }

    /// Weights with an RMS of roughly 1.
    ///
    /// # Panics
    /// If a row is not whole blocks.
    pub fn matrix(self, rows: usize, cols: usize, seed: u64) -> Matrix {
        match self {
            Self::Blocks(block_type) => {
                let data = block_type.random(rows * cols, seed).into();
                Matrix::Blocks(BlockMatrix { block_type, rows, cols, data })
            }
            Self::Exl3 { half_bits } => {
                Matrix::Exl3(Linear::random(rows, cols, half_bits, Codebook::Mul1, seed))
            }
        }
    }

    fn all() -> impl Iterator<Item = Self> {
        let rates = (2..=16).filter(|&half_bits| Codebook::Mul1.allows(half_bits));
        rates.map(|half_bits| Self::Exl3 { half_bits }).chain(BlockType::ALL.map(Self::Blocks))
    }
}

impl fmt::Display for RandomFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Blocks(kind) => f.write_str(kind.name()),
            Self::Exl3 { half_bits } => write!(f, "exl3-{}", half_bits as f32 / 2.0),
        }
    }
}

impl FromStr for RandomFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::all().find(|format| format.to_string().eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
            format!(
                "give one of {}",
                Self::all().map(|format| format.to_string()).collect::<Vec<_>>().join(", ")
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_format_is_named_and_has_its_stated_size() {
        for format in RandomFormat::all() {
            assert_eq!(format.to_string().to_lowercase().parse(), Ok(format));
            let fitted = format.fitted(160);
            assert_eq!(fitted.matrix(3, 160, 1).stored_bytes(), fitted.stored_bytes(3, 160), "{format}");
        }
        assert!("exl3-4.5".parse::<RandomFormat>().unwrap_err().contains("exl3-2.5"));
    }
}
