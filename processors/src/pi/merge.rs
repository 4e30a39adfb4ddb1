//! `mode: merge`: moves each run into its caller's trace.
//!
//! Where a trace's spans are sent, its home, is decided once, before the first of them is. So a
//! trace is never split, and no span loses its parent. With a subagent's run `s`, called by a run
//! `r`, called by an action `a`, the home of `s` is that of `r`, which is that of `a`. They all wait
//! for `a`'s to be decided: by its root, or by a wait that ends.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use spanway_model::TraceId;

use super::run_of;
use crate::dialect::{Role, Traits};
use crate::facts::trace_key;
use crate::{Correlation, SpanRef, Wait};

/// A caller's span usually comes only after its run, so a root cannot wait for it. It waits just
/// long enough to learn whether that trace is itself a run that moves.
const GRACE: Duration = Duration::from_secs(2);
const MAX_CALLERS: usize = 256;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Home {
    Stays,
    Moves(TraceId),
}

/// The trace at the end of a chain of callers, whose home is not decided.
struct Undecided {
    key: u64,
    is_run: bool,
}

pub fn observe(correlation: &mut Correlation, arrived: &[SpanRef]) {
    for &span in arrived {
        let (facts, key) = (correlation.facts(span), correlation.trace_key(span));
        if facts.role == Role::Submit {
            correlation.wake(key);
        } else if facts.parent.is_none() {
            let _ = home(correlation, key, correlation.trace(span.trace).head().durable.is_none());
        }
    }
}

pub fn wait(correlation: &mut Correlation, span: SpanRef, wait: Duration) -> Option<Wait> {
    let own = correlation.trace_key(span);
    let (undecided, patience) = match home(correlation, own, false) {
        Err(end) => {
            let patience = if end.key == own || end.is_run { wait } else { wait.min(GRACE) };
            (end, patience)
        }
        Ok(_) if is_pi(correlation, span) => (
            links(correlation, span).into_iter().find_map(|link| home(correlation, link, false).err())?,
            wait.min(GRACE),
        ),
        Ok(_) => return None,
    };
    Some(Wait { awaits: Some(undecided.key), ..correlation.wait(span, patience) })
}

pub fn correlate(correlation: &mut Correlation, span: SpanRef) {
    let (own, is_pi, links) =
        (correlation.trace_key(span), is_pi(correlation, span), links(correlation, span));
    let added = correlation.verdict(span).and_then(|verdict| verdict.link.as_ref()?.link_to);
    let mut moved = |key, decides| match home(correlation, key, decides) {
        Ok(Home::Moves(home)) => Some(home),
        _ => None,
    };
    let moves_to = moved(own, true);
    let links_move_to: Vec<_> = links.into_iter().map(|link| moved(link, is_pi)).collect();
    let added_moves_to = added.and_then(|target| moved(trace_key(target.trace), true));
    if moves_to.or(added_moves_to).is_some() || links_move_to.iter().any(Option::is_some) {
        let Some(link) = correlation.verdict(span).map(|verdict| verdict.link()) else { return };
        (link.moves_to, link.links_move_to) = (moves_to, links_move_to);
        link.link_to.iter_mut().for_each(|target| target.trace = added_moves_to.unwrap_or(target.trace));
    }
}

fn is_pi(correlation: &Correlation, span: SpanRef) -> bool {
    correlation.facts(span).traits.has(Traits::DURABLE) || correlation.facts(span).role == Role::Prompt
}

fn links(correlation: &Correlation, span: SpanRef) -> Vec<u64> {
    correlation.facts(span).link.iter().flat_map(|link| &link.links).copied().map(trace_key).collect()
}

/// If `decides`, an undecided trace at the end of the chain of callers stays where it is.
fn home(correlation: &mut Correlation, key: u64, decides: bool) -> Result<Home, Undecided> {
    let (mut end, mut end_id, mut callees) = (correlation.open_trace(key), None, Vec::new());
    let end_home = loop {
        let (trace, key) = (correlation.trace(end), correlation.trace(end).key);
        match (trace.head().home, run_of(trace).map(|run| run.caller.and_then(|caller| caller.trace_id))) {
            (Some(home), _) => break home,
            (None, Some(Some(caller))) if callees.len() < MAX_CALLERS && !callees.contains(&end) => {
                callees.push(end);
                (end, end_id) = (correlation.open_trace(trace_key(caller)), Some(caller));
            }
            (None, None) if !decides => {
                return Err(Undecided { key, is_run: trace.head().durable.is_some() });
            }
            (None, _) => {
                correlation.trace_mut(end).head_mut().home = Some(Home::Stays);
                correlation.wake(key);
                break Home::Stays;
            }
        }
    };
    let Some(caller) = end_id else { return Ok(end_home) };
    let moved = if let Home::Stays = end_home { Home::Moves(caller) } else { end_home };
    // These must hold for as long as a run may add to the caller's trace.
    for trace in callees.into_iter().chain([end]) {
        let head = correlation.trace_mut(trace).head_mut();
        (head.home, head.is_pinned) = (head.home.or(Some(moved)), true);
    }
    home(correlation, key, decides)
}
