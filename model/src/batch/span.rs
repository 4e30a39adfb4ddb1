//! Reading and editing one span, with its events and links.

use super::rows::{EventRow, LinkRow, SpanRow, tags};
use super::table::Extent;
use super::{Attributes, AttributesMut, Batch, Scope};
use crate::{Key, SpanContext, SpanId, TraceId, Value};

pub use opentelemetry_proto::tonic::trace::v1::span::SpanKind;

const STATUS_ERROR: i32 = 2;
const REMOTENESS_KNOWN: u32 = 0x100;
const REMOTE: u32 = 0x200;

#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub(super) batch: &'a Batch,
    pub(super) row: &'a SpanRow,
}

impl<'a> Span<'a> {
    #[inline]
    pub fn context(self) -> SpanContext {
        self.row.context
    }

    #[inline]
    pub fn parent(self) -> Option<SpanContext> {
        (!self.row.parent.is_nil()).then(|| self.row.context.with_span(self.row.parent))
    }

    /// The emitter says that the parent is in another process.
    pub fn has_remote_parent(self) -> bool {
        self.row.flags & REMOTE != 0
    }

    #[inline]
    pub fn name(self) -> &'a str {
        self.batch.store.text(self.row.name)
    }

    #[inline]
    pub fn name_bytes(self) -> &'a [u8] {
        self.batch.store.bytes(self.row.name)
    }

    pub fn kind(self) -> SpanKind {
        self.row.kind.try_into().unwrap_or(SpanKind::Unspecified)
    }

    /// Nanoseconds since the Unix epoch, by the emitter's clock.
    #[inline]
    pub fn start(self) -> u64 {
        self.row.start
    }

    #[inline]
    pub fn end(self) -> u64 {
        self.row.end
    }

    #[inline]
    pub fn failed(self) -> bool {
        self.row.status_code == STATUS_ERROR
    }

    pub fn status_message(self) -> &'a str {
        self.batch.store.text(self.row.status_message)
    }

    #[inline]
    pub fn attributes(self) -> Attributes<'a> {
        self.batch.store.attributes(self.row.attributes)
    }

    #[inline]
    pub fn get(self, key: Key) -> Option<Value<'a>> {
        self.attributes().get(key)
    }

    #[inline]
    pub fn text(self, key: Key) -> Option<&'a str> {
        self.attributes().text(key)
    }

    #[inline]
    pub fn events(self) -> impl ExactSizeIterator<Item = Event<'a>> {
        self.batch.events.get(self.row.events).iter().map(move |row| Event { batch: self.batch, row })
    }

    #[inline]
    pub fn events_named(self, name: &str) -> impl Iterator<Item = Event<'a>> {
        self.events().filter(move |event| event.batch.store.bytes(event.row.name) == name.as_bytes())
    }

    #[inline]
    pub fn links(self) -> impl ExactSizeIterator<Item = Link> {
        let rows = self.batch.links.get(self.row.links).iter();
        rows.map(|row| Link { context: row.context, is_remote: row.flags & REMOTE != 0 })
    }

    pub fn encoded_len(self) -> usize {
        super::encode::span_len(self.batch, self.row)
    }

    /// The position of its scope in [`Batch::scopes`].
    #[inline]
    pub fn scope_index(self) -> usize {
        self.row.scope as usize
    }

    #[inline]
    pub fn scope(self) -> Scope<'a> {
        Scope { batch: self.batch, row: &self.batch.scopes[self.scope_index()] }
    }

    pub fn resource(self) -> Attributes<'a> {
        self.batch.store.attributes(self.batch.resources[self.scope().resource_index()].attributes)
    }
}

#[derive(Clone, Copy)]
pub struct Event<'a> {
    batch: &'a Batch,
    row: &'a EventRow,
}

