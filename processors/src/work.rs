//! One request on its way through the processors.

use std::time::Duration;

use bytes::Bytes;
use foldhash::{HashMap, HashMapExt};
use spanway_model::{Batch, Span, SpanContext, TraceId};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::dialect::Role;
use crate::recognise::Identity;
use crate::usage::Usage;

pub struct Work {
    pub batch: Batch,
    /// One for each span, unless the chain has no processors.
    pub(crate) facts: Vec<Facts>,
    pub(crate) forest: Forest,
    /// The request's hash, if `dedupe` is on.
    pub(crate) digest: Option<u128>,
    /// In place of spans: the number of log records or data points, and their finished request.
    pub(crate) other: Option<(usize, Bytes)>,
}

/// What the read stage found out about a span.
#[derive(Default)]
pub(crate) struct Facts {
    pub identity: Identity,
    pub usage: Option<Box<Usage>>,
    pub wait: Option<Wait>,
    /// How long the span has been parked already.
    pub waited: Duration,
}

/// A span lacks something. The engine parks it until `token` is woken or its patience is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    pub token: Token,
    pub patience: Duration,
}

impl Facts {
    /// Marks the span as waiting. False if it has waited long enough, and must go on without.
    pub fn wait_for(&mut self, token: Token, patience: Duration) -> bool {
        self.wait = (self.waited < patience).then_some(Wait { token, patience });
        self.wait.is_some()
    }
}

impl Work {
    /// The number of spans, log records or data points.
    pub fn items(&self) -> usize {
        self.other.as_ref().map_or(self.batch.len(), |(items, _)| *items)
    }

    /// For spans that come back from being parked: how long each has waited.
    pub fn set_waited(&mut self, waited: impl Iterator<Item = Duration>) {
        self.facts.iter_mut().zip(waited).for_each(|(facts, waited)| facts.waited = waited);
    }

    /// The spans that must wait, by index, each with how long it has waited already.
    pub fn waiting(&self) -> impl Iterator<Item = (usize, Wait, Duration)> {
        self.facts.iter().enumerate().filter_map(|(index, facts)| Some((index, facts.wait?, facts.waited)))
    }

    /// Lets a span leave as it is.
    pub fn cancel_wait(&mut self, index: usize) {
        self.facts[index].wait = None;
    }

    /// The spans that do not wait, as a request, and their number.
    pub fn encode_leaving(&self) -> (Bytes, usize) {
        if let Some((items, request)) = &self.other {
            return (request.clone(), *items);
        }
        match self.waiting().count() {
            0 => (self.batch.encode(), self.batch.len()),
            waiting => {
                let leaving = (0..self.facts.len()).filter(|&index| self.facts[index].wait.is_none());
                (self.batch.encode_spans(leaving), self.batch.len() - waiting)
            }
        }
    }

    /// Those of the leaving spans that are model calls, or that count as one.
    pub fn calls(&self) -> impl Iterator<Item = Span<'_>> {
        let is_call = |facts: &Facts| {
            let is_counted = facts.usage.as_ref().map(|usage| usage.is_counted());
            facts.wait.is_none() && is_counted.unwrap_or(facts.identity.role == Role::Call)
        };
        self.batch.spans().zip(&self.facts).filter(move |(_, facts)| is_call(facts)).map(|(span, _)| span)
    }
}

/// Names something that spans can wait for. Tokens are stored, so the hash must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub u64);

/// What a [`Token`] stands for.
#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    /// A model call in this trace.
    Call = 1,
    /// The root of the run in this trace.
    Root = 2,
    /// A root that names this caller, or has this session and no caller.
    Claim = 3,
    /// Word of whether this agent span is inside another.
    Ancestry = 4,
    /// The decision where this trace goes in `merge` mode.
    Home = 5,
}

impl Awaited {
    pub fn of(self, key: u64) -> Token {
        Token(xxh3_64_with_seed(&key.to_le_bytes(), self as u64))
    }
}

/// The key under which a trace or span is remembered.
pub(crate) trait MemoryKey {
    fn key(self) -> u64;
}

impl MemoryKey for TraceId {
    #[inline]
    fn key(self) -> u64 {
        xxh3_64_with_seed(&self.0, 0)
    }
}

impl MemoryKey for SpanContext {
    #[inline]
    fn key(self) -> u64 {
        xxh3_64_with_seed(&self.span.0, self.trace.key())
    }
}

impl MemoryKey for &str {
    fn key(self) -> u64 {
        xxh3_64_with_seed(self.as_bytes(), 0)
    }
}

/// The parent links among the spans of one request.
#[derive(Default)]
pub(crate) struct Forest {
    pub parents: Vec<Option<u32>>,
    /// Every span, each before its parent.
    pub bottom_up: Vec<u32>,
}

impl Forest {
    pub fn new(batch: &Batch) -> Self {
        let mut places = HashMap::with_capacity(batch.len());
        for (index, span) in (0..).zip(batch.spans()) {
            places.entry(span.context()).or_insert(index);
        }
        let mut parents: Vec<_> = batch.spans().map(|span| places.get(&span.parent()?).copied()).collect();
        let mut children = vec![0u32; batch.len()];
        parents.iter().flatten().for_each(|&parent| children[parent as usize] += 1);
        let mut bottom_up: Vec<u32> =
            (0..batch.len() as u32).filter(|&index| children[index as usize] == 0).collect();
        let mut next = 0;
        while let Some(&index) = bottom_up.get(next) {
            if let Some(parent) = parents[index as usize] {
                children[parent as usize] -= 1;
                bottom_up.extend((children[parent as usize] == 0).then_some(parent));
            }
            next += 1;
        }
        // What is left is its own ancestor.
        for index in (0..batch.len()).filter(|&index| children[index] > 0) {
            parents[index] = None;
            bottom_up.push(index as u32);
        }
        Self { parents, bottom_up }
    }
}
