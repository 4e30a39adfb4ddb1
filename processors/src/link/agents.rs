//! The runs of other frameworks, where a run is an outermost agent span and arrives last.
//!
//! Totals climb the tree as far as it is known, and rest under the first ancestor that has not
//! come. An agent span with such an ancestor may prove to be nested, so it waits.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use spanway_model::{Key, Span, SpanContext, SpanId};

use super::totals::{Status, Totals};
use super::{Link, Names, OPEN_LIFETIME, SETTLED_LIFETIME, Tables, set_caller};
use crate::dialect::{Role, Traits};
use crate::work::{Awaited, Facts, MemoryKey};
use crate::{State, Work};

/// Bounds the walk through remembered spans, whose parents can form a cycle.
const MAX_CLIMB: usize = 64;
const MAX_WAITING_AGENTS: usize = 1024;

/// An agent, step or tool span that has been seen.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Node {
    /// The next ancestor that matters: an agent, or one that has not come.
    above: Option<SpanId>,
    is_agent: bool,
    has_totals: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Below {
    totals: Totals,
    names: Names,
    /// Agent spans that wait to learn whether they are nested. Each holds its own totals.
    agents: Vec<SpanId>,
}

impl Below {
    fn add(&mut self, other: Self) {
        self.totals.add(other.totals);
        self.agents
            .extend(other.agents.into_iter().take(MAX_WAITING_AGENTS.saturating_sub(self.agents.len())));
        if self.names.is_empty() {
            self.names = other.names;
        }
    }
}

/// What is known of a span's ancestors.
#[derive(Clone, Copy, Default)]
struct Above {
    outermost_agent: Option<SpanId>,
    missing: Option<SpanId>,
}

impl Above {
    /// Where what is found here comes to rest.
    fn holder(self) -> Option<SpanId> {
        self.outermost_agent.or(self.missing)
    }
}

impl Link {
    pub(super) fn link_agents(&self, work: &mut Work, state: &mut State, in_durable_run: &[bool]) {
        let is_ours =
            |index: usize| !in_durable_run[index] && work.facts[index].identity.role != Role::Prompt;
        let matters = |facts: &Facts| facts.identity.role != Role::Other || facts.usage.is_some();
        if state.link.below.is_empty()
            && !(0..work.facts.len()).any(|index| is_ours(index) && matters(&work.facts[index]))
        {
            return;
        }
        let above = ancestry(work, &state.link, in_durable_run);
        let ours: Vec<_> = work
            .forest
            .bottom_up
            .iter()
            .map(|&index| index as usize)
            .filter(|&index| is_ours(index))
            .collect();
        // Most runs are whole in one request, and never need the table.
        let mut pending: HashMap<SpanContext, Below> = HashMap::default();
        for index in ours {
            let (span, above, tables) = (work.batch.span(index), above[index], &mut state.link);
            let (context, role) = (span.context(), work.facts[index].identity.role);
            let mut below = pending.remove(&context);
            if let Some(earlier) = tables.below.take(context.key()) {
                below.get_or_insert_default().add(earlier);
            }
            if let Some(totals) = Totals::of(span, &work.facts[index], &mut tables.counted) {
                let below = below.get_or_insert_default();
                let names = if below.names.is_empty() { Names::of(span) } else { Names::default() };
                below.add(Below { totals, names, agents: Vec::new() });
            }
            let is_agent = role == Role::Agent;
            if is_agent || matches!(role, Role::Step | Role::Tool) {
                let node = tables.nodes.renew(context.key(), SETTLED_LIFETIME);
                (node.above, node.is_agent) = (above.holder(), is_agent);
            }
            let holder = if is_agent && above.outermost_agent.is_none() {
                Some(context.span)
            } else {
                above.outermost_agent
            };
            if let Some(below) = below.as_mut().filter(|_| holder.is_some() || above.missing.is_none()) {
                resolve_waiting_agents(below, context, holder, state);
            }
            if holder == Some(context.span) {
                self.end_run(work, index, above, below.unwrap_or_default(), &mut pending, state);
            } else if let (Some(below), Some(holder)) = (below, above.holder()) {
                pending.entry(context.with_span(holder)).or_default().add(below);
            }
        }
        for (context, below) in pending {
            state.link.below.renew(context.key(), OPEN_LIFETIME).add(below);
        }
    }

