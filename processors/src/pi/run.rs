//! A run from its root to its settlement.

use serde::{Deserialize, Serialize};
use spanway_model::{SpanContext, SpanId, TraceId};

use super::read::{Root, SpanFacts};
use super::{claims, run_of};
use crate::facts::trace_key;
use crate::link::{RunTotals, Status, add_to_caller, labels_from, take_totals};
use crate::traces::TraceRef;
use crate::{Correlation, SpanRef};

/// Labels pass down through so many runs in one turn.
const MAX_NESTING: usize = 16;

/// A million of these may be open, so it is kept small.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Run {
    /// Nil until the root has come.
    pub root: SpanId,
    #[serde(with = "postcard::fixint::le")]
    pub start: u64,
    /// Part of the session's hash, or 0.
    #[serde(with = "postcard::fixint::le")]
    pub session: u32,
    pub labels: Option<u32>,
    pub submission: Option<u64>,
    /// It was admitted, and its totals have not been written.
    pub is_open: bool,
    pub caller: Option<Caller>,
    /// The prompt that has been linked to it.
    pub prompt: Option<SpanId>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Caller {
    #[serde(with = "postcard::fixint::le")]
    pub trace: u64,
    pub span: SpanId,
    /// Kept only in `merge` mode, and only if it is another trace than the run's.
    pub trace_id: Option<TraceId>,
    /// The caller and all its ancestors have given their labels.
    has_given_labels: bool,
}

impl Run {
    pub fn has_root(&self) -> bool {
        !self.root.is_nil()
    }

    /// How the run ended, if these are the facts of the phase that settles it.
    pub fn ending(&self, facts: &SpanFacts) -> Option<Status> {
        let SpanFacts::Settles(settled) = facts else { return None };
        settled.iter().find(|(submission, _)| Some(*submission) == self.submission).map(|(_, status)| *status)
    }
}

pub fn open(correlation: &mut Correlation, span: SpanRef, merges: bool) {
    let Some(&SpanFacts::Root(mut root)) = correlation.pi(span) else { return };
    if root.may_link_to_run && steers(correlation, root) {
        root.caller =
            correlation.facts(span).parent.map(|parent| SpanContext { trace: root.trace, span: parent });
    }
    let (node, trace) = (&correlation[span], correlation.trace(span.trace));
    // A root that is delivered again must not open its run a second time.
    if run_of(trace).is_none_or(|run| run.root != node.facts.id) {
        let run = Run {
            root: node.facts.id,
            start: node.facts.start,
            session: root.session.unwrap_or(0) as u32,
            labels: node.labels,
            submission: root.submission,
            is_open: root.submission.is_some() || !node.facts.has_failed,
            ..Run::default()
        };
        let is_admitted = run.is_open;
        correlation.trace_mut(span.trace).head_mut().durable = Some(run);
        correlation.wake_trace(span.trace);
        if let Some(caller) = root.caller.filter(|_| is_admitted && !root.is_inferred) {
            claims::add(correlation, caller, root, correlation.facts(span).start);
        }
    }
    set_caller(correlation, span, root, merges);
}

/// Whether the root's only link leads to a run of its own session.
fn steers(correlation: &mut Correlation, root: Root) -> bool {
    let linked = root.caller.and_then(|link| correlation.memory.find(trace_key(link.trace)));
    let session = linked.and_then(|trace| run_of(correlation.trace(trace))).map(|run| run.session);
    session.is_some() && session == root.session.map(|own| own as u32)
}

/// Makes `root` the span's facts, and its caller the run's.
pub fn set_caller(correlation: &mut Correlation, span: SpanRef, root: Root, merges: bool) {
    correlation.edit(span).facts.link.iter_mut().for_each(|link| link.pi = Some(SpanFacts::Root(root)));
    if let Some(run) = &mut correlation.trace_mut(span.trace).head_mut().durable {
        run.caller = root.caller.map(|SpanContext { trace, span }| {
            let trace_id = (merges && trace != root.trace).then_some(trace);
            Caller { trace: trace_key(trace), span, trace_id, has_given_labels: false }
        });
    }
}

