//! Rewrites any valid protobuf into its regular form, or says what is wrong with it.

use super::schema::{self, Field, Message, Type};
use super::{DecodeError, MaxDepth, Signal};
use crate::wire::{self, BYTES, Reader};

/// Gives the request with its fields in order and once each, unknown fields gone, and invalid UTF-8
/// replaced by U+FFFD.
pub fn repair(signal: Signal, body: &[u8], max_depth: MaxDepth) -> Result<Vec<u8>, DecodeError> {
    let mut out = Vec::with_capacity(body.len());
    message(&mut out, schema::request(signal), body, max_depth)?;
    Ok(out)
}

fn fields(body: &[u8]) -> impl Iterator<Item = Option<(u32, &[u8])>> {
    let mut reader = Reader::new(body);
    std::iter::from_fn(move || (!reader.is_empty()).then(|| reader.field()))
}

fn message(out: &mut Vec<u8>, schema: &Message, body: &[u8], depth: MaxDepth) -> Result<(), DecodeError> {
    let depth = depth.enter(schema)?;
    // Field numbers stay below 32, so one word says which are present.
    let mut present = 0u32;
    for field in fields(body) {
        let (tag, _) =
            field.ok_or_else(|| DecodeError::new("not valid protobuf: a field is malformed or cut off"))?;
        if schema.fields.iter().any(|field| field.number == tag >> 3) {
            present = if schema.is_oneof { 0 } else { present } | 1 << (tag >> 3);
        }
    }
    for field in schema.fields.iter().filter(|field| present & 1 << field.number != 0) {
        let found = fields(body).flatten().filter(|(tag, _)| tag >> 3 == field.number);
        let write = |(tag, payload)| value(out, field, tag, payload, depth);
        let written =
            if field.repeated { { found }.try_for_each(write) } else { found.last().map_or(Ok(()), write) };
        written.map_err(|error| error.inside(field.name))?;
    }
    Ok(())
}

fn value(
    out: &mut Vec<u8>,
    field: &Field,
    tag: u32,
    payload: &[u8],
    depth: MaxDepth,
) -> Result<(), DecodeError> {
    let is_unpacked = field.is_packed() && tag & 7 == field.kind.wire_type();
    if tag != field.tag() && !is_unpacked {
        return Err(DecodeError::new("not valid OTLP: the field has the wrong protobuf type"));
    }
    match field.kind {
        Type::Nested(schema) => wire::put_nested(out, tag, |out| message(out, schema, payload, depth))?,
        Type::Text => wire::put_bytes(out, tag, String::from_utf8_lossy(payload).as_bytes()),
        _ if field.tag() & 7 == BYTES => wire::put_bytes(out, field.tag(), payload),
        _ => {
            wire::put_varint(out, tag.into());
            out.extend_from_slice(payload);
        }
    }
    Ok(())
}
