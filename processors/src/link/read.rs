//! What `link` needs of one span.

use serde::{Deserialize, Serialize};
use spanway_model::{Key, Span, SpanContext, TraceId, Value};

use super::{Link, Mode};
use crate::dialect::{Field, Role};
use crate::usage::{Amount, Counting, Usage};
use crate::{Reading, pi};

/// What only a few spans have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LinkFacts {
    /// The span in another trace that started this agent.
    pub caller: Option<SpanContext>,
    /// An earlier spanway has made it a run.
    pub has_totals: bool,
    pub pi: Option<pi::SpanFacts>,
    /// In `merge` mode, the trace of each link.
    pub links: Vec<TraceId>,
}

impl Link {
    #[inline]
    pub(super) fn read(&self, reading: &mut Reading) {
        name_session_and_user(reading);
        let (span, facts) = (reading.batch.span(reading.index), &mut *reading.facts);
        if self.reads_usage && facts.role == Role::Call {
            facts.usage = usage_as_written(span);
        }
        let is_agent = facts.role == Role::Agent;
        let (pi, has_links) = (pi::read(span, facts), span.links().len() > 0);
        if pi.is_some() || is_agent || has_links {
            let links = span.links().filter(|_| self.mode == Mode::Merge).map(|link| link.context.trace);
            let own = LinkFacts {
                caller: linked_caller(span).filter(|_| is_agent && span.parent().is_none()),
                has_totals: is_agent && span.attributes().has(Key::RunStatus),
                pi,
                links: links.collect(),
            };
            facts.link = (own != LinkFacts::default()).then(|| own.into());
        }
    }
}

pub fn linked_caller(span: Span) -> Option<SpanContext> {
    span.links()
        .map(|link| link.context)
        .find(|link| link.trace != span.context().trace && !link.span.is_nil())
}

/// Writes those that the span names in its own dialect under the standard keys.
#[inline]
fn name_session_and_user(&mut Reading { ref mut batch, index, identity, fields, .. }: &mut Reading) {
    let lacks = |key| !batch.span(index).attributes().has(key);
    let session = ((fields.has(Field::Session) || fields.has(Field::Conversation)) && lacks(Key::SessionId))
        .then(|| {
            let conversation =
                || Some(pi::session(batch.span(index), identity, &fields.id(batch, Field::Conversation)?));
            fields.id(batch, Field::Session).map(String::from).or_else(conversation)
        });
    let user = (fields.has(Field::User) && lacks(Key::UserId))
        .then(|| fields.id(batch, Field::User).map(String::from));
    for (key, id) in [(Key::SessionId, session), (Key::UserId, user)] {
        if let Some(id) = id.flatten() {
            batch.span_mut(index).set(key, &*id);
        }
    }
}

/// A call's usage in a pipeline without `usage`, where only the standard keys are read.
fn usage_as_written(span: Span) -> Option<Box<Usage>> {
    let count = |key| span.get(key).and_then(Value::as_count).unwrap_or(0);
    let cost = span.get(Key::Cost).and_then(Value::as_number).filter(|cost| *cost > 0.0);
    let amount = Amount { input: count(Key::InputTokens), output: count(Key::OutputTokens), cost };
    amount.is_something().then(|| Usage::decided(Counting::Counted, amount).into())
}
