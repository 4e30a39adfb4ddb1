//! A pipeline's state machine. It turns requests and the passing of time into log records, and
//! replaying those records rebuilds it.

use std::collections::BTreeMap;
use std::iter::repeat_n;
use std::time::Duration;

use spanway_model::{ContentPolicy, MaxDepth, Span};
use spanway_processors::{Chain, Removed, State, Wait, Work};
use spanway_queue::{Kind, Record};

use crate::parking::{Group, GroupId, Parking};

/// Released spans can wake others, as along a chain of subagents. Past this they wait their time.
const MAX_WAKE_ROUNDS: usize = 64;

pub struct Engine {
    state: State,
    parking: Parking,
}

/// What one request, or one tick of the clock, has led to. The rest of the work needs no lock.
#[derive(Default)]
pub struct Turn {
    /// `dedupe` has seen the request before.
    pub is_repeat: bool,
    unfinished: Vec<Work>,
    finished: Vec<Work>,
    records: Vec<Record>,
    removed: Option<Removed>,
}

/// Records to commit together.
#[derive(Default)]
pub struct Commit {
    pub records: Vec<Record>,
    /// The spans in those of kind `Spans`.
    pub items: u32,
}

/// Watches what leaves a pipeline. It runs on the span path, so it must be quick.
pub trait Observer: Send + Sync {
    /// Whether to tally what `strip` removes from the next request, which has this many spans.
    fn wants_removed(&self, spans: usize) -> bool;
    fn removed(&self, removed: Removed);
    /// `calls` are the model calls among the spans of `request`.
    fn left(&self, request: &bytes::Bytes, calls: &mut dyn Iterator<Item = Span>);
}

impl Engine {
    /// `now` is the time since the Unix epoch, here and below.
    pub fn new(chain: &Chain, now: Duration) -> Self {
        Self { state: chain.state(now), parking: Parking::default() }
    }

    pub fn restore(&mut self, record: &Record) {
        let restored = match record.kind {
            Kind::State => self.state.restore(&record.bytes),
            Kind::Parked | Kind::Release => self.parking.restore(record),
            Kind::Spans | Kind::Policy => Some(()),
        };
        if restored.is_none() {
            tracing::warn!("skipped a {:?} record of the queue that cannot be read", record.kind);
        }
    }

    /// Records from which [`Self::restore`] rebuilds all of it.
    pub fn snapshot(&mut self) -> impl Iterator<Item = Record> {
        let state = self.state.snapshot().map(|piece| Record { kind: Kind::State, bytes: piece.into() });
        state.chain(self.parking.snapshot())
    }

    pub fn waiting_spans(&self) -> u64 {
        self.parking.spans()
    }

    /// Takes a request that `chain` has read. `removed` collects what `strip` removes from it.
    pub fn accept(&mut self, chain: &Chain, work: Work, now: Duration, removed: Option<Removed>) -> Turn {
        self.state.set_clock(now);
        let mut turn =
            Turn { is_repeat: chain.is_repeat(&work, &mut self.state), removed, ..Turn::default() };
        if !turn.is_repeat {
            self.derive(chain, work, now, &mut turn);
            self.conclude(chain, now, &mut turn);
        }
        turn
    }

    /// Releases the spans whose wait is over.
    pub fn tick(&mut self, chain: &Chain, now: Duration) -> Turn {
        self.state.set_clock(now);
        self.state.sweep();
        let mut turn = Turn::default();
        self.resume(chain, &self.parking.due(now), Some(now), &mut turn);
        self.conclude(chain, now, &mut turn);
        chain.advise(&mut self.state, false);
        turn
    }

    /// Releases every waiting span, for shutdown.
    pub fn flush(&mut self, chain: &Chain, now: Duration) -> Turn {
        self.state.set_clock(now);
        let mut turn = Turn::default();
        self.resume(chain, &self.parking.overflow(0), None, &mut turn);
        self.conclude(chain, now, &mut turn);
        chain.advise(&mut self.state, true);
        turn
    }

