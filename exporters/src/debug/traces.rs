//! Gathers spans by trace, and decides when each trace is ready to print.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use lru::LruCache;
use spanway_model::{Batch, Key, SpanId, TraceId};

use super::line::{Line, printable};
use super::{Verbosity, tree};

const MAX_SPANS: usize = 20_000;
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// An ended trace waits this long for stragglers, and one that has not ended for any more spans.
const SETTLING: Duration = Duration::from_millis(500);
const SILENCE: Duration = Duration::from_secs(60);

pub struct Traces {
    verbosity: Verbosity,
    open: LruCache<TraceId, Trace>,
    spans: usize,
    /// A run's status may come on a span of its caller's trace, and the caller's name with it.
    statuses: LruCache<SpanId, String>,
    root_names: LruCache<SpanId, String>,
}

struct Trace {
    lines: Vec<Line>,
    has_ended: bool,
    touched: Instant,
}

impl Traces {
    pub fn new(verbosity: Verbosity) -> Self {
        let (statuses, root_names) = (LruCache::new(REMEMBERED), LruCache::new(REMEMBERED));
        Self { verbosity, open: LruCache::unbounded(), spans: 0, statuses, root_names }
    }

    pub fn add(&mut self, batch: &Batch, now: Instant) {
        for span in batch.spans() {
            let (line, is_submit) = (Line::of(span, self.verbosity), span.admits_run());
            if let Some((run, status)) = span.run_id().zip(span.text(Key::RunStatus)) {
                self.statuses.put(run, printable(status));
            }
            if line.parent.is_none() {
                self.root_names.put(line.id, line.label.clone());
            }
            let new = || Trace { lines: Vec::new(), has_ended: false, touched: now };
            let trace = self.open.get_or_insert_mut(span.context().trace, new);
            // A root that admits a run ends first, and the run ends when it is settled.
            let settles = span.settlements().next().is_some() && !is_submit;
            let ends_run = line.run.is_some() && span.attributes().has(Key::RunStatus);
            trace.has_ended |=
                settles || ends_run || (line.parent.is_none() && (!is_submit || span.failed()));
            trace.touched = now;
            trace.lines.push(line);
            self.spans += 1;
        }
    }

    /// The traces that have gone quiet by `now`, or all of them, as text.
    pub fn take_ready(&mut self, now: Option<Instant>) -> String {
        let is_ready = |trace: &Trace| {
            now.is_none_or(|now| now - trace.touched >= if trace.has_ended { SETTLING } else { SILENCE })
        };
        let ready = self.open.iter().filter(|(_, trace)| is_ready(trace));
        let mut ready: Vec<_> =
            ready.map(|(id, trace)| (trace.lines.iter().map(|line| line.start).min(), *id)).collect();
        ready.sort();
        ready.into_iter().map(|(_, id)| self.print(id)).collect()
    }

    /// The traces that must go for memory to stay bounded, as text.
    pub fn take_overflow(&mut self) -> String {
        let mut text = String::new();
        while let Some((&oldest, _)) = self.open.peek_lru().filter(|_| self.spans > MAX_SPANS) {
            text += &self.print(oldest);
        }
        text
    }

    fn print(&mut self, id: TraceId) -> String {
        let lines = self.open.pop(&id).map(|trace| trace.lines).unwrap_or_default();
        self.spans -= lines.len();
        let known = tree::Known { statuses: &self.statuses, root_names: &self.root_names };
        tree::print(id, lines, self.verbosity, &known)
    }
}
