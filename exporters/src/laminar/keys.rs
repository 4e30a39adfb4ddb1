//! Says in Laminar's own keys what it does not read from status, links, resources or the conventions.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use spanway_model::{ArrayBuf, Batch, Key, PI_ROOT_NAME, Span, SpanId, SpanMut, TraceId};

use super::settings::Settings;

const REMEMBERED_TRACES: NonZeroUsize = NonZeroUsize::new(20_000).unwrap();
const MAX_REMEMBERED_LEN: usize = 256;
/// Stands for a caller whose span has not come.
const PLACEHOLDER: &str = "caller";

/// Each of Laminar's keys, and ours that it is a copy of.
const COPIES: [(Key, Key); 6] = [
    (Key::LaminarCost, Key::Cost),
    (Key::LaminarInputCost, Key::InputCost),
    (Key::LaminarOutputCost, Key::OutputCost),
    (Key::LaminarReasoningTokens, Key::ReasoningTokens),
    (Key::LaminarSession, Key::SessionId),
    (Key::LaminarUser, Key::UserId),
];

pub struct Translator {
    default_user: Option<Arc<str>>,
    debug_session: Option<String>,
    /// Laminar lets the latest request rename a trace and change its user, so every request must
    /// repeat what earlier ones said.
    traces: Mutex<LruCache<TraceId, Trace>>,
}

#[derive(Clone, Default)]
struct Trace {
    name: Option<Arc<str>>,
    user: Option<Arc<str>>,
}

impl Translator {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            default_user: settings.user.as_deref().map(Arc::from),
            debug_session: settings.debug_session.clone(),
            traces: Mutex::new(LruCache::new(REMEMBERED_TRACES)),
        }
    }

    pub fn translate(&self, batch: &mut Batch) {
        for (index, trace) in self.recall(batch).into_iter().enumerate() {
            let mut span = batch.span_mut(index);
            for (theirs, ours) in COPIES {
                if let Some(source) = span.view().attributes().find(ours).map(|source| source.handle()) {
                    span.attributes().fill_from(theirs, source);
                }
            }
            if let Some(default) = &self.default_user {
                span.attributes().fill(Key::LaminarUser, &**trace.user.as_ref().unwrap_or(default));
            }
            if let Some(session) = &self.debug_session {
                span.attributes().fill(Key::LaminarDebugSession, session.as_str());
            }
            write_type(&mut span);
            write_path(&mut span, trace.name.as_deref());
            write_failure(&mut span);
            write_run_metadata(&mut span);
        }
    }

    /// What is known of each span's trace, once this request is taken in.
    fn recall(&self, batch: &Batch) -> Vec<Trace> {
        let mut traces = self.traces.lock();
        let short = |text: &str| (text.len() <= MAX_REMEMBERED_LEN).then(|| Arc::from(text));
        for span in batch.spans() {
            let name = span.parent().is_none().then(|| shown_name(span)).and_then(short);
            let user = self
                .default_user
                .as_ref()
                .and_then(|_| span.text(Key::LaminarUser).or(span.text(Key::UserId)));
            if name.is_some() || user.is_some() {
                let trace = traces.get_or_insert_mut(span.context().trace, Trace::default);
                *trace = Trace {
                    name: name.or(trace.name.take()),
                    user: trace.user.take().or(user.and_then(short)),
                };
            }
        }
        batch.spans().map(|span| traces.get(&span.context().trace).cloned().unwrap_or_default()).collect()
    }
}

/// Laminar renames tool and agent spans.
fn shown_name(span: Span<'_>) -> &str {
    let renamed = match span.text(Key::Operation) {
        Some("execute_tool") => span.text(Key::ToolName),
        Some("invoke_agent") => span.text(Key::AgentName),
        _ => None,
    };
    renamed.unwrap_or_else(|| span.name())
}

