//! The rows of a batch's tables, and the protobuf tags of the fields they stand for.

use super::table::{Extent, List};
use crate::{Kind, SpanContext, SpanId, Term};

#[derive(Clone, Default)]
pub struct ResourceRow {
    pub attributes: List,
    pub entities: Vec<Extent>,
    pub schema_url: Extent,
}

#[derive(Clone, Copy, Default)]
pub struct ScopeRow {
    pub resource: u32,
    pub name: Extent,
    pub version: Extent,
    pub attributes: List,
    pub schema_url: Extent,
}

#[derive(Clone, Copy, Default)]
pub struct SpanRow {
    pub scope: u32,
    pub context: SpanContext,
    pub parent: SpanId,
    pub trace_state: Extent,
    pub flags: u32,
    pub name: Extent,
    pub kind: i32,
    pub start: u64,
    pub end: u64,
    pub attributes: List,
    pub events: List,
    pub links: List,
    pub status_code: i32,
    pub status_message: Extent,
}

#[derive(Clone, Copy, Default)]
pub struct EventRow {
    pub time: u64,
    pub name: Extent,
    pub attributes: List,
}

#[derive(Clone, Copy, Default)]
pub struct LinkRow {
    pub context: SpanContext,
    pub trace_state: Extent,
    pub flags: u32,
    pub attributes: List,
}

/// One encoded `KeyValue` field, tag and length included. The value's payload is its tail.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttributeRow {
    pub field: Extent,
    pub key_len: u32,
    pub payload_len: u32,
    pub term: Term,
    pub key_offset: u8,
    pub kind: Kind,
}

impl AttributeRow {
    #[inline]
    pub fn key(self) -> Extent {
        Extent { start: self.field.start.wrapping_add(self.key_offset.into()), len: self.key_len }
    }

    #[inline]
    pub fn payload(self) -> Extent {
        Extent {
            start: self.field.start.wrapping_add(self.field.len - self.payload_len),
            len: self.payload_len,
        }
    }
}

pub mod tags {
    use crate::wire::{BYTES, FIXED32, FIXED64, VARINT, tag};

    pub const RESOURCE_SPANS: u32 = tag(1, BYTES);
    /// `ResourceSpans` and `ScopeSpans` have the same three fields.
    pub const GROUP_HEAD: u32 = tag(1, BYTES);
    pub const GROUP_MEMBER: u32 = tag(2, BYTES);
    pub const GROUP_SCHEMA_URL: u32 = tag(3, BYTES);

    pub const RESOURCE_ATTRIBUTE: u32 = tag(1, BYTES);
    pub const RESOURCE_DROPPED: u32 = tag(2, VARINT);
    pub const RESOURCE_ENTITY: u32 = tag(3, BYTES);

    pub const ENTITY_SCHEMA_URL: u32 = tag(1, BYTES);
    pub const ENTITY_TYPE: u32 = tag(2, BYTES);
    pub const ENTITY_ID_KEY: u32 = tag(3, BYTES);
    pub const ENTITY_DESCRIPTION_KEY: u32 = tag(4, BYTES);

    pub const SCOPE_NAME: u32 = tag(1, BYTES);
    pub const SCOPE_VERSION: u32 = tag(2, BYTES);
    pub const SCOPE_ATTRIBUTE: u32 = tag(3, BYTES);
    pub const SCOPE_DROPPED: u32 = tag(4, VARINT);

    /// `Span` and `Link` begin with the same three fields.
    pub const TRACE_ID: u32 = tag(1, BYTES);
    pub const SPAN_ID: u32 = tag(2, BYTES);
    pub const TRACE_STATE: u32 = tag(3, BYTES);

    pub const SPAN_PARENT: u32 = tag(4, BYTES);
    pub const SPAN_NAME: u32 = tag(5, BYTES);
    pub const SPAN_KIND: u32 = tag(6, VARINT);
    pub const SPAN_START: u32 = tag(7, FIXED64);
    pub const SPAN_END: u32 = tag(8, FIXED64);
    pub const SPAN_ATTRIBUTE: u32 = tag(9, BYTES);
    pub const SPAN_DROPPED: u32 = tag(10, VARINT);
    pub const SPAN_EVENT: u32 = tag(11, BYTES);
    pub const SPAN_DROPPED_EVENTS: u32 = tag(12, VARINT);
    pub const SPAN_LINK: u32 = tag(13, BYTES);
    pub const SPAN_DROPPED_LINKS: u32 = tag(14, VARINT);
    pub const SPAN_STATUS: u32 = tag(15, BYTES);
    pub const SPAN_FLAGS: u32 = tag(16, FIXED32);

    pub const EVENT_TIME: u32 = tag(1, FIXED64);
    pub const EVENT_NAME: u32 = tag(2, BYTES);
    pub const EVENT_ATTRIBUTE: u32 = tag(3, BYTES);
    pub const EVENT_DROPPED: u32 = tag(4, VARINT);

    pub const LINK_ATTRIBUTE: u32 = tag(4, BYTES);
    pub const LINK_DROPPED: u32 = tag(5, VARINT);
    pub const LINK_FLAGS: u32 = tag(6, FIXED32);

    pub const STATUS_MESSAGE: u32 = tag(2, BYTES);
    pub const STATUS_CODE: u32 = tag(3, VARINT);
}
