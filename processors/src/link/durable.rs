//! Pi Durable's runs. Each is one trace, whose root ends before any of its phases begins.
//!
//! The steps go over the whole request in turn, so the order of its spans never matters.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};
use spanway_model::{Attributes, Key, Span, SpanContext, SpanId, TraceId};

use super::totals::{Status, Totals};
use super::{Link, Names, OPEN_LIFETIME, SETTLED_LIFETIME, Tables, infer, set_caller};
use crate::dialect::{Role, Traits};
use crate::memory::Seconds;
use crate::work::{Awaited, MemoryKey};
use crate::{State, Work};

/// How many runs of one caller can be told apart.
const MAX_CLAIMS: u64 = 32;

#[derive(Serialize, Deserialize)]
pub struct Run {
    /// Nil until the root has come.
    root: SpanId,
    start: u64,
    names: Names,
    /// `None` once its totals have been written, or if it was never admitted.
    open: Option<Open>,
}

#[derive(Serialize, Deserialize)]
struct Open {
    submission: Submission,
    totals: Totals,
}

/// A submission's id, plus one so that `Option<Open>` takes no more room than `Open`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Submission(NonZeroU64);

impl Submission {
    const UNKNOWN: Self = Self(NonZeroU64::MAX);

    fn of(attributes: Attributes) -> Option<Self> {
        let id = attributes.get(Key::PiSubmissionId)?.as_count()?;
        Some(Self(NonZeroU64::MIN.saturating_add(id)))
    }
}

impl Default for Run {
    fn default() -> Self {
        let open = Open { submission: Submission::UNKNOWN, totals: Totals::default() };
        Self { root: SpanId::default(), start: 0, names: Names::default(), open: Some(open) }
    }
}

impl Run {
    pub fn has_root(&self) -> bool {
        !self.root.is_nil()
    }

    /// A run with no root is remembered only for as long as its root may be late.
    fn lifetime(&self) -> Seconds {
        if self.has_root() && self.open.is_some() { OPEN_LIFETIME } else { SETTLED_LIFETIME }
    }
}

impl Link {
    /// Gives, for each span, whether it is part of a Pi Durable run.
    pub(super) fn link_durable_runs(&self, work: &mut Work, state: &mut State) -> Vec<bool> {
        let with_role =
            |role| (0..work.facts.len()).filter(|&index| work.facts[index].identity.role == role).collect();
        let (roots, prompts): (Vec<_>, Vec<_>) = (with_role(Role::Submit), with_role(Role::Prompt));
        roots.iter().for_each(|&index| open(work, index, state));
        infer::pair(work, &roots, &prompts, state);
        let members = add_up(work, &mut state.link);
        // Prompts go first, since the totals belong on the agent span when both ends are at hand.
        prompts.into_iter().for_each(|index| self.join_prompt(work, index, state));
        for index in (0..members.len()).filter(|&index| members[index]) {
            self.join_member(work, index, state);
        }
        members
    }

    fn join_prompt(&self, Work { batch, facts, .. }: &mut Work, index: usize, state: &mut State) {
        let span = batch.span(index);
        let claimed = claimed_run(span, &state.link);
        let Some(trace) = claimed.or_else(|| infer::run_of(span, &state.link)) else {
            let session = span.text(Key::SessionId).unwrap_or_default();
            let awaited = Awaited::Claim.of(span.parent().map_or(session.key(), MemoryKey::key));
            if !span.attributes().has(Key::RunId) && !facts[index].wait_for(awaited, self.config.wait.0) {
                state.link.advice.count_rootless();
            }
            return;
        };
        let status = match span.text(Key::ErrorType) {
            _ if !span.failed() => Some(Status::Done),
            // The wait threw, but the run goes on.
            Some("run_error") => None,
            Some("unanswered") => Some(Status::Unanswered),
            _ => Some(Status::Error),
        };
        let Some(run) = state.link.runs.get(trace.key()).filter(|run| run.has_root()) else { return };
        let mut span = batch.span_mut(index);
        span.add_link(SpanContext { trace, span: run.root });
        span.set(Key::RunId, run.root.hex().as_str());
        run.names.write(&mut span);
        if claimed.is_none() {
            span.set(Key::CallerInferred, true);
        }
        if let Some(status) = status.filter(|_| run.open.is_some()) {
            settle(&mut span, trace, status, &mut state.link);
        }
    }

    fn join_member(&self, Work { batch, facts, .. }: &mut Work, index: usize, state: &mut State) {
        let (trace, facts) = (batch.span(index).context().trace, &mut facts[index]);
        let Some(run) = state.link.runs.get(trace.key()).filter(|run| run.has_root()) else {
            let waits = facts.identity.has(Traits::DURABLE) && facts.wait.is_none();
            if waits && !facts.wait_for(Awaited::Root.of(trace.key()), self.config.wait.0) {
                state.link.advice.count_rootless();
            }
            return;
        };
        let mut span = batch.span_mut(index);
        span.set(Key::RunId, run.root.hex().as_str());
        run.names.write(&mut span);
        if let Some(status) = run.open.as_ref().and_then(|open| verdict(span.view(), open.submission)) {
            settle(&mut span, trace, status, &mut state.link);
        }
    }
}

