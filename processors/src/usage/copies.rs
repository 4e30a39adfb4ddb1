//! Finds the spans that record one model call, and chooses the one that counts.
//!
//! Two spans *agree* if they have the same input tokens and name the same model, or one names none.
//! Spans that agree are one call in three cases:
//!
//! ```text
//! chat (app)                 chat (app)   resp_1      chat (scope a)  |------|
//!  POST                                               chat (scope b)   |----|
//!   chat (gateway)           chat (sdk)   resp_1
//! one is above the other     one response id, and     they overlap, in one process,
//!                            one trace or 2 s apart   and pair off one to one
//! ```
//!
//! One that has been decided stays as it is. Among undecided ones the order of arrival plays no part.

use spanway_model::SpanId;

use super::facts::{Claim, Counting, Share, Usage};
use super::sums;
use crate::traces::Peer;
use crate::{Correlation, SpanRef};

/// Some servers draw response ids from a small range, so an id alone proves nothing across time.
const ID_SLACK_NANOS: u64 = 2_000_000_000;
const RECENT_CALLS: usize = 64;

/// A span that records the same call. Its trace may have been forgotten.
#[derive(Clone, Copy)]
enum Twin {
    Known(SpanRef),
    Forgotten(u64, SpanId),
}

pub fn decide(correlation: &mut Correlation, span: SpanRef) {
    let Some(own) = Peer::of(correlation.trace_key(span), correlation.facts(span)) else { return };
    let mut twins: Vec<_> = relatives(correlation, span).map(Twin::Known).collect();
    if twins.is_empty() && sums::is_covered(correlation, span) {
        return correlation.set_counting(span, Counting::Repeats);
    }
    add_by_response(correlation, own, &mut twins);
    if twins.is_empty() {
        twins.extend(partner(correlation, own));
    }
    // A twin may stand below a sum that has been counted in its place.
    let repeats = |twin: &Twin| matches!(twin, Twin::Known(twin) if correlation.usage(*twin).is_some_and(|own| own.counting == Counting::Repeats));
    if twins.iter().any(repeats) {
        return correlation.set_counting(span, Counting::Repeats);
    }
    let undecided = |twin: &Twin| match *twin {
        Twin::Known(twin) => correlation.undecided(twin).map(|_| twin),
        Twin::Forgotten(..) => None,
    };
    let mut members: Vec<_> = twins.iter().filter_map(undecided).chain([span]).collect();
    members.sort_by_key(|&member| precedence(correlation, member));
    members.dedup();
    let original = twins.into_iter().find_map(|twin| original_of(correlation, twin)).unwrap_or_else(|| {
        correlation.set_counting(members[0], Counting::Counted);
        Twin::Known(members.remove(0))
    });
    members.into_iter().for_each(|copy| make_copy(correlation, copy, original));
}

/// Whether a span that has not come may yet show it to be a copy, or part of a counted sum.
pub fn may_prove_related(correlation: &Correlation, span: SpanRef) -> bool {
    let (trace, facts) = (correlation.trace(span.trace), correlation.facts(span));
    let Some(usage) = facts.usage.as_deref() else { return false };
    let limit = if trace.head().is_pinned { usize::MAX } else { RECENT_CALLS };
    trace.recent_usage().take(limit).filter(|&other| other != span.node).any(|other| {
        let Some(theirs) = trace[other].facts.usage.as_deref() else { return false };
        let is_twin = agree(usage, theirs)
            && (theirs.call.process, theirs.call.scope) != (usage.call.process, usage.call.scope);
        let is_counted_sum = theirs.is_counted() && theirs.claim == Claim::Sum;
        let is_named = usage.call.response.is_some() && usage.call.response == theirs.call.response;
        !is_named
            && ((is_twin || is_counted_sum) && trace.may_be_below(span.node, other)
                || is_twin && trace.may_be_below(other, span.node))
    })
}

fn agree(own: &Usage, other: &Usage) -> bool {
    other.may_be_call()
        && own.amount.input == other.amount.input
        && (own.amount.input > 0 || own.amount.output == other.amount.output)
        && own.call.model.agrees_with(other.call.model, true)
}

/// The spans above and below that agree. A call that already has a copy from this span's scope
/// is another call, such as a second attempt.
fn relatives<'a>(correlation: &'a Correlation, span: SpanRef) -> impl Iterator<Item = SpanRef> + 'a {
    let (trace, own) = (correlation.trace(span.trace), correlation.usage(span));
    let above = trace.ancestors(span.node).filter(move |&above| {
        let scopes = |own: &Usage, theirs: &Usage| (own.call.scope, theirs.call.scope);
        let Some((own_scope, their_scope)) =
            own.zip(trace[above].facts.usage.as_deref()).map(|(own, theirs)| scopes(own, theirs))
        else {
            return false;
        };
        let is_rival = |other| {
            let is_decided =
                |usage: &Usage| usage.call.scope == own_scope && usage.counting != Counting::Undecided;
            trace[other].facts.usage.as_deref().is_some_and(is_decided)
                && !trace.upwards(span.node).any(|node| node == other)
                && !trace.upwards(other).any(|node| node == span.node)
        };
        own_scope == their_scope || !trace.descendants(above).take(RECENT_CALLS).any(is_rival)
    });
    let agrees = move |relative: &SpanRef| {
        own.zip(correlation.usage(*relative)).is_some_and(|(own, other)| agree(own, other))
    };
    above.chain(trace.descendants(span.node)).map(move |node| span.with(node)).filter(agrees)
}

