//! Finds the run of an `invoke_agent pi`: one whose caller is that span's parent.
//!
//! A caller's first runs stand under consecutive keys. If it starts more, they stand under keys
//! that also have their session and the second in which they began, so that a search stays short.

use spanway_model::{SpanContext, TraceId};

use super::read::{Prompt, Root, SpanFacts};
use super::run::Caller;
use super::{infer, run_of};
use crate::facts::{context_key, joined_key, span_key, trace_key};
use crate::traces::{MAX_MEMORY, OPEN, TraceRef};
use crate::{Correlation, SpanRef, Table, Tier, TtlMap};

pub const CLAIMS: Table<TraceId> = Table::new("link.callers", 1, MAX_MEMORY);
const SETTLED: Tier = Tier { rank: 0, lifetime: 300 };
const FIRST_RUNS: usize = 32;
const SECOND: u64 = 1_000_000_000;
/// A prompt and its run begin together. One that is further off may belong to another prompt.
const NEAR_SECONDS: u64 = 2;

pub fn add(correlation: &mut Correlation, caller: SpanContext, root: Root, start: u64) {
    let key = context_key(caller);
    if let Some(claims) = correlation.tables.get(&CLAIMS) {
        let mut keys =
            keys_from(key).take(FIRST_RUNS).chain(keys_from(later_key(key, root.session, start / SECOND)));
        let free = keys.find(|&key| claims.get(key).is_none_or(|own| *own == root.trace));
        free.into_iter().for_each(|key| claims.put(key, OPEN, root.trace));
    }
    correlation.wake(key);
}

/// A caller's only claim can expire with its run. One of several must stay, or it would hide the rest.
pub fn expire_soon(correlation: &mut Correlation, caller: Caller) {
    let (Some(claims), key) = (correlation.tables.get(&CLAIMS), span_key(caller.trace, caller.span)) else {
        return;
    };
    if let (Some(&only), None) = (claims.get(key), claims.get(key.wrapping_add(1))) {
        claims.put(key, SETTLED, only);
    }
}

/// What a prompt must wait for, unless its run is certain.
pub fn awaited_by(correlation: &mut Correlation, span: SpanRef) -> Option<u64> {
    let Some(&SpanFacts::Prompt(prompt)) = correlation.pi(span) else { return None };
    let is_certain = match claimed_run(correlation, span, prompt) {
        Some(claimed) => claimed.is_certain,
        None => infer::run_of(correlation, span, prompt).is_some(),
    };
    let caller = correlation.facts(span).parent.map(|parent| span_key(correlation.trace_key(span), parent));
    caller.or(prompt.session).or(Some(0)).filter(|_| !is_certain && !prompt.has_run)
}

/// Links a prompt to its run, and gives that.
pub fn join(correlation: &mut Correlation, span: SpanRef) -> Option<TraceRef> {
    let Some(&SpanFacts::Prompt(prompt)) = correlation.pi(span) else { return None };
    let claimed = claimed_run(correlation, span, prompt).map(|claimed| claimed.id);
    let id = claimed.or_else(|| infer::run_of(correlation, span, prompt))?;
    let (trace, own) = (correlation.memory.find(trace_key(id))?, correlation.facts(span).id);
    super::run::inherit_from_caller(correlation, trace);
    let run = correlation.trace_mut(trace).head_mut().durable.as_mut().filter(|run| run.has_root())?;
    run.prompt.get_or_insert(own);
    let (root, labels) = (run.root, run.labels);
    let (labels, verdict) = (correlation.trace(trace).labels(labels).clone(), correlation.verdict(span)?);
    (verdict.run, verdict.labels) = (Some(root), labels);
    (verdict.link().link_to, verdict.link().is_inferred) =
        (Some(SpanContext { trace: id, span: root }), claimed.is_none());
    Some(trace)
}

pub struct Claimed {
    id: TraceId,
    is_certain: bool,
}

/// Of the caller's runs in the prompt's session, the closest in time that no other prompt has.
pub fn claimed_run(correlation: &mut Correlation, span: SpanRef, prompt: Prompt) -> Option<Claimed> {
    let (own, start) = (correlation.facts(span).id, correlation.facts(span).start);
    let key = span_key(correlation.trace_key(span), correlation.facts(span).parent?);
    let claims: &TtlMap<_> = correlation.tables.get(&CLAIMS)?;
    let from = |key| keys_from(key).map_while(|key| claims.get(key).copied());
    let mut candidates: Vec<_> = from(key).take(FIRST_RUNS).collect();
    if candidates.len() == FIRST_RUNS {
        for second in (start / SECOND).saturating_sub(NEAR_SECONDS)..=start / SECOND + NEAR_SECONDS {
            candidates.extend(
                [prompt.session, None].into_iter().flat_map(|session| from(later_key(key, session, second))),
            );
        }
    }
    let rank = |id: TraceId| {
        let run =
            correlation.memory.find(trace_key(id)).and_then(|trace| run_of(correlation.trace(trace)))?;
        let is_same_session = prompt.session.is_none_or(|session| [0, session as u32].contains(&run.session));
        is_same_session.then(|| (run.prompt.is_some_and(|other| other != own), run.start.abs_diff(start), id))
    };
    let (is_taken, distance, id) = candidates.into_iter().filter_map(rank).min()?;
    Some(Claimed { id, is_certain: !is_taken && distance <= NEAR_SECONDS * SECOND })
}

fn keys_from(first: u64) -> impl Iterator<Item = u64> {
    (0..1024).map(move |step| first.wrapping_add(step))
}

fn later_key(caller: u64, session: Option<u64>, second: u64) -> u64 {
    joined_key(joined_key(caller, session.unwrap_or(0)), second)
}
