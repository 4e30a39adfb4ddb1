//! Decides which spans count: not a second instrumentation's copy, and not a parent's sum.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use spanway_model::{Span, SpanId};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::calls::{Call, Calls, Seen};
use super::{Claim, Counter, Usage, Verdict};
use crate::dialect::{Role, Traits};
use crate::memory::{Memory, Seconds};
use crate::work::{Awaited, Facts, MemoryKey};
use crate::{State, Work};

/// An agent's span can end long after its last call.
const PARENT_LIFETIME: Seconds = 3600;
const CAPACITY: usize = 100_000;

pub struct Tables {
    pub calls: Calls,
    /// By span that has not arrived yet: the usage counted below it.
    pub covered: Memory<Covered>,
    pub traces_with_calls: Memory<()>,
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            calls: Calls::default(),
            covered: Memory::new(CAPACITY),
            traces_with_calls: Memory::new(CAPACITY),
        }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Covered {
    calls: u32,
    input: u64,
    output: u64,
    /// The latest of the calls, and its response id.
    last: SpanId,
    response: u64,
}

impl Covered {
    fn add(&mut self, other: Self) {
        if other.calls > 0 {
            let (input, output) =
                (self.input.saturating_add(other.input), self.output.saturating_add(other.output));
            *self = Self { calls: self.calls.saturating_add(other.calls), input, output, ..other };
        }
    }
}

impl Counter {
    pub fn derive(&self, work: &mut Work, state: &mut State) {
        if work.facts.iter().any(|facts| facts.usage.is_some()) || !state.usage.covered.is_empty() {
            let repeated = self.match_peers(work, state);
            self.match_ancestors(work, state, &repeated);
        }
    }

    /// Compares each call with those already counted. Gives, for each span, whether it came before.
    fn match_peers(&self, Work { batch, facts, forest, .. }: &mut Work, state: &mut State) -> Vec<bool> {
        let tables = &mut state.usage;
        let mut order: Vec<_> = (0..facts.len()).filter(|&index| facts[index].has_nonzero_usage()).collect();
        // A span with a parent keeps the cost in its run, and the provider's SDK counts best.
        order.sort_by_key(|&index| {
            let claim = facts[index].usage.as_ref().map(|usage| usage.claim);
            (batch.span(index).parent().is_none(), claim, !facts[index].identity.has(Traits::PROVIDER_SDK))
        });
        let (mut repeated, mut counted_here) = (vec![false; facts.len()], HashMap::default());
        for index in order {
            let (span, identity) = (batch.span(index), facts[index].identity);
            let Some(mut usage) = facts[index].usage.take() else { continue };
            let (key, trace) = (span.context().key(), span.context().trace.key());
            if let Some(seen) = tables.calls.seen.get(key) {
                repeated[index] = true;
                usage.verdict = match *seen {
                    Seen::Counted(_) => Verdict::Counted,
                    Seen::CopyOf(counted) => Verdict::CopyOf(counted),
                    Seen::Aggregate => Verdict::Aggregate,
                };
            } else if usage.claim != Claim::Sum {
                let call = usage.call(span);
                let outer = span.parent().filter(|_| forest.parents[index].is_none()).map(MemoryKey::key);
                let wraps_it = |key: &u64| {
                    let outer =
                        tables.calls.counted(*key).filter(|outer| !outer.has_other_response(call.response));
                    outer.is_some_and(|outer| {
                        outer.print == call.print || (outer.may_be_sum && outer.input >= call.input)
                    })
                };
                let original = outer.filter(wraps_it).or_else(|| tables.calls.original_of(&call));
                match original.and_then(|key| Some((key, tables.calls.counted(key)?.span))) {
                    Some((original, counted)) => {
                        usage.verdict = Verdict::CopyOf(counted);
                        tables.calls.absorb(original, &call);
                        tables.calls.record(key, Seen::CopyOf(counted));
                        if let Some(counted) =
                            counted_here.get(&original).and_then(|&at: &usize| facts[at].usage.as_mut())
                        {
                            self.take_from_copy(
                                counted,
                                &usage,
                                identity.has(Traits::PROVIDER_SDK),
                                span.start(),
                            );
                        }
                    }
                    None => {
                        tables.calls.record(key, Seen::Counted(call));
                        counted_here.insert(key, index);
                    }
                }
                if !identity.has(Traits::DURABLE) {
                    tables.traces_with_calls.renew(trace, PARENT_LIFETIME);
                    state.woken.push(Awaited::Call.of(trace));
                }
            }
            facts[index].usage = Some(usage);
        }
        repeated
    }

