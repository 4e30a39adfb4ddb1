//! One memory for each trace, under one budget.
//!
//! Every trace is kept [packed](pack). A request unpacks those that it touches into [trees](tree),
//! and packs their changes at its end. Large trees stay unpacked for the next request.

mod forgetting;
mod node;
mod pack;
mod peers;
mod tree;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::hint::black_box;

use foldhash::HashMap;
use spanway_model::SpanId;

pub use self::forgetting::Forgotten;
pub use self::node::{Elsewhere, Node, NodeId, Presence, Stored, Waiting};
use self::pack::Packed;
pub use self::peers::{Peer, Peers};
pub use self::tree::{Head, Trace};
use crate::state::ttl_map::Seconds;
use crate::{Millis, Place, Tables, Tier, TtlMap};

pub const MAX_MEMORY: &str = "link.max_memory";

/// Nothing is known to be missing. It is kept for late and repeated spans.
pub const FINISHED: Tier = Tier { rank: 0, lifetime: 3600 };
/// What is left of an open trace that was forgotten.
const SUMMARY: Tier = Tier { rank: 1, lifetime: OPEN.lifetime };
pub const OPEN: Tier = Tier { rank: 2, lifetime: 7 * 86_400 };
const WAITING: Tier = Tier { rank: 3, lifetime: Seconds::MAX };
/// Finished as far as its own service goes, with calls below a remote parent that has not come.
const UNROOTED: Tier = Tier { rank: 4, lifetime: FINISHED.lifetime };

/// Smaller traces are as quickly unpacked again as found.
const WORTH_CACHING: u32 = 48;
/// One node is cached for so many bytes of the budget, which makes about a tenth of it.
const BYTES_FOR_A_CACHED_NODE: usize = 2048;
/// How far back a restart looks for calls whose copies may still come.
const PEER_SECONDS: Seconds = 600;

thread_local! {
    /// Empty trees, for their allocations. Kept by thread, since another core's memory is slow to reach.
    static SPARE: Cell<(Vec<Trace>, HashMap<u64, TraceRef>)> = Cell::default();
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub max_memory: usize,
    pub max_traces: usize,
    /// `None` leaves it to the engine.
    pub max_waiting: Option<usize>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_memory: 256 << 20, max_traces: usize::MAX, max_waiting: None }
    }
}

/// A trace that the current request has unpacked.
pub type TraceRef = u32;

/// A span of such a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SpanRef {
    pub(crate) trace: TraceRef,
    pub(crate) node: NodeId,
}

impl SpanRef {
    /// Another span of the same trace.
    pub(crate) fn with(self, node: NodeId) -> Self {
        Self { node, ..self }
    }
}

#[derive(Default)]
pub struct TraceMemory {
    pub limits: Limits,
    pub(crate) packed: TtlMap<Packed>,
    /// What each tier takes.
    bytes: [usize; 5],
    /// The first `touched.len()` are the current request's, and the others are empty.
    pub unpacked: Vec<Trace>,
    touched: HashMap<u64, TraceRef>,
    cache: Cache,
    scratch: Vec<u8>,
    /// By deadline, the traces with waiting spans.
    timers: BTreeSet<(Millis, u64)>,
    /// By what they await, the trace and id of waiting spans.
    awaiting: BTreeSet<(u64, u64, SpanId)>,
    pub peers: Peers,
}

#[derive(Default)]
struct Cache {
    /// Each with the number of the request that touched it last.
    traces: HashMap<u64, (u64, Trace)>,
    nodes: usize,
    requests: u64,
}

impl TraceMemory {
    /// Begins a request with spans of these traces.
    pub fn begin(&mut self, keys: impl Iterator<Item = u64>) {
        (self.unpacked, self.touched) = SPARE.take();
        // Lookups that do not depend on each other wait for memory together, and not in turn.
        let mut last = None;
        let distinct = keys.filter(|&key| last.replace(key) != Some(key));
        let found: Vec<_> =
            distinct.filter_map(|key| self.packed.peek(key)).map(|(_, packed)| packed.bytes()).collect();
        black_box(
            found.iter().flat_map(|bytes| bytes.iter().step_by(64).take(8)).fold(0, |all, byte| all | byte),
        );
    }

    /// The trace, unless nothing is known of it.
    pub fn find(&mut self, key: u64) -> Option<TraceRef> {
        self.touched.get(&key).copied().or_else(|| self.packed.peek(key).is_some().then(|| self.unpack(key)))
    }

    /// The trace, which is begun if need be.
    #[inline]
    pub fn open(&mut self, key: u64, tables: &mut Tables) -> TraceRef {
        self.touched.get(&key).copied().unwrap_or_else(|| {
            let at = self.unpack(key);
            forgetting::recall(&mut self.unpacked[at as usize], tables);
            at
        })
    }

    fn unpack(&mut self, key: u64) -> TraceRef {
        let at = self.touched.len();
        self.touched.insert(key, at as TraceRef);
        if at == self.unpacked.len() {
            self.unpacked.push(Trace::default());
        }
        let trace = &mut self.unpacked[at];
        match self.cache.take(key) {
            Some(cached) => *trace = cached,
            None => {
                trace.key = key;
                self.packed.peek(key).into_iter().for_each(|(_, packed)| trace.unpack(packed.bytes()));
            }
        }
        at as TraceRef
    }

    /// Ends a request.
    pub fn pack_touched(&mut self) {
        for at in 0..self.touched.len() {
            if self.unpacked[at].is_dirty() {
                self.pack(at, tier_of(&self.unpacked[at]));
            }
            if self.unpacked[at].len() >= WORTH_CACHING {
                self.cache.put(std::mem::take(&mut self.unpacked[at]));
            }
            self.unpacked[at].reset(0);
        }
        self.touched.clear();
        self.touched.shrink_to(1024);
        self.unpacked.truncate(1024);
        SPARE.set((std::mem::take(&mut self.unpacked), std::mem::take(&mut self.touched)));
        self.cache.trim(self.limits.max_memory / BYTES_FOR_A_CACHED_NODE);
    }