impl<'a> Event<'a> {
    #[inline]
    pub fn name_bytes(self) -> &'a [u8] {
        self.batch.store.bytes(self.row.name)
    }

    pub fn name(self) -> &'a str {
        self.batch.store.text(self.row.name)
    }

    pub fn attributes(self) -> Attributes<'a> {
        self.batch.store.attributes(self.row.attributes)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub context: SpanContext,
    pub is_remote: bool,
}

pub struct SpanMut<'a> {
    pub(super) batch: &'a mut Batch,
    pub(super) index: usize,
}

impl SpanMut<'_> {
    #[inline]
    pub fn view(&self) -> Span<'_> {
        self.batch.span(self.index)
    }

    #[inline]
    pub fn attributes(&mut self) -> AttributesMut<'_> {
        let Batch { store, spans, .. } = self.batch;
        store.attributes_mut(&mut spans[self.index].attributes, tags::SPAN_ATTRIBUTE)
    }

    #[inline]
    pub fn set<'v>(&mut self, key: Key, value: impl Into<Value<'v>>) {
        self.attributes().set(key, value);
    }

    pub fn set_name(&mut self, name: &str) {
        self.row().name = self.batch.store.append(name.as_bytes());
    }

    pub fn set_failed(&mut self) {
        self.row().status_code = STATUS_ERROR;
    }

    #[inline]
    pub fn set_status_message(&mut self, message: &str) {
        self.row().status_message = self.batch.store.append(message.as_bytes());
    }

    pub fn set_trace(&mut self, trace: TraceId) {
        self.row().context.trace = trace;
    }

    pub fn set_parent(&mut self, parent: SpanId) {
        self.row().parent = parent;
    }

    /// Clears the trace state of the span and of its links.
    pub fn clear_trace_state(&mut self) {
        self.row().trace_state = Extent::default();
        self.links().iter_mut().for_each(|link| link.trace_state = Extent::default());
    }

    #[inline]
    pub fn event_attributes(&mut self, position: usize) -> AttributesMut<'_> {
        let Batch { store, spans, events, .. } = self.batch;
        let row = &mut events.get_mut(spans[self.index].events)[position];
        store.attributes_mut(&mut row.attributes, tags::EVENT_ATTRIBUTE)
    }

    pub fn set_event_name(&mut self, position: usize, name: &str) {
        let Batch { store, spans, events, .. } = self.batch;
        events.get_mut(spans[self.index].events)[position].name = store.append(name.as_bytes());
    }

    /// Adds an event, and gives its attributes to fill.
    pub fn add_event(&mut self, name: &str, time: u64) -> AttributesMut<'_> {
        let Batch { store, spans, events, .. } = self.batch;
        let list = &mut spans[self.index].events;
        events.push(list, EventRow { time, name: store.append(name.as_bytes()), ..EventRow::default() });
        let position = list.len() - 1;
        self.event_attributes(position)
    }

    #[inline]
    pub fn link_attributes(&mut self, position: usize) -> AttributesMut<'_> {
        let Batch { store, spans, links, .. } = self.batch;
        let row = &mut links.get_mut(spans[self.index].links)[position];
        store.attributes_mut(&mut row.attributes, tags::LINK_ATTRIBUTE)
    }

    pub fn set_link_trace(&mut self, position: usize, trace: TraceId) {
        self.links()[position].context.trace = trace;
    }

    /// Links to a span, unless it does already.
    pub fn add_link(&mut self, context: SpanContext) {
        if self.links().iter().all(|link| link.context.span != context.span) {
            let Batch { spans, links, .. } = self.batch;
            let row = LinkRow { context, flags: REMOTENESS_KNOWN, ..LinkRow::default() };
            links.push(&mut spans[self.index].links, row);
        }
    }

    fn row(&mut self) -> &mut SpanRow {
        &mut self.batch.spans[self.index]
    }

    fn links(&mut self) -> &mut [LinkRow] {
        self.batch.links.get_mut(self.batch.spans[self.index].links)
    }
}
