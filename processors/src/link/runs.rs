//! The runs of frameworks in which a run is an outermost agent span, and ends last.
//!
//! ```text
//! POST /chat
//!  agent            a run: 1000 + 200 tokens, and its total cost adds the run below
//!   call 1000
//!   tool
//!    agent          nested, so part of the outer run
//!     call 200
//!    POST (SERVER)
//!     agent         in another service, so a run of its own
//!      call 50
//! ```

use super::totals::{RunTotals, Status, add_to_caller, take_totals};
use crate::dialect::{Role, Traits};
use crate::facts::{Entry, trace_key};
use crate::traces::{Node, Trace};
use crate::{Correlation, SpanRef, pi};

#[derive(PartialEq)]
enum Nesting {
    Outermost,
    Nested,
    /// An ancestor that has not come may be an agent.
    Unknown,
}

/// Whether an agent span must wait to learn if it is a run, or for calls that may be its own.
pub fn lacks_evidence(correlation: &Correlation, span: SpanRef) -> bool {
    let trace = correlation.trace(span.trace);
    if trace[span.node].facts.role != Role::Agent || trace[span.node].is_run {
        return false;
    }
    let is_unsettled =
        |node: &Node| node.is_pending() && (node.facts.usage.is_some() || node.facts.role == Role::Agent);
    match nesting(trace, span) {
        Nesting::Nested => false,
        Nesting::Unknown => true,
        Nesting::Outermost => {
            trace.descendants(span.node).any(|node| is_unsettled(&trace[node])) || may_own_strays(trace, span)
        }
    }
}

/// Whether the span is known to be a run, even if it still waits for its last call.
#[inline]
pub fn is_run(trace: &Trace, span: SpanRef) -> bool {
    let node = &trace[span.node];
    node.is_run
        || (node.facts.role == Role::Agent && node.is_pending() && nesting(trace, span) == Nesting::Outermost)
}

pub fn end_runs(correlation: &mut Correlation, leaving: &[SpanRef]) {
    let is_run = |span: &SpanRef| {
        let (node, trace) = (&correlation[*span], correlation.trace(span.trace));
        node.facts.role == Role::Agent
            && !node.is_sent()
            && !pi::is_member(correlation, *span)
            && nesting(trace, *span) != Nesting::Nested
    };
    let mut runs: Vec<_> = leaving.iter().copied().filter(is_run).collect();
    // Inner runs first, since each takes the calls that no other has.
    runs.sort_by_key(|&span| {
        (correlation[span].height(), correlation.facts(span).end(), correlation.facts(span).id)
    });
    runs.into_iter().for_each(|span| end_run(correlation, span));
}

fn end_run(correlation: &mut Correlation, span: SpanRef) {
    let trace = correlation.trace(span.trace);
    let members: Vec<_> = [span.node].into_iter().chain(trace.descendants(span.node)).collect();
    // A run with no session of its own has that of its first call.
    let mut labels = trace.labels(trace[span.node].labels).clone();
    let is_work =
        |node: &&Node| node.labels.is_some() && (node.facts.usage.is_some() || node.facts.role == Role::Tool);
    let first = members
        .iter()
        .map(|&node| &trace[node])
        .filter(is_work)
        .min_by_key(|node| (node.facts.usage.is_none(), node.facts.start, node.facts.id));
    if let Some(first) = first {
        let mut names = super::labels_from(trace, span.node);
        names.fill_names_from(trace.labels(first.labels));
        labels.fill_names_from(&names);
    }
    let (totals, total_cost) = take_totals(correlation, span.trace, members);
    let labels = correlation.trace_mut(span.trace).intern(labels);
    let stored = correlation.edit(span);
    (stored.is_run, stored.labels) = (true, labels);

    let (facts, link) = (&stored.facts, stored.facts.link.as_deref());
    let (status, start) = (if facts.has_failed { Status::Error } else { Status::Done }, facts.start);
    let (caller, has_totals) = link.map_or((None, false), |link| (link.caller, link.has_totals));
    caller
        .into_iter()
        .for_each(|caller| add_to_caller(correlation, trace_key(caller.trace), caller.span, total_cost));
    if let Some(verdict) = correlation.verdict(span).filter(|_| !has_totals) {
        verdict.link().totals = Some(RunTotals { totals, total_cost, start, status });
    }
}

fn nesting(trace: &Trace, span: SpanRef) -> Nesting {
    let facts = &trace[span.node].facts;
    let was_run = facts.link.as_ref().is_some_and(|link| link.has_totals);
    if facts.is_root() || facts.entry == Entry::Remote || facts.traits.has(Traits::OWN_RUN) || was_run {
        return Nesting::Outermost;
    }
    let tells = |above: &Node| match above.facts.role {
        _ if above.is_missing() => Some(Nesting::Unknown),
        Role::Agent => Some(Nesting::Nested),
        _ => above.facts.is_root().then_some(Nesting::Outermost),
    };
    trace.ancestors(span.node).find_map(|above| tells(&trace[above])).unwrap_or(Nesting::Outermost)
}

/// Whether a call that began during the agent span is below some span that has not come.
fn may_own_strays(trace: &Trace, span: SpanRef) -> bool {
    trace.has_open_ends() && trace.recent_work().any(|node| trace.may_be_below(node, span.node))
}
