//! An engine in front of its log.
//!
//! The lock covers only the derive stage and the taking of a ticket, so commits reach the log in
//! the order in which they changed the state. If a write fails, the state is ahead of the log, and
//! is replayed from it as after a crash.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use metrics::{Counter, Gauge, counter, gauge};
use parking_lot::{Mutex, MutexGuard, RwLock};
use spanway_model::{Export, Refusal, Signal};
use spanway_processors::{Chain, Removed, Work};
use spanway_queue::{Epoch, Log, Receipt, Reservation, Unavailable};
use tokio::sync::Notify;

use crate::{Commit, Engine, Observer, Turn};

const TICK: Duration = Duration::from_millis(100);

/// The local clock, as the time since the Unix epoch.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub struct Pipeline {
    pub(crate) name: String,
    signal: Signal,
    chain: RwLock<Arc<Chain>>,
    observer: RwLock<Option<Arc<dyn Observer>>>,
    live: Mutex<Live>,
    log: Log,
    checkpoint_is_due: Notify,
    received: Counter,
    repeated: Counter,
    pub(crate) waiting: Gauge,
    used_bytes: Gauge,
    max_bytes: Gauge,
}

struct Live {
    engine: Engine,
    /// The log's epoch when `engine` was replayed from it.
    epoch: Epoch,
}

/// A request that has been read, with room held for it. Nothing has changed yet.
pub(crate) struct Staged {
    chain: Arc<Chain>,
    pub work: Work,
    reservation: Reservation,
}

pub(crate) struct Committed {
    pub is_repeat: bool,
    items: u64,
    receipt: Receipt,
}

impl Pipeline {
    /// Replays what the log holds of runs and waiting spans.
    pub fn open(name: &str, signal: Signal, chain: Arc<Chain>, log: Log) -> io::Result<Self> {
        let live = replay(&chain, &log)?;
        let labels = [("pipeline", name.to_owned())];
        let pipeline = Self {
            name: name.to_owned(),
            signal,
            chain: chain.into(),
            observer: RwLock::default(),
            log,
            checkpoint_is_due: Notify::new(),
            received: counter!("spanway_pipeline_received_total", &labels),
            repeated: counter!("spanway_pipeline_repeated_total", &labels),
            waiting: gauge!("spanway_pipeline_waiting", &labels),
            used_bytes: gauge!("spanway_queue_bytes", &labels),
            max_bytes: gauge!("spanway_queue_capacity_bytes", &labels),
            live: live.into(),
        };
        pipeline.waiting.increment(pipeline.live.lock().engine.waiting_spans() as f64);
        Ok(pipeline)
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

    /// Changes the processors. What they remember, and the spans that wait, carry over.
    pub fn set_chain(&self, chain: Arc<Chain>) {
        if Arc::ptr_eq(&chain, &self.chain()) {
            return;
        }
        let mut live = self.live.lock();
        let mut engine = Engine::new(&chain, now());
        live.engine.snapshot().for_each(|record| engine.restore(&record));
        live.engine = engine;
        *self.chain.write() = chain;
    }

    pub fn set_observer(&self, observer: Option<Arc<dyn Observer>>) {
        *self.observer.write() = observer;
    }

    pub(crate) fn stage(&self, export: &Export) -> Result<Staged, Refusal> {
        let chain = self.chain();
        let work = chain.read_signal(export.signal, export.body.clone(), export.max_depth)?;
        let reservation = self.log.reserve(export.body.len()).map_err(|cause| {
            self.checkpoint_is_due.notify_one();
            busy(cause, work.items() as u64)
        })?;
        Ok(Staged { chain, work, reservation })
    }

    pub(crate) fn commit(&self, Staged { chain, work, reservation }: Staged) -> Result<Committed, Refusal> {
        let items = work.items() as u64;
        let removed = self.tally(&work);
        let mut live = self.live().map_err(|cause| busy(cause, items))?;
        let turn = live.engine.accept(&chain, work, now(), removed);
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
            self.checkpoint_is_due.notify_one();
        }
        outcome.map_err(|cause| busy(cause, items))?;
        self.count(is_repeat, items);
        Ok(())
    }

