//! What a run has used so far.

use serde::{Deserialize, Serialize};
use spanway_model::{Key, Span, SpanMut, Value};

use crate::dialect::{Role, Traits};
use crate::memory::{Memory, Seconds};
use crate::work::{Facts, MemoryKey};

/// How long a span that comes again is known not to add to its run.
const COUNTED_LIFETIME: Seconds = 3600;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Totals {
    cost: f64,
    input: u64,
    output: u64,
    model_calls: u32,
    unpriced_calls: u32,
    tool_calls: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Done,
    Unanswered,
    Error,
}

impl Totals {
    /// What one span adds to its run. A span that is offered again adds nothing.
    #[inline]
    pub fn of(span: Span, facts: &Facts, counted: &mut Memory<()>) -> Option<Self> {
        let (role, is_durable) = (facts.identity.role, facts.identity.has(Traits::DURABLE));
        let usage = match &facts.usage {
            // Whether a sum counts is not known while it waits.
            Some(usage) => usage.counted().filter(|_| facts.wait.is_none()),
            None if role == Role::Call => as_written(span),
            None => None,
        };
        // A Pi tool can take several phases, of which the first is `call`.
        let is_tool = role == Role::Tool && (!is_durable || span.text(Key::PiPhase) == Some("call"));
        if (usage.is_none() && !is_tool) || counted.get(span.context().key()).is_some() {
            return None;
        }
        counted.insert(span.context().key(), COUNTED_LIFETIME, ());
        let (input, output, cost) = usage.unwrap_or_default();
        Some(Self {
            cost: cost.unwrap_or(0.0),
            input,
            output,
            model_calls: usage.is_some().into(),
            unpriced_calls: (usage.is_some() && cost.is_none()).into(),
            tool_calls: is_tool.into(),
        })
    }

    pub fn add(&mut self, other: Self) {
        self.cost += other.cost;
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
        self.model_calls = self.model_calls.saturating_add(other.model_calls);
        self.unpriced_calls = self.unpriced_calls.saturating_add(other.unpriced_calls);
        self.tool_calls = self.tool_calls.saturating_add(other.tool_calls);
    }

    /// `start` is when the run began; the span's own end is when it ended.
    pub fn write(self, span: &mut SpanMut, start: u64, status: Status) {
        let duration_ms = span.view().end().saturating_sub(start) / 1_000_000;
        let mut attributes = span.attributes();
        attributes.set(Key::RunCost, self.cost);
        attributes.set(Key::RunInputTokens, self.input);
        attributes.set(Key::RunOutputTokens, self.output);
        attributes.set(Key::RunModelCalls, u64::from(self.model_calls));
        attributes.set(Key::RunUnpricedCalls, u64::from(self.unpriced_calls));
        attributes.set(Key::RunToolCalls, u64::from(self.tool_calls));
        attributes.set(Key::RunDuration, duration_ms);
        let status = match status {
            Status::Done => "done",
            Status::Unanswered => "unanswered",
            Status::Error => "error",
        };
        attributes.set(Key::RunStatus, status);
    }
}

/// A call's usage in a pipeline without `usage`, where only the standard keys are read.
fn as_written(span: Span) -> Option<(u64, u64, Option<f64>)> {
    let count = |key| span.get(key).and_then(Value::as_count).unwrap_or(0);
    let (input, output) = (count(Key::InputTokens), count(Key::OutputTokens));
    let cost = span.get(Key::Cost).and_then(Value::as_number).filter(|cost| *cost > 0.0);
    (input + output > 0).then_some((input, output, cost))
}
