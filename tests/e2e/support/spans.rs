//! Builds spans from JSON, and reads them back the same way.

use std::ops::{Deref, Range};

pub use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest as Request;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::common::v1::{
    AnyValue, ArrayValue, InstrumentationScope, KeyValue, KeyValueList,
};
use opentelemetry_proto::tonic::resource::v1::Resource;
pub use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::{Event, Link};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Status};
use serde_json::{Value, json};

pub const INPUT: &str = "gen_ai.usage.input_tokens";
pub const OUTPUT: &str = "gen_ai.usage.output_tokens";
pub const CACHE_READ: &str = "gen_ai.usage.cache_read.input_tokens";
pub const CACHE_WRITE: &str = "gen_ai.usage.cache_creation.input_tokens";
pub const COST: &str = "gen_ai.usage.cost_usd";
/// 1 November 2026, in milliseconds.
const EPOCH: u64 = 1_793_491_200_000;

pub fn any(value: &Value) -> AnyValue {
    let value = match value {
        Value::Null => None,
        Value::Bool(flag) => Some(Any::BoolValue(*flag)),
        Value::Number(number) => number.as_i64().map(Any::IntValue).or(number.as_f64().map(Any::DoubleValue)),
        Value::String(text) => Some(Any::StringValue(text.clone())),
        Value::Array(items) => Some(Any::ArrayValue(ArrayValue { values: items.iter().map(any).collect() })),
        Value::Object(_) => Some(Any::KvlistValue(KeyValueList { values: pairs(value) })),
    };
    AnyValue { value }
}

pub fn pairs(object: &Value) -> Vec<KeyValue> {
    let pair = |(key, value): (&String, &Value)| KeyValue {
        key: key.clone(),
        value: Some(any(value)),
        ..KeyValue::default()
    };
    object.as_object().unwrap().iter().map(pair).collect()
}

pub fn plain(any: &AnyValue) -> Value {
    match &any.value {
        Some(Any::StringValue(text)) => json!(text),
        Some(Any::BoolValue(flag)) => json!(flag),
        Some(Any::IntValue(number)) => json!(number),
        Some(Any::DoubleValue(number)) => json!(number),
        Some(Any::ArrayValue(array)) => array.values.iter().map(plain).collect(),
        Some(Any::KvlistValue(map)) => object(&map.values),
        _ => Value::Null,
    }
}

pub fn object(pairs: &[KeyValue]) -> Value {
    pairs.iter().map(|pair| (pair.key.clone(), pair.value.as_ref().map_or(Value::Null, plain))).collect()
}

/// The span `id` of trace 1. It runs for the second that has its number, so none overlap.
pub fn span(id: u64, name: &str, attributes: Value) -> Span {
    let span = Span {
        span_id: id.to_be_bytes().into(),
        name: name.into(),
        attributes: pairs(&attributes),
        ..Span::default()
    };
    span.in_trace(1).during(id * 1000..id * 1000 + 900)
}

/// A model call in the standard conventions.
pub fn chat(id: u64, model: &str, attributes: Value) -> Span {
    span(
        id,
        &format!("chat {model}"),
        json!({"gen_ai.operation.name": "chat", "gen_ai.request.model": model}),
    )
    .with(attributes)
}

pub fn agent(id: u64, attributes: Value) -> Span {
    span(id, "invoke_agent helper", json!({"gen_ai.operation.name": "invoke_agent"})).with(attributes)
}

pub trait SpanExt: Sized {
    fn edit(self, change: impl FnOnce(&mut Span)) -> Span;
    fn get(&self, key: &str) -> Value;
    fn id(&self) -> u64;
    fn has_failed(&self) -> bool;

    fn with(self, attributes: Value) -> Span {
        self.edit(|span| span.attributes.extend(pairs(&attributes)))
    }

    fn under(self, parent: u64) -> Span {
        self.edit(|span| span.parent_span_id = parent.to_be_bytes().into())
    }

    fn in_trace(self, trace: u128) -> Span {
        self.edit(|span| span.trace_id = trace.to_be_bytes().into())
    }

    fn during(self, millis: Range<u64>) -> Span {
        let nanos = |millis| (EPOCH + millis) * 1_000_000;
        self.edit(|span| {
            (span.start_time_unix_nano, span.end_time_unix_nano) = (nanos(millis.start), nanos(millis.end))
        })
    }

