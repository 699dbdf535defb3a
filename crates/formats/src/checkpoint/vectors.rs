//! Reads the small tensors: norms, biases, convolutions and integer constants.

use super::Checkpoint;
use super::matrices::{expect_shape, wrong_shape};
use crate::{Dtype, Result, Tensor};

impl Checkpoint {
    /// The tensor `name`, which must hold `len` values in one dimension, as floats.
    pub fn vector(&self, name: &str, len: usize) -> Result<Vec<f32>> {
        let mut values = self.float_tensor(name, &[len])?.to_f32()?;
        values.truncate(len);
        Ok(values)
    }

    /// Checks the type and shape of the tensor `name`, without reading it. Extents of 1 do not count, so
    /// `[n, 4]` also accepts `[n, 1, 4]`. A pack's bias may be longer, by its layer's padding.
    pub fn float_tensor(&self, name: &str, shape: &[usize]) -> Result<&Tensor> {
        let tensor = self.required(name)?;
        let counts = |extent: &&usize| **extent != 1;
        if !tensor.shape.iter().filter(counts).eq(shape.iter().filter(counts)) {
            match shape {
                [len] | [len, 1] if name.ends_with(".bias") => self.expect_outputs(tensor, *len, &[])?,
                [len, 1] => return Err(wrong_shape(tensor, &[*len])),
                _ => return Err(wrong_shape(tensor, shape)),
            }
        }
        tensor.block_type().map(|_| tensor)
    }

    /// The tensor `name`, which must hold `len` signed integers of 32 or 64 bits.
    pub fn integers(&self, name: &str, len: usize) -> Result<Vec<i64>> {
        let tensor = self.required(name)?;
        expect_shape(tensor, &[len])?;
        match tensor.dtype {
            Dtype::I64 => {
                Ok(tensor.data.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes)).collect())
            }
            Dtype::I32 => {
                Ok(tensor.data.as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes).into()).collect())
            }
            other => Err(tensor.error(format_args!("has type {other}, expected I64 or I32"))),
        }
    }
}
