//! Metadata values and their encoding.

use std::fmt;

use crate::Bytes;

pub(super) const STRING: u32 = 8;
pub(super) const ARRAY: u32 = 9;
const BOOL: u32 = 7;

/// Declares each numeric type once, with its number in the file.
macro_rules! values {
    ($($variant:ident($number:ty) = $id:literal,)*) => {
        /// A metadata value. `From` builds one from a number, a string, or a `Vec` of either.
        #[derive(Clone, Debug)]
        pub enum Value {
            $(#[doc = concat!("A `", stringify!($number), "`.")] $variant($number),)*
            /// A truth value.
            Bool(bool),
            /// Text.
            String(String),
            /// Values of one type.
            Array(Array),
        }

        impl Value {
            pub(super) fn type_id(&self) -> u32 {
                match self {
                    $(Self::$variant(_) => $id,)*
                    Self::Bool(_) => BOOL,
                    Self::String(_) => STRING,
                    Self::Array(_) => ARRAY,
                }
            }

            /// The bytes in a value of a type whose size is fixed.
            pub(super) fn fixed_size(type_id: u32) -> Option<usize> {
                match type_id {
                    $($id => Some(size_of::<$number>()),)*
                    BOOL => Some(1),
                    _ => None,
                }
            }

            /// Decodes a value of a type whose size is fixed.
            pub(super) fn from_fixed(type_id: u32, bytes: &[u8]) -> Option<Self> {
                match (type_id, bytes) {
                    $(($id, _) => bytes.try_into().ok().map(<$number>::from_le_bytes).map(Self::$variant),)*
                    (BOOL, &[flag @ (0 | 1)]) => Some(Self::Bool(flag == 1)),
                    _ => None,
                }
            }

            /// Appends the value without its type.
            pub(super) fn encode(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant(number) => out.extend(number.to_le_bytes()),)*
                    Self::Bool(flag) => out.push(u8::from(*flag)),
                    Self::String(text) => encode_string(text, out),
                    Self::Array(array) => {
                        out.extend(array.type_id.to_le_bytes());
                        out.extend((array.len as u64).to_le_bytes());
                        out.extend_from_slice(&array.data);
                    }
                }
            }
        }

        impl fmt::Display for Value {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant(number) => number.fmt(f),)*
                    Self::Bool(flag) => flag.fmt(f),
                    Self::String(text) => text.fmt(f),
                    Self::Array(array) => write!(f, "[{} x {}]", array.len, type_name(array.type_id)),
                }
            }
        }

        fn type_name(type_id: u32) -> &'static str {
            match type_id {
                $($id => stringify!($number),)*
                BOOL => "bool",
                _ => "string",
            }
        }

        $(impl From<$number> for Value {
            fn from(number: $number) -> Self {
                Self::$variant(number)
            }
        })*
    };
}

values! {
    U8(u8) = 0,
    I8(i8) = 1,
    U16(u16) = 2,
    I16(i16) = 3,
    U32(u32) = 4,
    I32(i32) = 5,
    F32(f32) = 6,
    U64(u64) = 10,
    I64(i64) = 11,
    F64(f64) = 12,
}

impl Value {
    /// An integer of any width and sign.
    pub fn as_integer(&self) -> Option<i128> {
        Some(match *self {
            Self::U8(number) => number.into(),
            Self::I8(number) => number.into(),
            Self::U16(number) => number.into(),
            Self::I16(number) => number.into(),
            Self::U32(number) => number.into(),
            Self::I32(number) => number.into(),
            Self::U64(number) => number.into(),
            Self::I64(number) => number.into(),
            _ => return None,
        })
    }

    /// Any number.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::F32(number) => Some(number.into()),
            Self::F64(number) => Some(number),
            _ => self.as_integer().map(|number| number as f64),
        }
    }

    /// What the value is, briefly enough for an error message.
    pub(super) fn describe(&self) -> String {
        match self {
            Self::String(_) => "a string".to_owned(),
            Self::Array(_) => format!("the array {self}"),
            _ => format!("the {} {self}", type_name(self.type_id())),
        }
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::String(text)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl<T: Into<Value> + Default> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        let (type_id, len, mut data) = (T::default().into().type_id(), items.len(), Vec::new());
        items.into_iter().for_each(|item| item.into().encode(&mut data));
        Self::Array(Array { type_id, len, data: data.into() })
    }
}

pub(super) fn encode_string(text: &str, out: &mut Vec<u8>) {
    out.extend((text.len() as u64).to_le_bytes());
    out.extend(text.as_bytes());
}

/// An array, left encoded in the file until it is asked for: vocabularies are large.
#[derive(Clone, Debug)]
pub struct Array {
    pub(super) type_id: u32,
    pub(super) len: usize,
    pub(super) data: Bytes,
}

impl Array {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The elements, if they are all UTF-8 strings.
    pub fn strings(&self) -> Option<Vec<&str>> {
        (self.type_id == STRING).then_some(())?;
        let (mut rest, mut strings) = (&self.data[..], Vec::with_capacity(self.len));
        while let Some((len, after)) = rest.split_first_chunk() {
            let (text, after) = after.split_at_checked(u64::from_le_bytes(*len) as usize)?;
            strings.push(str::from_utf8(text).ok()?);
            rest = after;
        }
        Some(strings)
    }

    /// The elements, if they are numbers or truth values and `convert` accepts every one.
    pub fn scalars<T>(&self, convert: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
        let elements = self.data.chunks_exact(Value::fixed_size(self.type_id)?);
        elements.map(|bytes| convert(&Value::from_fixed(self.type_id, bytes)?)).collect()
    }
}
