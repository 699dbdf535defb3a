//! What a checkpoint's tensors say of the model where its settings are silent.

use ettin_formats::Checkpoint;

use super::holds_matrix;
use crate::names::{self, Name};
use crate::spec::MAX_VOCAB;
use crate::{Error, Result};

pub(crate) fn has_matrix(checkpoint: &Checkpoint, name: Name) -> bool {
    name.places(checkpoint, 0).any(|place| holds_matrix(checkpoint, &place.module))
}

/// Whether there is a tensor whose name is `name` and then `suffix`.
pub(crate) fn has_tensor(checkpoint: &Checkpoint, name: Name, suffix: &str) -> bool {
    checkpoint.contains(&format!("{}{suffix}", name.within(checkpoint)))
}

/// The size of the weights of expert `expert` of `name`, if it is an EXL3 layer: the product of the root mean
/// squares of its input and output scales.
pub(crate) fn exl3_magnitude(checkpoint: &Checkpoint, name: Name, expert: usize) -> Result<Option<f32>> {
    let module = super::member(&name.within(checkpoint), expert);
    let rms = |part: &str| -> Result<Option<f32>> {
        let Some(scales) = checkpoint.tensor(&format!("{module}.{part}")) else { return Ok(None) };
        let scales = scales.to_f32()?;
        Ok(Some((scales.iter().map(|scale| scale * scale).sum::<f32>() / scales.len() as f32).sqrt()))
    };
    let outputs = rms("svh")?.unwrap_or(1.0);
    Ok(rms("suh")?.map(|inputs| inputs * outputs))
}

/// The rows of the embedding table: few GGUF files state their vocabulary's size.
pub(crate) fn gguf_vocab_size(checkpoint: &Checkpoint) -> Result<usize> {
    let name = format!("{}.weight", names::EMBEDDING.within(checkpoint));
    let missing = || {
        Error::refused(
            checkpoint.path(),
            format_args!("tensor {name} is missing, so this is not a whole model"),
        )
    };
    let table = checkpoint.tensor(&name).ok_or_else(missing)?;
    match table.shape[..] {
        [rows @ 1..=MAX_VOCAB, _] => Ok(rows),
        _ => Err(table
            .error(format_args!("has shape {:?}, expected up to {MAX_VOCAB} rows", table.shape))
            .into()),
    }
}

/// Divides the rotary frequencies by a GGUF's factors, if it has them.
pub(crate) fn apply_rope_factors(checkpoint: &Checkpoint, frequencies: &mut [f32]) -> Result<()> {
    if checkpoint.contains(names::ROPE_FACTORS) {
        let factors = checkpoint.vector(names::ROPE_FACTORS, frequencies.len())?;
        frequencies.iter_mut().zip(factors).for_each(|(frequency, factor)| *frequency /= factor);
    }
    Ok(())
}
