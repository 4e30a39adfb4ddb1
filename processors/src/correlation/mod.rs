//! The stage under the pipeline's lock: which spans wait, and the verdicts of those that do not.
//!
//! With `hold` on, a call `c` arrives before its agent `a` and their root `r`:
//!
//! ```text
//! request   asked     waits       leaves
//! c         c         c           -
//! a         a, c      a, c        -          a's arrival wakes the spans below it
//! r         r, a, c   -           r, a, c    and they are decided together
//! ```
//!
//! A span is asked again only when something near it changes, so waiting costs no time.

mod conclude;

use std::ops::Index;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use spanway_model::SpanId;

use crate::dialect::Role;
use crate::facts::Entry;
use crate::state::format_1;
use crate::traces::{Node, Stored, Trace, TraceMemory, TraceRef, Waiting};
use crate::{Chain, Facts, Millis, SpanRef, State, Tables, Verdict};

/// Released at once, so that the lock is never held for long.
const SPANS_IN_ONE_TURN: u32 = 4096;

/// Where a waiting span is parked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub group: u64,
    pub position: u32,
}

/// A span lacks something.
#[derive(Clone, Copy)]
pub struct Wait {
    /// When it gives up.
    pub until: Millis,
    /// What, besides spans above and below it, can end the wait. See [`Correlation::wake`].
    pub awaits: Option<u64>,
}

/// Which waiting spans to look at, besides those that a request wakes.
#[derive(Clone, Copy, PartialEq)]
pub enum Due {
    None,
    /// Some of those whose time is up.
    ByClock,
    /// About this many of those that are due soonest. They may not wait any longer.
    Forced(u32),
}

#[derive(Default)]
pub struct Decisions {
    /// One for each span of the request. `None` if it waits.
    pub verdicts: Vec<Option<Verdict>>,
    pub released: Vec<(Place, Verdict)>,
}

/// What processors see and change under the lock.
pub struct Correlation<'a> {
    pub tables: &'a mut Tables,
    pub now: Millis,
    pub(crate) memory: &'a mut TraceMemory,
    queue: Vec<SpanRef>,
    verdicts: Vec<Option<Verdict>>,
    leaving: Vec<SpanRef>,
    /// The first so many traces may not wait.
    forced: TraceRef,
}

impl Index<SpanRef> for Correlation<'_> {
    type Output = Node;

    #[inline]
    fn index(&self, span: SpanRef) -> &Node {
        &self.trace(span.trace)[span.node]
    }
}

