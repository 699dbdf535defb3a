//! One safetensors file: a length, a JSON header of that length, then the tensors' bytes.

use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::json;

use crate::placeholder::refuse_placeholder;
use crate::tensor::{MAX_TENSORS, sort_distinct};
use crate::{Bytes, Dtype, Error, Result, Tensor};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const MAX_RANK: usize = 8;

/// Maps a file and lists its tensors, sorted by name.
pub fn read(path: &Path) -> Result<Vec<Tensor>> {
    let bytes = Bytes::map(path)?;
    refuse_placeholder(path, &bytes)?;
    let data_start = 8 + header_len(path, &bytes)?;
    let Header(mut entries) = serde_json::from_slice(&bytes[8..data_start])
        .map_err(|error| Error::corrupt(path, format_args!("invalid safetensors header: {error}")))?;
    bytes.release(0..bytes.len());

    let (file, data) = (Arc::from(path), bytes.slice(data_start..bytes.len()));
    entries.sort_unstable_by_key(|(_, entry)| entry.data_offsets);
    let mut tensors = Vec::with_capacity(entries.len());
    let mut used = 0;
    for (name, entry) in entries {
        let (start, end) = entry.data_offsets;
        if start < used && start != end {
            return Err(Error::corrupt(path, format_args!("tensor {name} overlaps another")));
        }
        tensors.push(entry.locate(name, &file, &data)?);
        used = used.max(end);
    }
    if used < data.len() {
        return Err(Error::corrupt(path, format_args!("{} bytes follow the last tensor", data.len() - used)));
    }
    sort_distinct(&mut tensors)?;
    Ok(tensors)
}

pub(crate) fn header_len(path: &Path, bytes: &[u8]) -> Result<usize> {
    if bytes.starts_with(b"GGUF") {
        return Err(Error::new(path, "is a GGUF file; rename it to end in .gguf"));
    }
    let Some((len, rest @ [_, ..])) = bytes.split_first_chunk() else {
        return Err(Error::corrupt(path, "the file ends before its header"));
    };
    let len = u64::from_le_bytes(*len);
    if rest[0] != b'{' {
        return Err(Error::new(
            path,
            "is not a safetensors file, as it has no JSON header; download it again",
        ));
    }
    let limit = MAX_HEADER_BYTES.min(rest.len() as u64);
    if len > limit {
        return Err(Error::corrupt(
            path,
            format_args!("the header claims {len} bytes (at most {limit} are possible)"),
        ));
    }
    Ok(len as usize)
}

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Shape,
    data_offsets: (usize, usize),
}

impl Entry {
    fn locate(self, name: String, file: &Arc<Path>, data: &Bytes) -> Result<Tensor> {
        let (Shape(shape), (start, end)) = (self.shape, self.data_offsets);
        let Some(dtype) = Dtype::from_safetensors_name(&self.dtype) else {
            return Err(Error::new(file, format_args!("tensor {name} has the unknown type {}", self.dtype)));
        };
        if start > end || dtype.bytes_for(&shape) != Some(end - start) {
            let cause =
                format_args!("tensor {name}, {dtype} {shape:?}, does not fit its bytes {start}..{end}");
            return Err(Error::corrupt(file, cause));
        }
        if end > data.len() {
            let cause =
                format_args!("tensor {name} ends {} bytes past the end of the file", end - data.len());
            return Err(Error::corrupt(file, cause));
        }
        Ok(Tensor { name, dtype, shape, data: data.slice(start..end), file: Arc::clone(file) })
    }
}

/// The header's entries. A map would hide repeated names, and would grow without a limit.
struct Header(Vec<(String, Entry)>);

impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Header {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" {
                map.next_value::<IgnoredAny>()?;
            } else if self.0.len() == MAX_TENSORS {
                return Err(de::Error::custom(format_args!("more than {MAX_TENSORS} tensors")));
            } else {
                self.0.push((name, map.next_value()?));
            }
        }
        Ok(self)
    }
}

/// Extents, refused as soon as there are too many.
struct Shape(Vec<usize>);

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Shape {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of extents")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut extents: A) -> Result<Self, A::Error> {
        while let Some(extent) = extents.next_element()? {
            if self.0.len() == MAX_RANK {
                return Err(de::Error::custom(format_args!("a shape has more than {MAX_RANK} dimensions")));
            }
            self.0.push(extent);
        }
        Ok(self)
    }
}

/// Writes tensors, in the order given, to a new file at `path`.
pub fn write(path: &Path, tensors: &[Tensor]) -> Result<()> {
    write_described(path, tensors, &[])
}

/// The same, with these keys and values as the file's metadata.
pub fn write_described(path: &Path, tensors: &[Tensor], metadata: &[(&str, String)]) -> Result<()> {
    let mut header = serde_json::Map::new();
    if !metadata.is_empty() {
        header.insert("__metadata__".to_owned(), metadata.iter().cloned().collect());
    }
    let mut offset = 0;
    for Tensor { name, dtype, shape, data, .. } in tensors {
        if Dtype::from_safetensors_name(dtype.name()).is_none() {
            return Err(Error::new(path, format_args!("safetensors cannot hold {name}, of type {dtype}")));
        }
        let entry =
            json!({"dtype": dtype.name(), "shape": shape, "data_offsets": [offset, offset + data.len()]});
        if header.insert(name.clone(), entry).is_some() {
            return Err(Error::new(path, format_args!("tensor {name} would be written twice")));
        }
        offset += data.len();
    }
    let mut header = serde_json::Value::Object(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');

    let write_all = || -> io::Result<()> {
        let mut file = BufWriter::new(File::create(path)?);
        file.write_all(&(header.len() as u64).to_le_bytes())?;
        file.write_all(&header)?;
        for Tensor { data, .. } in tensors {
            file.write_all(data)?;
            data.release(0..data.len());
        }
        file.flush()
    };
    write_all().map_err(|error| Error::new(path, format_args!("cannot be written: {error}")))
}
