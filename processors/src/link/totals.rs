//! What a run has used. Each call and tool is taken by exactly one run.

use serde::{Deserialize, Serialize};
use spanway_model::{Key, SpanId, SpanMut};

use crate::dialect::Role;
use crate::traces::{NodeId, TraceRef};
use crate::usage::{Amount, Counting, Share};
use crate::{Correlation, SpanRef};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Totals {
    cost: f64,
    input: u64,
    output: u64,
    model_calls: u32,
    unpriced_calls: u32,
    tool_calls: u32,
}

#[derive(Clone, Copy)]
pub struct RunTotals {
    pub totals: Totals,
    /// With the runs below it.
    pub total_cost: f64,
    /// When the run began. The span that carries the totals says when it ended.
    pub start: u64,
    pub status: Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Status {
    Done,
    Unanswered,
    Error,
}

/// Takes what no run has taken of `members`. Also gives the cost with that of the runs among and below them.
pub fn take_totals(
    correlation: &mut Correlation,
    trace: TraceRef,
    members: impl IntoIterator<Item = NodeId>,
) -> (Totals, f64) {
    let (mut totals, mut costs, mut costs_below) = (Totals::default(), Vec::new(), Vec::new());
    let mut copies = Vec::new();
    for span in members.into_iter().map(|node| SpanRef { trace, node }) {
        if correlation.facts(span).role == Role::Tool && !correlation[span].is_in_totals {
            correlation.edit(span).is_in_totals = true;
            totals.tool_calls = totals.tool_calls.saturating_add(1);
        }
        if correlation[span].elsewhere.is_some()
            && let Some(elsewhere) = &mut correlation.edit(span).elsewhere
        {
            let carried = std::mem::take(&mut elsewhere.totals);
            costs_below.push(elsewhere.runs_cost);
            elsewhere.runs_cost += carried.cost;
            costs.push(carried.cost);
            totals.add(carried);
        }
        match correlation.usage(span).map(|usage| (usage.share, usage.counting, usage.amount)) {
            Some((Share::Open, _, amount)) => {
                set_share(correlation, span, Share::Taken, amount);
                costs.extend(totals.add_call(amount));
            }
            Some((Share::Taken, _, amount)) => costs_below.extend(amount.cost),
            Some((Share::None, Counting::CopyOf(id, elsewhere), _)) => copies.push((span, id, elsewhere)),
            _ => {}
        }
    }
    // What is still open now is counted on a span outside the run.
    for (copy, id, elsewhere) in copies {
        let original = correlation.find(elsewhere.unwrap_or(correlation.trace_key(copy)), id);
        let open =
            |span| Some((span, correlation.usage(span).filter(|usage| usage.share == Share::Open)?.amount));
        if let Some((original, amount)) = original.and_then(open) {
            set_share(correlation, original, Share::None, amount);
            set_share(correlation, copy, Share::Taken, amount);
            costs.extend(totals.add_call(amount));
        }
    }
    totals.cost = sum(costs);
    (totals, totals.cost + sum(costs_below))
}

/// Notes the total cost of a run on the span that started it, which may not have come yet.
pub fn add_to_caller(correlation: &mut Correlation, trace: u64, caller: SpanId, total_cost: f64) {
    if total_cost > 0.0 {
        let trace = correlation.open_trace(trace);
        let node = correlation.trace_mut(trace).node_for(caller);
        correlation.edit(SpanRef { trace, node }).elsewhere.get_or_insert_default().runs_cost += total_cost;
    }
}

fn set_share(correlation: &mut Correlation, span: SpanRef, share: Share, amount: Amount) {
    correlation.usage_mut(span).into_iter().for_each(|usage| (usage.share, usage.amount) = (share, amount));
}

/// In ascending order, so that not even the last digit depends on the order of arrival.
fn sum(mut costs: Vec<f64>) -> f64 {
    costs.sort_unstable_by(f64::total_cmp);
    costs.into_iter().fold(0.0, |sum, cost| sum + cost)
}

impl Totals {
    /// Gives the cost, which it leaves to the caller to add.
    fn add_call(&mut self, Amount { input, output, cost }: Amount) -> Option<f64> {
        self.add(Self {
            input,
            output,
            model_calls: 1,
            unpriced_calls: cost.is_none().into(),
            ..Self::default()
        });
        cost
    }

    fn add(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
        self.model_calls = self.model_calls.saturating_add(other.model_calls);
        self.unpriced_calls = self.unpriced_calls.saturating_add(other.unpriced_calls);
        self.tool_calls = self.tool_calls.saturating_add(other.tool_calls);
    }
}

impl RunTotals {
    pub fn write(self, span: &mut SpanMut) {
        let Self { totals, total_cost, start, status } = self;
        let duration_ms = span.view().end().saturating_sub(start) / 1_000_000;
        let mut attributes = span.attributes();
        attributes.set(Key::RunCost, totals.cost);
        attributes.set(Key::RunTotalCost, total_cost);
        attributes.set(Key::RunInputTokens, totals.input);
        attributes.set(Key::RunOutputTokens, totals.output);
        attributes.set(Key::RunModelCalls, u64::from(totals.model_calls));
        attributes.set(Key::RunUnpricedCalls, u64::from(totals.unpriced_calls));
        attributes.set(Key::RunToolCalls, u64::from(totals.tool_calls));
        attributes.set(Key::RunDuration, duration_ms);
        let status = match status {
            Status::Done => "done",
            Status::Unanswered => "unanswered",
            Status::Error => "error",
        };
        attributes.set(Key::RunStatus, status);
    }
}
