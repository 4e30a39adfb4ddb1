//! Made-up runs, in the shapes that real emitters send.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::{Event, Link};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status};
use serde_json::{Value, json};

const ACTOR: &str = "h7k2m9x4";
const MINUTE_MS: u64 = 60_000;

pub fn requests() -> Vec<ExportTraceServiceRequest> {
    let now = spanway_engine::now().as_millis() as u64;
    [pi_durable(now - 9 * MINUTE_MS), pi_extension(now - 5 * MINUTE_MS), doubly_instrumented(now - MINUTE_MS)]
        .concat()
}

/// A prompt to a Pi Durable agent under Rivet. Its caller arrives last, from another exporter.
fn pi_durable(start: u64) -> Vec<ExportTraceServiceRequest> {
    let (caller, run) = (
        Trace::new(start, json!({"rivet.actor.id": ACTOR})),
        Trace::new(start, json!({"rivet.actor.id": ACTOR})),
    );
    let action = caller.span(
        None,
        "agent/prompt",
        0..2480,
        json!({"rivet.action.name": "prompt", "rivet.actor.key": "acme"}),
    );
    let agent = json!({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "pi", "gen_ai.conversation.id": "1"});
    let prompt = caller.span(Some(&action), "invoke_agent pi", 32..2460, agent);
    let admitted =
        json!({"submission.type": "input", "submission.id": 8, "conversation.id": 1, "result": "placed"});
    let mut root = run.span(None, "pi.durable.submit", 6..30, admitted);
    root.links.push(Link {
        trace_id: action.trace_id.clone(),
        span_id: action.span_id.clone(),
        ..Link::default()
    });
    let phase = |parent, times| {
        run.span(
            Some(parent),
            "pi.durable.phase",
            times,
            json!({"task.name": "pi.generation", "phase": "request"}),
        )
    };
    let chat = |parent, times, input: u64, output: u64, cost: f64| {
        let attributes = json!({
            "gen_ai.operation.name": "chat", "gen_ai.provider.name": "anthropic", "gen_ai.request.model": "claude-opus-5-5",
            "gen_ai.usage.input_tokens": input, "gen_ai.usage.output_tokens": output, "gen_ai.usage.cost_usd": cost,
        });
        run.span(Some(parent), "chat claude-opus-5-5", times, attributes)
    };
    let (first, mut second) = (phase(&root, 40..1210), phase(&root, 1400..2470));
    let settled = pairs(&json!({"submission.id": 8, "status": "done"}));
    second.events.push(Event {
        name: "pi.durable.submission".into(),
        attributes: settled,
        ..Event::default()
    });
    let call = json!({"task.name": "pi.tool", "phase": "call", "tool.name": "lookup_order"});
    let tool = run.span(Some(&first), "pi.durable.phase", 1215..1390, call);
    let query =
        json!({"db.statement": "SELECT * FROM orders WHERE id = 4417", "app.rows": 1, "app.tier": "gold"});
    let lookup = run.span(Some(&tool), "app.lookup", 1220..1380, query);
    let calls = [chat(&first, 45..1200, 2042, 64, 0.011278), chat(&second, 1405..2450, 2187, 41, 0.002874)];
    let spans = [vec![root, first, second, tool, lookup, prompt], calls.into()].concat();
    vec![request("support", [("@rivet-dev/pi", spans)]), request("support", [("rivetkit", vec![action])])]
}

/// A run of the Pi coding agent, as Laminar's extension reports it. One call and one tool fail.
fn pi_extension(start: u64) -> Vec<ExportTraceServiceRequest> {
    let run = Trace::new(
        start,
        json!({"lmnr.association.properties.session_id": "7f3a", "lmnr.association.properties.user_id": "user-12"}),
    );
    let root = run.span(
        None,
        "pi agent run",
        0..5200,
        json!({"lmnr.span.input": "Fix the failing test in billing.rs"}),
    );
    let turn = |number: u32, times, usage: Value| {
        let mut span = run.span(Some(&root), &format!("LLM call (turn {number})"), times, usage);
        let asked = json!({"gen_ai.request.model": "claude-sonnet-4-5", "gen_ai.input.messages": "[{\"role\":\"user\"}]"});
        span.attributes.extend(pairs(&asked));
        span
    };
    let usage = |input: u64, cached: u64, output: u64| json!({"gen_ai.usage.input_tokens": input, "gen_ai.usage.cache_read_input_tokens": cached, "gen_ai.usage.output_tokens": output});
    let bash = json!({"lmnr.span.type": "TOOL", "gen_ai.tool.name": "bash", "lmnr.span.input": "cargo test"});
    let spans = vec![
        failed(
            turn(0, 10..320, json!({})),
            "529 Overloaded, while answering: Fix the failing test in billing.rs",
        ),
        turn(1, 820..2400, usage(310, 11_200, 96)),
        failed(run.span(Some(&root), "bash", 2410..3600, bash), "the command timed out"),
        turn(2, 3610..5190, usage(540, 11_510, 212)),
        root,
    ];
    vec![request("coding-agent", [("lmnr.tracer", spans)])]
}

