//! Writes a single version 3 file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use super::value::encode_string;
use super::{ALIGNMENT_KEY, DEFAULT_ALIGNMENT, MAGIC, Value, tensor_types};
use crate::{Error, Result, Tensor};

/// Collects metadata and tensors, then writes them.
#[derive(Clone, Debug, Default)]
pub struct Writer {
    values: BTreeMap<String, Value>,
    tensors: Vec<Tensor>,
}

impl Writer {
    /// Sets or replaces a metadata value.
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<Value>) -> &mut Self {
        self.values.insert(key.into(), value.into());
        self
    }

    /// Appends a tensor.
    pub fn add(&mut self, tensor: Tensor) -> &mut Self {
        self.tensors.push(tensor);
        self
    }

    /// Writes a new file at `path`.
    pub fn write(&self, path: &Path) -> Result<()> {
        self.write_file(path).map_err(|error| Error::new(path, format_args!("cannot be written: {error}")))
    }

    fn write_file(&self, path: &Path) -> io::Result<()> {
        let alignment = match self.values.get(ALIGNMENT_KEY) {
            None => DEFAULT_ALIGNMENT,
            Some(&Value::U32(alignment)) if alignment.is_power_of_two() => alignment as usize,
            Some(_) => return Err(io::Error::other(format!("{ALIGNMENT_KEY} must be a u32 power of two"))),
        };
        let header = self.header(alignment)?;
        let mut file = BufWriter::new(File::create(path)?);
        for part in [&header[..]].into_iter().chain(self.tensors.iter().map(|tensor| &tensor.data[..])) {
            file.write_all(part)?;
            let padding = part.len().next_multiple_of(alignment) - part.len();
            io::copy(&mut io::repeat(0).take(padding as u64), &mut file)?;
        }
        file.flush()
    }

    fn header(&self, alignment: usize) -> io::Result<Vec<u8>> {
        let mut out = MAGIC.to_vec();
        out.extend(3u32.to_le_bytes());
        out.extend((self.tensors.len() as u64).to_le_bytes());
        out.extend((self.values.len() as u64).to_le_bytes());
        for (key, value) in &self.values {
            encode_string(key, &mut out);
            out.extend(value.type_id().to_le_bytes());
            value.encode(&mut out);
        }
        let mut offset = 0;
        for Tensor { name, dtype, shape, data, .. } in &self.tensors {
            let Some((type_id, _)) = tensor_types().find(|(_, known)| known == dtype) else {
                return Err(io::Error::other(format!("GGUF cannot hold {name}, of type {dtype}")));
            };
            encode_string(name, &mut out);
            out.extend((shape.len() as u32).to_le_bytes());
            out.extend(shape.iter().rev().flat_map(|&extent| (extent as u64).to_le_bytes()));
            out.extend(type_id.to_le_bytes());
            out.extend((offset as u64).to_le_bytes());
            offset += data.len().next_multiple_of(alignment);
        }
        Ok(out)
    }
}