/// Remembers a root, and names its caller.
fn open(Work { batch, facts, .. }: &mut Work, index: usize, state: &mut State) {
    let (span, tables) = (batch.span(index), &mut state.link);
    let (SpanContext { trace, span: root }, names) = (span.context(), Names::of(span));
    let caller = span.caller().or_else(|| linked_caller(span, facts[index].identity.traits, &names, tables));
    let submission = Submission::of(span.attributes());
    let is_rejected = submission.is_none() && span.failed();
    if tables.runs.get(trace.key()).is_none_or(|run| run.root != root) {
        let lifetime = if is_rejected { SETTLED_LIFETIME } else { OPEN_LIFETIME };
        let run = tables.runs.renew(trace.key(), lifetime);
        let early = run.open.as_ref().filter(|_| !run.has_root()).map(|open| open.totals);
        let open =
            Open { submission: submission.unwrap_or(Submission::UNKNOWN), totals: early.unwrap_or_default() };
        *run = Run { root, start: span.start(), names, open: (!is_rejected).then_some(open) };
        state.woken.push(Awaited::Root.of(trace.key()));
    }
    let Some(caller) = caller else { return };
    if !is_rejected && !span.attributes().has(Key::CallerInferred) {
        let is_free = |key: &u64| tables.claims.get(*key).is_none_or(|claim| *claim == trace);
        if let Some(key) = claim_keys(caller).find(is_free) {
            tables.claims.insert(key, OPEN_LIFETIME, trace);
        }
        state.woken.push(Awaited::Claim.of(caller.key()));
    }
    set_caller(&mut batch.span_mut(index), caller);
}

/// The first link is the caller, except on a steer that has none: its only link, rebuilt from
/// stored context, leads to the run that it steers.
fn linked_caller(root: Span, traits: Traits, names: &Names, tables: &Tables) -> Option<SpanContext> {
    let leads_to_running_run = |link: &spanway_model::Link| {
        let is_same_session = |run: &Run| !names.is_empty() && run.names.split().0 == names.split().0;
        link.is_remote || tables.runs.get(link.context.trace.key()).is_some_and(is_same_session)
    };
    let may_be_steer = traits.has(Traits::QUEUED) && root.links().len() == 1;
    let link = root.links().next().filter(|link| !(may_be_steer && leads_to_running_run(link)));
    link.map(|link| link.context)
        .filter(|caller| !caller.trace.is_nil() && !caller.span.is_nil())
        .or(root.parent())
}

/// One caller's runs stand under consecutive keys.
fn claim_keys(caller: SpanContext) -> impl Iterator<Item = u64> {
    let first = caller.key();
    (0..MAX_CLAIMS).map(move |step| first.wrapping_add(step))
}

/// The run whose caller is the prompt's parent. Of several, the one that began closest to it.
pub(super) fn claimed_run(prompt: Span, tables: &Tables) -> Option<TraceId> {
    let session = prompt.text(Key::SessionId).unwrap_or_default();
    let traces = claim_keys(prompt.parent()?).map_while(|key| tables.claims.get(key));
    let runs = traces.filter_map(|&trace| Some((trace, tables.runs.get(trace.key())?)));
    let runs = runs.filter(|(_, run)| session.is_empty() || ["", session].contains(&run.names.split().0));
    runs.min_by_key(|(_, run)| run.start.abs_diff(prompt.start())).map(|(trace, _)| trace)
}

/// Adds each call and tool to its run, whether or not the root has come. Gives the members.
fn add_up(Work { batch, facts, .. }: &Work, tables: &mut Tables) -> Vec<bool> {
    let mut members = vec![false; facts.len()];
    let mut last_run = None;
    for (index, (span, facts)) in batch.spans().zip(facts).enumerate() {
        let trace = span.context().trace;
        members[index] = match facts.identity.role {
            Role::Prompt => false,
            // A write has no run, unless a tool made it inside one.
            Role::Other if span.name_bytes() == b"pi.durable.submit" => {
                tables.runs.get(trace.key()).is_some_and(Run::has_root)
            }
            _ => {
                facts.identity.has(Traits::DURABLE)
                    || last_run == Some(trace)
                    || tables.runs.get(trace.key()).is_some()
            }
        };
        if members[index] {
            last_run = Some(trace);
            if let Some(totals) = Totals::of(span, facts, &mut tables.counted) {
                let lifetime = tables.runs.get(trace.key()).map_or(SETTLED_LIFETIME, Run::lifetime);
                if let Some(open) = &mut tables.runs.renew(trace.key(), lifetime).open {
                    open.totals.add(totals);
                }
            }
        }
    }
    members
}

/// How the run ended, if this span settles its submission.
fn verdict(span: Span, submission: Submission) -> Option<Status> {
    let mut events = span.events_named("pi.durable.submission").map(|event| event.attributes());
    let settled = events.find(|event| Submission::of(*event) == Some(submission))?;
    Some(match settled.text(Key::PiSubmissionStatus) {
        Some("done") => Status::Done,
        Some("unanswered") => Status::Unanswered,
        _ => Status::Error,
    })
}

fn settle(span: &mut spanway_model::SpanMut, trace: TraceId, status: Status, tables: &mut Tables) {
    let run = tables.runs.renew(trace.key(), SETTLED_LIFETIME);
    if let Some(open) = run.open.take() {
        open.totals.write(span, run.start, status);
    }
    // A caller's only claim can go with its run. One of several must stay, or it would hide the rest.
    let mut keys = span.view().parent().into_iter().flat_map(claim_keys);
    if let (Some(first), Some(second)) = (keys.next(), keys.next())
        && tables.claims.get(first) == Some(&trace)
        && tables.claims.get(second).is_none()
    {
        tables.claims.renew(first, SETTLED_LIFETIME);
    }
}
