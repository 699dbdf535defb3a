//! Typed look-ups in a file's metadata.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Array, Value};
use crate::{Error, Result};

/// A file's keys and values. Each getter gives `None` for an absent key, and an error that names
/// the key for a value of the wrong type.
#[derive(Clone, Debug)]
pub struct Metadata {
    pub(super) path: PathBuf,
    pub(super) values: BTreeMap<String, Value>,
}

impl Metadata {
    /// The file that the metadata came from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The value of `key`, whatever its type.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.values.get(key)
    }

    /// Every key and value, in key order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.values.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// A string.
    pub fn string(&self, key: &str) -> Result<Option<&str>> {
        self.typed(
            key,
            "a string",
            |value| if let Value::String(text) = value { Some(&**text) } else { None },
        )
    }

    /// A non-negative integer of any width.
    pub fn u64(&self, key: &str) -> Result<Option<u64>> {
        self.typed(key, "a non-negative integer", |value| value.as_integer()?.try_into().ok())
    }

    /// Any number.
    pub fn f32(&self, key: &str) -> Result<Option<f32>> {
        self.typed(key, "a number", |value| Some(value.as_f64()? as f32))
    }

    /// A truth value.
    pub fn bool(&self, key: &str) -> Result<Option<bool>> {
        self.typed(
            key,
            "true or false",
            |value| if let Value::Bool(flag) = value { Some(*flag) } else { None },
        )
    }

    /// An array of strings, borrowed from the file.
    pub fn strings(&self, key: &str) -> Result<Option<Vec<&str>>> {
        self.typed(key, "an array of valid UTF-8 strings", |value| as_array(value)?.strings())
    }

    /// An array of integers of any width.
    pub fn ints(&self, key: &str) -> Result<Option<Vec<i64>>> {
        let convert = |element: &Value| element.as_integer()?.try_into().ok();
        self.typed(key, "an array of integers", |value| as_array(value)?.scalars(convert))
    }

    fn typed<'a, T>(
        &'a self,
        key: &str,
        expected: &str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.get(key) else { return Ok(None) };
        match convert(value) {
            None => Err(Error::new(
                &self.path,
                format_args!("{key} is {}, expected {expected}", value.describe()),
            )),
            converted => Ok(converted),
        }
    }
}

fn as_array(value: &Value) -> Option<&Array> {
    if let Value::Array(array) = value { Some(array) } else { None }
}
