//! Moves one pipeline's log to one exporter.

mod config;
mod job;
mod ledger;
pub(crate) mod part;
mod retry;
mod set_aside;

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use spanway_model::Signal;
use spanway_queue::{Reader, Watcher};
use spanway_settings::ResourceMatch;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use self::config::Sizer;
pub use self::config::{DeliveryConfig, OnFull};
use self::job::Job;
pub use self::ledger::Health;
use self::ledger::Ledger;
use self::set_aside::SetAside;
use crate::Exporter;

/// The cursor file has room for the gaps that this many requests can leave.
const MAX_IN_FLIGHT: usize = 16;
/// Bounds the memory of requests in flight and of those that wait to be judged, in KiB.
const HELD_KIB: u32 = 48 << 10;
const LEAST_KIB_HELD: u32 = 256;
/// A backlog this large is worth a request at once. A smaller one waits a moment for more.
const WORTHWHILE_BYTES: u64 = 1 << 20;
const LINGER: Duration = Duration::from_millis(10);
const TICK: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Running,
    /// Deliver what is queued, then end.
    Draining,
    /// Finish the attempts under way, leave the rest queued, and end.
    Halting,
}

/// Which pipeline goes to which exporter.
pub struct Route {
    pub pipeline: String,
    pub exporter: String,
    pub signal: Signal,
    /// Where spans that the backend will not take are kept. With none, they are dropped.
    pub set_aside: Option<PathBuf>,
    /// The `match` of each of the pipeline's exporters. One route of each pipeline has them, and
    /// counts what matches none.
    pub all_matches: Vec<ResourceMatch>,
}

pub struct Delivery {
    exporter: Arc<dyn Exporter>,
    config: DeliveryConfig,
    signal: Signal,
    all_matches: Vec<ResourceMatch>,
    ledger: Ledger,
    /// Set once it runs.
    watcher: OnceLock<Watcher>,
    set_aside: SetAside,
    phase: watch::Sender<Phase>,
    /// Counts the requests that the backend took: the evidence that it does not reject everything.
    successes: watch::Sender<u64>,
    /// The request size that the backend is believed to take.
    size_limit: AtomicUsize,
}

impl Delivery {
    pub fn new(route: Route, exporter: Arc<dyn Exporter>, config: DeliveryConfig) -> Arc<Self> {
        Arc::new(Self {
            ledger: Ledger::new(&route, exporter.destination()),
            set_aside: SetAside::new(route.set_aside),
            watcher: OnceLock::new(),
            signal: route.signal,
            all_matches: route.all_matches,
            phase: watch::Sender::new(Phase::Running),
            successes: watch::Sender::new(0),
            size_limit: AtomicUsize::new(Self::configured_size(&config)),
            exporter,
            config,
        })
    }

    pub fn set_phase(&self, phase: Phase) {
        self.phase.send_replace(phase);
    }

    pub fn health(&self) -> Health {
        self.count_backlog();
        self.ledger.health()
    }

    fn count_backlog(&self) {
        self.watcher.get().into_iter().for_each(|watcher| self.ledger.update(watcher.backlog()));
    }

    /// Runs until its phase ends it. What is not delivered by then stays in the log.
    pub async fn run(self: Arc<Self>, mut reader: Reader) -> Reader {
        let in_flight =
            if self.exporter.is_sequential() { 1 } else { self.config.sending_queue.num_consumers };
        let slots = Arc::new(Semaphore::new(in_flight.clamp(1, MAX_IN_FLIGHT)));
        let memory = Arc::new(Semaphore::new(HELD_KIB as usize));
        let (mut phase, mut jobs) = (self.phase.subscribe(), JoinSet::new());
        self.watcher.get_or_init(|| reader.watcher());
        let dispatch = async {
            while let Some((job, kib)) = self.next_job(&mut reader, &slots, &mut phase).await {
                let Ok(held) = memory.clone().acquire_many_owned(kib).await else { break };
                jobs.spawn(async move {
                    job.run().await;
                    drop(held);
                });
                while jobs.try_join_next().is_some() {}
            }
            jobs.join_all().await;
        };
        let upkeep = async {
            loop {
                self.count_backlog();
                tokio::time::sleep(TICK).await;
                self.tick(false).await;
            }
        };
        tokio::select! {
            () = dispatch => {}
            () = upkeep => {}
        }
        self.count_backlog();
        self.tick(true).await;
        reader
    }

    async fn tick(&self, is_final: bool) {
        let exporter = self.exporter.clone();
        if exporter.is_sequential() {
            let _ = tokio::task::spawn_blocking(move || exporter.tick(is_final)).await;
        }
    }

    /// Waits for something to send and a free slot. `None` once there will be nothing more.
    async fn next_job(
        self: &Arc<Self>,
        reader: &mut Reader,
        slots: &Arc<Semaphore>,
        phase: &mut watch::Receiver<Phase>,
    ) -> Option<(Job, u32)> {
        let linger = self.config.sending_queue.batch.as_ref().map_or(LINGER, |batch| batch.flush_timeout.0);
        let gather = async {
            reader.readable().await;
            if reader.unread_bytes() < WORTHWHILE_BYTES {
                tokio::time::sleep(linger).await;
            }
        };
        tokio::select! {
            () = gather => {}
            _ = phase.wait_for(|phase| *phase != Phase::Running) => {}
        }
        let slot = slots.clone().acquire_owned().await.ok()?;
        if *phase.borrow() == Phase::Halting || !reader.has_unread() {
            return None;
        }
        let chunk = reader.next(self.size_limit.load(Ordering::Relaxed)).await;
        let kib = chunk.payloads.iter().map(|payload| payload.len() >> 10).sum::<usize>();
        Some((Job::new(self.clone(), chunk, slot), (kib as u32).clamp(LEAST_KIB_HELD, HELD_KIB)))
    }

    fn configured_size(config: &DeliveryConfig) -> usize {
        config.max_request_size.0.min(config.batch_limit(Sizer::Bytes)).clamp(1, 1 << 29) as usize
    }

    /// The limit creeps back up, in case the backend's has been raised.
    fn note_success(&self) {
        let limit = self.size_limit.load(Ordering::Relaxed);
        self.size_limit
            .store((limit + limit / 256 + 1).min(Self::configured_size(&self.config)), Ordering::Relaxed);
        self.successes.send_modify(|count| *count += 1);
    }

    fn is_too_large(&self, part: &part::Part) -> bool {
        part.request.len() > self.size_limit.load(Ordering::Relaxed)
            || part.items > self.config.batch_limit(Sizer::Items)
    }
}
