//! The tap on the span path. It keeps references and counts, and leaves all parsing to the page's queries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use spanway_engine::Observer;
use spanway_model::Span;
use spanway_processors::Removed;

use crate::AdminConfig;
use crate::recent::Recent;
use crate::series::Series;

/// Tallying removed keys is slow, so beyond this many spans a second it is sampled.
const TALLIED_PER_SECOND: usize = 5000;
/// What a request costs beside its spans, counted in spans.
const REQUEST_COST: usize = 10;

pub struct Seen {
    pub recent: Recent,
    pub series: Mutex<Series>,
    pub removed: Mutex<Sampled>,
}

pub struct Sampled {
    pub removed: Removed,
    pub is_estimate: bool,
    second: Instant,
    tallied: usize,
    skipped: u64,
}

impl Seen {
    pub fn new(config: &AdminConfig) -> anyhow::Result<Self> {
        let removed = Sampled {
            removed: Removed::default(),
            is_estimate: false,
            second: Instant::now(),
            tallied: 0,
            skipped: 0,
        };
        Ok(Self { recent: Recent::new()?, series: Series::new(config).into(), removed: removed.into() })
    }
}

pub struct Watch {
    pub seen: Arc<Seen>,
    pub keeps_content: bool,
}

impl Observer for Watch {
    fn wants_removed(&self, spans: usize) -> bool {
        let mut sampled = self.seen.removed.lock();
        if sampled.second.elapsed() >= Duration::from_secs(1) {
            (sampled.second, sampled.tallied) = (Instant::now(), 0);
        }
        let is_wanted = sampled.tallied < TALLIED_PER_SECOND;
        if is_wanted {
            sampled.tallied += spans + REQUEST_COST
        } else {
            sampled.skipped += 1
        }
        is_wanted
    }

    fn removed(&self, removed: Removed) {
        let mut sampled = self.seen.removed.lock();
        let skipped = std::mem::take(&mut sampled.skipped);
        sampled.is_estimate |= skipped > 0;
        sampled.removed.merge(removed, skipped + 1);
    }

    fn left(&self, request: &Bytes, calls: &mut dyn Iterator<Item = Span>) {
        let mut calls = calls.peekable();
        let has_calls = calls.peek().is_some();
        if has_calls {
            self.seen.series.lock().add(calls);
        }
        self.seen.recent.add(request, has_calls, self.keeps_content);
    }
}
