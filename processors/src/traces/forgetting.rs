//! Keeps the traces within their budget, without ever letting a cost count twice.
//!
//! Finished traces are forgotten first, and then open ones, oldest first. A trace with a missing
//! ancestor may still get the span that sums its calls, so it leaves a summary of them. When the
//! summaries are forgotten too, each leaves only a time, in a slot that it shares with other
//! traces. A sum that began before that time is not counted, which can lose a cost and cannot
//! double one.

use serde::{Deserialize, Serialize};

use super::pack::Packed;
use super::{FINISHED, MAX_MEMORY, OPEN, SUMMARY, Trace, TraceMemory, UNROOTED, bytes_of};
use crate::state::{EXPIRED_EACH_TICK, report_forgotten};
use crate::{Facts, Table, Tables, Tier};

/// By the low bits of a trace's key, when the latest forgotten call ended.
const HORIZONS: Table<u64> = Table::new("traces.horizons", 1, "");
const HORIZON_SLOTS: u64 = 1 << 16;
/// The part of the budget that finished traces may take, and summaries too.
const SHARE: usize = 8;
const REMEMBERED_CALLS: usize = 16;

/// What was counted in a trace before it was forgotten.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Forgotten {
    /// When the last of it ended.
    until: u64,
    had_sum: bool,
    /// The input tokens of the latest calls. Empty if `until` comes from a shared slot.
    inputs: Vec<u64>,
}

impl Forgotten {
    /// Some calls were counted that ended by then.
    pub fn before(until: u64) -> Self {
        Self { until, ..Self::default() }
    }

    pub fn is_exact(&self) -> bool {
        !self.inputs.is_empty()
    }

    /// Whether a span's usage may have been counted already.
    pub fn may_cover(&self, facts: &Facts) -> bool {
        let Some(usage) = facts.usage.as_ref().filter(|_| facts.start < self.until) else { return false };
        let is_covered = usage.may_be_sum() || self.had_sum || self.inputs.contains(&usage.amount.input);
        !usage.may_be_call() || (self.is_exact() && is_covered)
    }

    fn of(trace: &Trace) -> Option<Self> {
        let mut summary = trace.head.forgotten.clone().filter(Self::is_exact).unwrap_or_default();
        for facts in trace.nodes.iter().map(|node| &node.facts) {
            if let Some(usage) = facts.usage.as_ref().filter(|usage| usage.is_counted()) {
                summary.until = summary.until.max(facts.end());
                summary.had_sum |= usage.may_be_sum();
                summary.inputs.push(usage.amount.input);
            }
        }
        summary.inputs.drain(..summary.inputs.len().saturating_sub(REMEMBERED_CALLS));
        summary.is_exact().then_some(summary)
    }
}

/// Tells a trace that is new to the memory whether it may have been there before.
pub fn recall(trace: &mut Trace, tables: &mut Tables) {
    if trace.nodes.is_empty() && trace.head.forgotten.is_none() {
        let horizon = tables.get(&HORIZONS).and_then(|horizons| horizons.get(trace.key % HORIZON_SLOTS));
        if let Some(&until) = horizon {
            trace.head_mut().forgotten = Some(Forgotten::before(until));
        }
    }
}

impl TraceMemory {
    pub fn add_tables(tables: &mut Tables) {
        tables.add(&HORIZONS, usize::MAX);
    }

    pub fn expire(&mut self, tables: &mut Tables) {
        for _ in 0..EXPIRED_EACH_TICK {
            let Some((key, rank, packed)) = self.packed.pop_expired() else { break };
            self.discharge(key, rank, &packed);
            if rank == UNROOTED.rank {
                self.leave_summary(key, &packed);
            } else if rank != FINISHED.rank {
                raise_horizon(key, &packed, tables);
            }
            if rank == OPEN.rank {
                report_forgotten("open_traces", "the lifetime of 7 days", 1);
            }
        }
    }

    /// `indexes` is what other tables take of the budget.
    pub fn is_over_budget(&self, indexes: usize) -> bool {
        let timers = self.timers.len() * 32 + self.awaiting.len() * 48;
        self.bytes.iter().sum::<usize>() + self.peers.bytes() + timers + indexes > self.limits.max_memory
    }

    pub fn enforce_limits(&mut self, indexes: usize, tables: &mut Tables) {
        let (share, mut forgotten) = (self.limits.max_memory / SHARE, [0; 5]);
        let limit = if self.packed.len() > self.limits.max_traces { "link.max_runs" } else { MAX_MEMORY };
        loop {
            let is_over = self.is_over_budget(indexes) || self.packed.len() > self.limits.max_traces;
            let is_over_share = |rank: u8| self.bytes[usize::from(rank)] > share;
            let order = [
                (FINISHED.rank, is_over || is_over_share(FINISHED.rank)),
                (UNROOTED.rank, is_over || is_over_share(UNROOTED.rank)),
                (SUMMARY.rank, is_over_share(SUMMARY.rank) || self.packed.len() > self.limits.max_traces),
                (OPEN.rank, is_over),
                (SUMMARY.rank, is_over),
            ];
            let oldest = |(rank, _): (u8, bool)| Some((rank, self.packed.oldest(rank)?.0));
            let Some((rank, key)) = order.into_iter().filter(|(_, must)| *must).find_map(oldest) else {
                break;
            };
            self.forget(key, rank, tables);
            forgotten[usize::from(rank)] += 1;
        }
        let count = |tier: Tier| forgotten[usize::from(tier.rank)];
        report_forgotten("finished_traces", limit, count(FINISHED) + count(UNROOTED));
        report_forgotten("open_traces", limit, count(OPEN));
        report_forgotten("summaries_of_traces", limit, count(SUMMARY));
    }

    fn forget(&mut self, key: u64, rank: u8, tables: &mut Tables) {
        let Some(packed) = self.packed.remove(key) else { return };
        self.discharge(key, rank, &packed);
        if rank == SUMMARY.rank {
            raise_horizon(key, &packed, tables);
        } else if rank != FINISHED.rank {
            self.leave_summary(key, &packed);
        }
    }

    fn leave_summary(&mut self, key: u64, packed: &Packed) {
        if let Some(summary) = summarise(packed) {
            let at = self.unpack(key) as usize;
            self.unpacked[at].head_mut().forgotten = Some(summary);
            self.pack(at, SUMMARY);
            self.touched.clear();
            self.unpacked[at].reset(0);
        }
    }

    fn discharge(&mut self, key: u64, rank: u8, packed: &Packed) {
        self.bytes[usize::from(rank)] -= bytes_of(packed);
        self.cache.take(key);
    }
}

fn summarise(packed: &Packed) -> Option<Forgotten> {
    let mut trace = Trace::default();
    trace.unpack(packed.bytes());
    Forgotten::of(&trace)
}

fn raise_horizon(key: u64, packed: &Packed, tables: &mut Tables) {
    if let Some((summary, horizons)) = summarise(packed).zip(tables.get(&HORIZONS)) {
        let until = horizons.get(key % HORIZON_SLOTS).map_or(summary.until, |own| summary.until.max(*own));
        horizons.put(key % HORIZON_SLOTS, OPEN, until);
    }
}
