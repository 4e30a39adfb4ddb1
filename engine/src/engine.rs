//! A pipeline's state machine. It turns requests and the passing of time into log records, and
//! replaying those records rebuilds it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use spanway_model::{MaxDepth, Signal};
use spanway_processors::{Chain, Due, Place, Prepared, SnapshotCursor, State, Verdict};
use spanway_queue::{Kind, Parked, Record};

use crate::Turn;
use crate::format_1::Format1Groups;
use crate::parking::Parking;
use crate::turn::{Arrival, Departure};

/// When waiting spans are over a limit, about so many are released between two checks of it.
const EARLY_RELEASE_STEP: u32 = 64;
/// A turn releases up to so many spans early, besides two for each that it brought.
const EARLY_IN_ONE_TURN: usize = 4096;
const UNCLAIMED_IN_ONE_TURN: usize = 64;

pub struct Engine {
    state: State,
    parking: Parking,
    max_waiting: usize,
    format_1: Format1Groups,
    unclaimed: Vec<u64>,
}

impl Engine {
    pub fn new(chain: &Chain) -> Self {
        Self {
            state: State::new(chain),
            parking: Parking::default(),
            max_waiting: usize::MAX,
            format_1: Format1Groups::default(),
            unclaimed: Vec::new(),
        }
    }

    /// Prepares for another chain. What is remembered, and the spans that wait, carry over.
    pub fn adopt(&mut self, chain: &Chain) {
        self.state.adopt(chain);
    }

    /// Past so many bytes of waiting spans, those that are due soonest are released early.
    pub fn set_max_waiting(&mut self, bytes: usize) {
        self.max_waiting = bytes;
    }

    /// Call [`Self::finish_restoring`] after the last record.
    pub fn restore(&mut self, record: &Record) {
        if self.try_restore(record).is_none() {
            tracing::warn!("skipped a {:?} record of the queue that cannot be read", record.kind);
        }
    }

    fn try_restore(&mut self, record: &Record) -> Option<()> {
        match record.kind {
            Kind::State => self.state.restore(&record.bytes)?,
            Kind::Parked => {
                // Copied, so that it does not pin the buffer that the state was read into.
                let parked = Parked::from_record(Bytes::copy_from_slice(&record.bytes))?;
                self.parking.insert(parked.id, record.bytes.len(), Some(Arc::new(parked.into())));
            }
            Kind::Release => record.released_ids().for_each(|id| self.parking.remove(id)),
            Kind::Format1State => self.state.restore_format_1(&record.bytes)?,
            Kind::Format1Parked => self.format_1.restore_parked(record)?,
            Kind::Format1Release => self.format_1.restore_release(record),
            Kind::Spans | Kind::Policy | Kind::Pins => {}
        }
        Some(())
    }

    /// `in_log` has the id and size of each parked group that was not among the records.
    pub fn finish_restoring(&mut self, in_log: Vec<(u64, usize)>) {
        in_log.into_iter().for_each(|(id, len)| self.parking.insert(id, len, None));
        self.state.finish_restoring(|place| self.parking.add_waiting(place.group, 1));
        self.unclaimed = self.parking.unclaimed();
    }

    /// Records from which [`Self::restore`] rebuilds all of it, if no group is only in a log.
    pub fn snapshot(&mut self) -> Vec<Record> {
        let mut cursor = None;
        let mut records: Vec<_> = std::iter::from_fn(|| self.snapshot_piece(&mut cursor)).flatten().collect();
        records.extend(self.parking.snapshot());
        records
    }

    /// The same without the parked groups, a little at a time. Turns may come between two pieces,
    /// if their records are replayed after the last.
    pub fn snapshot_piece(&mut self, cursor: &mut Option<SnapshotCursor>) -> Option<Vec<Record>> {
        let Some(cursor) = cursor else {
            *cursor = Some(SnapshotCursor::default());
            return Some(self.format_1.snapshot());
        };
        Some(vec![Record { kind: Kind::State, bytes: self.state.snapshot_piece(cursor)?.into() }])
    }

    /// The latest time that it has been given, or that was restored.
    pub fn now(&self) -> Duration {
        self.state.now()
    }

    pub fn waiting_spans(&self) -> u64 {
        self.parking.spans()
    }

    pub(crate) fn parking(&mut self) -> &mut Parking {
        &mut self.parking
    }

