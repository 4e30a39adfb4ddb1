//! What the prepare stage finds out about a span. Correlation sees nothing else of it.

use serde::{Deserialize, Serialize};
use spanway_model::{Span, SpanContext, SpanId, SpanKind, TraceId};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::dialect::{Role, Traits};
use crate::labels::Labels;
use crate::link::LinkFacts;
use crate::recognise::Identity;
use crate::usage::Usage;

/// They are stored with their trace, so a change here is a new version of that table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Facts {
    pub id: SpanId,
    pub parent: Option<SpanId>,
    pub role: Role,
    pub traits: Traits,
    pub entry: Entry,
    pub has_failed: bool,
    /// Nanoseconds, by the emitter's clock. Once a span is sent, they are kept only if they matter.
    pub start: u64,
    pub duration: u64,
    pub marks: Marks,
    pub(crate) usage: Option<Box<Usage>>,
    pub(crate) link: Option<Box<LinkFacts>>,
    #[serde(skip)]
    pub(crate) trace: u64,
    /// The trace keeps these, once for all its spans that share them.
    #[serde(skip)]
    pub(crate) labels: Labels,
}

/// How work came to a span.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    #[default]
    Local,
    /// Its parent is marked remote.
    Remote,
    Consumer,
    Server,
}

impl Facts {
    #[inline]
    pub(crate) fn of(span: Span, identity: Identity) -> Self {
        let is_remote = span.has_remote_parent() && !identity.has(Traits::ALWAYS_REMOTE);
        Self {
            id: span.context().span,
            parent: span.parent().map(|parent| parent.span),
            role: identity.role,
            traits: identity.traits,
            entry: match span.kind() {
                SpanKind::Server => Entry::Server,
                _ if is_remote => Entry::Remote,
                SpanKind::Consumer => Entry::Consumer,
                _ => Entry::Local,
            },
            has_failed: span.failed(),
            start: span.start(),
            duration: span.end().saturating_sub(span.start()),
            trace: trace_key(span.context().trace),
            ..Self::default()
        }
    }

    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.duration)
    }

    /// A span with no parent, or of kind SERVER.
    pub fn is_root(&self) -> bool {
        self.parent.is_none() || self.entry == Entry::Server
    }

    /// A model call, tool, step or agent span.
    pub fn is_genai(&self) -> bool {
        self.role != Role::Other || self.usage.is_some()
    }

    /// Leaves what later spans can need of one that has been sent.
    #[inline]
    pub(crate) fn drop_details(&mut self) {
        if self.usage.is_none() && self.role != Role::Tool {
            (self.start, self.duration) = (0, 0);
        }
        self.link = None;
        self.usage.iter_mut().for_each(|usage| usage.details = None);
    }

    /// Takes those back from the same span, delivered again.
    pub(crate) fn restore_details(&mut self, again: Self) {
        self.link = self.link.take().or(again.link);
        if let Some((usage, again)) = self.usage.as_mut().zip(again.usage) {
            usage.details = usage.details.take().or(again.details);
        }
    }

    pub(crate) fn is_spanning(&self, other: &Self) -> bool {
        (self.start..=self.end()).contains(&other.start)
    }
}

/// Names a number that a processor notes of a span.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark(u32);

impl Mark {
    /// The name is what is stored, as a hash, so it must stay the same between releases.
    pub const fn named(name: &str) -> Self {
        Self(xxhash_rust::const_xxh3::xxh3_64(name.as_bytes()) as u32)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Marks(Vec<(Mark, u64)>);

impl Marks {
    pub fn add(&mut self, mark: Mark, value: u64) {
        self.0.push((mark, value));
    }

    pub fn values(&self, mark: Mark) -> impl Iterator<Item = u64> {
        self.0.iter().filter(move |(own, _)| *own == mark).map(|(_, value)| *value)
    }

    pub fn has(&self, mark: Mark) -> bool {
        self.values(mark).next().is_some()
    }

    pub(crate) fn keep_latest(&mut self, count: usize) {
        self.0.drain(..self.0.len().saturating_sub(count));
    }
}

// Keys are stored, so these hashes must never change.

#[inline]
pub fn trace_key(trace: TraceId) -> u64 {
    xxh3_64_with_seed(&trace.0, 0)
}

#[inline]
pub fn span_key(trace: u64, span: SpanId) -> u64 {
    xxh3_64_with_seed(&span.0, trace)
}

pub fn context_key(context: SpanContext) -> u64 {
    span_key(trace_key(context.trace), context.span)
}

#[inline]
pub fn joined_key(key: u64, more: u64) -> u64 {
    xxh3_64_with_seed(&more.to_le_bytes(), key)
}
