//! Writes OTLP/JSON as the specification and the Collector's file exporter do.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::codec::schema::{self, Field, Message, Type};
use crate::wire::{FIXED32, FIXED64, Reader};
use crate::{DecodeError, MaxDepth, Signal, repair};

/// Appends one request to `out`, on one line.
pub fn from_protobuf(signal: Signal, body: &[u8], out: &mut Vec<u8>) -> Result<(), DecodeError> {
    let start = out.len();
    if message(out, schema::request(signal), body, MaxDepth::HIGHEST).is_none() {
        out.truncate(start);
        let regular = repair(signal, body, MaxDepth::HIGHEST)?;
        message(out, schema::request(signal), &regular, MaxDepth::HIGHEST)
            .ok_or_else(|| DecodeError::new("a list of numbers is cut off"))?;
    }
    Ok(())
}

/// Gives `None` unless the fields are known, valid and each kept together.
fn message(out: &mut Vec<u8>, schema: &Message, body: &[u8], depth: MaxDepth) -> Option<()> {
    let (mut reader, depth) = (Reader::new(body), depth.enter(schema).ok()?);
    let mut written = 0u32;
    out.push(b'{');
    while !reader.is_empty() {
        let (tag, mut payload) = reader.field()?;
        let field = schema.fields.iter().find(|field| field.tag() == tag)?;
        let bit = 1 << field.number;
        (written & bit == 0).then_some(())?;
        out.extend_from_slice(if written == 0 { b"\"" } else { b",\"" });
        written |= bit;
        out.extend_from_slice(field.name.as_bytes());
        out.extend_from_slice(if field.repeated { b"\":[" } else { b"\":" });
        loop {
            values(out, field, payload, depth)?;
            let mut ahead = reader;
            match ahead.field() {
                Some((next, more)) if field.repeated && next == tag => (reader, payload) = (ahead, more),
                _ => break,
            }
        }
        if field.repeated {
            out.push(b']');
        }
    }
    out.push(b'}');
    Some(())
}

/// Writes one value, or each of a packed list.
fn values(out: &mut Vec<u8>, field: &Field, payload: &[u8], depth: MaxDepth) -> Option<()> {
    let separate =
        |out: &mut Vec<u8>| out.extend((field.repeated && out.last() != Some(&b'[')).then_some(b','));
    let mut numbers = Reader::new(payload);
    if field.is_packed() {
        while !numbers.is_empty() {
            separate(out);
            number(out, field.kind, &mut numbers)?;
        }
        return Some(());
    }
    separate(out);
    match field.kind {
        Type::Nested(schema) => message(out, schema, payload, depth)?,
        Type::Text => serde_json::to_writer(out, simdutf8::basic::from_utf8(payload).ok()?).ok()?,
        Type::Id => quoted(out, &const_hex::encode(payload)),
        Type::Base64 => quoted(out, &STANDARD.encode(payload)),
        kind => number(out, kind, &mut numbers)?,
    }
    Some(())
}

fn number(out: &mut Vec<u8>, kind: Type, reader: &mut Reader) -> Option<()> {
    let bits = match kind.wire_type() {
        FIXED64 => reader.fixed64()?,
        FIXED32 => reader.fixed32()?.into(),
        _ => reader.varint()?,
    };
    let mut digits = itoa::Buffer::new();
    match kind {
        Type::Bool => out.extend_from_slice(if bits == 0 { b"false" } else { b"true" }),
        Type::Int64 | Type::Sfixed64 => quoted(out, digits.format(bits as i64)),
        Type::Uint64 | Type::Fixed64 => quoted(out, digits.format(bits)),
        Type::Enum(_) => out.extend_from_slice(digits.format(bits as i32).as_bytes()),
        Type::Sint32 => {
            out.extend_from_slice(digits.format((bits as u32 >> 1) as i32 ^ -((bits & 1) as i32)).as_bytes());
        }
        Type::Double => match f64::from_bits(bits) {
            f64::INFINITY => quoted(out, "Infinity"),
            f64::NEG_INFINITY => quoted(out, "-Infinity"),
            value if value.is_nan() => quoted(out, "NaN"),
            value => serde_json::to_writer(out, &value).ok()?,
        },
        _ => out.extend_from_slice(digits.format(bits as u32).as_bytes()),
    }
    Some(())
}

fn quoted(out: &mut Vec<u8>, plain: &str) {
    out.push(b'"');
    out.extend_from_slice(plain.as_bytes());
    out.push(b'"');
}
