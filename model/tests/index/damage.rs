//! Requests that are irregular, damaged or hostile.

use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans};
use spanway_model::{Key, MaxDepth, Signal, json};

use super::*;

fn request_of(spans: Vec<Span>) -> Request {
    let scope_spans = vec![ScopeSpans { spans, ..ScopeSpans::default() }];
    Request { resource_spans: vec![ResourceSpans { scope_spans, ..ResourceSpans::default() }] }
}

fn span_with(attributes: Vec<KeyValue>) -> Span {
    Span { trace_id: vec![1; 16], span_id: vec![2; 8], attributes, ..Span::default() }
}

fn damage(rng: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..bytes.len());
        match rng.u8(..8) {
            0 => bytes.truncate(at + 1),
            1 => bytes.insert(at, rng.u8(..)),
            _ => bytes[at] = rng.u8(..),
        }
    }
}

#[test]
fn any_bytes_give_an_error_or_a_batch_that_prost_can_read() {
    let mut accepted = 0;
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let whole = generate::request(rng).encode_to_vec();
        let mut whole_json = Vec::new();
        json::from_protobuf(Signal::Traces, &whole, &mut whole_json).unwrap();
        for _ in 0..8 {
            let (mut bytes, mut text) = (whole.clone(), whole_json.clone());
            damage(rng, &mut bytes);
            damage(rng, &mut text);
            let noise = (0..rng.usize(..40)).map(|_| rng.u8(..24)).collect();
            let converted = json::to_protobuf(Signal::Traces, &text, MaxDepth::HIGHEST).unwrap_or_default();
            for batch in [bytes, noise, converted].into_iter().flat_map(|body| Batch::reopen(body.into())) {
                let mut sent = Request::decode(batch.encode()).unwrap();
                assert_eq!(spans(&mut sent).count(), batch.len(), "seed {seed}");
                accepted += batch.len();
            }
        }
    }
    assert!(accepted > 1000);
}

#[test]
fn unknown_fields_go_and_the_rest_is_unchanged() {
    for seed in 0..100 {
        let request = generate::request(&mut Rng::with_seed(seed));
        let bytes = [request.encode_to_vec(), b"\xa2\x06\x06SECRET".to_vec()].concat();
        let encoded = Batch::reopen(bytes.into()).unwrap().encode();
        assert_eq!(encoded, request.encode_to_vec(), "seed {seed}");
    }
}

#[test]
fn invalid_utf8_is_replaced() {
    let attributes = vec![generate::pair("user.id", Some(Any::StringValue("caf#".into())))];
    let mut bytes = request_of(vec![Span { name: "cut #".into(), ..span_with(attributes) }]).encode_to_vec();
    bytes.iter_mut().filter(|byte| **byte == b'#').for_each(|byte| *byte = 0xc3);
    let batch = Batch::reopen(bytes.into()).unwrap();
    assert_eq!(batch.span(0).name(), "cut \u{fffd}");
    assert_eq!(batch.span(0).text(Key::UserId), Some("caf\u{fffd}"));
}

#[test]
fn the_last_value_of_a_repeated_key_stays() {
    for distinct in [2, 1000] {
        let numbered =
            |number| generate::pair(&format!("k{}", number % distinct), Some(Any::IntValue(number)));
        let batch = index(&request_of(vec![span_with((0..distinct * 2).map(numbered).collect())]));
        let mut sent = Request::decode(batch.encode()).unwrap();
        let expected: Vec<_> = (distinct..distinct * 2).map(numbered).collect();
        assert_eq!(spans(&mut sent).next().unwrap().attributes, expected);
    }
}

#[test]
fn a_span_with_an_invalid_id_is_rejected_alone() {
    let good = span_with(Vec::new());
    let batch = index(&request_of(vec![
        Span { trace_id: vec![1; 15], ..good.clone() },
        Span { span_id: vec![0; 8], ..good.clone() },
        Span { parent_span_id: vec![1; 3], ..good.clone() },
        Span { parent_span_id: vec![0; 8], ..good },
    ]));
    assert_eq!((batch.len(), batch.rejected().spans), (1, 3));
    assert!(batch.rejected().to_string().contains("trace id must be 16 bytes"));
    assert!(spans(&mut decoded(&batch)).all(|span| span.parent_span_id.is_empty()));
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| {
        let wrap = |value, _| Some(Any::ArrayValue(ArrayValue { values: vec![AnyValue { value }] }));
        let request = request_of(vec![span_with(vec![generate::pair("deep", (0..depth).fold(None, wrap))])]);
        Batch::reopen(request.encode_to_vec().into())
    };
    assert!(nested(30).is_ok());
    assert!(nested(31).err().unwrap().to_string().contains("max_nesting_depth"));
}