    fn failed(self, message: &str) -> Span {
        self.edit(|span| span.status = Some(Status { message: message.into(), code: 2 }))
    }

    fn event(self, name: &str, attributes: Value) -> Span {
        self.edit(|span| {
            span.events.push(Event { name: name.into(), attributes: pairs(&attributes), ..Event::default() })
        })
    }

    fn link(self, trace: u128, id: u64, flags: u32) -> Span {
        let link = Link {
            trace_id: trace.to_be_bytes().into(),
            span_id: id.to_be_bytes().into(),
            flags,
            ..Link::default()
        };
        self.edit(|span| span.links.push(link))
    }
}

impl SpanExt for Span {
    fn edit(mut self, change: impl FnOnce(&mut Span)) -> Span {
        change(&mut self);
        self
    }

    fn get(&self, key: &str) -> Value {
        self.attributes
            .iter()
            .find(|pair| pair.key == key)
            .and_then(|pair| pair.value.as_ref())
            .map_or(Value::Null, plain)
    }

    fn id(&self) -> u64 {
        u64::from_be_bytes(self.span_id[..].try_into().unwrap())
    }

    fn has_failed(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.code == 2)
    }
}

pub fn request(spans: impl IntoIterator<Item = Span>) -> Request {
    from(json!({"service.name": "shop"}), "app", spans)
}

pub fn scoped(scope: &str, spans: impl IntoIterator<Item = Span>) -> Request {
    from(json!({"service.name": "shop"}), scope, spans)
}

pub fn from(resource: Value, scope: &str, spans: impl IntoIterator<Item = Span>) -> Request {
    let scope = Some(InstrumentationScope { name: scope.into(), ..InstrumentationScope::default() });
    let scope_spans = vec![ScopeSpans { scope, spans: spans.into_iter().collect(), ..ScopeSpans::default() }];
    let resource = Some(Resource { attributes: pairs(&resource), ..Resource::default() });
    Request { resource_spans: vec![ResourceSpans { resource, scope_spans, ..ResourceSpans::default() }] }
}

pub fn joined(requests: impl IntoIterator<Item = Request>) -> Request {
    Request { resource_spans: requests.into_iter().flat_map(|request| request.resource_spans).collect() }
}

/// Ordinary spans with these ids, each with a name of `bytes` bytes.
pub fn bulk(ids: Range<u64>, bytes: usize) -> Request {
    request(ids.map(|id| span(id, &"x".repeat(bytes), json!({}))))
}

pub struct Spans {
    spans: Vec<Span>,
    pub groups: Vec<ResourceSpans>,
}

impl Spans {
    pub fn of(requests: impl IntoIterator<Item = Request>) -> Self {
        let groups = joined(requests).resource_spans;
        Self {
            spans: groups
                .iter()
                .flat_map(|group| &group.scope_spans)
                .flat_map(|scope| scope.spans.clone())
                .collect(),
            groups,
        }
    }

    #[track_caller]
    pub fn by_id(&self, id: u64) -> &Span {
        self.iter().find(|span| span.id() == id).unwrap()
    }

    /// Sorted, with any repeats.
    pub fn ids(&self) -> Vec<u64> {
        let mut ids: Vec<_> = self.iter().map(SpanExt::id).collect();
        ids.sort();
        ids
    }

    /// As a backend that adds up every span would see it.
    pub fn total(&self, key: &str) -> f64 {
        self.iter().filter_map(|span| span.get(key).as_f64()).sum()
    }

    /// Each span in a request of its own.
    pub fn one_by_one(&self) -> Vec<Request> {
        let scopes =
            self.groups.iter().flat_map(|group| group.scope_spans.iter().map(move |scope| (group, scope)));
        let alone = |group: &ResourceSpans, scope: &ScopeSpans, span: &Span| {
            let scope_spans = vec![ScopeSpans {
                scope: scope.scope.clone(),
                spans: vec![span.clone()],
                ..ScopeSpans::default()
            }];
            Request {
                resource_spans: vec![ResourceSpans {
                    resource: group.resource.clone(),
                    scope_spans,
                    ..ResourceSpans::default()
                }],
            }
        };
        scopes
            .flat_map(|(group, scope)| scope.spans.iter().map(move |span| alone(group, scope, span)))
            .collect()
    }
}

impl Deref for Spans {
    type Target = [Span];

    fn deref(&self) -> &[Span] {
        &self.spans
    }
}
