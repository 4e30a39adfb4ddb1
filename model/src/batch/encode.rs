//! Writes a batch back as protobuf.
//!
//! Each message is described once, against a [`Sink`] that either adds up sizes or copies bytes.

use std::cell::LazyCell;

use super::rows::tags::*;
use super::rows::{EventRow, LinkRow, ResourceRow, ScopeRow, SpanRow};
use super::table::{Extent, List, Store};
use super::{Attribute, Attributes, Batch};
use crate::items::{fields, tagged};
use crate::wire;

pub fn request(batch: &Batch, indices: impl IntoIterator<Item = usize>) -> Vec<u8> {
    let measured = |index: usize| {
        let (row, mut size) = (&batch.spans[index], Size(0));
        span(&mut size, batch, row);
        (row, size.0)
    };
    let spans: Vec<_> = indices.into_iter().map(measured).collect();
    let mut size = Size(0);
    resource_groups(&mut size, batch, &spans);
    let mut out = Vec::with_capacity(size.0);
    resource_groups(&mut out, batch, &spans);
    out
}

pub fn span_len(batch: &Batch, row: &SpanRow) -> usize {
    let mut size = Size(0);
    span(&mut size, batch, row);
    size.0
}

pub fn head_len(batch: &Batch, row: &ScopeRow) -> usize {
    let (mut size, own) = (Size(0), &batch.resources[row.resource as usize]);
    resource(&mut size, &batch.store, own);
    scope(&mut size, &batch.store, row);
    size.0 + own.schema_url.len as usize + row.schema_url.len as usize
}

/// Writes a nested message, whose body is an expression that writes to `$sink`.
macro_rules! nested {
    ($sink:ident, $tag:expr, $body:expr) => {{
        let len = {
            let $sink = &mut Size(0);
            $body;
            $sink.0
        };
        $sink.sized($tag, len, |$sink| $body);
    }};
}

type Measured<'a> = (&'a SpanRow, usize);

fn resource_groups(sink: &mut impl Sink, batch: &Batch, spans: &[Measured]) {
    let resource_of = |(row, _): &Measured| batch.scopes[row.scope as usize].resource as usize;
    for group in spans.chunk_by(|a, b| resource_of(a) == resource_of(b)) {
        let row = &batch.resources[resource_of(&group[0])];
        nested!(sink, RESOURCE_SPANS, {
            nested!(sink, GROUP_HEAD, resource(sink, &batch.store, row));
            scope_groups(sink, batch, group);
            sink.text(GROUP_SCHEMA_URL, &batch.store, row.schema_url);
        });
    }
}

fn scope_groups(sink: &mut impl Sink, batch: &Batch, spans: &[Measured]) {
    for group in spans.chunk_by(|(a, _), (b, _)| a.scope == b.scope) {
        let row = &batch.scopes[group[0].0.scope as usize];
        nested!(sink, GROUP_MEMBER, {
            nested!(sink, GROUP_HEAD, scope(sink, &batch.store, row));
            for &(row, len) in group {
                sink.sized(GROUP_MEMBER, len, |sink| span(sink, batch, row));
            }
            sink.text(GROUP_SCHEMA_URL, &batch.store, row.schema_url);
        });
    }
}

fn resource(sink: &mut impl Sink, store: &Store, row: &ResourceRow) {
    sink.attributes(store, row.attributes, RESOURCE_DROPPED);
    entities(sink, store.attributes(row.attributes), row.entities.iter().map(|&entity| store.bytes(entity)));
}

/// A reference may name only keys that the resource still has.
pub(super) fn entities<'a>(
    sink: &mut impl Sink,
    resource: Attributes,
    encoded: impl Iterator<Item = &'a [u8]>,
) {
    let keys = LazyCell::new(|| resource.iter().map(Attribute::key_bytes).collect::<foldhash::HashSet<_>>());
    let exists = |key: &[u8]| keys.contains(key);
    let is_identified = |entity: &&[u8]| {
        tagged(entity, ENTITY_ID_KEY).next().is_some() && tagged(entity, ENTITY_ID_KEY).all(exists)
    };
    for entity in encoded.filter(is_identified) {
        nested!(sink, RESOURCE_ENTITY, {
            let kept = fields(entity).filter(|&(tag, key)| tag != ENTITY_DESCRIPTION_KEY || exists(key));
            kept.for_each(|(tag, text)| sink.bytes(tag, text));
        });
    }
}

fn scope(sink: &mut impl Sink, store: &Store, row: &ScopeRow) {
    sink.text(SCOPE_NAME, store, row.name);
    sink.text(SCOPE_VERSION, store, row.version);
    sink.attributes(store, row.attributes, SCOPE_DROPPED);
}

