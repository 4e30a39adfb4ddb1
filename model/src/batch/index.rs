//! The one pass that validates a request and fills a batch's tables.
//!
//! It takes only what encoders regularly write, and gives `None` for anything else: an unknown
//! field, invalid UTF-8, a value before its key. `codec::repair` then rewrites the request or names
//! the fault, which keeps every rare case off this path.

use bytes::Bytes;
use foldhash::HashSet;

use super::Batch;
use super::rows::tags::*;
use super::rows::{AttributeRow, EventRow, LinkRow, ResourceRow, ScopeRow, SpanRow};
use super::table::{Extent, List, Store, Table};
use crate::value::{ITEM, split_key_value};
use crate::wire::Reader;
use crate::{Kind, MaxDepth, SpanId, TraceId, Vocabulary};

pub fn build(source: &Bytes, vocabulary: &Vocabulary, max_depth: MaxDepth) -> Option<Batch> {
    u32::try_from(source.len()).ok()?;
    // Capped, so that one huge prompt does not reserve tables to match.
    let mut indexer = Indexer::new(source, source.len().min(1 << 19), vocabulary, max_depth);
    let mut request = Reader::new(source);
    while !request.is_empty() {
        request.eat(RESOURCE_SPANS).then(|| indexer.resource_spans(request.nested()?))??;
    }
    Some(indexer.batch)
}

pub(super) struct Indexer<'a> {
    pub batch: Batch,
    vocabulary: &'a Vocabulary,
    max_depth: usize,
}

impl<'a> Indexer<'a> {
    /// Reserves the tables that `expected` bytes of typical spans need.
    pub fn new(source: &Bytes, expected: usize, vocabulary: &'a Vocabulary, max_depth: MaxDepth) -> Self {
        let batch = Batch {
            store: Store {
                source: source.clone(),
                arena: Vec::new(),
                rows: Table::with_capacity(expected / 12),
            },
            spans: Vec::with_capacity(expected / 300),
            events: Table::with_capacity(expected / 300),
            ..Batch::default()
        };
        Self { batch, vocabulary, max_depth: max_depth.get() }
    }

    fn resource_spans(&mut self, mut message: Reader) -> Option<()> {
        let mut row = ResourceRow::default();
        let (scopes, attributes) = (self.batch.scopes.len(), self.batch.store.rows.len());
        while !message.is_empty() {
            match message.tag()? {
                GROUP_HEAD => self.resource(message.nested()?, &mut row)?,
                GROUP_MEMBER => self.scope_spans(message.nested()?)?,
                GROUP_SCHEMA_URL => row.schema_url = text(&mut message)?,
                _ => return None,
            }
        }
        if self.batch.scopes.len() == scopes {
            self.drop_empty_group(attributes);
        } else {
            self.drop_repeated_keys(&mut row.attributes);
            self.batch.resources.push(row);
        }
        Some(())
    }

    fn resource(&mut self, mut message: Reader, row: &mut ResourceRow) -> Option<()> {
        while !message.is_empty() {
            let start = message.offset();
            match message.tag()? {
                RESOURCE_ATTRIBUTE => self.attribute(start, &mut message, &mut row.attributes)?,
                RESOURCE_DROPPED => row.attributes.count_dropped(message.varint()? as u32),
                RESOURCE_ENTITY => self.entity(message.nested()?, &mut row.entities)?,
                _ => return None,
            }
        }
        Some(())
    }

    fn entity(&mut self, mut message: Reader, entities: &mut Vec<Extent>) -> Option<()> {
        let (whole, mut has_id) = (extent(message), false);
        while !message.is_empty() {
            match message.tag()? {
                ENTITY_ID_KEY => has_id = true,
                ENTITY_SCHEMA_URL | ENTITY_TYPE | ENTITY_DESCRIPTION_KEY => {}
                _ => return None,
            }
            text(&mut message)?;
        }
        self.batch.edited |= !has_id;
        entities.extend(has_id.then_some(whole));
        Some(())
    }

    fn scope_spans(&mut self, mut message: Reader) -> Option<()> {
        let mut row = ScopeRow { resource: self.batch.resources.len() as u32, ..ScopeRow::default() };
        let (spans, attributes) = (self.batch.spans.len(), self.batch.store.rows.len());
        while !message.is_empty() {
            match message.tag()? {
                GROUP_HEAD => self.scope(message.nested()?, &mut row)?,
                GROUP_MEMBER => self.span(message.nested()?)?,
                GROUP_SCHEMA_URL => row.schema_url = text(&mut message)?,
                _ => return None,
            }
        }
        if self.batch.spans.len() == spans {
            self.drop_empty_group(attributes);
        } else {
            self.drop_repeated_keys(&mut row.attributes);
            self.batch.scopes.push(row);
        }
        Some(())
    }

