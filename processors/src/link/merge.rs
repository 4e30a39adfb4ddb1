//! `mode: merge`: moves each Pi Durable run into its caller's trace.
//!
//! Where a trace's spans go, its home, is decided once, before the first of them leaves. So a
//! trace is never split, and no span loses its parent.

use std::time::Duration;

use spanway_model::{Key, SpanContext, TraceId};

use super::{Link, OPEN_LIFETIME, SETTLED_LIFETIME, set_caller};
use crate::dialect::{Role, Traits};
use crate::work::{Awaited, Facts, MemoryKey};
use crate::{State, Work};

/// A caller's span usually comes only after its run, so a root cannot wait for it. It waits just
/// long enough to learn whether that trace is itself a run that moves.
const GRACE: Duration = Duration::from_secs(2);

impl Link {
    pub(super) fn merge(&self, work: &mut Work, state: &mut State) {
        let mut roots = Vec::new();
        for (index, (span, facts)) in work.batch.spans().zip(&work.facts).enumerate() {
            let trace = span.context().trace;
            let caller =
                span.caller().filter(|caller| facts.identity.role == Role::Submit && caller.trace != trace);
            match caller {
                Some(caller) => roots.push((span.start(), index, caller)),
                None if facts.identity.role == Role::Submit => drop(decide(trace, trace, true, state)),
                None if span.parent().is_none() => drop(decide(trace, trace, false, state)),
                None => {}
            }
        }
        // By start, so that a run comes before its subagents.
        roots.sort_unstable();
        for (_, index, caller) in roots {
            self.move_root(work, index, caller, state);
        }
        for index in 0..work.facts.len() {
            if work.facts[index].wait.is_none() {
                self.move_span(work, index, state);
            }
        }
    }

    fn move_root(
        &self,
        Work { batch, facts, .. }: &mut Work,
        index: usize,
        caller: SpanContext,
        state: &mut State,
    ) {
        let trace = batch.span(index).context().trace;
        let is_run = state.link.runs.get(caller.trace.key()).is_some();
        let patience = if is_run { self.config.wait.0 } else { self.config.wait.0.min(GRACE) };
        if let Some(home) = home(caller.trace, &mut facts[index], patience, state) {
            // The caller's trace must stay put for as long as the run may add to it.
            state.link.homes.renew(caller.trace.key(), OPEN_LIFETIME);
            decide(trace, home, true, state);
        }
    }

    fn move_span(&self, Work { batch, facts, .. }: &mut Work, index: usize, state: &mut State) {
        let (span, facts, wait) = (batch.span(index), &mut facts[index], self.config.wait.0);
        let trace = span.context().trace;
        let Some(destination) = home(trace, facts, wait, state) else { return };
        let is_pi = facts.identity.has(Traits::DURABLE) || facts.identity.role == Role::Prompt;
        let link_home = |link: spanway_model::Link| match is_pi {
            true => home(link.context.trace, facts, wait.min(GRACE), state),
            false => {
                Some(state.link.homes.get(link.context.trace.key()).copied().unwrap_or(link.context.trace))
            }
        };
        let Some(link_homes) = span.links().map(link_home).collect::<Option<Vec<_>>>() else { return };
        let caller = span.caller();
        let mut span = batch.span_mut(index);
        link_homes.into_iter().enumerate().for_each(|(position, home)| span.set_link_trace(position, home));
        if destination == trace {
            return;
        }
        span.set_trace(destination);
        span.set(Key::RunTraceId, trace.hex().as_str());
        if let Some(caller) = caller {
            set_caller(&mut span, SpanContext { trace: destination, span: caller.span });
            if span.view().parent().is_none() {
                span.set_parent(caller.span);
                // Laminar would take the old paths to mean that this is still a root.
                span.attributes().retain(|pair| !pair.is(Key::LaminarPath) && !pair.is(Key::LaminarIdsPath));
            }
        }
    }
}

/// The trace's home. If that is open, the span waits; once it may wait no more, the trace stays.
fn home(trace: TraceId, facts: &mut Facts, patience: Duration, state: &mut State) -> Option<TraceId> {
    let known = state.link.homes.get(trace.key()).copied();
    known.or_else(|| {
        let is_run = facts.identity.has(Traits::DURABLE);
        (!facts.wait_for(Awaited::Home.of(trace.key()), patience))
            .then(|| decide(trace, trace, is_run, state))
    })
}

/// Gives the trace a home unless it has one, and returns the one that holds.
fn decide(trace: TraceId, home: TraceId, is_run: bool, state: &mut State) -> TraceId {
    if let Some(&decided) = state.link.homes.get(trace.key()) {
        return decided;
    }
    state.woken.push(Awaited::Home.of(trace.key()));
    *state.link.homes.insert(trace.key(), if is_run { OPEN_LIFETIME } else { SETTLED_LIFETIME }, home)
}
