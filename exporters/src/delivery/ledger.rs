//! Accounts for every span that an exporter is given, and says how it is doing.
//!
//! Received = delivered + queued + waiting + set aside + dropped, and each drop has a reason.

use std::time::{Duration, Instant};

use metrics::{Counter, Gauge, counter, gauge};
use parking_lot::Mutex;
use serde::Serialize;
use spanway_queue::Backlog;

use super::Route;
use crate::{ExportError, PartialSuccess};

#[derive(Clone, Copy)]
pub enum Outcome {
    Delivered,
    SetAside,
    NotMatched,
    Dropped(&'static str),
}

/// One exporter of one pipeline, as the console shows it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Health {
    pub pipeline: String,
    pub exporter: String,
    pub destination: String,
    pub delivered: u64,
    pub queued: u64,
    pub set_aside: u64,
    pub dropped: u64,
    /// How long it has had a backlog with no request getting through.
    pub lag_seconds: f64,
    pub last_error: Option<String>,
    pub is_failing: bool,
}

pub struct Ledger {
    labels: [(&'static str, String); 2],
    items: &'static str,
    sent: Counter,
    send_failed: Counter,
    queued: Gauge,
    lag: Gauge,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    health: Health,
    unread: u64,
    in_flight: u64,
    stalled_since: Option<Instant>,
    has_counted_inherited: bool,
    told_of_unrouted: bool,
}

/// A chunk's items that have no outcome yet.
pub struct Pending<'a> {
    ledger: &'a Ledger,
    items: u64,
    has_settled_any: bool,
}

impl Ledger {
    pub fn new(route: &Route, destination: String) -> Self {
        let (pipeline, exporter, items) =
            (route.pipeline.clone(), route.exporter.clone(), route.signal.items());
        let labels = [("exporter", exporter.clone()), ("pipeline", pipeline.clone())];
        Self {
            sent: counter!(format!("otelcol_exporter_sent_{items}"), &labels),
            send_failed: counter!(format!("otelcol_exporter_send_failed_{items}"), &labels),
            queued: gauge!("otelcol_exporter_queue_size", &labels),
            lag: gauge!("spanway_exporter_lag_seconds", &labels),
            state: State {
                health: Health { pipeline, exporter, destination, ..Health::default() },
                ..State::default()
            }
            .into(),
            labels,
            items,
        }
    }

    pub fn exporter(&self) -> &str {
        &self.labels[0].1
    }

    pub fn health(&self) -> Health {
        self.state.lock().health.clone()
    }

    /// These items have left the log, and are in flight.
    pub fn begin(&self, items: u64) {
        let mut state = self.state.lock();
        state.in_flight += items;
        state.unread = state.unread.saturating_sub(items);
    }

    /// These items will be read from the log again.
    pub fn give_back(&self, items: u64) {
        let mut state = self.state.lock();
        state.in_flight -= items;
        state.unread += items;
    }

    pub fn pending(&self, items: u64) -> Pending<'_> {
        Pending { ledger: self, items, has_settled_any: false }
    }

    pub fn update(&self, backlog: Backlog) {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.has_counted_inherited, true) {
            gauge!("spanway_exporter_inherited", &self.labels).set(backlog.inherited as f64);
        }
        state.unread = backlog.unread;
        self.count(&mut state, backlog.given_up, Outcome::Dropped("queue_full"));
        self.count(&mut state, backlog.damaged, Outcome::Dropped("damaged"));
        self.publish(&mut state);
    }

    pub fn note_error(&self, error: &ExportError) {
        tracing::warn!(
            "exporter {}: {error}; its {} stay queued",
            self.exporter(),
            self.items.replace('_', " ")
        );
        let health = &mut self.state.lock().health;
        (health.last_error, health.is_failing) = (Some(error.to_string()), true);
    }

    pub fn note_success(&self, partial: &PartialSuccess) {
        if partial.rejected > 0 {
            tracing::warn!(
                "exporter {}: the backend took a request but rejected part of it: {}",
                self.exporter(),
                partial.message
            );
        }
        let mut state = self.state.lock();
        state.stalled_since = None;
        if std::mem::take(&mut state.health.is_failing) {
            tracing::info!("exporter {}: delivering again", self.exporter());
        }
    }

    pub fn note_unrouted(&self, items: u64) {
        let pipeline = &self.labels[1].1;
        counter!("spanway_pipeline_unrouted_total", "pipeline" => pipeline.clone()).increment(items);
        if items > 0 && !std::mem::replace(&mut self.state.lock().told_of_unrouted, true) {
            tracing::warn!(
                "some {} in the pipeline {pipeline} match no exporter, and go nowhere",
                self.items
            );
        }
    }

    fn count(&self, state: &mut State, items: u64, outcome: Outcome) {
        if items == 0 {
            return;
        }
        let dropped = |reason: &'static str| {
            let labels: Vec<_> = self.labels.iter().cloned().chain([("reason", reason.to_owned())]).collect();
            counter!("spanway_exporter_dropped_total", &labels).increment(items);
        };
        match outcome {
            Outcome::Delivered => {
                self.sent.increment(items);
                state.health.delivered += items;
            }
            Outcome::NotMatched => dropped("not_matched"),
            Outcome::SetAside => {
                counter!("spanway_exporter_set_aside_total", &self.labels).increment(items);
                self.send_failed.increment(items);
                state.health.set_aside += items;
            }
            Outcome::Dropped(reason) => {
                dropped(reason);
                self.send_failed.increment(items);
                state.health.dropped += items;
                if reason == "retry_deadline" {
                    tracing::warn!(
                        "exporter {}: dropped {items} {}, as retry_on_failure says",
                        self.exporter(),
                        self.items
                    );
                }
            }
        }
    }

    fn publish(&self, state: &mut State) {
        state.health.queued = state.unread + state.in_flight;
        state.stalled_since =
            (state.health.queued > 0).then(|| state.stalled_since.unwrap_or_else(Instant::now));
        state.health.lag_seconds =
            state.stalled_since.map_or(Duration::ZERO, |since| since.elapsed()).as_secs_f64();
        self.queued.set(state.health.queued as f64);
        self.lag.set(state.health.lag_seconds);
    }
}

impl Pending<'_> {
    pub fn has_settled_any(&self) -> bool {
        self.has_settled_any
    }

    pub fn settle(&mut self, items: u64, outcome: Outcome) {
        let (items, mut state) = (items.min(self.items), self.ledger.state.lock());
        self.items -= items;
        self.has_settled_any |= items > 0;
        state.in_flight -= items;
        self.ledger.count(&mut state, items, outcome);
        self.ledger.publish(&mut state);
    }
}
