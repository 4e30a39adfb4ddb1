//! What a GenAI span takes from its ancestors, and how long it waits for them.

use std::time::Duration;

use crate::dialect::Role;
use crate::labels::Labels;
use crate::traces::{NodeId, Trace};
use crate::{Correlation, SpanRef, Wait, pi};

/// A span waits until its chain of parents has arrived, unbroken, up to a root.
pub fn hold(correlation: &Correlation, span: SpanRef, hold: Duration, wait: Duration) -> Option<Wait> {
    let (trace, facts) = (correlation.trace(span.trace), correlation.facts(span));
    if hold.is_zero() {
        return None;
    } else if facts.parent.is_none() {
        let may_be_copy =
            facts.role == Role::Call || facts.usage.as_ref().is_some_and(|usage| usage.may_be_call());
        return may_be_copy.then(|| correlation.wait(span, wait.min(hold)));
    }
    let (mut longest, mut highest) = (correlation.wait(span, hold), &trace[span.node]);
    for node in trace.upwards(span.node).map(|node| &trace[node]) {
        if node.is_missing() {
            // What is above a remote parent or a consumer may never be sent here.
            let given_up = highest.arrived.map(|arrived| arrived.saturating_add(wait.as_millis() as u64));
            longest.until = given_up.map_or(longest.until, |time| time.min(longest.until));
            return Some(longest);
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
    let own_run =
        || trace.upwards(span.node).find(|&node| trace[node].is_run).map(|node| trace[node].facts.id);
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