/// An agent that repeats its calls' usage, with a second instrumentation on the same call.
fn doubly_instrumented(start: u64) -> Vec<ExportTraceServiceRequest> {
    let run = Trace::new(start, json!({}));
    let named = json!({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "triage", "gen_ai.conversation.id": "c-88"});
    let mut agent = run.span(None, "invoke_agent triage", 0..1900, named);
    let usage = json!({"gen_ai.usage.input_tokens": 1632, "gen_ai.usage.output_tokens": 188});
    let mut chat = run.span(
        Some(&agent),
        "chat gpt-5",
        20..1880,
        json!({"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-5"}),
    );
    [&mut agent, &mut chat].into_iter().for_each(|span| span.attributes.extend(pairs(&usage)));
    let same_call = json!({
        "openinference.span.kind": "LLM", "llm.model_name": "gpt-5", "input.value": "Where is my refund?",
        "llm.token_count.prompt": 1632, "llm.token_count.completion": 188, "llm.token_count.prompt_details.cache_read": 1281,
    });
    let copy = run.span(Some(&chat), "ChatCompletion", 25..1875, same_call);
    vec![request(
        "helpdesk",
        [("gen_ai", vec![chat, agent]), ("openinference.instrumentation.openai", vec![copy])],
    )]
}

struct Trace {
    id: Vec<u8>,
    start_ms: u64,
    common: Value,
}

impl Trace {
    fn new(start_ms: u64, common: Value) -> Self {
        Self { id: fastrand::u128(1..).to_be_bytes().into(), start_ms, common }
    }

    fn span(
        &self,
        parent: Option<&Span>,
        name: &str,
        millis: std::ops::Range<u64>,
        attributes: Value,
    ) -> Span {
        Span {
            trace_id: self.id.clone(),
            span_id: fastrand::u64(1..).to_be_bytes().into(),
            parent_span_id: parent.map(|parent| parent.span_id.clone()).unwrap_or_default(),
            name: name.into(),
            start_time_unix_nano: (self.start_ms + millis.start) * 1_000_000,
            end_time_unix_nano: (self.start_ms + millis.end) * 1_000_000,
            attributes: [pairs(&self.common), pairs(&attributes)].concat(),
            ..Span::default()
        }
    }
}

fn failed(span: Span, message: &str) -> Span {
    Span { status: Some(Status { message: message.into(), code: 2 }), ..span }
}

fn pairs(object: &Value) -> Vec<KeyValue> {
    let pair = |(key, value): (&String, &Value)| {
        let number = value
            .as_i64()
            .map(any_value::Value::IntValue)
            .or(value.as_f64().map(any_value::Value::DoubleValue));
        let value = number.or(value.as_str().map(|text| any_value::Value::StringValue(text.into())));
        KeyValue { key: key.clone(), value: Some(AnyValue { value }), ..KeyValue::default() }
    };
    object.as_object().into_iter().flatten().map(pair).collect()
}

fn request<const N: usize>(service: &str, scopes: [(&str, Vec<Span>); N]) -> ExportTraceServiceRequest {
    let scope_spans = scopes.map(|(name, spans)| {
        let scope = InstrumentationScope { name: name.into(), ..InstrumentationScope::default() };
        ScopeSpans { scope: Some(scope), spans, ..ScopeSpans::default() }
    });
    let resource = Resource { attributes: pairs(&json!({"service.name": service})), ..Resource::default() };
    let group = ResourceSpans {
        resource: Some(resource),
        scope_spans: scope_spans.into(),
        ..ResourceSpans::default()
    };
    ExportTraceServiceRequest { resource_spans: vec![group] }
}
