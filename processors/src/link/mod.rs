//! `link`: ties each run to its caller and its session, and puts its totals on exactly one span.

mod advice;
mod agents;
mod durable;
mod infer;
mod merge;
mod totals;

use schemars::JsonSchema;
use serde::Deserialize;
use spanway_model::{Batch, Key, Span, SpanContext, SpanMut, TraceId};
use spanway_settings::{ByteSize, Duration};

use crate::dialect::{Field, Role, Traits};
use crate::memory::{Brief, Memory, Seconds};
use crate::recognise::{Fields, Identity};
use crate::{State, Work};

const OPEN_LIFETIME: Seconds = 7 * 86_400;
const SETTLED_LIFETIME: Seconds = 300;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LinkConfig {
    pub mode: Mode,
    /// How long a span that lacks something waits for it.
    pub wait: Duration,
    /// The most runs to remember. Settled ones go first, and have a tenth of the room, or 100,000.
    pub max_runs: usize,
    /// The most that waiting spans may hold in memory. Past it, the oldest leave early.
    pub max_waiting: ByteSize,
}

impl Default for LinkConfig {
    fn default() -> Self {
        Self {
            mode: Mode::Link,
            wait: Duration::seconds(10),
            max_runs: 1_000_000,
            max_waiting: ByteSize::mib(32),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// A run keeps its own trace, and names its caller.
    Link,
    /// A run moves into its caller's trace.
    Merge,
}

pub struct Tables {
    /// Pi Durable's runs, by trace.
    pub runs: Memory<durable::Run>,
    /// The traces of the runs that each caller started.
    pub claims: Memory<TraceId>,
    /// By session: roots with no caller, and `invoke_agent pi` spans with no root.
    pub unlinked: Memory<infer::Unlinked>,
    /// The calls and tools that are in a total already.
    pub counted: Memory<()>,
    /// Other frameworks' spans that have left, and what is above each.
    pub nodes: Memory<agents::Node>,
    /// By span that has not left yet: what has been found under it.
    pub below: Memory<agents::Below>,
    /// In `merge` mode, the trace that each trace's spans go to.
    pub homes: Memory<TraceId>,
    advice: advice::Advice,
}

impl Tables {
    pub fn new(max_runs: usize) -> Self {
        const RECENT: usize = 200_000;
        let settled = Brief { lifetime: SETTLED_LIFETIME, capacity: (max_runs / 10).max(RECENT / 2) };
        Self {
            runs: Memory::with_brief(max_runs, settled),
            claims: Memory::with_brief(max_runs, settled),
            unlinked: Memory::new(RECENT),
            counted: Memory::new(RECENT),
            nodes: Memory::new(RECENT),
            below: Memory::new(max_runs.max(RECENT)),
            homes: Memory::new(max_runs.saturating_mul(2).max(RECENT)),
            advice: advice::Advice::default(),
        }
    }
}

pub struct Link {
    pub config: LinkConfig,
}

impl Link {
    pub fn new(config: LinkConfig) -> Self {
        Self { config }
    }

    /// Writes the session and the user that the span names in its own dialect.
    #[inline]
    pub fn read(&self, batch: &mut Batch, index: usize, identity: Identity, fields: &Fields) {
        let mut name = |key: Key, id: fn(&Batch, usize, Identity, &Fields) -> Option<String>| {
            if !batch.span(index).attributes().has(key)
                && let Some(id) = id(batch, index, identity, fields)
            {
                batch.span_mut(index).set(key, &*id);
            }
        };
        if fields.has(Field::Session) || fields.has(Field::Conversation) {
            name(Key::SessionId, session);
        }
        if fields.has(Field::User) {
            name(Key::UserId, |batch, _, _, fields| fields.id(batch, Field::User).map(Into::into));
        }
    }

    pub fn derive(&self, work: &mut Work, state: &mut State) {
        advice::observe(work, state);
        let in_durable_run = self.link_durable_runs(work, state);
        self.link_agents(work, state, &in_durable_run);
        if self.config.mode == Mode::Merge {
            self.merge(work, state);
        }
    }
}

fn session(batch: &Batch, index: usize, identity: Identity, fields: &Fields) -> Option<String> {
    if let Some(own) = fields.id(batch, Field::Session) {
        return Some(own.into());
    }
    let conversation = fields.id(batch, Field::Conversation)?;
    if !identity.has(Traits::DURABLE) && identity.role != Role::Prompt {
        return Some(conversation.into());
    }
    // Pi numbers conversations within each actor, and every actor's first is 1.
    let service = || batch.span(index).resource().text(Key::ServiceName);
    let owner = fields.text(batch, Field::Actor).or_else(service).unwrap_or("unknown_service");
    Some([owner, ":", &conversation].concat())
}

fn set_caller(span: &mut SpanMut, caller: SpanContext) {
    span.set(Key::CallerTraceId, caller.trace.hex().as_str());
    span.set(Key::CallerSpanId, caller.span.hex().as_str());
}

/// A run's session and user, packed into one allocation because a million runs may be open.
#[derive(Clone, Default, serde::Serialize, Deserialize)]
pub struct Names(Box<str>);

impl Names {
    const MAX_LEN: usize = 256;

    fn of(span: Span) -> Self {
        let name = |key| span.text(key).filter(|name| name.len() <= Self::MAX_LEN && !name.contains('\0'));
        match (name(Key::SessionId).unwrap_or_default(), name(Key::UserId)) {
            (session, Some(user)) => Self([session, "\0", user].concat().into()),
            (session, None) => Self(session.into()),
        }
    }

    fn split(&self) -> (&str, &str) {
        self.0.split_once('\0').unwrap_or((&self.0, ""))
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What the span names itself stays.
    fn write(&self, span: &mut SpanMut) {
        let (session, user) = self.split();
        for (key, name) in [(Key::SessionId, session), (Key::UserId, user)] {
            if !name.is_empty() {
                span.attributes().fill(key, name);
            }
        }
    }
}
