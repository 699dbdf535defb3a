//! Finds the n-gram table and the constants of its hash.

use ettin_formats::NgramTable;

use super::Tensors;
use crate::names::{Name, ngrams};
use crate::{Error, NgramHash, NgramSpec, Result};

impl Tensors<'_> {
    /// When loading, the hash is sure to give only rows of the table.
    pub fn ngram_table(&mut self, spec: &NgramSpec) -> Result<(NgramTable, NgramHash)> {
        let checkpoint = self.checkpoint;
        let name = if checkpoint.gguf().is_some() { ngrams::TABLE } else { ngrams::TABLE.of(spec.layer) };
        let module = name.within(checkpoint);
        let table = checkpoint.ngram_table(&module, spec.heads(), spec.head_width)?;
        table.tensor_names().iter().for_each(|name| self.take(name, &[""]));
        self.parameters += table.rows() * table.cols();
        self.bytes.ngram_table += table.stored_bytes();

        let [multipliers, offsets, sizes] = ngrams::HASH.map(|names| names.map(|name| name.of(spec.layer)));
        let hash = match &spec.hash {
            Some(hash) => hash.clone(),
            None => NgramHash {
                multipliers: self.integers(multipliers, spec.len)?,
                offsets: self.integers(offsets, spec.heads())?,
                sizes: self.integers(sizes, spec.heads())?,
            },
        };
        let fits = |(&offset, &size): (&i64, &i64)| {
            offset >= 0 && size > 0 && offset.saturating_add(size) as usize <= table.rows()
        };
        if self.loading && !hash.offsets.iter().zip(&hash.sizes).all(fits) {
            let cause = format_args!(
                "the n-gram hash does not fit the {} rows of {module}; check that the download is complete",
                table.rows()
            );
            return Err(Error::refused(checkpoint.path(), cause));
        }
        Ok((table, hash))
    }

    /// The tensor under the last of `names` that exists. A pack may have kept the checkpoint's too.
    fn integers(&mut self, names: [Name; 2], len: usize) -> Result<Vec<i64>> {
        let names = names.map(|name| name.within(self.checkpoint));
        names.iter().for_each(|name| self.take(name, &[""]));
        let name = names.iter().rfind(|name| self.checkpoint.contains(name)).unwrap_or(&names[0]);
        Ok(self.checkpoint.integers(name, len)?)
    }
}
