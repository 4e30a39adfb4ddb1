//! Edits logs and metrics as they are copied, one attribute list at a time.
//!
//! Nothing relates one record or data point to another, so they need no index of the whole request,
//! and memory does not depend on how many there are.

use std::borrow::Cow;

use bytes::Bytes;

use super::AttributesMut;
use super::encode::{self, Sink};
use super::index::Indexer;
use super::rows::tags::{GROUP_HEAD, GROUP_MEMBER, RESOURCE_ENTITY};
use super::table::List;
use crate::codec::schema::{self, Field, Holder, Message, Type};
use crate::value::put_any;
use crate::wire::{self, BYTES, Reader, tag};
use crate::{DecodeError, Kind, MaxDepth, Signal, Value, Vocabulary, repair};

const SEVERITY_TEXT: u32 = tag(3, BYTES);
const BODY: u32 = tag(5, BYTES);
const EVENT_NAME: u32 = tag(12, BYTES);

/// Something with attributes. A resource comes before its scopes, and a scope before its items.
pub struct Item<'a> {
    pub holder: Holder,
    pub attributes: AttributesMut<'a>,
    /// The name of the scope that it stands in.
    pub scope: &'a str,
    /// Empty unless it is a log record.
    pub record: LogRecord<'a>,
}

#[derive(Default)]
pub struct LogRecord<'a> {
    pub event_name: &'a str,
    pub severity_text: &'a str,
    /// An encoded `AnyValue`.
    body: Option<Cow<'a, [u8]>>,
}

impl LogRecord<'_> {
    pub fn body(&self) -> Option<Value<'_>> {
        let (kind, payload) = Kind::split(Reader::new(self.body.as_deref()?))?;
        Some(Value::decode(kind, payload.rest()))
    }

    pub fn set_body(&mut self, body: Option<Value>) {
        self.body = body.map(|value| {
            let mut encoded = Vec::new();
            put_any(&mut encoded, value);
            encoded.into()
        });
    }

    fn write(&self, out: &mut Vec<u8>) {
        for (tag, text) in [(SEVERITY_TEXT, self.severity_text), (EVENT_NAME, self.event_name)] {
            if !text.is_empty() {
                wire::put_bytes(out, tag, text.as_bytes());
            }
        }
        self.body.iter().for_each(|body| wire::put_bytes(out, BODY, body));
    }
}

/// Copies a logs or metrics request through `edit`. Groups with no items are left out, and so are
/// trace and span ids of the wrong length, which could hold any text.
pub fn rewrite(
    signal: Signal,
    request: &[u8],
    vocabulary: &Vocabulary,
    max_depth: MaxDepth,
    edit: &mut dyn FnMut(&mut Item),
) -> Result<Bytes, DecodeError> {
    let source = Bytes::from(repair(signal, request, max_depth)?);
    let mut rewriter = Rewriter { indexer: Indexer::new(&source, 0, vocabulary, max_depth), scope: "", edit };
    let mut out = Vec::with_capacity(source.len());
    let copied = rewriter.message(&mut out, schema::request(signal), Reader::new(&source));
    copied.map(|_| out.into()).ok_or_else(|| DecodeError::new("the request is too large to index"))
}

struct Rewriter<'a> {
    indexer: Indexer<'a>,
    scope: &'a str,
    edit: &'a mut dyn FnMut(&mut Item),
}

impl<'a> Rewriter<'a> {
    /// Gives whether the message is worth keeping.
    fn message(&mut self, out: &mut Vec<u8>, schema: &Message, mut reader: Reader<'a>) -> Option<bool> {
        if let Some(holder) = schema.holder {
            self.edit_attributes(out, holder, schema, reader)?;
        }
        // A group that lacks its resource or scope gets an empty one, so that `edit` sees it begin.
        if schema.is_group && !{ reader }.eat(GROUP_HEAD) {
            self.nested(out, schema.fields.first()?, Reader::new(&[]))?;
        }
        let mut has_members = false;
        while !reader.is_empty() {
            let (whole, mut ahead) = (reader.rest(), reader);
            let (tag, payload) = reader.field()?;
            let field = schema.fields.iter().find(|field| field.tag() == tag)?;
            match field.kind {
                _ if is_edited(schema, field) => {}
                Type::Nested(_) => {
                    ahead.tag()?;
                    has_members |= self.nested(out, field, ahead.nested()?)? && tag == GROUP_MEMBER;
                }
                Type::Id if payload.len() != if field.name == "traceId" { 16 } else { 8 } => {}
                _ => out.extend_from_slice(&whole[..whole.len() - reader.rest().len()]),
            }
        }
        Some(has_members || !schema.is_group)
    }

    fn nested(&mut self, out: &mut Vec<u8>, field: &Field, body: Reader<'a>) -> Option<bool> {
        let (Type::Nested(schema), start) = (field.kind, out.len()) else { return None };
        let is_kept = wire::put_nested(out, field.tag(), |out| self.message(out, schema, body))?;
        if !is_kept {
            out.truncate(start);
        }
        Some(is_kept)
    }

    /// Writes the fields of a message for which [`is_edited`] holds.
    fn edit_attributes(
        &mut self,
        out: &mut Vec<u8>,
        holder: Holder,
        schema: &Message,
        whole: Reader<'a>,
    ) -> Option<()> {
        let pair_tag = schema.fields.iter().find(|field| field.is_attributes())?.tag();
        let dropped_tag = schema.fields.iter().find(|field| field.is_dropped_count()).map(Field::tag);
        let (mut list, mut record, mut reader) = (List::default(), LogRecord::default(), whole);
        if holder == Holder::Scope {
            self.scope = "";
        }
        while !reader.is_empty() {
            let start = reader.offset();
            if reader.eat(pair_tag) {
                self.indexer.attribute(start, &mut reader, &mut list)?;
                continue;
            }
            let (tag, payload) = reader.field()?;
            let text = || crate::value::text(payload);
            match (holder, tag) {
                _ if Some(tag) == dropped_tag => list.count_dropped(Reader::new(payload).varint()? as u32),
                (Holder::Scope, GROUP_HEAD) => self.scope = text(),
                (Holder::LogRecord, SEVERITY_TEXT) => record.severity_text = text(),
                (Holder::LogRecord, EVENT_NAME) => record.event_name = text(),
                (Holder::LogRecord, BODY) => record.body = Some(payload.into()),
                _ => {}
            }
        }
        self.indexer.drop_repeated_keys(&mut list);
        let store = &mut self.indexer.batch.store;
        let mut item =
            Item { holder, attributes: store.attributes_mut(&mut list, pair_tag), scope: self.scope, record };
        (self.edit)(&mut item);
        item.record.write(out);
        list.dropped = if dropped_tag.is_some() { list.dropped } else { 0 };
        out.attributes(store, list, dropped_tag.unwrap_or_default());
        if holder == Holder::Resource {
            let entities = crate::items::tagged(whole.rest(), RESOURCE_ENTITY);
            encode::entities(out, store.attributes(list), entities);
        }
        store.rows.rewind(0);
        store.arena.clear();
        Some(())
    }
}

fn is_edited(schema: &Message, field: &Field) -> bool {
    let own: &[u32] = match schema.holder {
        None => return false,
        Some(Holder::LogRecord) => &[SEVERITY_TEXT, BODY, EVENT_NAME],
        Some(Holder::Resource) => &[RESOURCE_ENTITY],
        Some(_) => &[],
    };
    field.is_attributes() || field.is_dropped_count() || own.contains(&field.tag())
}
