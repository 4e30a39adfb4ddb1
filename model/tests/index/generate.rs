//! Seeded generators of OTLP messages.

use fastrand::Rng;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{
    AnyValue, ArrayValue, EntityRef, InstrumentationScope, KeyValue, KeyValueList,
};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::{Event, Link};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status};
use spanway_model::Key;

fn several<T>(rng: &mut Rng, least: usize, most: usize, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(least..=most)).map(|_| make(rng)).collect()
}

/// Lengths straddle the points where a varint grows.
pub fn text(rng: &mut Rng) -> String {
    let len = [0, 1, 8, 30, 60, 127, 128, 300][rng.usize(..8)] + usize::from(rng.u16(..400) == 0) * 16_384;
    let wide = rng.bool();
    (0..len).map(|_| if wide && rng.u8(..8) == 0 { rng.char(..) } else { rng.char('\0'..='~') }).collect()
}

pub fn id(rng: &mut Rng, len: usize) -> Vec<u8> {
    (0..len).map(|_| rng.u8(1..)).collect()
}

pub fn key(rng: &mut Rng) -> Key {
    Key::ALL[rng.usize(..8)]
}

pub fn pair(key: &str, value: Option<Value>) -> KeyValue {
    KeyValue { key: key.to_owned(), value: Some(AnyValue { value }), ..KeyValue::default() }
}

pub fn value(rng: &mut Rng, depth: u8) -> Option<Value> {
    Some(match rng.u8(..if depth == 0 { 6 } else { 8 }) {
        0 => return None,
        1 => Value::StringValue(text(rng)),
        2 => Value::BoolValue(rng.bool()),
        3 => Value::IntValue(rng.i64(..) >> rng.u8(..64)),
        4 => Value::DoubleValue([rng.f64() * 1e9, 0.0, f64::INFINITY, -1e-300][rng.usize(..4)]),
        5 => Value::BytesValue(text(rng).into_bytes()),
        6 => Value::ArrayValue(ArrayValue {
            values: several(rng, 0, 3, |rng| AnyValue { value: value(rng, depth - 1) }),
        }),
        _ => Value::KvlistValue(KeyValueList { values: attributes(rng, depth - 1) }),
    })
}

fn attributes(rng: &mut Rng, depth: u8) -> Vec<KeyValue> {
    let mut pairs: Vec<KeyValue> = Vec::new();
    for _ in 0..rng.usize(..6) {
        let name = if rng.bool() { key(rng).name().to_owned() } else { format!("k{}", text(rng)) };
        if pairs.iter().all(|pair| pair.key != name) {
            pairs.push(pair(&name, value(rng, depth)));
        }
    }
    pairs
}

fn span(rng: &mut Rng) -> Span {
    Span {
        trace_id: id(rng, 16),
        span_id: id(rng, 8),
        trace_state: text(rng),
        parent_span_id: if rng.bool() { id(rng, 8) } else { Vec::new() },
        flags: rng.u32(..3) * 0x101,
        name: text(rng),
        kind: rng.i32(-1..7),
        start_time_unix_nano: rng.u64(..) >> rng.u8(..64),
        end_time_unix_nano: rng.u64(..),
        attributes: attributes(rng, 2),
        dropped_attributes_count: rng.u32(..3),
        events: several(rng, 0, 2, |rng| Event {
            time_unix_nano: rng.u64(1..),
            name: text(rng),
            attributes: attributes(rng, 1),
            dropped_attributes_count: rng.u32(..3),
        }),
        dropped_events_count: rng.u32(..3),
        links: several(rng, 0, 2, |rng| Link {
            trace_id: id(rng, 16),
            span_id: id(rng, 8),
            trace_state: text(rng),
            attributes: attributes(rng, 1),
            dropped_attributes_count: rng.u32(..3),
            flags: rng.u32(..3) * 0x100,
        }),
        dropped_links_count: rng.u32(..3),
        status: Some(Status { message: text(rng), code: rng.i32(..3) }),
    }
}

fn resource(rng: &mut Rng) -> Resource {
    let attributes = attributes(rng, 1);
    let entity = attributes.split_first().filter(|_| rng.bool()).map(|(first, rest)| EntityRef {
        schema_url: text(rng),
        r#type: text(rng),
        id_keys: vec![first.key.clone()],
        description_keys: rest.iter().map(|pair| pair.key.clone()).collect(),
    });
    Resource { attributes, dropped_attributes_count: rng.u32(..3), entity_refs: entity.into_iter().collect() }
}

pub fn request(rng: &mut Rng) -> ExportTraceServiceRequest {
    let scope_spans = |rng: &mut Rng| ScopeSpans {
        scope: Some(InstrumentationScope {
            name: text(rng),
            version: text(rng),
            attributes: attributes(rng, 1),
            dropped_attributes_count: rng.u32(..3),
        }),
        spans: several(rng, 1, 3, span),
        schema_url: text(rng),
    };
    let resource_spans = several(rng, 1, 2, |rng| ResourceSpans {
        resource: Some(resource(rng)),
        scope_spans: several(rng, 1, 2, scope_spans),
        schema_url: text(rng),
    });
    ExportTraceServiceRequest { resource_spans }
}