impl Correlation<'_> {
    #[inline]
    pub fn facts(&self, span: SpanRef) -> &Facts {
        &self[span].facts
    }

    /// The same for every span of a trace, and for no other.
    pub fn trace_key(&self, span: SpanRef) -> u64 {
        self.trace(span.trace).key
    }

    /// Those that have arrived, nearest first, up to the first gap.
    pub fn ancestors(&self, span: SpanRef) -> impl Iterator<Item = SpanRef> {
        let all = self.trace(span.trace).ancestors(span.node).map(move |node| span.with(node));
        all.filter(|&above| !self[above].is_missing())
    }

    /// `None` unless the span is leaving.
    #[inline]
    pub fn verdict(&mut self, span: SpanRef) -> Option<&mut Verdict> {
        let at = self[span].turn.verdict?;
        self.verdicts.get_mut(at as usize)?.as_mut()
    }

    /// A wait that ends `patience` after the span arrived.
    pub fn wait(&self, span: SpanRef, patience: Duration) -> Wait {
        let since = self[span].waiting.as_ref().map_or(self.now, |waiting| waiting.since);
        Wait { until: since.saturating_add(patience.as_millis() as u64), awaits: None }
    }

    /// Asks again the spans that await `key`.
    pub fn wake(&mut self, key: u64) {
        for (trace, id) in self.memory.awaiting(key).collect::<Vec<_>>() {
            self.find(trace, id).into_iter().for_each(|span| self.ask(span));
        }
    }

    pub(crate) fn find(&mut self, trace: u64, span: SpanId) -> Option<SpanRef> {
        let trace = self.memory.find(trace)?;
        Some(SpanRef { trace, node: self.trace(trace).find(span)? })
    }

    pub(crate) fn wake_trace(&mut self, trace: TraceRef) {
        if self.trace(trace).waiting > 0 {
            (0..self.trace(trace).len()).for_each(|node| self.ask(SpanRef { trace, node }));
        }
    }

    #[inline]
    pub(crate) fn trace(&self, trace: TraceRef) -> &Trace {
        &self.memory.unpacked[trace as usize]
    }

    #[inline]
    pub(crate) fn trace_mut(&mut self, trace: TraceRef) -> &mut Trace {
        &mut self.memory.unpacked[trace as usize]
    }

    pub(crate) fn open_trace(&mut self, key: u64) -> TraceRef {
        self.memory.open(key, self.tables)
    }

    #[inline]
    pub(crate) fn edit(&mut self, span: SpanRef) -> &mut Stored {
        self.trace_mut(span.trace).edit(span.node)
    }

    #[inline]
    fn ask(&mut self, span: SpanRef) {
        if self[span].is_pending() && !self[span].turn.is_queued {
            self.trace_mut(span.trace).turn(span.node).is_queued = true;
            self.queue.push(span);
        }
    }

    fn ask_ancestors(&mut self, span: SpanRef) {
        let mut node = span.node;
        while let Some(above) = self.trace(span.trace).parent(node) {
            self.ask(span.with(above));
            node = above;
        }
    }

    /// Gives the span's node, and whether it is new.
    fn arrive(&mut self, trace: TraceRef, facts: Facts) -> (SpanRef, bool) {
        let span = SpanRef { trace, node: self.trace_mut(trace).node_for(facts.id) };
        let is_new = self[span].is_missing();
        if is_new {
            let arrived = matches!(facts.entry, Entry::Remote | Entry::Consumer).then_some(self.now);
            self.trace_mut(trace).arrive(span.node, facts);
            self.edit(span).arrived = arrived;
        } else {
            self.edit(span).facts.restore_details(facts);
        }
        self.trace_mut(trace).turn(span.node).is_fresh = true;
        if self.trace(trace).waiting > 0 && is_new {
            let below: Vec<_> = self.trace(trace).descendants(span.node).collect();
            below.into_iter().for_each(|node| self.ask(span.with(node)));
            self.ask_ancestors(span);
        }
        self.ask(span);
        (span, is_new)
    }

    fn ask_due(&mut self, due: Due) {
        let (until, mut spans) = match due {
            Due::None => return,
            Due::ByClock => (self.now, SPANS_IN_ONE_TURN),
            Due::Forced(spans) => (Millis::MAX, spans.min(SPANS_IN_ONE_TURN)),
        };
        let timers = self.memory.by_deadline().take_while(|&(deadline, _)| deadline <= until);
        for (_, key) in timers.take(spans as usize).collect::<Vec<_>>() {
            let trace = self.open_trace(key);
            let waits = (0..self.trace(trace).len())
                .filter_map(|node| Some((node, self.trace(trace)[node].waiting.as_ref()?.until)));
            let (over, later): (Vec<_>, Vec<_>) = waits.partition(|&(_, own)| own <= until);
            self.trace_mut(trace).head_mut().deadline = later.into_iter().map(|(_, own)| own).min();
            self.forced = if due == Due::ByClock { 0 } else { trace + 1 };
            spans = spans.saturating_sub(over.len() as u32);
            over.into_iter().for_each(|(node, _)| self.ask(SpanRef { trace, node }));
            if spans == 0 {
                break;
            }
        }
    }

    /// Goes on until a round of verdicts wakes no more spans.
    fn decide(&mut self, chain: &Chain) {
        while !self.queue.is_empty() {
            let (decided, mut next) = (self.leaving.len(), 0);
            while let Some(&span) = self.queue.get(next) {
                next += 1;
                self.trace_mut(span.trace).turn(span.node).is_queued = false;
                match self.longest_wait(chain, span) {
                    Some(wait) => self.hold(span, wait),
                    None => self.let_leave(span),
                }
            }
            self.queue.clear();
            let leaving = std::mem::take(&mut self.leaving);
            chain.processors.iter().for_each(|processor| processor.correlate(self, &leaving[decided..]));
            self.leaving = leaving;
        }
    }

    #[inline]
    fn longest_wait(&mut self, chain: &Chain, span: SpanRef) -> Option<Wait> {
        if span.trace < self.forced {
            return None;
        }
        let now = self.now;
        let waits = chain.processors.iter().filter_map(|processor| processor.wait(self, span));
        waits.filter(|wait| wait.until > now).reduce(Wait::or_longer)
    }

    fn hold(&mut self, span: SpanRef, Wait { until, awaits }: Wait) {
        let (now, old) =
            (self.now, self[span].waiting.as_ref().map(|waiting| (waiting.until, waiting.awaits)));
        let trace = self.trace_mut(span.trace);
        if trace.head().deadline.is_none_or(|deadline| deadline > until) {
            trace.head_mut().deadline = Some(until);
        }
        if old != Some((until, awaits)) {
            trace.waiting += u32::from(old.is_none());
            let waiting = trace
                .edit(span.node)
                .waiting
                .get_or_insert_with(|| Waiting { since: now, ..Waiting::default() }.into());
            (waiting.until, waiting.awaits) = (until, awaits);
            self.memory.set_awaiting(span, old.and_then(|(_, awaits)| awaits), awaits);
        }
    }

    #[inline]
    fn let_leave(&mut self, span: SpanRef) {
        let verdict = Verdict { is_repeat: self[span].is_sent(), ..Verdict::of(self.facts(span)) };
        self.trace_mut(span.trace).turn(span.node).verdict = Some(self.verdicts.len() as u32);
        self.verdicts.push(Some(verdict));
        self.leaving.push(span);
        // An agent may have been waiting for just this.
        let Facts { usage, role, .. } = self.facts(span);
        if (usage.is_some() || *role == Role::Agent) && self.trace(span.trace).waiting > 0 {
            self.ask_ancestors(span);
        }
    }
}