/// Always written, or Laminar would take any span that names a model for a call.
fn write_type(span: &mut SpanMut) {
    let attributes = span.view().attributes();
    let has_usage = attributes.has(Key::InputTokens) || attributes.has(Key::Cost);
    let kind = match attributes.text(Key::Operation) {
        _ if has_usage => "LLM",
        Some("execute_tool") => "TOOL",
        Some("chat" | "text_completion" | "generate_content" | "embeddings")
            if !attributes.has(Key::CopyOf) =>
        {
            "LLM"
        }
        _ => "DEFAULT",
    };
    // Laminar cuts the provider at its first dot.
    let system = attributes.text(Key::Provider).filter(|_| kind == "LLM").map(|name| match name {
        "aws.bedrock" => "bedrock".to_owned(),
        "gcp.gemini" | "gcp.gen_ai" => "gemini".to_owned(),
        "gcp.vertex_ai" => "vertex_ai".to_owned(),
        name => name.replace('.', "_"),
    });
    let mut attributes = span.attributes();
    if has_usage {
        attributes.set(Key::LaminarType, kind)
    } else {
        attributes.fill(Key::LaminarType, kind)
    }
    if let Some(system) = system {
        attributes.fill(Key::System, system.as_str());
    }
}

/// A request without the root renames its trace after the first entry of some span's path.
fn write_path(span: &mut SpanMut, trace_name: Option<&str>) {
    let view = span.view();
    let is_moved = view.attributes().has(Key::RunTraceId);
    let is_in_actor =
        view.is_durable() || view.attributes().has(Key::ActorId) || view.name().starts_with("pi.");
    let in_pi_run =
        is_in_actor && view.attributes().has(Key::RunId) && view.text(Key::Operation) != Some("invoke_agent");
    if view.attributes().has(Key::LaminarPath) {
        return;
    }
    let root = trace_name.or(is_moved.then_some(PLACEHOLDER)).or(in_pi_run.then_some(PI_ROOT_NAME));
    let (Some(parent), Some(root)) = (view.parent(), root) else {
        let path = view.parent().is_none().then(|| ArrayBuf::from_iter([shown_name(view)]));
        return path.into_iter().for_each(|path| span.set(Key::LaminarPath, path.value()));
    };
    let path = ArrayBuf::from_iter([root, shown_name(view)]);
    // With both paths, Laminar draws a placeholder for a caller that never comes.
    let ids = (is_moved && view.is_run_root()).then(|| [parent.span, view.context().span].map(span_uuid));
    span.set(Key::LaminarPath, path.value());
    if let Some(ids) = ids {
        span.set(Key::LaminarIdsPath, ArrayBuf::from_iter(ids.iter().map(String::as_str)).value());
    }
}

/// Laminar knows a failure only by an `exception` event.
fn write_failure(span: &mut SpanMut) {
    let view = span.view();
    let is_unanswered = view.settlements().any(|settled| settled.status == Some("unanswered"));
    if !view.failed() && !is_unanswered {
        return;
    }
    let fallback = if view.failed() { "_OTHER" } else { "unanswered" };
    let (error_type, end) = (view.text(Key::ErrorType).unwrap_or(fallback).to_owned(), view.end());
    let existing = view.events().position(|event| event.name() == "exception");
    match existing {
        Some(position) => span.event_attributes(position).fill(Key::ExceptionType, error_type.as_str()),
        None => span.add_event("exception", end).set(Key::ExceptionType, error_type.as_str()),
    }
}

fn write_run_metadata(span: &mut SpanMut) {
    let view = span.view();
    if !view.is_run_root() {
        return;
    }
    let service =
        view.resource().find(Key::ServiceName).filter(|name| name.payload().len() <= MAX_REMEMBERED_LEN);
    let service = service.map(|name| name.handle());
    let caller = view.caller();
    let mut attributes = span.attributes();
    if let Some(caller) = caller {
        attributes.set(Key::LaminarCallerTrace, &*trace_uuid(caller.trace));
        attributes.set(Key::LaminarCallerSpan, &*span_uuid(caller.span));
    }
    service.into_iter().for_each(|name| attributes.fill_from(Key::LaminarService, name));
}

fn trace_uuid(trace: TraceId) -> String {
    let hex = trace.to_string();
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// Laminar pads a span id on the left.
fn span_uuid(span: SpanId) -> String {
    trace_uuid(TraceId(u128::from(u64::from_be_bytes(span.0)).to_be_bytes()))
}