    fn scope(&mut self, mut message: Reader, row: &mut ScopeRow) -> Option<()> {
        while !message.is_empty() {
            let start = message.offset();
            match message.tag()? {
                SCOPE_NAME => row.name = text(&mut message)?,
                SCOPE_VERSION => row.version = text(&mut message)?,
                SCOPE_ATTRIBUTE => self.attribute(start, &mut message, &mut row.attributes)?,
                SCOPE_DROPPED => row.attributes.count_dropped(message.varint()? as u32),
                _ => return None,
            }
        }
        Some(())
    }

    fn span(&mut self, mut message: Reader) -> Option<()> {
        let mut row = SpanRow { scope: self.batch.scopes.len() as u32, ..SpanRow::default() };
        let (mut trace, mut span, mut parent): (&[u8], &[u8], &[u8]) = Default::default();
        while !message.is_empty() {
            let start = message.offset();
            match message.tag()? {
                SPAN_ATTRIBUTE => self.attribute(start, &mut message, &mut row.attributes)?,
                TRACE_ID => trace = message.nested()?.rest(),
                SPAN_ID => span = message.nested()?.rest(),
                TRACE_STATE => row.trace_state = text(&mut message)?,
                SPAN_PARENT => parent = message.nested()?.rest(),
                SPAN_NAME => row.name = text(&mut message)?,
                SPAN_KIND => row.kind = message.varint()? as i32,
                SPAN_START => row.start = message.fixed64()?,
                SPAN_END => row.end = message.fixed64()?,
                SPAN_DROPPED => row.attributes.count_dropped(message.varint()? as u32),
                SPAN_EVENT => self.event(message.nested()?, &mut row.events)?,
                SPAN_DROPPED_EVENTS => row.events.count_dropped(message.varint()? as u32),
                SPAN_LINK => self.link(message.nested()?, &mut row.links)?,
                SPAN_DROPPED_LINKS => row.links.count_dropped(message.varint()? as u32),
                SPAN_STATUS => status(message.nested()?, &mut row)?,
                SPAN_FLAGS => row.flags = message.fixed32()?,
                _ => return None,
            }
        }
        row.context.trace = TraceId(trace.try_into().unwrap_or_default());
        row.context.span = SpanId(span.try_into().unwrap_or_default());
        row.parent = SpanId(parent.try_into().unwrap_or_default());
        if row.context.trace.is_nil() {
            self.reject("a trace id must be 16 bytes (32 hex digits) and not all zeros");
        } else if row.context.span.is_nil() {
            self.reject("a span id must be 8 bytes (16 hex digits) and not all zeros");
        } else if !matches!(parent.len(), 0 | 8) {
            self.reject("a parent span id must be empty or 8 bytes (16 hex digits)");
        } else {
            // Some SDKs spell "no parent" as eight zeros.
            self.batch.edited |= row.parent.is_nil() && !parent.is_empty();
            self.drop_repeated_keys(&mut row.attributes);
            self.batch.spans.push(row);
        }
        Some(())
    }

    fn event(&mut self, mut message: Reader, events: &mut List) -> Option<()> {
        if message.is_empty() {
            self.drop_item(events);
            return Some(());
        }
        let mut row = EventRow::default();
        while !message.is_empty() {
            let start = message.offset();
            match message.tag()? {
                EVENT_TIME => row.time = message.fixed64()?,
                EVENT_NAME => row.name = text(&mut message)?,
                EVENT_ATTRIBUTE => self.attribute(start, &mut message, &mut row.attributes)?,
                EVENT_DROPPED => row.attributes.count_dropped(message.varint()? as u32),
                _ => return None,
            }
        }
        self.drop_repeated_keys(&mut row.attributes);
        self.batch.events.push(events, row);
        Some(())
    }

    fn link(&mut self, mut message: Reader, links: &mut List) -> Option<()> {
        let mut row = LinkRow::default();
        let (mut trace, mut span): (&[u8], &[u8]) = Default::default();
        while !message.is_empty() {
            let start = message.offset();
            match message.tag()? {
                TRACE_ID => trace = message.nested()?.rest(),
                SPAN_ID => span = message.nested()?.rest(),
                TRACE_STATE => row.trace_state = text(&mut message)?,
                LINK_ATTRIBUTE => self.attribute(start, &mut message, &mut row.attributes)?,
                LINK_DROPPED => row.attributes.count_dropped(message.varint()? as u32),
                LINK_FLAGS => row.flags = message.fixed32()?,
                _ => return None,
            }
        }
        if let (Ok(trace), Ok(span)) = (trace.try_into(), span.try_into()) {
            (row.context.trace, row.context.span) = (TraceId(trace), SpanId(span));
            self.drop_repeated_keys(&mut row.attributes);
            self.batch.links.push(links, row);
        } else {
            self.drop_item(links);
        }
        Some(())
    }

