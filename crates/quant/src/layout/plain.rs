//! Tensors that stay floats, in the types that ExLlamaV3 gives them.

use ettin_formats::{Dtype, Tensor};
use half::{bf16, f16};

use super::weights::not_finite;
use crate::Result;
use crate::names::{has_words, last_word};

/// Tensors of the checkpoint, joined along their first extent.
pub struct Plain {
    pub name: String,
    pub dtype: Dtype,
    /// Values past the parts' are zeros.
    pub shape: Vec<usize>,
    pub parts: Vec<Tensor>,
}

impl Plain {
    /// As it is.
    pub fn copy(tensor: &Tensor) -> Self {
        let (name, shape) = (tensor.name.clone(), tensor.shape.clone());
        Self { name, dtype: tensor.dtype, shape, parts: vec![tensor.clone()] }
    }

    /// In a pack's type.
    pub fn converted(tensor: &Tensor) -> Self {
        const SINGLES: [&str; 3] = ["A_log", "e_score_correction_bias", "index_kpool_compress_ape"];
        const HALVES: [&str; 6] = [
            "bias",
            "attention_sink_bias",
            "hc_norm",
            "ple.conv1d",
            "indexer.k_norm",
            "index_kpool_compress_gate",
        ];
        let has = |words: &&str| has_words(&tensor.name, words);
        let dtype = if last_word(&tensor.name).starts_with("hc_") || SINGLES.iter().any(has) {
            Dtype::F32
        } else if HALVES.iter().any(has) {
            Dtype::F16
        } else {
            tensor.dtype
        };
        Self { dtype, ..Self::copy(tensor) }
    }

    pub fn bytes(&self) -> usize {
        self.dtype.bytes_for(&self.shape).unwrap_or(0)
    }

    pub fn tensor(&self) -> Result<Tensor> {
        if let [whole] = &self.parts[..]
            && (whole.dtype, &whole.shape) == (self.dtype, &self.shape)
        {
            return Ok(Tensor { name: self.name.clone(), ..whole.clone() });
        }
        let mut values = Vec::new();
        for part in &self.parts {
            values.extend(part.to_f32()?);
        }
        values.resize(self.shape.iter().product(), 0.0);
        floats(&self.name, self.dtype, &self.shape, &values)
    }
}

/// `values` as `dtype`. F16 gives way to BF16 where it would overflow.
pub fn floats(name: &str, dtype: Dtype, shape: &[usize], values: &[f32]) -> Result<Tensor> {
    if !values.iter().all(|value| value.is_finite()) {
        return Err(not_finite(name));
    }
    let narrowed = |dtype: Dtype, narrow: fn(f32) -> [u8; 2]| {
        Tensor::new(name, dtype, shape, Vec::from_iter(values.iter().flat_map(|&value| narrow(value))))
    };
    Ok(match dtype {
        Dtype::F32 => Tensor::from_f32(name, shape, values),
        Dtype::F16 if values.iter().all(|value| value.abs() <= f16::MAX.to_f32()) => {
            narrowed(dtype, |value| f16::from_f32(value).to_le_bytes())
        }
        _ => narrowed(Dtype::BF16, |value| bf16::from_f32(value).to_le_bytes()),
    })
}
