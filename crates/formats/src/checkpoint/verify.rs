//! The checks that read a layer's data. They are apart from those of names and shapes, which decide
//! whether a model fits: a large pack would need 110,000 scattered reads before it could be refused.

use super::Checkpoint;
use crate::exl3::Codebook;
use crate::{Dtype, Error, Result, Tensor};

/// What follows a layer's name in those of its scales. The last two go with stacked matrices.
const SCALE_SUFFIXES: [&str; 7] =
    [".suh", ".svh", ".signs", ".weight_scale_inv", ".weight_scale", "_scale_inv", "_scale"];

impl Checkpoint {
    /// Checks the scales and the codebook marker of the layer, or stack of matrices, `prefix`.
    pub fn verify(&self, prefix: &str) -> Result<()> {
        let scales = SCALE_SUFFIXES.iter().filter_map(|suffix| self.tensor(&format!("{prefix}{suffix}")));
        for tensor in scales.filter(|tensor| matches!(tensor.dtype, Dtype::Blocks(_))) {
            finite_values(tensor)?;
        }
        for codebook in [Codebook::Mcg, Codebook::Mul1] {
            let (name, multiplier) = (codebook.name(), codebook.multiplier());
            let Some(marker) = self.part(prefix, name) else { continue };
            if *marker.data != multiplier.to_le_bytes() {
                let cause =
                    format_args!("does not hold {multiplier:#X}, the only multiplier of the {name} codebook");
                return Err(marker.error(cause));
            }
            marker.data.release(0..marker.data.len());
        }
        Ok(())
    }
}

/// One bad scale would spread to every logit, so it is better caught while it still has a name.
pub(super) fn finite_values(tensor: &Tensor) -> Result<Vec<f32>> {
    let values = tensor.to_f32()?;
    match values.iter().find(|value| !value.is_finite()) {
        Some(value) => {
            Err(Error::corrupt(&tensor.file, format_args!("tensor {} holds {value}", tensor.name)))
        }
        None => Ok(values),
    }
}
