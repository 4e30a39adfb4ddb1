//! Reads the tables of queue format 1.
//!
//! An entry there is a table's number (1 byte), a key (8), an expiry (4) and a value in postcard.
//! What it kept by trace becomes part of that trace. What it kept by a hash of a span's ids cannot
//! be placed until that span, or a child of it, arrives. Until then it stays in a table of its own.

use std::num::NonZeroU64;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use spanway_model::{SpanId, TraceId};

use super::ttl_map::{Seconds, Stored};
use super::{State, Table, Tables};
use crate::dialect::Role;
use crate::facts::{joined_key, span_key, trace_key};
use crate::labels::Labels;
use crate::link::Totals;
use crate::traces::{Elsewhere, Forgotten, Presence};
use crate::usage::{Amount, Claim, Counting, Share, Usage};
use crate::{Correlation, Facts, SpanRef, dedupe, pi};

const SPANS: Table<OldSpan> = Table::new("format_1.spans", 1, "");
/// By input tokens and part of the response id's hash, or by input tokens and the time.
const CALLS: Table<Option<OldCall>> = Table::new("format_1.calls", 1, "");
/// How long it remembered that a trace had calls.
const CALLS_LIFETIME: Seconds = 3600;
const SECOND: u64 = 1_000_000_000;

#[derive(Clone, Default, Serialize, Deserialize)]
struct OldSpan {
    seen: Option<Seen>,
    covered: Option<Covered>,
    is_in_totals: bool,
    node: Option<OldNode>,
    below: Option<Below>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Seen {
    Counted(OldCall),
    CopyOf(SpanId),
    Aggregate,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct OldCall {
    span: SpanId,
    trace: [u8; 4],
    input: u32,
    fingerprint: [u8; 8],
    response: u64,
    #[serde(with = "postcard::fixint::le")]
    start: u64,
    #[serde(with = "postcard::fixint::le")]
    end: u64,
    scopes: [u32; 4],
    may_be_sum: bool,
}

/// The usage that was counted below a span.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Covered {
    calls: u32,
    input: u64,
    output: u64,
    last: SpanId,
    response: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct OldNode {
    /// The next ancestor that is an agent, or that had not come.
    above: Option<SpanId>,
    is_agent: bool,
    has_totals: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Below {
    totals: Totals,
    names: String,
    waiting_agents: Vec<SpanId>,
}

#[derive(Deserialize)]
struct OldRun {
    root: SpanId,
    start: u64,
    names: String,
    /// The submission's id plus one, and the totals so far.
    open: Option<(NonZeroU64, Totals)>,
}

pub fn add_tables(tables: &mut Tables) {
    tables.add(&SPANS, usize::MAX);
    tables.add(&CALLS, usize::MAX);
}

pub fn has_spans(tables: &mut Tables) -> bool {
    tables.get(&SPANS).is_some_and(|spans| !spans.is_empty())
}

pub fn restore(state: &mut State, mut bytes: &[u8]) -> Option<()> {
    while let Some((&table, rest)) = bytes.split_first() {
        let (key, rest) = rest.split_first_chunk()?;
        let (expires, rest) = rest.split_first_chunk()?;
        let (key, expires) = (u64::from_le_bytes(*key), Seconds::from_le_bytes(*expires));
        let mut entry = OldEntry { state, key, expires, bytes: rest };
        entry.restore(table)?;
        bytes = entry.bytes;
    }
    Some(())
}

struct OldEntry<'a, 'b> {
    state: &'a mut State,
    key: u64,
    /// 0 if the entry was taken out.
    expires: Seconds,
    bytes: &'b [u8],
}

impl OldEntry<'_, '_> {
    fn restore(&mut self, table: u8) -> Option<()> {
        let (key, expires) = (self.key, self.expires);
        match table {
            0 => self.copy_to(&dedupe::REQUESTS),
            1 => {
                let seen = self.value()?;
                if let (Seen::Counted(call), Some(calls)) = (seen, self.state.tables.get(&CALLS)) {
                    let keys = call_keys(
                        call.input.into(),
                        (call.response != 0).then_some(call.response as u32),
                        call.end,
                    );
                    keys.take(2).for_each(|key| *calls.restored(key, 0, expires) = Some(call));
                }
                self.span()?.seen = Some(seen);
                Some(())
            }
            2 => self.live_value().and_then(|covered| self.span().map(|span| span.covered = covered)),
            3 => {
                let last_call = u64::from(expires.saturating_sub(CALLS_LIFETIME) + 1) * SECOND;
                self.state.traces.restore_with(key, expires, |trace| {
                    trace.head_mut().forgotten = Some(Forgotten::before(last_call))
                });
                Some(())
            }
            4 => self.value().map(|run| self.restore_run(run)),
            5 => self.copy_to(&pi::CLAIMS),
            6 => self.copy_to(&pi::UNLINKED),
            7 => self.span().map(|span| span.is_in_totals = true),
            8 => self.live_value().and_then(|node| self.span().map(|span| span.node = node)),
            9 => self.live_value().and_then(|below| self.span().map(|span| span.below = below)),
            10 => self.value().map(|home: TraceId| {
                let home = if trace_key(home) == key { pi::Home::Stays } else { pi::Home::Moves(home) };
                self.state.traces.restore_with(key, expires, |trace| trace.head_mut().home = Some(home));
            }),
            _ => None,
        }
    }

    fn value<V: DeserializeOwned>(&mut self) -> Option<V> {
        let value;
        (value, self.bytes) = postcard::take_from_bytes(self.bytes).ok()?;
        Some(value)
    }

    fn live_value<V: DeserializeOwned>(&mut self) -> Option<Option<V>> {
        self.value().map(|value| (self.expires > 0).then_some(value))
    }

    fn copy_to<V: Stored + DeserializeOwned>(&mut self, table: &Table<V>) -> Option<()> {
        let value = self.value()?;
        if let Some(table) = self.state.tables.get(table) {
            *table.restored(self.key, 0, self.expires) = value;
        }
        Some(())
    }

    fn span(&mut self) -> Option<&mut OldSpan> {
        let spans = self.state.tables.get(&SPANS)?;
        let expires = self.expires.max(spans.expiry(self.key).unwrap_or(0));
        Some(spans.restored(self.key, 0, expires))
    }

    fn restore_run(&mut self, OldRun { root, start, names, open }: OldRun) {
        self.state.traces.restore_with(self.key, self.expires, |trace| {
            let session = pi::session_hash(split(&names).0).unwrap_or(0) as u32;
            let labels = trace.intern(labels(&names));
            let submission =
                open.map(|(id, _)| id).filter(|id| *id != NonZeroU64::MAX).map(|id| id.get() - 1);
            let run = pi::Run {
                root,
                start,
                session,
                labels,
                submission,
                is_open: open.is_some(),
                ..pi::Run::default()
            };
            trace.head_mut().durable = Some(run);
            let (holder, totals) =
                (trace.node_for(SpanId::default()), open.map(|(_, totals)| totals).unwrap_or_default());
            trace.edit(holder).elsewhere = Some(Elsewhere { runs_cost: 0.0, totals }.into());
        });
    }
}

fn split(names: &str) -> (&str, &str) {
    names.split_once('\0').unwrap_or((names, ""))
}

fn labels(names: &str) -> Labels {
    let (session, user) = split(names);
    Labels::of_names(session, user)
}

/// The key by response id if there is one, and then those of the second of `end` and its neighbours.
fn call_keys(input: u64, response: Option<u32>, end: u64) -> impl Iterator<Item = u64> {
    let seconds = [0, 1, u64::MAX].map(|step| joined_key(input, (end / SECOND).wrapping_add(step)));
    response.map(|response| joined_key(!input, response.into())).into_iter().chain(seconds)
}

/// Gives a span that has just arrived what format 1 knew of it and of its ancestors.
pub fn recall(correlation: &mut Correlation, span: SpanRef) {
    let old = take(correlation, span).unwrap_or_default();
    let counting = earlier_counting(correlation, span, &old);
    if let Some(usage) = correlation.usage_mut(span) {
        counting.into_iter().for_each(|counting| usage.set_counting(counting));
        usage.share = if old.is_in_totals { Share::None } else { usage.share };
    }
    correlation.edit(span).is_in_totals = old.is_in_totals;
    keep_what_was_below(correlation, span, old.below);

    let (mut lower, mut skips_to) = (span, old.node.map(|node| node.above));
    while let Some(parent) = correlation.trace(span.trace).parent(lower.node).map(|node| span.with(node)) {
        if !correlation[parent].is_missing() {
            break;
        }
        let id = correlation.facts(parent).id;
        let Some((facts, is_run)) = sent_facts(correlation, parent).or_else(|| {
            // An ordinary span that was passed over on the way to the next that mattered.
            skips_to
                .filter(|above| *above != Some(id))
                .map(|above| (Facts { id, parent: above, ..Facts::default() }, false))
        }) else {
            break;
        };
        correlation.trace_mut(span.trace).arrive(parent.node, facts);
        let stored = correlation.edit(parent);
        (stored.presence, stored.is_run, stored.is_in_totals) = (Presence::Sent, is_run, true);
        (lower, skips_to) = (parent, None);
    }
}

fn key(correlation: &Correlation, span: SpanRef) -> u64 {
    span_key(correlation.trace_key(span), correlation.facts(span).id)
}

fn take(correlation: &mut Correlation, span: SpanRef) -> Option<OldSpan> {
    let key = key(correlation, span);
    // The entry stays, empty, so that the table is in use for as long as any call is remembered.
    let spans = correlation.tables.get(&SPANS)?;
    let old = spans.get(key)?.clone();
    spans.put(key, crate::Tier { rank: 1, lifetime: CALLS_LIFETIME }, OldSpan::default());
    Some(old)
}

fn keep_what_was_below(correlation: &mut Correlation, span: SpanRef, below: Option<Below>) {
    let Some(Below { totals, names, .. }) = below else { return };
    let (place, trace) = (correlation[span].labels, correlation.trace_mut(span.trace));
    let mut own = trace.labels(place).clone();
    own.fill_from(&labels(&names));
    let place = trace.intern(own);
    let stored = correlation.edit(span);
    (stored.elsewhere.get_or_insert_default().totals, stored.labels) = (totals, place);
}

fn earlier_counting(correlation: &mut Correlation, span: SpanRef, old: &OldSpan) -> Option<Counting> {
    let (facts, usage) = (correlation.facts(span), correlation.usage(span)?);
    let (start, end, input, claim, call) =
        (facts.start, facts.end(), usage.amount.input, usage.claim, usage.call);
    match (old.seen, old.covered) {
        (Some(Seen::Counted(_)), _) => return Some(Counting::Counted),
        (Some(Seen::CopyOf(counted)), _) => return Some(Counting::CopyOf(counted, None)),
        (None, Some(below)) if below.calls == 1 && below.input == input && claim != Claim::Sum => {
            return Some(Counting::CopyOf(below.last, None));
        }
        (None, Some(below)) if below.input != input && claim == Claim::Call => {}
        (Some(Seen::Aggregate), _) | (None, Some(_)) => return Some(Counting::Repeats),
        (None, None) => {}
    }
    let calls = correlation.tables.get(&CALLS).filter(|_| claim != Claim::Sum)?;
    let is_same = |old: &OldCall| match call.response.filter(|_| old.response != 0) {
        Some(response) => response == old.response as u32,
        None => old.start <= end && start <= old.end && !old.scopes.contains(&call.scope),
    };
    let (key, original) = call_keys(input, call.response, end)
        .find_map(|key| Some((key, (*calls.get(key)?).filter(is_same)?)))?;
    calls.remove(key);
    Some(Counting::CopyOf(original.span, None))
}

/// The facts of an ancestor that was sent before the upgrade, and whether it is a run.
fn sent_facts(correlation: &mut Correlation, span: SpanRef) -> Option<(Facts, bool)> {
    let (key, id) = (key(correlation, span), correlation.facts(span).id);
    let old = correlation.tables.get(&SPANS)?.get(key)?;
    let mut facts = Facts { id, parent: old.node.and_then(|node| node.above), ..Facts::default() };
    if let Some(Seen::Counted(call)) = old.seen {
        let usage =
            Usage::decided(Counting::Counted, Amount { input: call.input.into(), ..Amount::default() });
        let claim = if call.may_be_sum { Claim::Likely } else { Claim::Call };
        facts.usage = Some(Usage { claim, share: Share::None, ..usage }.into());
        (facts.start, facts.duration) = (call.start, call.end.saturating_sub(call.start));
    }
    match old.node {
        // It was waiting, and arrives again itself.
        Some(OldNode { is_agent: true, has_totals: false, .. }) if old.below.is_some() => return None,
        Some(OldNode { is_agent: true, .. }) => facts.role = Role::Agent,
        None if facts.usage.is_none() => return None,
        _ => {}
    }
    Some((facts, old.node.is_some_and(|node| node.has_totals)))
}
