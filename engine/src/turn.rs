//! The finish stage: from what was decided under the lock to the records of one commit.

use std::io;

use bytes::Bytes;
use spanway_model::{ContentPolicy, Signal, Span, items};
use spanway_processors::{Chain, Dropped, Leaving, Prepared, Removed, Verdict};
use spanway_queue::{Kind, Log, Parked, Record};

use crate::parking::{Contents, NewGroup};

/// Released spans are sent on in requests of about this size.
const REQUEST_BYTES: usize = 1 << 20;
const UNREADABLE: Dropped = Dropped { processor: "queue", reason: "unreadable" };

/// What one request, or one tick of the clock, has led to. It must be finished, and promptly:
/// later turns may need the spans that it parks.
#[derive(Default)]
#[must_use]
pub struct Turn {
    /// `dedupe` has seen the request before.
    pub is_repeat: bool,
    /// The spans that a limit has kept from waiting their time.
    pub released_early: usize,
    pub(crate) arrivals: Vec<Arrival>,
    pub(crate) departures: Vec<Departure>,
    /// The groups whose last span is among the departures.
    pub(crate) emptied: Vec<u64>,
    pub(crate) records: Vec<Record>,
}

/// A request, and what becomes of each of its spans.
pub(crate) struct Arrival {
    pub prepared: Prepared,
    pub verdicts: Vec<Option<Verdict>>,
    pub groups: Vec<NewGroup>,
}

/// Spans that are released from one group.
pub(crate) struct Departure {
    pub id: u64,
    /// `None` if they are in the log.
    pub contents: Option<Contents>,
    /// By position, in order. `None` sends the whole group as it is.
    pub spans: Option<Vec<(u32, Verdict)>>,
}

/// Records to commit together.
#[derive(Default)]
pub struct Commit {
    pub records: Vec<Record>,
    /// The spans in those of kind `Spans`.
    pub items: u32,
    /// Each span that is not sent.
    pub dropped: Vec<Dropped>,
}

/// Watches what leaves a pipeline. It runs on the span path, so it must be quick.
pub trait Observer: Send + Sync {
    /// Whether to tally what `strip` removes from the next request, which has this many spans.
    fn wants_removed(&self, spans: usize) -> bool;
    fn removed(&self, removed: Removed);
    /// `calls` are the model calls among the spans of `request`.
    fn left(&self, request: &Bytes, calls: &mut dyn Iterator<Item = Span>);
}

struct Finisher<'a> {
    chain: &'a Chain,
    observer: Option<&'a dyn Observer>,
    commit: Commit,
    /// Released spans that are not finished yet.
    request: Vec<u8>,
    verdicts: Vec<Option<Verdict>>,
}

impl Turn {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.arrivals.is_empty() && self.departures.is_empty()
    }

    /// `log` has the parked spans that are not in memory.
    pub fn finish(self, chain: &Chain, log: Option<&Log>, observer: Option<&dyn Observer>) -> Commit {
        let mut commit = Commit { records: self.records, ..Commit::default() };
        // First, since this turn and later ones may be waiting for them.
        for Arrival { prepared, groups, .. } in &self.arrivals {
            for NewGroup { id, indices, contents, .. } in groups {
                let request = prepared.batch.encode_spans(indices.iter().copied());
                let parked = || Parked { id: *id, policy: chain.fingerprint(), request };
                commit.records.push(contents.get_or_init(parked).record());
            }
        }
        commit.records.extend((!self.emptied.is_empty()).then(|| Record::release(&self.emptied)));
        let mut finisher = Finisher { chain, observer, commit, request: Vec::new(), verdicts: Vec::new() };
        self.departures.into_iter().for_each(|departure| finisher.add_departure(departure, log));
        finisher.send_departures();
        self.arrivals.into_iter().for_each(|arrival| finisher.send_arrival(arrival));
        let mut commit = finisher.commit;
        commit.records.extend((commit.items > 0).then(|| Record::policy(chain.fingerprint())));
        commit
    }
}

impl Departure {
    /// Its spans, under today's policy.
    fn read(&self, chain: &Chain, log: Option<&Log>) -> io::Result<Bytes> {
        let Parked { policy, mut request, .. } = match &self.contents {
            Some(contents) => contents.wait().clone(),
            None => log.ok_or(io::ErrorKind::NotFound)?.read_parked(self.id)?,
        };
        if let Some(spans) =
            self.spans.as_ref().filter(|spans| spans.len() as u64 != items::count(Signal::Traces, &request))
        {
            let is_released = |position| spans.binary_search_by_key(&position, |own| own.0 as usize).is_ok();
            request = items::select(&request, |_| true, is_released).into();
        }
        if policy == chain.fingerprint() {
            return Ok(request);
        }
        chain.apply_again(Signal::Traces, request).map_err(io::Error::other)
    }
}

impl Finisher<'_> {
    fn add_departure(&mut self, departure: Departure, log: Option<&Log>) {
        let request = match departure.read(self.chain, log) {
            Ok(request) => request,
            Err(error) => return self.report_lost(departure.spans.map_or(0, |spans| spans.len()), &error),
        };
        let end = self.verdicts.len() + items::count(Signal::Traces, &request) as usize;
        self.verdicts.extend(departure.spans.into_iter().flatten().map(|(_, verdict)| Some(verdict)));
        self.verdicts.resize_with(end, || Some(Verdict::default()));
        self.request.extend_from_slice(&request);
        if self.request.len() >= REQUEST_BYTES {
            self.send_departures();
        }
    }

    fn send_departures(&mut self) {
        if self.verdicts.is_empty() {
            return;
        }
        let verdicts = std::mem::take(&mut self.verdicts);
        match self.chain.reopen(std::mem::take(&mut self.request).into()) {
            Ok(batch) => self.send_spans(&self.chain.finish(batch, verdicts)),
            Err(error) => self.report_lost(verdicts.len(), &error),
        }
    }

    fn send_arrival(&mut self, Arrival { prepared, verdicts, .. }: Arrival) {
        if let Some((observer, removed)) = self.observer.zip(prepared.removed) {
            observer.removed(removed);
        }
        match prepared.other {
            Some((items, request)) => self.send(request, items),
            None if verdicts.iter().filter(|verdict| verdict.is_none()).count() == prepared.batch.len() => {}
            None => self.send_spans(&self.chain.finish(prepared.batch, verdicts)),
        }
    }

    fn send_spans(&mut self, leaving: &Leaving) {
        let (request, spans) = leaving.encode();
        self.commit.dropped.extend(leaving.verdicts.iter().flatten().filter_map(|verdict| verdict.dropped));
        if let Some(observer) = self.observer {
            observer.left(&request, &mut leaving.calls());
        }
        self.send(request, spans);
    }

    fn send(&mut self, request: Bytes, items: usize) {
        self.commit.items += items as u32;
        self.commit.records.extend((items > 0).then_some(Record { kind: Kind::Spans, bytes: request }));
    }

    fn report_lost(&mut self, spans: usize, error: &dyn std::error::Error) {
        tracing::error!("lost {spans} waiting spans that cannot be read back: {error}");
        self.commit.dropped.extend(std::iter::repeat_n(UNREADABLE, spans));
    }
}
