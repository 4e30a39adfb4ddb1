//! The latest model calls of all traces, for finding a copy that is neither above nor below its call.
//!
//! They stand in a ring. Each is on two hash chains, as in a compressor's window: one for its
//! response id, and one for its process, scope and time. Both include its input tokens, which
//! copies share. Nothing is ever removed, since a chain simply ends where the ring has moved on.

use foldhash::HashMap;
use spanway_model::SpanId;

use crate::Facts;
use crate::facts::joined_key;
use crate::usage::Call;

/// The part of `link.max_memory` that it takes.
const SHARE: usize = 32;
/// Calls that overlap began within half of this, in nanoseconds.
const PERIOD: u64 = 1 << 40;
const MAX_STEPS: usize = 1 << 15;
const MAX_SCOPES: usize = 8;
const MAX_PROCESSES: usize = 1 << 14;

#[derive(Clone, Copy)]
pub struct Peer {
    pub trace: u64,
    pub span: SpanId,
    pub start: u64,
    pub end: u64,
    pub input: u64,
    pub call: Call,
}

impl Peer {
    /// `None` unless the span is a model call that used something.
    pub fn of(trace: u64, facts: &Facts) -> Option<Self> {
        let usage = facts.usage.as_ref().filter(|usage| usage.may_be_call() && usage.call.scope != 0)?;
        let (input, call) = (usage.amount.input, usage.call);
        Some(Self { trace, span: facts.id, start: facts.start, end: facts.end(), input, call })
    }

    pub fn overlaps(&self, other: &Self, slack: u64) -> bool {
        self.start <= other.end.saturating_add(slack) && other.start <= self.end.saturating_add(slack)
    }

    fn response_key(&self) -> Option<u64> {
        Some(joined_key(self.call.response?.into(), self.input))
    }

    fn time_key(&self, scope: u32, time: u64) -> u64 {
        let emitter = u64::from(self.call.process) << 32 | u64::from(scope);
        joined_key(emitter ^ (time / PERIOD).rotate_left(20), self.input)
    }
}

struct Entry {
    peer: Peer,
    /// The number of the previous entry of each chain.
    previous: [u32; 2],
    /// The scope with which it is known to have no place left.
    paired_with: u32,
}

#[derive(Default)]
pub struct Peers {
    ring: Vec<Entry>,
    capacity: usize,
    /// Entries are numbered from 1.
    last: u32,
    heads: Vec<u32>,
    /// The scopes from which each process has sent calls.
    scopes: HashMap<u32, Vec<u32>>,
}

/// Names an entry.
#[derive(Clone, Copy)]
pub struct PeerRef(usize);

impl Peers {
    pub fn bytes(&self) -> usize {
        self.ring.len() * size_of::<Entry>() + self.heads.len() * size_of::<u32>()
    }

    pub fn set_capacity(&mut self, max_memory: usize) {
        let capacity = (max_memory / SHARE / size_of::<Entry>()).clamp(64, 1 << 22);
        if capacity != self.capacity {
            let oldest = self.last as usize % self.ring.len().max(1);
            let mut old = std::mem::replace(self, Self { capacity, ..Self::default() }).ring;
            old.rotate_left(oldest);
            old.into_iter().for_each(|entry| self.add(entry.peer));
        }
    }

    pub fn add(&mut self, peer: Peer) {
        if self.heads.is_empty() || self.last == u32::MAX {
            (self.ring, self.last) = (Vec::with_capacity(self.capacity), 0);
            self.heads = vec![0; (2 * self.capacity).next_power_of_two()];
        }
        self.last += 1;
        let keys = [peer.response_key(), Some(peer.time_key(peer.call.scope, peer.start))];
        let mask = self.heads.len() - 1;
        let previous = keys.map(|key| {
            key.map_or(0, |key| std::mem::replace(&mut self.heads[key as usize & mask], self.last))
        });
        let entry = Entry { peer, previous, paired_with: 0 };
        match self.ring.get_mut((self.last as usize - 1) % self.capacity.max(1)) {
            Some(oldest) => *oldest = entry,
            None => self.ring.push(entry),
        }
        if self.scopes.len() >= MAX_PROCESSES {
            self.scopes.clear();
        }
        let scopes = self.scopes.entry(peer.call.process).or_default();
        if !scopes.contains(&peer.call.scope) && scopes.len() < MAX_SCOPES {
            scopes.push(peer.call.scope);
        }
    }

    /// Other calls with the response id and the input of `own`, newest first.
    pub fn with_response_of(&self, own: Peer) -> impl Iterator<Item = Peer> {
        let chain = own.response_key().into_iter().flat_map(|key| self.chain(key));
        let same = move |peer: &Peer| {
            (peer.call.response, peer.input) == (own.call.response, own.input)
                && (peer.trace, peer.span) != (own.trace, own.span)
        };
        chain.map(|at| self.ring[at].peer).filter(same).take(64)
    }

    /// Calls with the input of `own` that overlap it, from other scopes of its process.
    pub fn overlapping(&self, own: Peer) -> impl Iterator<Item = (PeerRef, Peer)> {
        let scopes = self
            .scopes
            .get(&own.call.process)
            .into_iter()
            .flatten()
            .filter(move |&&scope| scope != own.call.scope);
        let times = [own.start.saturating_sub(PERIOD / 2), own.start.saturating_add(PERIOD / 2)];
        let chains = scopes.flat_map(move |&scope| times.map(|time| own.time_key(scope, time)));
        let fits = move |at: &usize| {
            let Entry { peer, paired_with, .. } = &self.ring[*at];
            *paired_with != own.call.scope
                && (peer.input, peer.call.process) == (own.input, own.call.process)
                && peer.call.scope != own.call.scope
                && peer.overlaps(&own, 0)
        };
        chains
            .flat_map(move |key| self.chain(key).filter(fits).take(32))
            .map(|at| (PeerRef(at), self.ring[at].peer))
    }

    /// Later searches from `scope` pass it over.
    pub fn mark_paired(&mut self, PeerRef(at): PeerRef, scope: u32) {
        self.ring[at].paired_with = scope;
    }

    /// Two keys can share a chain, so the entries must still be compared.
    fn chain(&self, key: u64) -> impl Iterator<Item = usize> {
        let mask = self.heads.len().saturating_sub(1);
        let place = move |number: u32| {
            (number > 0 && ((self.last - number) as usize) < self.ring.len())
                .then(|| (number as usize - 1) % self.capacity)
        };
        let next = move |&at: &usize| {
            let Entry { peer, previous, .. } = &self.ring[at];
            let is_by_response =
                peer.response_key().is_some_and(|own| own as usize & mask == key as usize & mask);
            place(previous[usize::from(!is_by_response)])
        };
        std::iter::successors(self.heads.get(key as usize & mask).copied().and_then(place), next)
            .take(MAX_STEPS)
    }
}
