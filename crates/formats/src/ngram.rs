//! A table of n-gram embeddings. It can be larger than memory, and a token reads only a few of its
//! rows, so it stays on disk.

use std::ops::Range;
use std::sync::Arc;

use crate::exl3::decode_ring;
use crate::{BlockType, Bytes, e4m3_to_f32};

#[derive(Clone, Debug)]
pub(crate) enum Encoding {
    Blocks(BlockType),
    /// E4M3 with one multiplier for the whole table.
    Fp8(f32),
    /// A ring for each row, plus the `[heads, cols]` bias of the head that owns the row.
    Rings(Option<Arc<[f32]>>),
}

/// Rows of embeddings in mapped shards. Clones share the data.
#[derive(Clone, Debug)]
pub struct NgramTable {
    pub(crate) cols: usize,
    pub(crate) row_bytes: usize,
    pub(crate) encoding: Encoding,
    /// Each shard, with the table's row that follows its last.
    pub(crate) shards: Arc<[(usize, Bytes)]>,
    pub(crate) tensor_names: Arc<[String]>,
}

impl NgramTable {
    /// A small table of random rows, for benchmarks.
    pub fn random(rows: usize, cols: usize) -> Self {
        let (block_type, tensor_names) = (BlockType::F16, Arc::default());
        let shards = [(rows, block_type.random(rows * cols, 0).into())].into();
        Self {
            cols,
            row_bytes: block_type.bytes_for(cols),
            encoding: Encoding::Blocks(block_type),
            shards,
            tensor_names,
        }
    }

    /// The rows of every shard.
    pub fn rows(&self) -> usize {
        self.shards.last().map_or(0, |&(end, _)| end)
    }

    /// Values in a row.
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// The size of the rows on disk.
    pub fn stored_bytes(&self) -> usize {
        self.rows() * self.row_bytes
    }

    /// The checkpoint's tensors that make up the table.
    pub fn tensor_names(&self) -> &[String] {
        &self.tensor_names
    }

    /// Starts to read `row` from disk without waiting, so that many reads can overlap.
    pub fn prefetch(&self, row: usize) {
        let (shard, range) = self.locate(row);
        shard.prefetch(range);
    }

    /// Decodes `row`, which belongs to the hash head `head`. It does not allocate.
    ///
    /// # Panics
    /// If there is no such row or head, or `out` is not `cols` long.
    pub fn decode_row(&self, row: usize, head: usize, out: &mut [f32]) {
        assert_eq!(out.len(), self.cols);
        let (shard, range) = self.locate(row);
        let bytes = &shard[range];
        match &self.encoding {
            Encoding::Blocks(block_type) => block_type.decode(bytes, out),
            Encoding::Fp8(scale) => {
                out.iter_mut().zip(bytes).for_each(|(value, &code)| *value = e4m3_to_f32(code) * scale);
            }
            Encoding::Rings(head_bias) => {
                decode_ring(bytes, out);
                let bias = head_bias.iter().flat_map(|bias| &bias[head * self.cols..][..self.cols]);
                out.iter_mut().zip(bias).for_each(|(value, bias)| *value += bias);
            }
        }
    }

    /// Drops from the resident set the pages that decoding `row` brought in. The system's page cache
    /// keeps them for as long as it has room.
    pub fn release(&self, row: usize) {
        let (shard, range) = self.locate(row);
        shard.release(range);
    }

    fn locate(&self, row: usize) -> (&Bytes, Range<usize>) {
        let (end, shard) = &self.shards[self.shards.partition_point(|&(end, _)| end <= row)];
        let start = shard.len() - (end - row) * self.row_bytes;
        (shard, start..start + self.row_bytes)
    }
}