pub fn name_caller(correlation: &mut Correlation, span: SpanRef) {
    let Some(&SpanFacts::Root(Root { caller: Some(caller), is_inferred, .. })) = correlation.pi(span) else {
        return;
    };
    if let Some(link) = correlation.verdict(span).map(|verdict| verdict.link()) {
        (link.caller, link.is_inferred, link.link_to) =
            (Some(caller), is_inferred, is_inferred.then_some(caller));
    }
}

/// The caller of a run, or of the outermost run above it, unless it has given its labels.
pub fn first_caller(correlation: &mut Correlation, trace: TraceRef) -> Option<Caller> {
    callers(correlation, trace).pop().map(|(_, caller)| caller)
}

/// The run and those above it, each with its caller, as far as these have labels left to give.
fn callers(correlation: &mut Correlation, trace: TraceRef) -> Vec<(TraceRef, Caller)> {
    let (mut callers, mut next) = (Vec::new(), Some(trace));
    while let Some(trace) =
        next.filter(|&next| callers.len() < MAX_NESTING && callers.iter().all(|&(own, _)| own != next))
        && let Some(caller) =
            run_of(correlation.trace(trace)).and_then(|run| run.caller).filter(|own| !own.has_given_labels)
    {
        callers.push((trace, caller));
        next = correlation.memory.find(caller.trace);
    }
    callers
}

/// Adds what is known by now of the caller's labels to the run's.
pub fn inherit_from_caller(correlation: &mut Correlation, trace: TraceRef) {
    for (trace, caller) in callers(correlation, trace).into_iter().rev() {
        take_labels(correlation, trace, caller);
    }
}

fn take_labels(correlation: &mut Correlation, trace: TraceRef, caller: Caller) {
    let Some(theirs) = correlation.memory.find(caller.trace) else { return };
    let (is_own_trace, theirs, own) = (theirs == trace, correlation.trace(theirs), correlation.trace(trace));
    let has_all = |run: &Run| run.caller.is_none_or(|caller| caller.has_given_labels);
    let (given, is_complete) = match (theirs.find(caller.span), run_of(theirs).filter(|_| !is_own_trace)) {
        (Some(node), Some(run)) => (labels_from(theirs, node), has_all(run)),
        (Some(node), None) => {
            let is_root = |above| !theirs[above].is_missing() && theirs[above].facts.is_root();
            (labels_from(theirs, node), theirs.upwards(node).any(is_root))
        }
        (None, Some(run)) => (theirs.labels(run.labels).clone(), has_all(run)),
        (None, None) => return,
    };
    let mut labels = own.labels(run_of(own).and_then(|run| run.labels)).clone();
    if labels.fill_from(&given) || is_complete {
        let trace = correlation.trace_mut(trace);
        let labels = trace.intern(labels);
        if let Some(run) = &mut trace.head_mut().durable {
            (run.labels, run.caller) = (labels, Some(Caller { has_given_labels: is_complete, ..caller }));
        }
    }
}

/// Writes the run's totals on `carrier`, unless it has been settled.
pub fn settle(correlation: &mut Correlation, trace: TraceRef, carrier: SpanRef, status: Status) {
    let Some(&Run { start, caller, is_open: true, .. }) = run_of(correlation.trace(trace)) else { return };
    correlation.trace_mut(trace).head_mut().durable.iter_mut().for_each(|run| run.is_open = false);
    let (totals, total_cost) = take_totals(correlation, trace, 0..correlation.trace(trace).len());
    if let Some(caller) = caller {
        claims::expire_soon(correlation, caller);
        if caller.trace != correlation.trace(trace).key {
            add_to_caller(correlation, caller.trace, caller.span, total_cost);
        }
    }
    if let Some(verdict) = correlation.verdict(carrier) {
        verdict.link().totals = Some(RunTotals { totals, total_cost, start, status });
    }
}
