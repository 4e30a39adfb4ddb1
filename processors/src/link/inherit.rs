//! What a GenAI span takes from its ancestors, and how long it waits for them.

use std::time::Duration;

use spanway_model::SpanId;

use super::runs;
use crate::dialect::Role;
use crate::facts::span_key;
use crate::labels::Labels;
use crate::traces::{NodeId, Trace};
use crate::{Correlation, Millis, SpanRef, Wait, pi};

/// A span waits until its chain of parents has arrived, unbroken, up to a root.
pub fn hold(correlation: &Correlation, span: SpanRef, hold: Duration, wait: Duration) -> Option<Wait> {
    let facts = correlation.facts(span);
    if hold.is_zero() {
        return None;
    } else if facts.parent.is_none() {
        let may_be_copy =
            facts.role == Role::Call || facts.usage.as_ref().is_some_and(|usage| usage.may_be_call());
        return may_be_copy.then(|| correlation.wait(span, wait.min(hold)));
    }
    let gap = first_gap(correlation.trace(span.trace), span.node, wait)?;
    Some(Wait { until: correlation.wait(span, hold).until.min(gap.given_up), awaits: None })
}

/// A span of a Pi run that lacks one of `keys` waits in the same way for its caller's ancestors.
pub fn hold_for_caller(
    correlation: &mut Correlation,
    span: SpanRef,
    keys: &[String],
    hold: Duration,
    wait: Duration,
) -> Option<Wait> {
    if keys.is_empty() || hold.is_zero() {
        return None;
    }
    pi::inherit_from_caller(correlation, span.trace);
    let labels = labels_from(correlation.trace(span.trace), span.node);
    if keys
        .iter()
        .all(|key| labels.iter().any(|label| label.key().map_or_else(|own| own, |own| own.name()) == key))
    {
        return None;
    }
    let caller = pi::first_caller(correlation, span.trace)?;
    let gap = match correlation.find(caller.trace, caller.span) {
        Some(found) => first_gap(correlation.trace(found.trace), found.node, wait)?,
        None => Gap { missing: caller.span, given_up: Millis::MAX },
    };
    let until = correlation.wait(span, hold).until.min(gap.given_up);
    Some(Wait { until, awaits: Some(span_key(caller.trace, gap.missing)) })
}

/// Wakes the spans that [`hold_for_caller`] has made wait for these.
pub fn wake_runs_below(correlation: &mut Correlation, arrived: &[SpanRef]) {
    for &span in arrived {
        correlation.wake(span_key(correlation.trace_key(span), correlation.facts(span).id));
    }
}

/// Where a chain of parents breaks off.
struct Gap {
    missing: SpanId,
    given_up: Millis,
}

fn first_gap(trace: &Trace, node: NodeId, wait: Duration) -> Option<Gap> {
    let mut highest = &trace[node];
    for node in trace.upwards(node).map(|node| &trace[node]) {
        if node.is_missing() {
            // What is above a remote parent or a consumer may never be sent here.
            let given_up = highest.arrived.map(|arrived| arrived.saturating_add(wait.as_millis() as u64));
            return Some(Gap { missing: node.facts.id, given_up: given_up.unwrap_or(Millis::MAX) });
        } else if node.facts.is_root() {
            break;
        }
        highest = node;
    }
    None
}

#[inline]
pub fn inherit(correlation: &mut Correlation, span: SpanRef) {
    let trace = correlation.trace(span.trace);
    let durable = pi::run_of(trace);
    if durable.is_none() && !trace[span.node].facts.is_genai() {
        return;
    }
    let own_run = || {
        trace
            .upwards(span.node)
            .find(|&node| runs::is_run(trace, span.with(node)))
            .map(|node| trace[node].facts.id)
    };
    let (run, labels) = (durable.map(|run| run.root).or_else(own_run), labels_from(trace, span.node));
    // A prompt stands in its caller's trace, and belongs to the run that it starts.
    let run = run.filter(|_| trace[span.node].facts.role != Role::Prompt);
    if let Some(verdict) = correlation.verdict(span) {
        verdict.run = verdict.run.or(run);
        verdict.labels.fill_from(&labels);
    }
}

/// The labels of a span, then those of each ancestor, and then those of its Pi run.
pub fn labels_from(trace: &Trace, node: NodeId) -> Labels {
    let places = trace
        .upwards(node)
        .map(|node| trace[node].labels)
        .chain([pi::run_of(trace).and_then(|run| run.labels)]);
    let (mut labels, mut last) = (Labels::NONE, None);
    for place in places.filter(Option::is_some) {
        if std::mem::replace(&mut last, place) != place {
            labels.fill_from(trace.labels(place));
        }
    }
    labels
}
