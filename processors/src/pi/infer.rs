//! Pairs a root that has no link with its `invoke_agent pi`, by session and time.
//!
//! Each must be the other's only candidate: a wrong caller is worse than none.

use serde::{Deserialize, Serialize};
use spanway_model::{SpanContext, TraceId};

use super::claims::{self, CLAIMS};
use super::read::{Prompt, Root, SpanFacts};
use super::run;
use crate::facts::context_key;
use crate::traces::{FINISHED, OPEN};
use crate::{Correlation, SpanRef, Table};

/// By session.
pub const UNLINKED: Table<Unlinked> =
    Table::new("link.sessions_with_unlinked_runs", 1, "a part of link.max_memory");
const WINDOW_NANOS: u64 = 1_000_000_000;
const MAX_CANDIDATES: usize = 32;

/// One session's candidates, oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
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
    fn of(correlation: &Correlation, span: SpanRef, trace: TraceId) -> Self {
        let facts = correlation.facts(span);
        let context = SpanContext { trace, span: facts.id };
        Self { context, parent: facts.parent.map(|parent| context.with_span(parent)), start: facts.start }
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

/// Enters a request's candidates, and gives a caller to each root whose prompt is known.
pub fn pair(correlation: &mut Correlation, roots: &[SpanRef], prompts: &[SpanRef], merges: bool) {
    let unlinked = |&span: &SpanRef| match correlation.pi(span)? {
        &SpanFacts::Root(root @ Root { caller: None, submission: Some(_), session: Some(session), .. }) => {
            Some((span, root, session))
        }
        _ => None,
    };
    let roots: Vec<_> = roots.iter().filter_map(unlinked).collect();
    for &(span, root, session) in &roots {
        let own = Candidate::of(correlation, span, root.trace);
        update(correlation, session, |known| own.add_to(&mut known.roots));
    }
    for &span in prompts {
        if let Some(&SpanFacts::Prompt(prompt @ Prompt { has_run: false, session: Some(session), .. })) =
            correlation.pi(span)
            && claims::claimed_run(correlation, span, prompt).is_none()
        {
            let own = Candidate::of(correlation, span, prompt.trace);
            update(correlation, session, |known| own.add_to(&mut known.prompts));
        }
    }
    for (span, root, session) in roots {
        let (own, Some(known)) =
            (Candidate::of(correlation, span, root.trace), unclaimed(correlation, session))
        else {
            continue;
        };
        let Some(prompt) = own.partner(&known.roots, &known.prompts) else { continue };
        // Without RivetKit's tracing there is no action span, and the prompt is all there is to name.
        let caller = prompt.parent.unwrap_or(prompt.context);
        run::set_caller(correlation, span, Root { caller: Some(caller), is_inferred: true, ..root }, merges);
        correlation.wake(prompt.parent.map_or(session, context_key));
    }
}

/// The trace of the unlinked run that a prompt belongs to.
pub fn run_of(correlation: &mut Correlation, span: SpanRef, prompt: Prompt) -> Option<TraceId> {
    let known = unclaimed(correlation, prompt.session?)?;
    Some(Candidate::of(correlation, span, prompt.trace).partner(&known.prompts, &known.roots)?.context.trace)
}

/// The session's candidates, without the prompts whose caller has since been claimed by a link.
fn unclaimed(correlation: &mut Correlation, session: u64) -> Option<Unlinked> {
    let mut known = correlation.tables.get(&UNLINKED)?.get(session)?.clone();
    let claims = correlation.tables.get(&CLAIMS)?;
    known
        .prompts
        .retain(|prompt| prompt.parent.is_none_or(|parent| claims.get(context_key(parent)).is_none()));
    Some(known)
}

fn update(correlation: &mut Correlation, session: u64, change: impl FnOnce(&mut Unlinked)) {
    let Some(table) = correlation.tables.get(&UNLINKED) else { return };
    let mut known = table.get(session).cloned().unwrap_or_default();
    change(&mut known);
    table.put(session, if known.roots.is_empty() { FINISHED } else { OPEN }, known);
}
