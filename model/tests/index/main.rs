//! Holds the index and the codecs against the prost types.
#![cfg(test)]

mod damage;
mod generate;
mod json;

use fastrand::Rng;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest as Request;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::{Event, Link};
use prost::Message;
use spanway_model::{AttributesMut, Batch, SpanContext, SpanId, SpanMut, TraceId, Value, Vocabulary};

fn index(request: &Request) -> Batch {
    Batch::reopen(request.encode_to_vec().into()).unwrap()
}

/// Goes through the encoder even if nothing was edited.
fn decoded(batch: &Batch) -> Request {
    Request::decode(batch.encode_spans(0..batch.len())).unwrap()
}

fn spans(request: &mut Request) -> impl Iterator<Item = &mut Span> {
    request
        .resource_spans
        .iter_mut()
        .flat_map(|group| &mut group.scope_spans)
        .flat_map(|group| &mut group.spans)
}

/// Makes one random edit on both sides.
fn edit_attributes(rng: &mut Rng, mut ours: AttributesMut, theirs: &mut Vec<KeyValue>, dropped: &mut u32) {
    let (key, text, number) = (generate::key(rng), generate::text(rng), rng.i64(..) >> rng.u8(..64));
    let (value, any) = match rng.u8(..5) {
        0 => (Value::Str(&text), Some(Any::StringValue(text.clone()))),
        1 => (Value::Int(number), Some(Any::IntValue(number))),
        2 => (Value::Double(number as f64), Some(Any::DoubleValue(number as f64))),
        3 => (Value::Bool(number > 0), Some(Any::BoolValue(number > 0))),
        _ => (Value::Empty, None),
    };
    let is_absent = theirs.iter().all(|pair| pair.key != key.name());
    let mut set = |name: &str, any| match theirs.iter_mut().find(|pair| pair.key == name) {
        Some(pair) => *pair = generate::pair(name, any),
        None => theirs.push(generate::pair(name, any)),
    };
    match rng.u8(..5) {
        0 => {
            ours.set(key, value);
            set(key.name(), any);
        }
        1 => {
            ours.set_named(Vocabulary::core(), "custom", value);
            set("custom", any);
        }
        2 if !theirs.is_empty() => {
            let position = rng.usize(..theirs.len());
            ours.replace(position, value);
            theirs[position] = generate::pair(&theirs[position].key, any);
        }
        3 if !theirs.is_empty() => {
            let position = rng.usize(..theirs.len());
            let source = ours.view().iter().nth(position).unwrap().handle();
            ours.fill_from(key, source);
            let copy = KeyValue { key: key.name().to_owned(), ..theirs[position].clone() };
            theirs.extend(is_absent.then_some(copy));
        }
        _ => {
            let (divisor, before) = (rng.usize(2..5), theirs.len());
            ours.retain(|attribute| attribute.key().len() % divisor != 0);
            theirs.retain(|pair| pair.key.len() % divisor != 0);
            *dropped += (before - theirs.len()) as u32;
        }
    }
}

fn edit_span(rng: &mut Rng, mut ours: SpanMut, theirs: &mut Span) {
    let (text, trace_id, span_id) = (generate::text(rng), generate::id(rng, 16), generate::id(rng, 8));
    let context = SpanContext {
        trace: TraceId(trace_id[..].try_into().unwrap()),
        span: SpanId(span_id[..].try_into().unwrap()),
    };
    match rng.u8(..12) {
        0 => {
            ours.set_name(&text);
            theirs.name = text;
        }
        1 => {
            ours.set_failed();
            ours.set_status_message(&text);
            theirs.status = Some(opentelemetry_proto::tonic::trace::v1::Status { message: text, code: 2 });
        }
        2 => {
            ours.set_trace(context.trace);
            ours.set_parent(context.span);
            (theirs.trace_id, theirs.parent_span_id) = (trace_id, span_id);
        }
        3 => {
            ours.add_event(&text, 7);
            theirs.events.push(Event { name: text, time_unix_nano: 7, ..Event::default() });
        }
        4 => {
            ours.add_link(context);
            theirs.links.push(Link { trace_id, span_id, flags: 0x100, ..Link::default() });
        }
        5 => {
            ours.clear_trace_state();
            theirs.trace_state.clear();
            theirs.links.iter_mut().for_each(|link| link.trace_state.clear());
        }
        6 | 7 if !theirs.events.is_empty() => {
            let position = rng.usize(..theirs.events.len());
            let Event { attributes, dropped_attributes_count, .. } = &mut theirs.events[position];
            edit_attributes(rng, ours.event_attributes(position), attributes, dropped_attributes_count);
        }
        8 if !theirs.links.is_empty() => {
            let position = rng.usize(..theirs.links.len());
            ours.set_link_trace(position, context.trace);
            let link = &mut theirs.links[position];
            link.trace_id = trace_id;
            edit_attributes(
                rng,
                ours.link_attributes(position),
                &mut link.attributes,
                &mut link.dropped_attributes_count,
            );
        }
        _ => edit_attributes(
            rng,
            ours.attributes(),
            &mut theirs.attributes,
            &mut theirs.dropped_attributes_count,
        ),
    }
}

#[test]
fn any_edits_encode_to_what_the_same_edits_on_prost_types_give() {
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let mut request = generate::request(rng);
        let mut batch = index(&request);
        for _ in 0..rng.usize(..60) {
            let chosen = rng.usize(..batch.len());
            edit_span(rng, batch.span_mut(chosen), spans(&mut request).nth(chosen).unwrap());
        }
        let scope = request.resource_spans[0].scope_spans[0].scope.as_mut().unwrap();
        edit_attributes(
            rng,
            batch.scope_attributes_mut(0),
            &mut scope.attributes,
            &mut scope.dropped_attributes_count,
        );
        let resource = request.resource_spans[0].resource.as_mut().unwrap();
        edit_attributes(
            rng,
            batch.resource_mut(0),
            &mut resource.attributes,
            &mut resource.dropped_attributes_count,
        );
        let exists = |key: &String| resource.attributes.iter().any(|pair| pair.key == *key);
        resource.entity_refs.retain_mut(|entity| {
            entity.description_keys.retain(exists);
            entity.id_keys.iter().all(exists)
        });
        assert_eq!(Request::decode(batch.encode()).unwrap(), request, "seed {seed}");
    }
}

#[test]
fn any_subset_of_spans_keeps_its_resources_and_scopes() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let mut request = generate::request(rng);
        let batch = index(&request);
        let chosen: Vec<_> = (0..batch.len()).filter(|_| rng.bool()).collect();
        let mut numbers = 0..;
        request.resource_spans.retain_mut(|resource| {
            resource.scope_spans.retain_mut(|scope| {
                scope.spans.retain(|_| chosen.contains(&numbers.next().unwrap()));
                !scope.spans.is_empty()
            });
            !resource.scope_spans.is_empty()
        });
        assert_eq!(Request::decode(batch.encode_spans(chosen)).unwrap(), request, "seed {seed}");
    }
}
