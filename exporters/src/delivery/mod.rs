//! Moves one pipeline's log to one exporter.

mod config;
mod dispatch;
mod evidence;
mod job;
mod ledger;
pub(crate) mod part;
mod request;
mod retry;
mod set_aside;
mod slots;

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use spanway_model::{ContentPolicy, Signal};
use spanway_queue::{Reader, Watcher};
use spanway_settings::ResourceMatch;
use tokio::sync::watch;

use self::config::Sizer;
pub use self::config::{DeliveryConfig, OnFull};
use self::dispatch::Dispatcher;
use self::evidence::Evidence;
pub use self::ledger::Health;
use self::ledger::Ledger;
use self::retry::{Backoff, Turns};
use self::set_aside::SetAside;
use self::slots::Slots;
use crate::{Exporter, PartialSuccess};

const SMALLEST_SIZE_LIMIT: usize = 16 << 10;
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
    /// With none, the log's requests are sent as they are.
    pub policy: Option<Arc<dyn ContentPolicy>>,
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
    policy: Option<Arc<dyn ContentPolicy>>,
    slots: Slots,
    evidence: Evidence,
    /// For the jobs that can get nothing through.
    turns: Turns,
    /// The request size that the backend is believed to take.
    size_limit: AtomicUsize,
}

impl Delivery {
    pub fn new(route: Route, exporter: Arc<dyn Exporter>, config: DeliveryConfig) -> Arc<Self> {
        let phase = watch::Sender::new(Phase::Running);
        Arc::new(Self {
            ledger: Ledger::new(&route, exporter.destination()),
            set_aside: SetAside::new(route.set_aside),
            watcher: OnceLock::new(),
            signal: route.signal,
            all_matches: route.all_matches,
            policy: route.policy,
            slots: Slots::new(if exporter.is_sequential() {
                Some(1)
            } else {
                config.sending_queue.num_consumers
            }),
            evidence: Evidence::default(),
            turns: Turns::new(Backoff::new(&config.retry_on_failure, &phase)),
            phase,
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
        self.watcher.get_or_init(|| reader.watcher());
        let upkeep = async {
            loop {
                self.count_backlog();
                tokio::time::sleep(TICK).await;
                self.tick(false).await;
            }
        };
        tokio::select! {
            () = Dispatcher::new(&self, &mut reader).run() => {}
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

    fn is_halting(&self) -> bool {
        *self.phase.borrow() == Phase::Halting
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(&self.config.retry_on_failure, &self.phase)
    }

    fn configured_size(config: &DeliveryConfig) -> usize {
        config.max_request_size.0.min(config.batch_limit(Sizer::Bytes)).clamp(1, 1 << 29) as usize
    }

    /// The limit creeps back up, in case the backend's has been raised.
    fn note_success(&self, partial: &PartialSuccess) {
        let limit = self.size_limit.load(Ordering::Relaxed);
        self.size_limit
            .store((limit + limit / 256 + 1).min(Self::configured_size(&self.config)), Ordering::Relaxed);
        self.ledger.note_success(partial);
        self.evidence.note_success();
    }

    fn note_too_large(&self, bytes: usize) {
        self.size_limit.fetch_min((bytes / 2).max(SMALLEST_SIZE_LIMIT), Ordering::Relaxed);
    }
}