    fn pack(&mut self, at: usize, tier: Tier) {
        let trace = &mut self.unpacked[at];
        let (old, new) = (trace.packing.deadline, trace.head.deadline);
        if old != new {
            old.into_iter().for_each(|deadline| _ = self.timers.remove(&(deadline, trace.key)));
            self.timers.extend(new.map(|deadline| (deadline, trace.key)));
            trace.packing.deadline = new;
        }
        self.scratch.clear();
        let offset = trace.pack(&mut self.scratch);
        if let Some((rank, old)) = self.packed.peek(trace.key) {
            self.bytes[usize::from(rank)] -= bytes_of(old);
        }
        let (packed, changes) = self.packed.change(trace.key, tier);
        Packed::write_splice(changes, offset, &self.scratch);
        packed.splice(offset, &self.scratch);
        self.bytes[usize::from(tier.rank)] += bytes_of(packed);
    }

    /// Changes a trace that is being restored. No change is recorded.
    pub fn restore_with(&mut self, key: u64, expires: Seconds, edit: impl FnOnce(&mut Trace)) {
        let (mut trace, mut tail) = (Trace::default(), Vec::new());
        self.packed.peek(key).into_iter().for_each(|(_, packed)| trace.unpack(packed.bytes()));
        edit(&mut trace);
        let offset = trace.pack(&mut tail);
        let expires = expires.max(self.packed.expiry(key).unwrap_or(0));
        self.packed.restored(key, tier_of(&trace).rank, expires).splice(offset, &tail);
    }

    /// The traces with waiting spans, and their deadlines, soonest first.
    pub fn by_deadline(&self) -> impl Iterator<Item = (Millis, u64)> {
        self.timers.iter().copied()
    }

    pub fn set_awaiting(&mut self, span: SpanRef, old: Option<u64>, new: Option<u64>) {
        let trace = &self.unpacked[span.trace as usize];
        let entry = |awaited| (awaited, trace.key, trace[span.node].facts.id);
        old.into_iter().for_each(|awaited| _ = self.awaiting.remove(&entry(awaited)));
        self.awaiting.extend(new.map(entry));
    }

    /// The trace and id of each span that awaits `key`.
    pub fn awaiting(&self, key: u64) -> impl Iterator<Item = (u64, SpanId)> {
        let all = (key, 0, SpanId::default())..=(key, u64::MAX, SpanId([0xff; 8]));
        self.awaiting.range(all).map(|&(_, trace, span)| (trace, span))
    }

    pub fn rebuild_indexes(&mut self, mut parked: impl FnMut(Place)) {
        let (mut trace, mut timers) = (Trace::default(), Vec::new());
        for (key, rank, expires, packed) in self.packed.iter() {
            self.bytes[usize::from(rank)] += bytes_of(packed);
            let lifetime = if [FINISHED.rank, UNROOTED.rank].contains(&rank) {
                FINISHED.lifetime
            } else {
                OPEN.lifetime
            };
            if expires.saturating_sub(lifetime).saturating_add(PEER_SECONDS) < self.packed.now {
                continue;
            }
            trace.reset(key);
            trace.unpack(packed.bytes());
            timers.extend(trace.head.deadline.map(|deadline| (deadline, key)));
            for node in &trace.nodes {
                Peer::of(key, &node.facts).into_iter().for_each(|peer| self.peers.add(peer));
                let Some(waiting) = &node.waiting else { continue };
                self.awaiting.extend(waiting.awaits.map(|awaited| (awaited, key, node.facts.id)));
                waiting.places.iter().copied().for_each(&mut parked);
            }
        }
        self.timers = timers.into_iter().collect();
    }
}

fn tier_of(trace: &Trace) -> Tier {
    let Head { durable, is_pinned, .. } = &trace.head;
    let is_open = match durable.as_ref().filter(|run| run.has_root()) {
        Some(run) => run.is_open,
        None => trace.has_open_ends() || trace.head.forgotten.as_ref().is_some_and(|own| own.is_exact()),
    };
    match () {
        () if trace.waiting > 0 => WAITING,
        () if is_open || *is_pinned => OPEN,
        () if durable.is_none() && trace.may_have_usage_below_a_gap() => UNROOTED,
        () => FINISHED,
    }
}

fn bytes_of(packed: &Packed) -> usize {
    TtlMap::<Packed>::ENTRY_BYTES + packed.heap_bytes()
}

impl Cache {
    #[inline]
    fn take(&mut self, key: u64) -> Option<Trace> {
        let (_, trace) = (!self.traces.is_empty()).then(|| self.traces.remove(&key))??;
        self.nodes -= trace.nodes.len();
        Some(trace)
    }

    fn put(&mut self, trace: Trace) {
        self.nodes += trace.nodes.len();
        self.traces.insert(trace.key, (self.requests, trace));
    }

    /// Drops the least recently used, but not the last request's if they are few.
    fn trim(&mut self, max_nodes: usize) {
        if self.nodes > max_nodes && self.traces.len() > 4 {
            let mut by_age: Vec<_> = self.traces.iter().map(|(&key, &(used, _))| (used, key)).collect();
            by_age.sort_unstable();
            by_age.truncate(by_age.len() - 4);
            for (_, key) in by_age {
                if self.nodes > max_nodes * 3 / 4 {
                    self.take(key);
                }
            }
        }
        self.requests += 1;
    }
}
