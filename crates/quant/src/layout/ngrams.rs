//! An n-gram table, which a pack keeps in a file of its own and in the checkpoint's shards.

use std::ops::Range;

use ettin_formats::{Checkpoint, NgramTable, Tensor};
use ettin_model::NgramSpec;

use super::Plain;
use crate::Result;
use crate::names::{has_words, parent};

/// The hash's constants, as a checkpoint names them and as a pack does.
const CONSTANTS: [(&str, &str); 3] = [
    ("ngram_heads_offsets", "head_offsets"),
    ("ngram_heads_vocab_sizes", "head_vocab_sizes"),
    ("layer_multipliers", "layer_multipliers"),
];

pub struct Ngrams {
    /// The table's module.
    pub name: String,
    pub table: NgramTable,
    pub shards: Vec<Range<usize>>,
    /// Each head's first row.
    pub offsets: Vec<usize>,
    pub constants: Vec<Plain>,
    /// All its tensors in the checkpoint.
    pub stored: Vec<Tensor>,
}

impl Ngrams {
    /// `stored` are the tensors of a table that the loader has checked.
    pub fn new(checkpoint: &Checkpoint, spec: &NgramSpec, stored: Vec<Tensor>) -> Result<Self> {
        let mut owner = stored[0].name.as_str();
        while has_words(parent(owner), "ple_embedding") {
            owner = parent(owner);
        }
        let name = format!("{owner}.ngram_embedding");
        let table = checkpoint.ngram_table(&name, spec.heads(), spec.head_width)?;
        let shards = table.tensor_names().iter().filter_map(|name| checkpoint.tensor(name));
        let shards = shards.filter(|tensor| tensor.name.ends_with(".weight")).scan(0, |end, shard| {
            Some(std::mem::replace(end, *end + shard.elements() / spec.head_width)..*end)
        });
        let (mut constants, mut offsets) = (Vec::new(), Vec::new());
        for (source, own) in CONSTANTS {
            let (source, own) = (format!("{owner}.{source}"), format!("{name}.{own}"));
            let Some(tensor) = checkpoint.tensor(&own).or(checkpoint.tensor(&source)) else { continue };
            if constants.is_empty() {
                offsets = checkpoint.integers(&tensor.name, spec.heads())?;
            }
            constants.push(Plain { name: own, ..Plain::copy(tensor) });
        }
        let offsets = offsets.into_iter().map(|row| (row as usize).min(table.rows())).collect();
        Ok(Self { shards: shards.collect(), name, table, offsets, constants, stored })
    }

    /// The head that owns a row.
    pub fn head(&self, row: usize) -> usize {
        (0..self.offsets.len())
            .filter(|&head| self.offsets[head] <= row)
            .max_by_key(|&head| self.offsets[head])
            .unwrap_or(0)
    }
}
