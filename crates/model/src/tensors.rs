//! Finds canonical weights in a checkpoint, and accounts for every tensor.

use std::collections::HashSet;
use std::ops::Range;

use ettin_formats::{BlockMatrix, Checkpoint, Matrix, Tensor};

use crate::names::{self, Name};
use crate::spec::MAX_VOCAB;
use crate::{Error, Result};

/// The suffixes of the tensors that make up a matrix in any format. `input_scale` is for FP8
/// activations, which ettin keeps in more precision.
const MATRIX_PARTS: [&str; 13] = [
    "weight",
    "weight_packed",
    "weight_scale",
    "weight_scale_inv",
    "input_scale",
    "trellis",
    "suh",
    "svh",
    "su",
    "sv",
    "mcg",
    "mul1",
    "signs",
];

/// A checkpoint, and what has been taken from it.
pub(crate) struct Tensors<'a> {
    checkpoint: &'a Checkpoint,
    matrices: HashSet<String>,
    vectors: HashSet<String>,
    /// The weights taken, without padding.
    pub parameters: usize,
    /// The memory that they take.
    pub bytes: usize,
}

impl<'a> Tensors<'a> {
    pub fn new(checkpoint: &'a Checkpoint) -> Self {
        Self { checkpoint, matrices: HashSet::new(), vectors: HashSet::new(), parameters: 0, bytes: 0 }
    }

    /// The module that holds the `rows` outputs of `name`, their place in it, and all its outputs.
    fn locate(&self, name: Name, rows: usize) -> (String, Range<usize>, usize) {
        match name.fused(self.checkpoint) {
            Some((module, start, total)) => (module, start..start + rows, total),
            None => (name.within(self.checkpoint), 0..rows, rows),
        }
    }

    pub fn matrix(&mut self, name: Name, rows: usize, cols: usize) -> Result<Matrix> {
        let (module, place, total) = self.locate(name, rows);
        let matrix = match self.checkpoint.matrix(&module, total, cols)? {
            whole if rows == total => whole,
            Matrix::Blocks(whole) => {
                let row_bytes = whole.block_type.bytes_for(cols);
                let data = whole.data.slice(place.start * row_bytes..place.end * row_bytes);
                Matrix::Blocks(BlockMatrix { rows, data, ..whole })
            }
            _ => {
                return Err(Error::refused(
                    self.checkpoint.path(),
                    format_args!("{module} cannot be split by rows"),
                ));
            }
        };
        self.matrices.insert(module);
        self.parameters += rows * cols;
        self.bytes += matrix.stored_bytes();
        Ok(matrix)
    }

    pub fn vector(&mut self, name: Name, suffix: &str, len: usize) -> Result<Vec<f32>> {
        let (module, place, total) = self.locate(name, len);
        let name = format!("{module}.{suffix}");
        let values = self.checkpoint.vector(&name, total)?[place].to_vec();
        if !values.iter().all(|value| value.is_finite()) {
            let cause =
                format_args!("tensor {name} is not finite; the file is corrupt, so download it again");
            return Err(Error::refused(self.checkpoint.path(), cause));
        }
        self.vectors.insert(name);
        self.parameters += len;
        self.bytes += size_of_val(values.as_slice());
        Ok(values)
    }

    fn is_taken(&self, tensor: &Tensor) -> bool {
        let in_matrix = |(module, part)| self.matrices.contains(module) && MATRIX_PARTS.contains(&part);
        self.vectors.contains(&tensor.name) || tensor.name.rsplit_once('.').is_some_and(in_matrix)
    }

    /// Refuses a tensor of the model that was not taken, since ignoring it would change the results. A
    /// file that merely lies in the folder, such as saved logits, is no part of the model.
    pub fn refuse_leftovers(&self, architecture: &str) -> Result<()> {
        let (taken, left): (Vec<_>, Vec<_>) =
            self.checkpoint.tensors().iter().partition(|tensor| self.is_taken(tensor));
        let model_files: HashSet<_> = taken.iter().map(|tensor| &tensor.file).collect();
        let is_gguf = self.checkpoint.gguf().is_some();
        let matters = |Tensor { name, file, .. }: &Tensor| {
            let in_model = is_gguf
                || model_files.contains(file)
                || name.contains("model.")
                || name.starts_with("lm_head.");
            // The spec has read the first, and old checkpoints store the second, which it computes.
            let is_rope = (is_gguf && name == names::ROPE_FACTORS) || name.ends_with(".rotary_emb.inv_freq");
            in_model && !is_rope
        };
        match left.into_iter().find(|tensor| matters(tensor)) {
            Some(tensor) => {
                let cause =
                    format_args!("has no place in the {architecture} model that the settings describe");
                Err(tensor.error(cause).into())
            }
            None => Ok(()),
        }
    }
}

pub(crate) fn has_matrix(checkpoint: &Checkpoint, name: Name) -> bool {
    checkpoint.has_matrix(&name.within(checkpoint))
}

pub(crate) fn has_bias(checkpoint: &Checkpoint, name: Name) -> bool {
    checkpoint.contains(&format!("{}.bias", name.within(checkpoint)))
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
