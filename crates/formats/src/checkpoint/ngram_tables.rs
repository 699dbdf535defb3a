//! Gathers and checks the shards of an n-gram table.

use super::Checkpoint;
use super::matrices::expect_shape;
use super::schemes::unsupported;
use super::verify::finite_values;
use crate::exl3::ring_bytes;
use crate::ngram::Encoding;
use crate::{Dtype, NgramTable, Result, Tensor};

impl Checkpoint {
    /// The table `prefix`, whose rows of `cols` values belong to `heads` hash heads. It is one `.trellis`
    /// or `.weight`, or `.shard_N` of either. Only a bias or a scale is read, never the rows.
    pub fn ngram_table(&self, prefix: &str, heads: usize, cols: usize) -> Result<NgramTable> {
        let mut tensors = self.table_shards(prefix, "trellis")?;
        let is_trellis = !tensors.is_empty();
        if !is_trellis {
            tensors = self.table_shards(prefix, "weight")?;
        }
        let first = *tensors.first().ok_or_else(|| self.missing(&format!("{prefix}.weight")))?;

        let (encoding, width, side_tensor) = match first.dtype {
            Dtype::I16 if is_trellis => {
                let bias = self.part(prefix, "head_bias");
                let values =
                    bias.map(|bias| expect_shape(bias, &[heads, cols]).and_then(|()| finite_values(bias)));
                (Encoding::Rings(values.transpose()?.map(Into::into)), ring_words(first, cols)?, bias)
            }
            Dtype::Blocks(block_type) if !is_trellis => (Encoding::Blocks(block_type), cols, None),
            Dtype::F8_E4M3 if !is_trellis => {
                let scale = self.required(&format!("{prefix}.weight_scale"))?;
                expect_shape(scale, &[1])?;
                (Encoding::Fp8(finite_values(scale)?[0]), cols, Some(scale))
            }
            other => {
                return Err(unsupported(&first.file, format_args!("table {} has type {other}", first.name)));
            }
        };

        let (mut shards, mut rows) = (Vec::new(), 0);
        for tensor in &tensors {
            if tensor.dtype != first.dtype {
                return Err(tensor.error(format_args!("has type {}, expected {}", tensor.dtype, first.dtype)));
            }
            let shard_rows = (tensor.elements() / width.max(1)).max(1);
            expect_shape(tensor, &[shard_rows, width])?;
            tensor.data.expect_random_reads();
            rows += shard_rows;
            shards.push((rows, tensor.data.clone()));
        }
        let row_bytes = first.data.len() / shards[0].0;
        let tensor_names = tensors.into_iter().chain(side_tensor).map(|tensor| tensor.name.clone()).collect();
        Ok(NgramTable { cols, row_bytes, encoding, shards: shards.into(), tensor_names })
    }

    /// `prefix.suffix`, or else each `prefix.shard_N.suffix` in numeric order, which name order is not.
    fn table_shards(&self, prefix: &str, suffix: &str) -> Result<Vec<&Tensor>> {
        if let Some(whole) = self.part(prefix, suffix) {
            return Ok(vec![whole]);
        }
        let (start, end) = (format!("{prefix}.shard_"), format!(".{suffix}"));
        let following = &self.tensors[self.tensors.partition_point(|tensor| tensor.name < start)..];
        let shards = following.iter().take_while(|tensor| tensor.name.starts_with(&start));
        let count = shards.filter(|tensor| tensor.name.ends_with(&end)).count();
        (0..count).map(|number| self.required(&format!("{start}{number}{end}"))).collect()
    }
}

/// The words in a row of `shard`, if they make a ring of `cols` values.
fn ring_words(shard: &Tensor, cols: usize) -> Result<usize> {
    let words = shard.shape.last().copied().unwrap_or(1);
    let is_ring = |bits: usize| {
        cols.checked_mul(bits).is_some_and(|total| total % 16 == 0) && ring_bytes(cols, bits) / 2 == words
    };
    if cols > 0 && (1..=8).any(is_ring) {
        return Ok(words);
    }
    Err(shard.error(format_args!("has rows of {words} words, not {cols} values of 1 to 8 bits")))
}