    /// `now` is the time since the Unix epoch, here and below.
    pub fn accept(&mut self, chain: &Chain, prepared: Prepared, now: Duration) -> Turn {
        let (mut turn, spans) = (self.begin(chain, now), prepared.batch.len());
        turn.is_repeat = chain.is_repeat(&prepared, &mut self.state);
        if !turn.is_repeat {
            self.correlate(chain, prepared, Due::None, &mut turn);
        }
        self.conclude(chain, spans, turn)
    }

    /// Releases some of the spans whose wait is over. Call it again while [`Self::has_due`].
    pub fn tick(&mut self, chain: &Chain, now: Duration) -> Turn {
        let mut turn = self.begin(chain, now);
        self.state.expire();
        if self.state.has_due() {
            self.correlate(chain, Prepared::default(), Due::ByClock, &mut turn);
        }
        chain.tick(now, false);
        self.conclude(chain, 0, turn)
    }

    pub fn has_due(&self) -> bool {
        self.state.has_due() || self.is_over_limit() || !self.unclaimed.is_empty()
    }

    /// Releases some of the waiting spans, due or not. Call it again while [`Self::has_waiting`].
    pub fn flush(&mut self, chain: &Chain, now: Duration) -> Turn {
        let mut turn = self.begin(chain, now);
        self.correlate(chain, Prepared::default(), Due::Forced(u32::MAX), &mut turn);
        chain.tick(now, !self.has_waiting());
        self.conclude(chain, 0, turn)
    }

    pub fn has_waiting(&self) -> bool {
        self.state.has_waiting() || !self.unclaimed.is_empty()
    }

    fn is_over_limit(&self) -> bool {
        self.state.has_waiting() && (self.parking.bytes() > self.max_waiting || self.state.is_over_budget())
    }

    /// Starts a turn with whatever restoring has left to do.
    fn begin(&mut self, chain: &Chain, now: Duration) -> Turn {
        self.state.set_clock(now);
        let mut turn = Turn::default();
        for id in self.unclaimed.split_off(self.unclaimed.len().saturating_sub(UNCLAIMED_IN_ONE_TURN)) {
            self.release(id, None, &mut turn);
        }
        if !self.format_1.is_empty() {
            let (request, taken) = self.format_1.take();
            turn.records.push(taken);
            match chain.prepare(Signal::Traces, request, MaxDepth::HIGHEST, |_| false) {
                Ok(prepared) => self.correlate(chain, prepared, Due::None, &mut turn),
                Err(error) => tracing::error!("lost waiting spans that cannot be read back: {error}"),
            }
        }
        turn
    }

    fn correlate(&mut self, chain: &Chain, mut prepared: Prepared, due: Due, turn: &mut Turn) {
        let (facts, mut groups) = (std::mem::take(&mut prepared.facts), Vec::new());
        let mut park = |index| self.parking.place(&prepared.batch, index, &mut groups);
        let mut decisions = chain.correlate(&mut self.state, facts, due, &mut park);
        groups.iter().for_each(|group| self.parking.add(group));
        if prepared.items() > 0 {
            turn.arrivals.push(Arrival { prepared, verdicts: decisions.verdicts, groups });
        }
        decisions.released.sort_by_key(|(place, _)| *place);
        let mut released = decisions.released.into_iter().peekable();
        while let Some(&(Place { group, .. }, _)) = released.peek() {
            let own = std::iter::from_fn(|| released.next_if(|(place, _)| place.group == group));
            self.release(group, Some(own.map(|(place, verdict)| (place.position, verdict)).collect()), turn);
        }
    }

    fn release(&mut self, id: u64, spans: Option<Vec<(u32, Verdict)>>, turn: &mut Turn) {
        let (contents, is_empty) =
            self.parking.release(id, spans.as_ref().map_or(0, |spans| spans.len() as u32));
        turn.emptied.extend(is_empty.then_some(id));
        turn.departures.push(Departure { id, contents, spans });
    }

    /// Brings the state within its limits, and records what has changed.
    fn conclude(&mut self, chain: &Chain, arrived: usize, mut turn: Turn) -> Turn {
        loop {
            let changes = self.state.take_changes();
            turn.records
                .extend((!changes.is_empty()).then(|| Record { kind: Kind::State, bytes: changes.into() }));
            if !self.is_over_limit() || turn.released_early >= EARLY_IN_ONE_TURN + 2 * arrived {
                return turn;
            }
            let before = self.parking.spans();
            self.correlate(chain, Prepared::default(), Due::Forced(EARLY_RELEASE_STEP), &mut turn);
            turn.released_early += before.saturating_sub(self.parking.spans()) as usize;
        }
    }
}