    pub(crate) fn count(&self, is_repeat: bool, items: u64) {
        if is_repeat { &self.repeated } else { &self.received }.increment(items);
    }

    /// Where to note what `strip` removes from a request, if the observer wants to know.
    pub(crate) fn tally(&self, work: &Work) -> Option<Removed> {
        self.observer.read().as_ref()?.wants_removed(work.items()).then(Removed::default)
    }

    pub(crate) fn finish(&self, turn: Turn, chain: &Chain) -> Commit {
        let observer = self.observer.read().clone();
        turn.finish(chain, observer.as_deref())
    }

    /// Releases spans whose wait is over, and writes snapshots, until it is dropped.
    pub async fn keep_up(self: Arc<Self>) {
        loop {
            let _ = tokio::time::timeout(TICK, self.checkpoint_is_due.notified()).await;
            let (used, max) = self.log.usage();
            self.used_bytes.set(used as f64);
            self.max_bytes.set(max as f64);
            if !self.log.is_failing() {
                self.advance(Engine::tick);
            }
            if self.log.wants_checkpoint() && self.clone().checkpoint().await.is_none() {
                tokio::time::sleep(TICK).await;
            }
        }
    }

    /// Releases every waiting span, for shutdown. If that fails they stay parked on disk.
    pub async fn flush(&self) {
        if let Some(receipt) = self.advance(Engine::flush) {
            let _ = receipt.synced().await;
        }
    }

    fn advance(&self, step: fn(&mut Engine, &Chain, Duration) -> Turn) -> Option<Receipt> {
        let (mut live, chain) = (self.live().ok()?, self.chain());
        let turn = step(&mut live.engine, &chain, now());
        (!turn.is_empty()).then(|| self.append(live, turn, &chain, None))
    }

    fn append(
        &self,
        live: MutexGuard<Live>,
        turn: Turn,
        chain: &Chain,
        reservation: Option<Reservation>,
    ) -> Receipt {
        let ticket = self.log.ticket(live.epoch);
        self.waiting.set(live.engine.waiting_spans() as f64);
        drop(live);
        let commit = self.finish(turn, chain);
        ticket.commit(commit.records, commit.items, reservation)
    }

    /// `None` if the disk is still failing.
    async fn checkpoint(self: Arc<Self>) -> Option<()> {
        let pipeline = self.clone();
        let take = move || {
            let mut live = pipeline.live().ok()?;
            let snapshot = pipeline.log.snapshot(live.engine.snapshot());
            Some((snapshot, pipeline.log.ticket(live.epoch).commit(Vec::new(), 0, None)))
        };
        let (snapshot, receipt) = tokio::task::spawn_blocking(take).await.ok()??;
        // The snapshot may be saved only once everything in it is known to be in the log.
        let position = receipt.synced().await.ok()?;
        let save = move || {
            let was_failing = self.log.is_failing();
            if let (Err(error), false) = (self.log.checkpoint(position, snapshot), was_failing) {
                tracing::error!("cannot write the queue's snapshot: {error}; refusing requests until it can");
            }
            (!self.log.is_failing()).then_some(())
        };
        tokio::task::spawn_blocking(save).await.ok()?
    }

    fn live(&self) -> Result<MutexGuard<'_, Live>, Unavailable> {
        let mut live = self.live.lock();
        if live.epoch != self.log.epoch() {
            *live = replay(&self.chain(), &self.log).map_err(|error| Unavailable::Disk(error.to_string()))?;
        }
        Ok(live)
    }
}

fn replay(chain: &Chain, log: &Log) -> io::Result<Live> {
    let mut live = Live { engine: Engine::new(chain, now()), epoch: log.epoch() };
    log.replay(|record| live.engine.restore(&record))?;
    Ok(live)
}

fn busy(cause: Unavailable, items: u64) -> Refusal {
    Refusal::Busy { cause: cause.to_string(), items }
}
