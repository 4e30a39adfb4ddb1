//! Pairs a root that has no link with its `invoke_agent pi`, by session and time.
//!
//! Each must be the other's only candidate: a wrong caller is worse than none.

use serde::{Deserialize, Serialize};
use spanway_model::{Key, Span, SpanContext, TraceId};

use super::{OPEN_LIFETIME, SETTLED_LIFETIME, Tables, durable, set_caller};
use crate::work::{Awaited, MemoryKey};
use crate::{State, Work};

const WINDOW_NANOS: u64 = 1_000_000_000;
const MAX_CANDIDATES: usize = 32;

/// One session's candidates, oldest first.
#[derive(Default, Serialize, Deserialize)]
pub struct Unlinked {
    roots: Vec<Candidate>,
    prompts: Vec<Candidate>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Candidate {
    context: SpanContext,
    parent: Option<SpanContext>,
    start: u64,
}

impl Candidate {
    fn of(span: Span) -> Self {
        Self { context: span.context(), parent: span.parent(), start: span.start() }
    }

    fn add_to(self, list: &mut Vec<Self>) {
        if list.iter().all(|known| known.context != self.context) {
            list.drain(..list.len().saturating_sub(MAX_CANDIDATES - 1));
            list.push(self);
        }
    }

    /// The only one of `others` that is near it, if it is the only one of `own` near that.
    fn partner(self, own: &[Self], others: &[Self]) -> Option<Self> {
        let only_near = |list: &[Self], start: u64| {
            let mut near = list.iter().filter(|other| other.start.abs_diff(start) <= WINDOW_NANOS);
            near.next().copied().filter(|_| near.next().is_none())
        };
        only_near(others, self.start).filter(|other| only_near(own, other.start).is_some())
    }
}

/// Enters the request's candidates, and gives a caller to each root whose prompt is known.
pub fn pair(work: &mut Work, roots: &[usize], prompts: &[usize], state: &mut State) {
    let (batch, tables) = (&mut work.batch, &mut state.link);
    let is_unlinked = |root: Span| root.caller().is_none() && root.attributes().has(Key::PiSubmissionId);
    let roots: Vec<_> = roots.iter().copied().filter(|&index| is_unlinked(batch.span(index))).collect();
    for (root, session) in roots.iter().filter_map(|&index| with_session(batch.span(index))) {
        Candidate::of(root).add_to(&mut tables.unlinked.renew(session, OPEN_LIFETIME).roots);
        state.woken.push(Awaited::Claim.of(session));
    }
    for (prompt, session) in prompts.iter().filter_map(|&index| with_session(batch.span(index))) {
        if durable::claimed_run(prompt, tables).is_none() && !prompt.attributes().has(Key::RunId) {
            let has_roots = tables.unlinked.get(session).is_some_and(|known| !known.roots.is_empty());
            let lifetime = if has_roots { OPEN_LIFETIME } else { SETTLED_LIFETIME };
            Candidate::of(prompt).add_to(&mut tables.unlinked.renew(session, lifetime).prompts);
        } else if let Some(known) =
            tables.unlinked.get_mut(session).filter(|_| !prompt.attributes().has(Key::CallerInferred))
        {
            known.prompts.retain(|candidate| candidate.context != prompt.context());
        }
    }
    for index in roots {
        let Some((root, session)) = with_session(batch.span(index)) else { continue };
        let partner = |known: &Unlinked| Candidate::of(root).partner(&known.roots, &known.prompts);
        let Some(prompt) = tables.unlinked.get(session).and_then(partner) else { continue };
        if prompt.parent.is_some_and(|parent| tables.claims.get(parent.key()).is_some()) {
            continue;
        }
        // Without RivetKit's tracing there is no action span, and the prompt is all there is to name.
        let caller = prompt.parent.unwrap_or(prompt.context);
        let mut root = batch.span_mut(index);
        root.add_link(caller);
        set_caller(&mut root, caller);
        root.set(Key::CallerInferred, true);
        state.woken.push(Awaited::Claim.of(caller.key()));
    }
}

/// The trace of the unlinked run that `prompt` belongs to.
pub fn run_of(prompt: Span, tables: &Tables) -> Option<TraceId> {
    let known = tables.unlinked.get(with_session(prompt)?.1)?;
    Some(Candidate::of(prompt).partner(&known.prompts, &known.roots)?.context.trace)
}

fn with_session(span: Span<'_>) -> Option<(Span<'_>, u64)> {
    Some((span, span.text(Key::SessionId)?.key()))
}
