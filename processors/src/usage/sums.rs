//! Decides whether the usage of an agent, a step or a wrapper repeats that of model calls.
//!
//! ```text
//! agent 3000        agent 3000     call 1000      agent 50000    call 10
//!  call 1000         (no calls)    call 2000       (no calls)
//!  call 2000
//! repeats the       repeats calls that it         is the only record of
//! calls below it    spans, and that add up        its work, and counts
//! ```
//!
//! Once a sum has been counted, calls that turn up below it add nothing.

use super::facts::{Claim, Counting, Usage};
use crate::dialect::Role;
use crate::traces::{Node, NodeId, Trace};
use crate::{Correlation, SpanRef};

pub fn decide(correlation: &mut Correlation, span: SpanRef) {
    let trace = correlation.trace(span.trace);
    if is_covered(correlation, span) || adds_up_elsewhere(trace, span.node) {
        correlation.set_counting(span, Counting::Repeats);
    } else {
        correlation.set_counting(span, Counting::Counted);
        correlation.trace_mut(span.trace).head_mut().is_pinned = true;
    }
}

/// Whether more calls must come before a sum is accounted for.
pub fn lacks_calls(correlation: &Correlation, span: SpanRef) -> bool {
    let trace = correlation.trace(span.trace);
    let own = trace[span.node].facts.usage.as_ref().map_or(0, |usage| usage.amount.input);
    let mut below = usage_of(trace, trace.descendants(span.node)).map(|usage| usage.amount.input);
    let is_reached = below
        .try_fold(0, |sum: u64, input| Some(sum.saturating_add(input)).filter(|sum| *sum < own))
        .is_none();
    !is_reached && !is_counted_above(trace, span.node) && !adds_up_elsewhere(trace, span.node)
}

/// Whether a span's usage is counted below it, above it, or in a part of its trace that is forgotten.
pub fn is_covered(correlation: &Correlation, span: SpanRef) -> bool {
    let (trace, facts) = (correlation.trace(span.trace), correlation.facts(span));
    let Some(own) = facts.usage.as_deref() else { return false };
    // What a tool does is not part of the model call that asked for it.
    let enters = |node: &Node| own.claim == Claim::Sum || node.facts.role != Role::Tool;
    let mut below = usage_of(trace, trace.below(span.node, enters));
    let repeats_below = match own.claim {
        Claim::Sum | Claim::Likely => below.next().is_some(),
        Claim::Call => adds_up(own, below.filter(|usage| usage.is_counted())),
    };
    repeats_below
        || is_counted_above(trace, span.node)
        || trace.head().forgotten.as_ref().is_some_and(|forgotten| forgotten.may_cover(facts))
}

fn is_counted_above(trace: &Trace, node: NodeId) -> bool {
    let (own, mut is_in_tool) =
        (trace[node].facts.usage.as_ref().map_or(0, |usage| usage.amount.input), false);
    trace.ancestors(node).map(|above| &trace[above].facts).any(|above| {
        let covers = |usage: &Usage| match usage.claim {
            Claim::Sum => true,
            Claim::Likely => !is_in_tool && usage.amount.input >= own,
            Claim::Call => false,
        };
        let is_covered = above
            .usage
            .as_deref()
            .is_some_and(|usage| usage.is_counted() && usage.amount.is_something() && covers(usage));
        is_in_tool |= above.role == Role::Tool;
        is_covered
    })
}

/// All the calls that it spans in time, or those of them whose ancestors are missing, or any one.
fn adds_up_elsewhere(trace: &Trace, sum: NodeId) -> bool {
    let Some(own) = trace[sum].facts.usage.as_deref() else { return false };
    let is_call = |node: &NodeId| {
        let counts = |usage: &Usage| {
            usage.may_be_call() && matches!(usage.counting, Counting::Counted | Counting::Undecided)
        };
        trace[*node].facts.usage.as_deref().is_some_and(counts)
            && trace[sum].facts.is_spanning(&trace[*node].facts)
    };
    let top = |node| trace.upwards(node).last();
    let calls = trace.recent_usage().filter(is_call);
    adds_up(own, usage_of(trace, calls.clone()))
        || adds_up(own, usage_of(trace, calls.clone().filter(|&call| top(call) != top(sum))))
        || usage_of(trace, calls)
            .any(|call| (call.amount.input, call.amount.output) == (own.amount.input, own.amount.output))
}

fn adds_up<'a>(sum: &Usage, calls: impl Iterator<Item = &'a Usage>) -> bool {
    sum.amount.input > 0
        && calls.map(|call| call.amount.input).fold(0, u64::saturating_add) == sum.amount.input
}

fn usage_of(trace: &Trace, nodes: impl Iterator<Item = NodeId>) -> impl Iterator<Item = &Usage> {
    let is_something =
        |usage: &&Usage| usage.amount.is_something() || matches!(usage.counting, Counting::CopyOf(..));
    nodes.filter_map(|node| trace[node].facts.usage.as_deref()).filter(is_something)
}
