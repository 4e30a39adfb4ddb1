//! An engine in front of its log.
//!
//! The lock covers only correlation and the taking of a ticket, so commits reach the log in the
//! order in which they changed the state. If a write fails, the state is ahead of the log, and is
//! replayed from it as after a crash.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard, RwLock};
use spanway_model::{DecodeError, Export, MaxDepth, Refusal, Signal};
use spanway_processors::{Chain, Prepared};
use spanway_queue::{Epoch, Log, Receipt, Reservation, Unavailable};
use tokio::sync::Notify;

use crate::clock::Clock;
use crate::telemetry::Telemetry;
use crate::{Commit, Engine, Observer, Turn};

/// So much of the newest waiting spans is in memory as well as in the log.
const CACHED_BYTES: usize = 16 << 20;

pub struct Pipeline {
    pub(crate) name: String,
    signal: Signal,
    chain: RwLock<Arc<Chain>>,
    observer: RwLock<Option<Arc<dyn Observer>>>,
    live: Mutex<Live>,
    log: Log,
    pub(crate) upkeep_is_due: Notify,
    pub(crate) telemetry: Telemetry,
}

pub(crate) struct Live {
    pub engine: Engine,
    pub clock: Clock,
    /// The log's epoch when `engine` was replayed from it.
    pub epoch: Epoch,
}

/// A request that has been prepared, with room held for it. Nothing has changed yet.
pub(crate) struct Staged {
    chain: Arc<Chain>,
    pub prepared: Prepared,
    reservation: Reservation,
}

pub(crate) struct Committed {
    pub is_repeat: bool,
    items: u64,
    receipt: Receipt,
}

impl Pipeline {
    /// Replays what the log holds of traces and waiting spans.
    pub fn open(name: &str, signal: Signal, chain: Arc<Chain>, log: Log) -> io::Result<Self> {
        let (live, telemetry) = (replay(&chain, &log)?, Telemetry::new(name));
        telemetry.waiting.increment(live.engine.waiting_spans() as f64);
        Ok(Self {
            name: name.to_owned(),
            signal,
            chain: chain.into(),
            observer: RwLock::default(),
            live: live.into(),
            log,
            upkeep_is_due: Notify::new(),
            telemetry,
        })
    }

    pub fn signal(&self) -> Signal {
        self.signal
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn chain(&self) -> Arc<Chain> {
        self.chain.read().clone()
    }

    /// Changes the processors. What they remember carries over, and so do the spans that wait,
    /// unless a processor that has a say in their totals is added or removed.
    pub fn set_chain(&self, chain: Arc<Chain>) {
        let (old, mut live) = (self.chain(), self.live.lock());
        while !chain.can_take_over_from(&old) && live.engine.has_waiting() && !self.log.is_failing() {
            let now = live.clock.now();
            let turn = live.engine.flush(&old, now);
            drop(self.append(live, turn, &old, None));
            live = self.live.lock();
        }
        live.engine.adopt(&chain);
        *self.chain.write() = chain;
    }

    pub fn set_observer(&self, observer: Option<Arc<dyn Observer>>) {
        *self.observer.write() = observer;
    }

    pub(crate) fn prepare(
        &self,
        chain: &Chain,
        body: Bytes,
        max_depth: MaxDepth,
    ) -> Result<Prepared, DecodeError> {
        let tally =
            |spans| self.observer.read().as_ref().is_some_and(|observer| observer.wants_removed(spans));
        chain.prepare(self.signal, body, max_depth, tally)
    }

    pub(crate) fn stage(&self, export: &Export) -> Result<Staged, Refusal> {
        let chain = self.chain();
        let prepared = self.prepare(&chain, export.body.clone(), export.max_depth)?;
        let reservation = self.log.reserve(export.body.len()).map_err(|cause| {
            self.upkeep_is_due.notify_one();
            busy(cause, prepared.items() as u64)
        })?;
        Ok(Staged { chain, prepared, reservation })
    }

    pub(crate) fn commit(
        &self,
        Staged { chain, prepared, reservation }: Staged,
    ) -> Result<Committed, Refusal> {
        let items = prepared.items() as u64;
        let mut live = self.live().map_err(|cause| busy(cause, items))?;
        let now = live.clock.now();
        let turn = live.engine.accept(&chain, prepared, now);
        // A repeat commits nothing, and so is answered only once its twin is safe.
        Ok(Committed {
            is_repeat: turn.is_repeat,
            items,
            receipt: self.append(live, turn, &chain, Some(reservation)),
        })
    }

    pub(crate) async fn synced(
        &self,
        Committed { is_repeat, items, receipt }: Committed,
    ) -> Result<(), Refusal> {
        let outcome = receipt.synced().await;
        if self.log.wants_checkpoint() {
            self.upkeep_is_due.notify_one();
        }
        outcome.map_err(|cause| busy(cause, items))?;
        self.telemetry.count_request(is_repeat, items);
        Ok(())
    }

    pub(crate) fn finish(&self, turn: Turn, chain: &Chain) -> Commit {
        let observer = self.observer.read().clone();
        self.telemetry.count_released_early(turn.released_early);
        let commit = turn.finish(chain, Some(&self.log), observer.as_deref());
        self.telemetry.count_dropped(&commit.dropped);
        commit
    }

    pub(crate) fn append(
        &self,
        mut live: MutexGuard<Live>,
        turn: Turn,
        chain: &Chain,
        reservation: Option<Reservation>,
    ) -> Receipt {
        let ticket = self.log.ticket(live.epoch);
        self.telemetry.waiting.set(live.engine.waiting_spans() as f64);
        live.engine.parking().shrink_cache(CACHED_BYTES, |id| self.log.is_parked(id));
        drop(live);
        let commit = self.finish(turn, chain);
        ticket.commit(commit.records, commit.items, reservation)
    }

    pub(crate) fn live(&self) -> Result<MutexGuard<'_, Live>, Unavailable> {
        let mut live = self.live.lock();
        if live.epoch != self.log.epoch() {
            *live = replay(&self.chain(), &self.log).map_err(|error| Unavailable::Disk(error.to_string()))?;
        }
        Ok(live)
    }
}

fn replay(chain: &Chain, log: &Log) -> io::Result<Live> {
    let (mut engine, epoch) = (Engine::new(chain), log.epoch());
    log.replay(|record| engine.restore(&record))?;
    engine.finish_restoring(log.parked());
    Ok(Live { clock: Clock::resuming(engine.now()), engine, epoch })
}

fn busy(cause: Unavailable, items: u64) -> Refusal {
    Refusal::Busy { cause: cause.to_string(), items }
}
