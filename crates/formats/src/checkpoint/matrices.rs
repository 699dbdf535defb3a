//! Turns a layer's tensors into a matrix or a vector of the shape that the model expects.

use std::sync::Arc;

use super::Checkpoint;
use super::schemes::unsupported;
use crate::exl3::Linear;
use crate::{BlockMatrix, Dtype, Error, Fp8Matrix, Matrix, Mxfp4Matrix, Result, Tensor};

impl Checkpoint {
    /// Whether the layer `prefix` is stored, even in a form that [`Self::matrix`] refuses.
    pub fn has_matrix(&self, prefix: &str) -> bool {
        ["weight", "trellis", "weight_packed"].iter().any(|suffix| self.part(prefix, suffix).is_some())
            || self.foreign_part(prefix).is_some()
    }

    /// The layer `prefix`, of `rows` outputs by `cols` inputs: its EXL3 tensors if it has them, or else
    /// `prefix.weight` with its scales. Only FP8 and EXL3 scales are read; the rest stays mapped.
    pub fn matrix(&self, prefix: &str, rows: usize, cols: usize) -> Result<Matrix> {
        if let Some(trellis) = self.part(prefix, "trellis") {
            return self.exl3_matrix(prefix, trellis, rows, cols);
        }
        if let Some((tensor, scheme)) = self.foreign_part(prefix) {
            return Err(unsupported(&tensor.file, format_args!("layer {prefix} is quantized with {scheme}")));
        }
        let weight = self.part(prefix, "weight").or_else(|| self.part(prefix, "weight_packed"));
        let weight = weight.ok_or_else(|| self.missing(&format!("{prefix}.weight")))?;
        match weight.dtype {
            Dtype::Blocks(block_type) => {
                self.expect_outputs(weight, rows, &[cols])?;
                let data = weight.data.slice(0..rows * block_type.bytes_for(cols));
                Ok(Matrix::Blocks(BlockMatrix { block_type, rows, cols, data }))
            }
            Dtype::F8_E4M3 => self.fp8_matrix(prefix, weight, rows, cols).map(Matrix::Fp8),
            Dtype::U8 => self.mxfp4_matrix(prefix, weight, rows, cols).map(Matrix::Mxfp4),
            other => Err(unsupported(&weight.file, format_args!("matrix {} has type {other}", weight.name))),
        }
    }

    /// The tensor `name`, which must hold `len` values in one dimension, as floats.
    pub fn vector(&self, name: &str, len: usize) -> Result<Vec<f32>> {
        let tensor = self.tensor(name).ok_or_else(|| self.missing(name))?;
        if name.ends_with(".bias") {
            self.expect_outputs(tensor, len, &[])?;
        } else {
            expect_shape(tensor, &[len])?;
        }
        let mut values = tensor.to_f32()?;
        values.truncate(len);
        Ok(values)
    }

    /// Checks the shape `[outputs, ..rest]`. An EXL3 pack pads the outputs of its plain layers too.
    fn expect_outputs(&self, tensor: &Tensor, outputs: usize, rest: &[usize]) -> Result<()> {
        expect_shape(tensor, &[&[outputs], rest].concat()).or_else(|error| {
            let padded = outputs.checked_next_multiple_of(Linear::TRANSFORM_LEN);
            let is_padded = padded.is_some_and(|padded| tensor.shape == [&[padded], rest].concat())
                && self.tensors().iter().any(|other| other.name.ends_with(".trellis"));
            if is_padded { Ok(()) } else { Err(error) }
        })
    }

    fn fp8_matrix(&self, prefix: &str, weight: &Tensor, rows: usize, cols: usize) -> Result<Fp8Matrix> {
        expect_shape(weight, &[rows, cols])?;
        // Despite their names, both kinds of scale multiply the codes.
        let scales = self.part(prefix, "weight_scale_inv").or_else(|| self.part(prefix, "weight_scale"));
        let scales = scales.ok_or_else(|| self.missing(&format!("{prefix}.weight_scale_inv")))?;
        let grid = [rows, cols].map(|extent| extent.div_ceil(Fp8Matrix::BLOCK));
        if scales.shape != grid {
            let (name, shape) = (&scales.name, &scales.shape);
            let what = format_args!(
                "{name} gives FP8 scales of shape {shape:?} (128x128 blocks would have {grid:?})"
            );
            return Err(unsupported(&scales.file, what));
        }
        Ok(Fp8Matrix { rows, cols, data: weight.data.clone(), scales: finite_scales(scales)? })
    }

    fn mxfp4_matrix(&self, prefix: &str, codes: &Tensor, rows: usize, cols: usize) -> Result<Mxfp4Matrix> {
        let scales = self.part(prefix, "weight_scale");
        let scales = scales.ok_or_else(|| self.missing(&format!("{prefix}.weight_scale")))?;
        if ![Dtype::U8, Dtype::F8_E8M0].contains(&scales.dtype) {
            let what = format_args!("layer {prefix} has packed weights with {} scales", scales.dtype);
            return Err(unsupported(&scales.file, what));
        }
        if !cols.is_multiple_of(Mxfp4Matrix::BLOCK) {
            return Err(codes.error(format_args!("is MXFP4, which cannot hold rows of {cols}")));
        }
        expect_shape(codes, &[rows, cols / 2])?;
        expect_shape(scales, &[rows, cols / Mxfp4Matrix::BLOCK])?;
        Ok(Mxfp4Matrix { rows, cols, codes: codes.data.clone(), scales: scales.data.clone() })
    }
}

/// Leading extents of 1 do not count, because GGUF writers drop them.
pub(super) fn expect_shape(tensor: &Tensor, expected: &[usize]) -> Result<()> {
    fn significant(shape: &[usize]) -> impl Iterator<Item = &usize> {
        shape.iter().skip_while(|&&extent| extent == 1)
    }
    if significant(&tensor.shape).eq(significant(expected)) {
        return Ok(());
    }
    let advice = "check that the weights and the configuration are of the same model";
    Err(tensor.error(format_args!("has shape {:?}, expected {expected:?}; {advice}", tensor.shape)))
}

/// One bad scale would spread to every logit, so it is better caught while it still has a name.
pub(super) fn finite_scales(tensor: &Tensor) -> Result<Arc<[f32]>> {
    let scales = tensor.to_f32()?;
    match scales.iter().find(|scale| !scale.is_finite()) {
        Some(scale) => {
            Err(Error::corrupt(&tensor.file, format_args!("tensor {} holds {scale}", tensor.name)))
        }
        None => Ok(scales.into()),
    }
}