fn add_by_response(correlation: &mut Correlation, own: Peer, twins: &mut Vec<Twin>) {
    let is_same = |peer: &Peer| {
        own.call.model.agrees_with(peer.call.model, true)
            && (peer.trace == own.trace || peer.overlaps(&own, ID_SLACK_NANOS))
    };
    for peer in correlation.memory.peers.with_response_of(own).filter(is_same).collect::<Vec<_>>() {
        twins.push(locate(correlation, peer.trace, peer.span));
    }
}

/// The closest in time of the overlapping calls that have no copy from this scope yet.
fn partner(correlation: &mut Correlation, own: Peer) -> Option<Twin> {
    loop {
        let may_be_same = |peer: &Peer| {
            let is_other_response =
                own.call.response.zip(peer.call.response).is_some_and(|(own, theirs)| own != theirs);
            own.input > 0 && !is_other_response && own.call.model.agrees_with(peer.call.model, false)
        };
        let candidates = correlation.memory.peers.overlapping(own).filter(|(_, peer)| may_be_same(peer));
        let distance = |peer: &Peer| {
            (peer.start.abs_diff(own.start).saturating_add(peer.end.abs_diff(own.end)), peer.span)
        };
        let (entry, peer) = candidates.min_by_key(|(_, peer)| distance(peer))?;
        correlation.memory.peers.mark_paired(entry, own.call.scope);
        let twin = locate(correlation, peer.trace, peer.span);
        let is_taken =
            |usage: &Usage| usage.call.scope == own.call.scope || usage.copy_scopes.contains(&own.call.scope);
        match original_of(correlation, twin) {
            Some(Twin::Known(original)) if correlation.usage(original).is_some_and(is_taken) => {}
            _ => return Some(twin),
        }
    }
}

fn locate(correlation: &mut Correlation, trace: u64, span: SpanId) -> Twin {
    let known = correlation.find(trace, span).filter(|&known| correlation.usage(known).is_some());
    known.map_or(Twin::Forgotten(trace, span), Twin::Known)
}

/// The span that counts for a twin, if that has been decided.
fn original_of(correlation: &mut Correlation, twin: Twin) -> Option<Twin> {
    let Twin::Known(span) = twin else { return Some(twin) };
    match correlation.usage(span)?.counting {
        Counting::Counted => Some(twin),
        Counting::CopyOf(id, trace) => {
            Some(locate(correlation, trace.unwrap_or(correlation.trace_key(span)), id))
        }
        Counting::Undecided | Counting::Repeats => None,
    }
}

/// A span with a parent keeps the cost in its run, and the provider's own SDK counts best.
fn precedence(correlation: &Correlation, span: SpanRef) -> impl Ord + use<> {
    let (node, usage) = (&correlation[span], correlation.usage(span));
    let is_from_sdk =
        usage.and_then(|usage| usage.details.as_ref()).is_some_and(|own| own.is_from_provider_sdk);
    (
        node.facts.parent.is_none(),
        usage.map(|usage| usage.claim),
        !is_from_sdk,
        node.facts.end(),
        node.height(),
        node.facts.id,
    )
}

fn make_copy(correlation: &mut Correlation, copy: SpanRef, original: Twin) {
    let (trace, id) = match original {
        Twin::Known(span) => (correlation.trace_key(span), correlation.facts(span).id),
        Twin::Forgotten(trace, id) => (trace, id),
    };
    correlation
        .set_counting(copy, Counting::CopyOf(id, (trace != correlation.trace_key(copy)).then_some(trace)));
    let (Twin::Known(original), Some(theirs)) = (original, correlation.usage(copy).cloned()) else { return };
    // A span with no parent is in no run, so the copy takes the call to its own.
    let hands_over = correlation.facts(original).parent.is_none() && correlation.facts(copy).parent.is_some();
    let Some(counted) = correlation.usage_mut(original) else { return };
    counted
        .copy_scopes
        .extend((!counted.copy_scopes.contains(&theirs.call.scope)).then_some(theirs.call.scope));
    theirs.details.iter().for_each(|details| counted.learn_from(details));
    if hands_over && counted.share == Share::Open {
        counted.share = Share::None;
        let amount = counted.amount;
        correlation
            .usage_mut(copy)
            .into_iter()
            .for_each(|usage| (usage.share, usage.amount) = (Share::Open, amount));
    }
}
