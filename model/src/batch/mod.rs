//! A trace request as an index over its own bytes.
//!
//! Indexing fills flat tables with offsets. Edits change the tables and append to an arena, and
//! encoding copies the ranges that are still listed, so a prompt that is removed is never copied.

mod attributes;
mod encode;
mod index;
mod pi;
mod rewrite;
mod rows;
mod run;
mod span;
mod table;

use std::fmt;

use bytes::Bytes;

pub use self::attributes::{Attribute, Attributes, AttributesMut, Handle, Revision};
pub use self::pi::{PI_ROOT_NAME, Settlement};
pub use self::rewrite::{Item, LogRecord, rewrite};
use self::rows::{EventRow, LinkRow, ResourceRow, ScopeRow, SpanRow, tags};
pub use self::span::{Event, Link, Span, SpanKind, SpanMut};
use self::table::{Store, Table};
use crate::{DecodeError, MaxDepth, Signal, Vocabulary, repair};

#[derive(Clone, Default)]
pub struct Batch {
    store: Store,
    resources: Vec<ResourceRow>,
    scopes: Vec<ScopeRow>,
    spans: Vec<SpanRow>,
    events: Table<EventRow>,
    links: Table<LinkRow>,
    rejected: Rejected,
    /// The tables may differ from the source bytes.
    edited: bool,
}

/// The spans that were left out of a batch because an id was invalid.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rejected {
    pub spans: u64,
    first_cause: &'static str,
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rejected {} span(s) with an invalid id: {}", self.spans, self.first_cause)
    }
}

impl Batch {
    /// Offsets are 32 bits wide and the arena needs room after the source.
    pub const MAX_BYTES: usize = 1 << 30;

    /// Indexes an `ExportTraceServiceRequest`. Invalid UTF-8 is repaired, unknown fields go, and of
    /// a repeated key the last value stays.
    pub fn parse(body: Bytes, vocabulary: &Vocabulary, max_depth: MaxDepth) -> Result<Self, DecodeError> {
        if body.len() > Self::MAX_BYTES {
            return Err(DecodeError::new("the request is larger than 1 GiB"));
        }
        if let Some(batch) = index::build(&body, vocabulary, max_depth) {
            return Ok(batch);
        }
        let regular = repair(Signal::Traces, &body, max_depth)?.into();
        index::build(&regular, vocabulary, max_depth)
            .ok_or_else(|| DecodeError::new("the request is too large to index"))
    }

    /// Indexes bytes that a batch was encoded to.
    pub fn reopen(body: Bytes) -> Result<Self, DecodeError> {
        Self::parse(body, Vocabulary::core(), MaxDepth::HIGHEST)
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn rejected(&self) -> Rejected {
        self.rejected
    }

    #[inline]
    pub fn span(&self, index: usize) -> Span<'_> {
        Span { batch: self, row: &self.spans[index] }
    }

    #[inline]
    pub fn span_mut(&mut self, index: usize) -> SpanMut<'_> {
        self.edited = true;
        SpanMut { batch: self, index }
    }

    pub fn spans(&self) -> impl ExactSizeIterator<Item = Span<'_>> {
        self.spans.iter().map(|row| Span { batch: self, row })
    }

    /// The attribute that `handle` was taken from, even if it has been removed since.
    #[inline]
    pub fn attribute(&self, handle: Handle) -> Attribute<'_> {
        Attribute { store: &self.store, row: handle.0 }
    }

    pub fn revision(&self) -> Revision {
        Revision(self.store.end())
    }

    pub fn resources(&self) -> impl ExactSizeIterator<Item = Attributes<'_>> {
        self.resources.iter().map(|row| self.store.attributes(row.attributes))
    }

    pub fn scopes(&self) -> impl ExactSizeIterator<Item = Scope<'_>> {
        self.scopes.iter().map(|row| Scope { batch: self, row })
    }

    pub fn resource_mut(&mut self, index: usize) -> AttributesMut<'_> {
        self.edited = true;
        self.store.attributes_mut(&mut self.resources[index].attributes, tags::RESOURCE_ATTRIBUTE)
    }

    pub fn scope_attributes_mut(&mut self, index: usize) -> AttributesMut<'_> {
        self.edited = true;
        self.store.attributes_mut(&mut self.scopes[index].attributes, tags::SCOPE_ATTRIBUTE)
    }

    /// The whole batch as an `ExportTraceServiceRequest`. An unedited one costs no copy.
    pub fn encode(&self) -> Bytes {
        if self.edited { self.encode_spans(0..self.len()) } else { self.store.source.clone() }
    }

    /// Some of the spans, by index, each under its own resource and scope.
    pub fn encode_spans(&self, indices: impl IntoIterator<Item = usize>) -> Bytes {
        encode::request(self, indices).into()
    }
}

/// An instrumentation scope.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    batch: &'a Batch,
    row: &'a ScopeRow,
}

impl<'a> Scope<'a> {
    pub fn name(self) -> &'a str {
        self.batch.store.text(self.row.name)
    }

    pub fn attributes(self) -> Attributes<'a> {
        self.batch.store.attributes(self.row.attributes)
    }

    /// The bytes that it and its resource take in a request, without any span.
    pub fn encoded_len(self) -> usize {
        encode::head_len(self.batch, self.row)
    }

    /// The position of its resource in [`Batch::resources`].
    pub fn resource_index(self) -> usize {
        self.row.resource as usize
    }
}
