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

use std::collections::BTreeMap;

use super::facts::{Claim, Counting, Usage};
use crate::dialect::Role;
use crate::traces::{NodeId, Trace};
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
    let is_accounted_for = is_reached && repeats_work_below(trace, span.node, own);
    !is_accounted_for && !is_counted_above(trace, span.node) && !adds_up_elsewhere(trace, span.node)
}

/// Whether a span's usage is counted below it, above it, or in a part of its trace that is forgotten.
pub fn is_covered(correlation: &Correlation, span: SpanRef) -> bool {
    let (trace, facts) = (correlation.trace(span.trace), correlation.facts(span));
    let Some(own) = facts.usage.as_deref() else { return false };
    let mut below = usage_outside_tools(trace, span.node);
    let repeats_below = match own.claim {
        Claim::Sum => repeats_work_below(trace, span.node, own.amount.input),
        Claim::Likely => below.next().is_some(),
        Claim::Call => adds_up(own, below.filter(|usage| usage.is_counted())),
    };
    repeats_below
        || is_counted_above(trace, span.node)
        || trace.head().forgotten.as_ref().is_some_and(|forgotten| forgotten.may_cover(facts))
}

/// Frameworks differ on whether a sum includes its subagents. If those too are known only by their
/// sums, it is taken to if they make up half of it or more, which keeps a wrong guess small.
fn repeats_work_below(trace: &Trace, sum: NodeId, input: u64) -> bool {
    let all = || usage_of(trace, trace.descendants(sum));
    let subagents = || {
        all().filter(|usage| usage.is_counted()).map(|usage| usage.amount.input).fold(0, u64::saturating_add)
    };
    all().any(|usage| usage.claim != Claim::Sum || usage.counting == Counting::Repeats)
        || usage_outside_tools(trace, sum).next().is_some()
        || (all().next().is_some() && (input / 2..=input).contains(&subagents()))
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

/// Whether some of the calls that it spans in time add up to it: all of them, any one, or some of
/// those whose ancestors are missing.
fn adds_up_elsewhere(trace: &Trace, sum: NodeId) -> bool {
    let Some(own) = trace[sum].facts.usage.as_deref().filter(|own| own.amount.input > 0) else {
        return false;
    };
    let (own, mut all, mut strays) = (Tokens::of(own), Tokens::default(), BTreeMap::<_, Tokens>::new());
    let mut has_other_agent = false;
    for node in trace.recent_usage().filter(|&node| trace[sum].facts.is_spanning(&trace[node].facts)) {
        let counts = |usage: &&Usage| {
            usage.may_be_call() && matches!(usage.counting, Counting::Counted | Counting::Undecided)
        };
        let Some(call) = trace[node].facts.usage.as_deref().filter(counts).map(Tokens::of) else { continue };
        if call == own {
            return true;
        }
        all = all.plus(call);
        let agent = trace.ancestors(node).find(|&above| trace[above].facts.role == Role::Agent);
        has_other_agent |= agent.is_some_and(|agent| trace.upwards(sum).all(|above| above != agent));
        if trace.top(node) != trace.top(sum) {
            strays.entry(trace.top(node)).and_modify(|group| *group = group.plus(call)).or_insert(call);
        }
    }
    // Agents that are given one prompt have equal inputs, so there the outputs must agree too.
    let agrees = |calls: Tokens| {
        calls.input == own.input && (!has_other_agent || calls.output.abs_diff(own.output) <= own.output / 10)
    };
    let groups: Vec<_> = strays.into_values().collect();
    agrees(all)
        || agrees(groups.iter().copied().fold(Tokens::default(), Tokens::plus))
        || groups.contains(&own)
        || own.is_sum_of_some(&groups)
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Tokens {
    input: u64,
    output: u64,
}

impl Tokens {
    /// The subsets of more would be slow to try, and one might add up by chance.
    const MAX_PARTS: usize = 12;

    fn of(usage: &Usage) -> Self {
        Self { input: usage.amount.input, output: usage.amount.output }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            output: self.output.saturating_add(other.output),
        }
    }

    fn is_sum_of_some(self, parts: &[Self]) -> bool {
        let mut sums = vec![Self::default()];
        for &part in parts.iter().filter(|_| parts.len() <= Self::MAX_PARTS) {
            let more: Vec<_> =
                sums.iter().map(|sum| sum.plus(part)).filter(|sum| sum.input <= self.input).collect();
            sums.extend(more);
        }
        sums.contains(&self)
    }
}

fn adds_up<'a>(sum: &Usage, calls: impl Iterator<Item = &'a Usage>) -> bool {
    sum.amount.input > 0
        && calls.map(|call| call.amount.input).fold(0, u64::saturating_add) == sum.amount.input
}

/// The usage below a span. What a tool does is not part of the work that asked for it.
fn usage_outside_tools(trace: &Trace, top: NodeId) -> impl Iterator<Item = &Usage> {
    usage_of(trace, trace.below(top, |node| node.facts.role != Role::Tool))
}

fn usage_of(trace: &Trace, nodes: impl Iterator<Item = NodeId>) -> impl Iterator<Item = &Usage> {
    let is_something =
        |usage: &&Usage| usage.amount.is_something() || matches!(usage.counting, Counting::CopyOf(..));
    nodes.filter_map(|node| trace[node].facts.usage.as_deref()).filter(is_something)
}