#[inline]
fn span(sink: &mut impl Sink, batch: &Batch, row: &SpanRow) {
    let store = &batch.store;
    sink.bytes(TRACE_ID, &row.context.trace.0);
    sink.bytes(SPAN_ID, &row.context.span.0);
    sink.text(TRACE_STATE, store, row.trace_state);
    if !row.parent.is_nil() {
        sink.bytes(SPAN_PARENT, &row.parent.0);
    }
    sink.text(SPAN_NAME, store, row.name);
    sink.number(SPAN_KIND, i64::from(row.kind) as u64);
    sink.fixed(SPAN_START, row.start.to_le_bytes());
    sink.fixed(SPAN_END, row.end.to_le_bytes());
    sink.attributes(store, row.attributes, SPAN_DROPPED);
    for row in batch.events.get(row.events) {
        nested!(sink, SPAN_EVENT, event(sink, store, row));
    }
    sink.number(SPAN_DROPPED_EVENTS, row.events.dropped.into());
    for row in batch.links.get(row.links) {
        nested!(sink, SPAN_LINK, link(sink, store, row));
    }
    sink.number(SPAN_DROPPED_LINKS, row.links.dropped.into());
    nested!(sink, SPAN_STATUS, {
        sink.text(STATUS_MESSAGE, store, row.status_message);
        sink.number(STATUS_CODE, i64::from(row.status_code) as u64);
    });
    sink.fixed(SPAN_FLAGS, row.flags.to_le_bytes());
}

#[inline]
fn event(sink: &mut impl Sink, store: &Store, row: &EventRow) {
    sink.fixed(EVENT_TIME, row.time.to_le_bytes());
    sink.text(EVENT_NAME, store, row.name);
    sink.attributes(store, row.attributes, EVENT_DROPPED);
}

fn link(sink: &mut impl Sink, store: &Store, row: &LinkRow) {
    sink.bytes(TRACE_ID, &row.context.trace.0);
    sink.bytes(SPAN_ID, &row.context.span.0);
    sink.text(TRACE_STATE, store, row.trace_state);
    sink.attributes(store, row.attributes, LINK_DROPPED);
    sink.fixed(LINK_FLAGS, row.flags.to_le_bytes());
}

/// The provided methods leave out default values, as protobuf does.
pub(super) trait Sink: Sized {
    fn varint(&mut self, value: u64);
    fn raw(&mut self, bytes: &[u8]);
    fn extent(&mut self, store: &Store, extent: Extent);
    /// A message whose `body` is known to write `len` bytes.
    fn sized(&mut self, tag: u32, len: usize, body: impl FnOnce(&mut Self));

    #[inline(always)]
    fn bytes(&mut self, tag: u32, bytes: &[u8]) {
        self.sized(tag, bytes.len(), |sink| sink.raw(bytes));
    }

    #[inline]
    fn text(&mut self, tag: u32, store: &Store, text: Extent) {
        if text.len > 0 {
            self.sized(tag, text.len as usize, |sink| sink.extent(store, text));
        }
    }

    #[inline]
    fn number(&mut self, tag: u32, value: u64) {
        if value != 0 {
            self.varint(tag.into());
            self.varint(value);
        }
    }

    #[inline]
    fn fixed<const N: usize>(&mut self, tag: u32, bytes: [u8; N]) {
        if bytes != [0; N] {
            self.varint(tag.into());
            self.raw(&bytes);
        }
    }

    /// Neighbours that are still neighbours go in one copy.
    #[inline]
    fn attributes(&mut self, store: &Store, list: List, dropped_tag: u32) {
        let mut run = Extent::default();
        for row in store.rows.get(list) {
            let follows = row.field.start == run.start.wrapping_add(run.len);
            if follows && row.field.start as usize != store.source.len() {
                run.len += row.field.len;
            } else {
                self.extent(store, std::mem::replace(&mut run, row.field));
            }
        }
        self.extent(store, run);
        self.number(dropped_tag, list.dropped.into());
    }
}

struct Size(usize);

impl Sink for Size {
    #[inline]
    fn varint(&mut self, value: u64) {
        self.0 += wire::varint_len(value);
    }

    #[inline]
    fn raw(&mut self, bytes: &[u8]) {
        self.0 += bytes.len();
    }

    #[inline]
    fn extent(&mut self, _: &Store, extent: Extent) {
        self.0 += extent.len as usize;
    }

    #[inline]
    fn sized(&mut self, _: u32, len: usize, _: impl FnOnce(&mut Self)) {
        self.0 += wire::nested_len(len);
    }
}

impl Sink for Vec<u8> {
    #[inline]
    fn varint(&mut self, value: u64) {
        wire::put_varint(self, value);
    }

    #[inline]
    fn raw(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn extent(&mut self, store: &Store, extent: Extent) {
        if extent.len > 0 {
            self.extend_from_slice(store.bytes(extent));
        }
    }

    #[inline]
    fn sized(&mut self, tag: u32, len: usize, body: impl FnOnce(&mut Self)) {
        wire::put_header(self, tag, len);
        body(self);
    }
}
