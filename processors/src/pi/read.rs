//! What Pi's spans say, as facts.

use serde::{Deserialize, Serialize};
use spanway_model::{Key, Span, SpanContext, TraceId};
use xxhash_rust::xxh3::xxh3_64;

use crate::Facts;
use crate::dialect::{Role, Traits};
use crate::error_type::is_identifier;
use crate::link::Status;
use crate::recognise::Identity;

const MAX_OWNER_LEN: usize = 128;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SpanFacts {
    Root(Root),
    Prompt(Prompt),
    /// A phase, with the submissions that it settles.
    Settles(Vec<(u64, Status)>),
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Root {
    pub trace: TraceId,
    pub session: Option<u64>,
    /// `None` if it was not admitted.
    pub submission: Option<u64>,
    /// Its first link, or else its parent.
    pub caller: Option<SpanContext>,
    /// It may be a steer with no caller, whose only link leads to the run that it steers.
    pub may_link_to_run: bool,
    pub is_inferred: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prompt {
    pub trace: TraceId,
    pub session: Option<u64>,
    /// `None` if the wait threw while the run goes on.
    pub status: Option<Status>,
    /// An earlier spanway has linked it.
    pub has_run: bool,
}

#[inline]
pub fn read(span: Span, facts: &mut Facts) -> Option<SpanFacts> {
    let (trace, session) = (span.context().trace, || span.text(Key::SessionId).and_then(session_hash));
    if facts.role == Role::Prompt {
        let status = match span.text(Key::ErrorType) {
            _ if !span.failed() => Some(Status::Done),
            Some("run_error") => None,
            Some("unanswered") => Some(Status::Unanswered),
            _ => Some(Status::Error),
        };
        return Some(SpanFacts::Prompt(Prompt {
            trace,
            session: session(),
            status,
            has_run: span.attributes().has(Key::RunId),
        }));
    } else if !facts.traits.has(Traits::DURABLE) {
        return None;
    } else if facts.role == Role::Submit {
        let may_be_steer =
            facts.traits.has(Traits::QUEUED) && span.links().len() == 1 && span.caller().is_none();
        // A steer's link to the running run is rebuilt from stored context, and so is remote.
        let link =
            span.links().next().filter(|link| !(may_be_steer && link.is_remote)).map(|link| link.context);
        let link = link.filter(|caller| !caller.trace.is_nil() && !caller.span.is_nil());
        return Some(SpanFacts::Root(Root {
            trace,
            session: session(),
            submission: span.submission(),
            caller: span.caller().or(link).or(span.parent()),
            may_link_to_run: may_be_steer && link.is_some(),
            is_inferred: span.attributes().has(Key::CallerInferred),
        }));
    } else if span.admits_run() {
        return Some(SpanFacts::Write);
    }
    // A tool can take several phases, of which the first is `call`.
    if facts.role == Role::Tool && span.text(Key::PiPhase) != Some("call") {
        facts.role = Role::Step;
    }
    let status = |status| match status {
        Some("done") => Status::Done,
        Some("unanswered") => Status::Unanswered,
        _ => Status::Error,
    };
    let settled: Vec<_> =
        span.settlements().filter_map(|own| Some((own.submission?, status(own.status)))).collect();
    (!settled.is_empty()).then_some(SpanFacts::Settles(settled))
}

pub fn session_hash(session: &str) -> Option<u64> {
    (!session.is_empty()).then(|| xxh3_64(session.as_bytes()))
}

/// Pi numbers conversations within each actor, and every actor's first is 1.
pub fn session(span: Span, identity: Identity, conversation: &str) -> String {
    if !identity.has(Traits::DURABLE) && identity.role != Role::Prompt {
        return conversation.to_owned();
    }
    let service = || {
        span.resource()
            .find(Key::ServiceName)
            .filter(|name| name.payload().len() <= MAX_OWNER_LEN)?
            .value()
            .as_str()
    };
    [span.text(Key::ActorId).or_else(service).unwrap_or("unknown_service"), ":", conversation].concat()
}

pub fn agent_name(span_name: &str) -> Option<&'static str> {
    (span_name == "pi agent run").then_some("pi")
}

pub fn error_type(span: Span, identity: Identity) -> Option<&'static str> {
    match identity.role {
        // The message of an unanswered run is its reason, in one word.
        Role::Prompt if is_identifier(span.status_message()) => Some("unanswered"),
        Role::Prompt => Some("run_error"),
        _ if !identity.has(Traits::DURABLE) => None,
        Role::Call => Some("provider_error"),
        _ if span.attributes().has(Key::PiPhase) => {
            let mut reports = span.events_named("pi.durable.report");
            let has_faulted =
                reports.any(|event| event.attributes().text(Key::PiReportType) == Some("task_faulted"));
            Some(if has_faulted { "task_faulted" } else { "task_failed" })
        }
        _ => None,
    }
}