    fn take_from_copy(&self, counted: &mut Usage, copy: &Usage, is_provider_sdk: bool, time: u64) {
        let (best, other) =
            if is_provider_sdk { (copy.counts, counted.counts) } else { (counted.counts, copy.counts) };
        let merged = (best.completed_by(other), counted.reported.or(copy.reported));
        let lacks_listing = counted.cost.is_none() && copy.cost.is_some();
        if lacks_listing {
            counted.tariff = copy.tariff.clone();
        }
        if lacks_listing || merged != (counted.counts, counted.reported) {
            (counted.counts, counted.reported) = merged;
            counted.tier = counted.tier.take().or_else(|| copy.tier.clone());
            self.price(counted, time);
        }
    }

    /// Carries the counted usage up the tree, and takes away that of each span that repeats it.
    fn match_ancestors(
        &self,
        Work { batch, facts, forest, .. }: &mut Work,
        state: &mut State,
        repeated: &[bool],
    ) {
        let tables = &mut state.usage;
        let mut below = vec![Covered::default(); facts.len()];
        for index in forest.bottom_up.iter().map(|&index| index as usize) {
            let (span, facts, mut covered) = (batch.span(index), &mut facts[index], below[index]);
            if !tables.covered.is_empty() {
                covered.add(tables.covered.take(span.context().key()).unwrap_or_default());
            }
            if facts.has_nonzero_usage() && !repeated[index] {
                let is_resumed = !facts.waited.is_zero();
                let own = self.judge(span, facts, covered, tables);
                // A sum that waited told its ancestors when it first came.
                covered.add(own.filter(|_| !is_resumed).unwrap_or_default());
            }
            // What a tool does is not part of the model call that asked for it.
            if covered.calls == 0 || facts.identity.role == Role::Tool {
                continue;
            }
            match (forest.parents[index], span.parent()) {
                (Some(parent), _) => below[parent as usize].add(covered),
                (None, Some(parent)) if !facts.identity.has(Traits::DURABLE) => {
                    tables.covered.renew(parent.key(), PARENT_LIFETIME).add(covered);
                }
                _ => {}
            }
        }
    }

    /// Gives the span's own usage, unless it turns out to repeat what is `covered` or shown elsewhere.
    fn judge(&self, span: Span, facts: &mut Facts, covered: Covered, tables: &mut Tables) -> Option<Covered> {
        let (key, trace) = (span.context().key(), span.context().trace.key());
        let usage = facts.usage.as_mut().filter(|usage| usage.verdict == Verdict::Counted)?;
        let (input, output) = usage.counts.pair();
        let response = usage.response.unwrap_or(0);
        let is_equal = covered.calls > 0 && (covered.input, covered.output) == (input, output);
        let is_other_call = response != 0 && covered.response != 0 && response != covered.response;
        let (verdict, seen) = match usage.claim {
            Claim::Call | Claim::Likely if covered.calls == 1 && is_other_call => (Verdict::Counted, None),
            Claim::Call if is_equal && covered.calls == 1 => {
                (Verdict::CopyOf(covered.last), Some(Seen::CopyOf(covered.last)))
            }
            Claim::Call if !is_equal => (Verdict::Counted, None),
            _ if covered.calls > 0 => (Verdict::Aggregate, Some(Seen::Aggregate)),
            Claim::Sum if tables.traces_with_calls.get(trace).is_some() => {
                (Verdict::Aggregate, Some(Seen::Aggregate))
            }
            _ => (Verdict::Counted, None),
        };
        usage.verdict = verdict;
        if let Some(seen) = seen {
            tables.calls.record(key, seen);
            return None;
        }
        if usage.claim == Claim::Sum {
            self.price(usage, span.start());
            let call = usage.call(span);
            if !facts.wait_for(Awaited::Call.of(trace), self.wait) {
                tables.calls.record(key, Seen::Counted(call));
            }
        }
        Some(Covered { calls: 1, input, output, last: span.context().span, response })
    }
}

impl Facts {
    /// Failed calls all report zeros, which says nothing of whether they are the same call.
    fn has_nonzero_usage(&self) -> bool {
        self.usage
            .as_ref()
            .is_some_and(|usage| usage.counts.pair() != (0, 0) || usage.reported.is_some() || usage.is_priced)
    }
}

impl Usage {
    fn call(&self, span: Span) -> Call {
        let (input, output) = self.counts.pair();
        // Spans with a cost and no counts have nothing to compare.
        let counts = if input + output == 0 {
            u128::from(span.context().key())
        } else {
            u128::from(input) << 64 | u128::from(output)
        };
        Call {
            span: span.context().span,
            trace: span.context().trace.key() as u32,
            input: input.try_into().unwrap_or(u32::MAX),
            print: xxh3_64_with_seed(&counts.to_le_bytes(), self.resource),
            response: self.response.unwrap_or(0),
            start: span.start(),
            end: span.end(),
            scopes: [self.scope, 0, 0, 0],
            may_be_sum: self.claim != Claim::Call,
        }
    }
}