    /// Indexes the `KeyValue` whose tag began at `start`.
    #[inline]
    pub fn attribute(&mut self, start: usize, message: &mut Reader, list: &mut List) -> Option<()> {
        let (key, kind, payload) = split_key_value(message.nested()?)?;
        validate(kind, payload, self.max_depth)?;
        let name = key.rest();
        if name.is_empty() {
            self.drop_item(list);
            return Some(());
        }
        let term = self.vocabulary.look_up(name);
        (term.is_known() || is_utf8(name)).then_some(())?;
        let row = AttributeRow {
            field: Extent { start: start as u32, len: (message.offset() - start) as u32 },
            key_len: name.len() as u32,
            payload_len: payload.rest().len() as u32,
            term,
            key_offset: (key.offset() - start) as u8,
            kind,
        };
        self.batch.store.rows.push(list, row);
        Some(())
    }

    /// Keeps the last value of each key.
    #[inline]
    pub fn drop_repeated_keys(&mut self, list: &mut List) {
        let rows = self.batch.store.rows.get(*list);
        if rows.len() > 1 && may_repeat(rows) {
            let store = &self.batch.store;
            let mut seen = HashSet::default();
            let last: Vec<_> =
                rows.iter().rev().filter(|row| seen.insert(store.bytes(row.key()))).copied().collect();
            self.batch.edited |= last.len() < rows.len();
            Table::<AttributeRow>::truncate(list, last.len());
            let slots = self.batch.store.rows.get_mut(*list);
            slots.iter_mut().zip(last.into_iter().rev()).for_each(|(slot, row)| *slot = row);
        }
    }

    /// Leaves out an attribute, event or link that says nothing or names nothing.
    fn drop_item(&mut self, list: &mut List) {
        list.count_dropped(1);
        self.batch.edited = true;
    }

    fn drop_empty_group(&mut self, attribute_rows: usize) {
        self.batch.store.rows.rewind(attribute_rows);
        self.batch.edited = true;
    }

    fn reject(&mut self, cause: &'static str) {
        let rejected = &mut self.batch.rejected;
        if rejected.spans == 0 {
            rejected.first_cause = cause;
        }
        rejected.spans += 1;
        self.batch.edited = true;
    }
}

/// False only if all keys differ. Long lists are left to the exact check, which is linear.
#[inline]
fn may_repeat(rows: &[AttributeRow]) -> bool {
    let mut seen = [0u64; 8];
    rows.len() > 256
        || rows.iter().enumerate().any(|(index, row)| {
            let (word, bit) = (&mut seen[row.term.index() / 64 % 8], 1 << (row.term.index() % 64));
            let collides = *word & bit != 0;
            *word |= bit;
            collides && rows[..index].iter().any(|earlier| earlier.term == row.term)
        })
}

fn status(mut message: Reader, row: &mut SpanRow) -> Option<()> {
    while !message.is_empty() {
        match message.tag()? {
            STATUS_MESSAGE => row.status_message = text(&mut message)?,
            STATUS_CODE => row.status_code = message.varint()? as i32,
            _ => return None,
        }
    }
    Some(())
}

#[inline(always)]
fn text(message: &mut Reader) -> Option<Extent> {
    let field = message.nested()?;
    is_utf8(field.rest()).then(|| extent(field))
}

#[inline(always)]
fn extent(field: Reader) -> Extent {
    Extent { start: field.offset() as u32, len: field.rest().len() as u32 }
}

#[inline(always)]
fn is_utf8(bytes: &[u8]) -> bool {
    (bytes.len() < 64 && bytes.is_ascii()) || simdutf8::basic::from_utf8(bytes).is_ok()
}

#[inline(always)]
fn validate(kind: Kind, payload: Reader, depth_left: usize) -> Option<()> {
    match kind {
        Kind::Str => is_utf8(payload.rest()).then_some(()),
        Kind::Array | Kind::Map => validate_items(kind, payload, depth_left.checked_sub(1)?),
        _ => Some(()),
    }
}

fn validate_items(kind: Kind, mut items: Reader, depth_left: usize) -> Option<()> {
    while !items.is_empty() {
        let item = items.eat(ITEM).then(|| items.nested())??;
        let (kind, payload) = if kind == Kind::Array {
            Kind::split(item)?
        } else {
            let (key, kind, payload) = split_key_value(item)?;
            is_utf8(key.rest()).then_some((kind, payload))?
        };
        validate(kind, payload, depth_left)?;
    }
    Some(())
}
