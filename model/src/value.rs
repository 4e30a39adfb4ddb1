//! Attribute values, borrowed from the bytes that hold them.

use std::borrow::Cow;

use crate::wire::{self, BYTES, FIXED64, Reader, VARINT, tag};

/// A value's type. Each discriminant is the tag of that field of `AnyValue`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    #[default]
    Empty = 0,
    Str = tag(1, BYTES) as u8,
    Bool = tag(2, VARINT) as u8,
    Int = tag(3, VARINT) as u8,
    Double = tag(4, FIXED64) as u8,
    Array = tag(5, BYTES) as u8,
    Map = tag(6, BYTES) as u8,
    Bytes = tag(7, BYTES) as u8,
}

impl Kind {
    /// A single number or boolean.
    #[inline]
    pub fn is_scalar(self) -> bool {
        matches!(self, Self::Bool | Self::Int | Self::Double)
    }

    /// Splits an `AnyValue` with at most one field into its kind and payload.
    #[inline(always)]
    pub(crate) fn split(mut any: Reader<'_>) -> Option<(Self, Reader<'_>)> {
        if any.is_empty() {
            return Some((Self::Empty, any));
        }
        let kind = match any.array::<1>()? {
            [0x0a] => Self::Str,
            [0x10] => Self::Bool,
            [0x18] => Self::Int,
            [0x21] => Self::Double,
            [0x2a] => Self::Array,
            [0x32] => Self::Map,
            [0x3a] => Self::Bytes,
            _ => return None,
        };
        let mut payload = any;
        match kind {
            Self::Bool | Self::Int => any.varint().map(drop)?,
            Self::Double => any.fixed64().map(drop)?,
            _ => payload = any.nested()?,
        }
        any.is_empty().then_some((kind, payload))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Empty,
    Str(&'a str),
    Bool(bool),
    Int(i64),
    Double(f64),
    Array(Array<'a>),
    /// An encoded `KeyValueList`.
    Map(&'a [u8]),
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    /// Reads the payload of an [`Attribute`](crate::Attribute).
    #[inline]
    pub fn decode(kind: Kind, payload: &'a [u8]) -> Self {
        let mut reader = Reader::new(payload);
        match kind {
            Kind::Empty => Self::Empty,
            Kind::Str => Self::Str(text(payload)),
            Kind::Bool => Self::Bool(reader.varint().unwrap_or_default() != 0),
            Kind::Int => Self::Int(reader.varint().unwrap_or_default() as i64),
            Kind::Double => Self::Double(f64::from_bits(reader.fixed64().unwrap_or_default())),
            Kind::Array => Self::Array(Array(payload)),
            Kind::Map => Self::Map(payload),
            Kind::Bytes => Self::Bytes(payload),
        }
    }

    /// The kind and payload, using `scratch` for numbers.
    #[inline]
    pub(crate) fn parts<'s>(self, scratch: &'s mut [u8; 10]) -> (Kind, &'s [u8])
    where
        'a: 's,
    {
        match self {
            Self::Empty => (Kind::Empty, &[]),
            Self::Str(text) => (Kind::Str, text.as_bytes()),
            Self::Bool(value) => (Kind::Bool, if value { &[1] } else { &[0] }),
            Self::Int(value) => {
                let len = wire::varint_len(value as u64);
                for (index, byte) in scratch[..len].iter_mut().enumerate() {
                    *byte = (value as u64 >> (7 * index)) as u8 | 0x80;
                }
                scratch[len - 1] &= 0x7f;
                (Kind::Int, &scratch[..len])
            }
            Self::Double(value) => {
                scratch[..8].copy_from_slice(&value.to_le_bytes());
                (Kind::Double, &scratch[..8])
            }
            Self::Array(array) => (Kind::Array, array.0),
            Self::Map(entries) => (Kind::Map, entries),
            Self::Bytes(bytes) => (Kind::Bytes, bytes),
        }
    }

    pub fn as_str(self) -> Option<&'a str> {
        match self {
            Self::Str(text) => Some(text),
            _ => None,
        }
    }

    /// A string as it is, or a number or boolean spelled out.
    pub fn to_text(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Str(text) => Some(text.into()),
            Self::Bool(_) | Self::Int(_) | Self::Double(_) => Some(self.to_json().to_string().into()),
            _ => None,
        }
    }

    /// A finite number, in whichever type the emitter sent it: `42`, `42.0` or `"42"`.
    pub fn as_number(self) -> Option<f64> {
        let number = match self {
            Self::Int(value) => value as f64,
            Self::Double(value) => value,
            Self::Str(text) => text.trim().parse().ok()?,
            _ => return None,
        };
        number.is_finite().then_some(number)
    }

    /// A whole number, 0 or more, small enough for a double to hold exactly.
    pub fn as_count(self) -> Option<u64> {
        const LARGEST: f64 = (1u64 << 53) as f64;
        let number = self.as_number()?;
        ((0.0..LARGEST).contains(&number) && number as u64 as f64 == number).then_some(number as u64)
    }

    /// The value as JSON. Bytes, which JSON has no type for, become null.
    pub fn to_json(self) -> serde_json::Value {
        match self {
            Self::Empty | Self::Bytes(_) => serde_json::Value::Null,
            Self::Str(text) => text.into(),
            Self::Bool(value) => value.into(),
            Self::Int(value) => value.into(),
            Self::Double(value) => value.into(),
            Self::Array(array) => array.iter().map(Self::to_json).collect(),
            Self::Map(entries) => {
                let entries = repeated(entries).filter_map(split_key_value);
                entries
                    .map(|(key, kind, value)| (text(key.rest()), Value::decode(kind, value.rest()).to_json()))
                    .collect()
            }
        }
    }
}

/// Bytes that indexing has validated as UTF-8.
#[inline]
pub(crate) fn text(bytes: &[u8]) -> &str {
    simdutf8::basic::from_utf8(bytes).unwrap_or_default()
}

pub(crate) const ITEM: u32 = tag(1, BYTES);
const KEY: u32 = tag(1, BYTES);
const VALUE: u32 = tag(2, BYTES);

fn repeated(list: &[u8]) -> impl Iterator<Item = Reader<'_>> {
    let mut reader = Reader::new(list);
    std::iter::from_fn(move || reader.eat(ITEM).then(|| reader.nested())?)
}

/// Splits a `KeyValue` in its regular form, key then value, into key, kind and payload.
#[inline(always)]
pub(crate) fn split_key_value(mut pair: Reader<'_>) -> Option<(Reader<'_>, Kind, Reader<'_>)> {
    let key = if pair.eat(KEY) { pair.nested()? } else { Reader::new(&[]) };
    let (kind, payload) = if pair.eat(VALUE) { Kind::split(pair.nested()?)? } else { (Kind::Empty, pair) };
    pair.is_empty().then_some((key, kind, payload))
}

#[inline]
fn any_len(kind: Kind, payload: usize) -> usize {
    match kind {
        Kind::Empty => 0,
        kind if kind.is_scalar() => 1 + payload,
        _ => wire::nested_len(payload),
    }
}

/// Writes an `AnyValue` field up to its payload.
#[inline(always)]
fn put_any_header(out: &mut Vec<u8>, field: u32, kind: Kind, payload: usize) {
    wire::put_header(out, field, any_len(kind, payload));
    put_kind(out, kind, payload);
}

/// Writes the inside of an `AnyValue`.
pub(crate) fn put_any(out: &mut Vec<u8>, value: Value) {
    let mut scratch = [0; 10];
    let (kind, payload) = value.parts(&mut scratch);
    put_kind(out, kind, payload.len());
    out.extend_from_slice(payload);
}

#[inline(always)]
fn put_kind(out: &mut Vec<u8>, kind: Kind, payload: usize) {
    match kind {
        Kind::Empty => {}
        kind if kind.is_scalar() => out.push(kind as u8),
        kind => wire::put_header(out, kind as u32, payload),
    }
}

/// Writes a `KeyValue` field up to its value's payload, and gives the key's offset in `out`.
#[inline(always)]
pub(crate) fn put_pair_header(
    out: &mut Vec<u8>,
    field: u32,
    key: &[u8],
    kind: Kind,
    payload: usize,
) -> usize {
    wire::put_header(out, field, wire::nested_len(key.len()) + wire::nested_len(any_len(kind, payload)));
    wire::put_bytes(out, KEY, key);
    let key_at = out.len() - key.len();
    put_any_header(out, VALUE, kind, payload);
    key_at
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Array<'a>(&'a [u8]);

impl<'a> Array<'a> {
    pub fn iter(self) -> impl Iterator<Item = Value<'a>> {
        repeated(self.0).filter_map(Kind::split).map(|(kind, payload)| Value::decode(kind, payload.rest()))
    }
}

/// An array being built.
#[derive(Default)]
pub struct ArrayBuf(Vec<u8>);

impl ArrayBuf {
    pub fn value(&self) -> Value<'_> {
        Value::Array(Array(&self.0))
    }
}

impl<'a, V: Into<Value<'a>>> FromIterator<V> for ArrayBuf {
    fn from_iter<I: IntoIterator<Item = V>>(values: I) -> Self {
        let (mut out, mut scratch) = (Vec::with_capacity(64), [0; 10]);
        for value in values {
            let (kind, payload) = value.into().parts(&mut scratch);
            put_any_header(&mut out, ITEM, kind, payload.len());
            out.extend_from_slice(payload);
        }
        Self(out)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Str(text)
    }
}

impl From<bool> for Value<'_> {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl From<u64> for Value<'_> {
    fn from(count: u64) -> Self {
        Self::Int(count.try_into().unwrap_or(i64::MAX))
    }
}

impl From<f64> for Value<'_> {
    fn from(value: f64) -> Self {
        Self::Double(value)
    }
}