    /// Makes a run of an agent span with no agent above it, unless it must wait to be sure.
    fn end_run(
        &self,
        Work { batch, facts, .. }: &mut Work,
        index: usize,
        above: Above,
        below: Below,
        pending: &mut HashMap<SpanContext, Below>,
        state: &mut State,
    ) {
        let (context, facts) = (batch.span(index).context(), &mut facts[index]);
        let node = state.link.nodes.renew(context.key(), SETTLED_LIFETIME);
        let is_ended = node.has_totals || batch.span(index).attributes().has(Key::RunStatus);
        let missing = above.missing.filter(|_| !is_ended);
        let waits_already = facts.wait.is_some();
        if waits_already
            || (missing.is_some() && facts.wait_for(Awaited::Ancestry.of(context.key()), self.config.wait.0))
        {
            pending.insert(context, below);
            if let Some(missing) = missing {
                pending.entry(context.with_span(missing)).or_default().agents.push(context.span);
            }
            return;
        }
        *node = Node { above: None, is_agent: true, has_totals: true };
        let mut span = batch.span_mut(index);
        span.set(Key::RunId, context.span.hex().as_str());
        below.names.write(&mut span);
        let linked = || {
            span.view()
                .links()
                .map(|link| link.context)
                .find(|link| link.trace != context.trace && !link.span.is_nil())
        };
        if let Some(caller) = span.view().parent().or_else(linked) {
            set_caller(&mut span, caller);
        }
        if !is_ended {
            let (start, status) =
                (span.view().start(), if span.view().failed() { Status::Error } else { Status::Done });
            below.totals.write(&mut span, start, status);
        }
    }
}

/// Tells the agents that waited under a span what is above them: `outer`, or no agent at all.
fn resolve_waiting_agents(below: &mut Below, here: SpanContext, outer: Option<SpanId>, state: &mut State) {
    for agent in std::mem::take(&mut below.agents) {
        let key = here.with_span(agent).key();
        let Some(node) = state.link.nodes.get_mut(key).filter(|node| !node.has_totals) else { continue };
        node.above = outer;
        state.woken.push(Awaited::Ancestry.of(key));
        if outer.is_some() {
            below.add(state.link.below.take(key).unwrap_or_default());
        }
    }
}

fn ancestry(
    Work { batch, facts, forest, .. }: &Work,
    tables: &Tables,
    in_durable_run: &[bool],
) -> Vec<Above> {
    let mut all = vec![Above::default(); facts.len()];
    for index in
        forest.bottom_up.iter().rev().map(|&index| index as usize).filter(|&index| !in_durable_run[index])
    {
        let (span, identity) = (batch.span(index), facts[index].identity);
        // An agent in another process, or one that has left as a run, is a run of its own.
        let has_left = || tables.nodes.get(span.context().key()).is_some_and(|node| node.has_totals);
        let is_boundary = identity.has(Traits::OWN_RUN)
            || (identity.role == Role::Agent && (span.has_remote_parent() || has_left()));
        all[index] = match forest.parents[index].map(|parent| parent as usize) {
            _ if is_boundary => Above::default(),
            Some(parent) => {
                let own =
                    (facts[parent].identity.role == Role::Agent).then(|| batch.span(parent).context().span);
                Above { outermost_agent: all[parent].outermost_agent.or(own), ..all[parent] }
            }
            None => climb(span, identity.role, tables),
        };
    }
    all
}

fn climb(span: Span, role: Role, tables: &Tables) -> Above {
    let node = |id| tables.nodes.get(span.context().with_span(id).key());
    // An agent that waited has been told more than its parent's id.
    let told = node(span.context().span).filter(|_| role == Role::Agent).map(|node| node.above);
    let is_entry_point = span.has_remote_parent() && role == Role::Other;
    let parent = span.parent().filter(|_| !is_entry_point).map(|parent| parent.span);
    let mut above = Above { outermost_agent: None, missing: told.unwrap_or(parent) };
    for _ in 0..MAX_CLIMB {
        let Some((id, node)) = above.missing.and_then(|id| Some((id, node(id)?))) else { break };
        above = Above {
            outermost_agent: node.is_agent.then_some(id).or(above.outermost_agent),
            missing: node.above,
        };
    }
    above
}