impl Wait {
    pub fn or_longer(self, other: Self) -> Self {
        Self { until: self.until.max(other.until), awaits: self.awaits.or(other.awaits) }
    }
}

impl Chain {
    /// Enters a request's spans in `state`, and decides about them and about those that they wake.
    /// `park` gives the place of a span that waits, by its index.
    pub fn correlate(
        &self,
        state: &mut State,
        facts: Vec<Facts>,
        due: Due,
        park: &mut dyn FnMut(usize) -> Place,
    ) -> Decisions {
        if !self.declarations.remembers_traces && due == Due::None {
            return Decisions {
                verdicts: facts.iter().map(|facts| Some(Verdict::of(facts))).collect(),
                released: Vec::new(),
            };
        }
        let State { traces: memory, tables, now } = state;
        memory.begin(facts.iter().map(|facts| facts.trace));
        let (count, has_format_1) = (facts.len(), format_1::has_spans(tables));
        let (queue, verdicts, leaving) =
            (Vec::with_capacity(count), Vec::with_capacity(count), Vec::with_capacity(count));
        let mut correlation = Correlation { tables, now: *now, memory, queue, verdicts, leaving, forced: 0 };
        correlation.ask_due(due);
        let (mut fresh, mut new, mut last) = (Vec::with_capacity(count), Vec::with_capacity(count), None);
        for facts in facts {
            let trace = last
                .filter(|&(key, _)| key == facts.trace)
                .map_or_else(|| correlation.open_trace(facts.trace), |own| own.1);
            last = Some((facts.trace, trace));
            let (span, is_new) = correlation.arrive(trace, facts);
            fresh.push(span);
            new.extend(is_new.then_some(span));
        }
        if has_format_1 {
            new.iter().for_each(|&span| format_1::recall(&mut correlation, span));
        }
        self.processors.iter().for_each(|processor| processor.observe(&mut correlation, &new));
        correlation.decide(self);
        let decisions = correlation.conclude(&fresh, park);
        state.traces.pack_touched();
        decisions
    }
}

impl State {
    /// Whether some waiting span's time may be up.
    pub fn has_due(&self) -> bool {
        self.traces.by_deadline().next().is_some_and(|(deadline, _)| deadline <= self.now)
    }

    pub fn has_waiting(&self) -> bool {
        self.traces.by_deadline().next().is_some()
    }
}