    fn derive(&mut self, chain: &Chain, mut work: Work, now: Duration, turn: &mut Turn) {
        chain.derive(&mut work, &mut self.state);
        let mut groups: BTreeMap<(Wait, Duration), Vec<usize>> = BTreeMap::new();
        for (index, wait, waited) in work.waiting() {
            groups.entry((wait, now.saturating_sub(waited))).or_default().push(index);
        }
        if groups.is_empty() {
            return turn.unfinished.push(work);
        }
        // What is parked reaches the disk, so it is stripped first.
        chain.finish(&mut work, turn.removed.as_mut());
        for ((wait, since), indices) in groups {
            // Each group repeats its resource, so one request could otherwise fill any memory.
            if self.parking.bytes() > chain.max_waiting().saturating_mul(2).saturating_add(1 << 26) {
                indices.into_iter().for_each(|index| work.cancel_wait(index));
                continue;
            }
            let (spans, request) = (indices.len() as u32, work.batch.encode_spans(indices));
            turn.records.push(self.parking.park(Group { wait, since, spans, request }));
        }
        turn.finished.push(work);
    }

    /// Runs parked groups through the chain again. With no `now`, they may not wait any longer.
    fn resume(&mut self, chain: &Chain, ids: &[GroupId], now: Option<Duration>, turn: &mut Turn) {
        if ids.is_empty() {
            return;
        }
        let (groups, record) = self.parking.release(ids);
        turn.records.push(record);
        let requests: Vec<&[u8]> = groups.iter().map(|group| &group.request[..]).collect();
        let mut work = match chain.read(requests.concat().into(), MaxDepth::HIGHEST) {
            Ok(work) => work,
            Err(error) => return tracing::error!("lost waiting spans that cannot be read back: {error}"),
        };
        // Never zero, which would mean that the span is new.
        let waited = |group: &Group| {
            now.map_or(Duration::MAX, |now| now.saturating_sub(group.since).max(Duration::from_nanos(1)))
        };
        work.set_waited(groups.iter().flat_map(|group| repeat_n(waited(group), group.spans as usize)));
        self.derive(chain, work, now.unwrap_or_default(), turn);
    }

    fn conclude(&mut self, chain: &Chain, now: Duration, turn: &mut Turn) {
        for _ in 0..MAX_WAKE_ROUNDS {
            let woken = self.parking.waiting_for(self.state.take_woken());
            let overflow =
                if woken.is_empty() { self.parking.overflow(chain.max_waiting()) } else { Vec::new() };
            if woken.is_empty() && overflow.is_empty() {
                break;
            }
            self.resume(chain, &woken, Some(now), turn);
            self.resume(chain, &overflow, None, turn);
        }
        let changes = self.state.take_changes();
        turn.records
            .extend((!changes.is_empty()).then(|| Record { kind: Kind::State, bytes: changes.into() }));
    }
}

impl Turn {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.unfinished.is_empty() && self.finished.is_empty()
    }

    /// Strips and encodes the spans that leave.
    pub fn finish(mut self, chain: &Chain, observer: Option<&dyn Observer>) -> Commit {
        self.unfinished.iter_mut().for_each(|work| chain.finish(work, self.removed.as_mut()));
        let mut commit = Commit { records: self.records, items: 0 };
        for work in self.finished.iter_mut().chain(&mut self.unfinished) {
            chain.amend(work);
            let (request, items) = work.encode_leaving();
            if items == 0 {
                continue;
            }
            if let Some(observer) = observer {
                observer.left(&request, &mut work.calls());
            }
            commit.items += items as u32;
            commit.records.push(Record { kind: Kind::Spans, bytes: request });
        }
        commit.records.extend((commit.items > 0).then(|| Record::policy(chain.fingerprint())));
        if let (Some(observer), Some(removed)) = (observer, self.removed) {
            observer.removed(removed);
        }
        commit
    }
}
