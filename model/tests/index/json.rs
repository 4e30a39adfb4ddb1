//! OTLP/JSON in the forms that senders use.

use spanway_model::json::{from_protobuf, to_protobuf};
use spanway_model::{DecodeError, MaxDepth, Signal};

use super::*;

fn read(json: &[u8]) -> Result<Request, DecodeError> {
    Ok(decoded(&Batch::reopen(to_protobuf(Signal::Traces, json, MaxDepth::HIGHEST)?.into())?))
}

fn span(fields: &str) -> Result<Span, DecodeError> {
    let ids = r#""traceId":"5B8EFFF798038103D269B633813FC60C","spanId":"eee19b7ec3c1b174""#;
    let json = format!(r#"{{"resourceSpans":[{{"scopeSpans":[{{"spans":[{{{ids},{fields}}}]}}]}}]}}"#);
    Ok(spans(&mut read(json.as_bytes())?).next().unwrap().clone())
}

fn value(json: &str) -> Option<Any> {
    span(&format!(r#""attributes":[{{"value":{json},"key":"k"}}]"#)).unwrap().attributes[0]
        .value
        .clone()?
        .value
}

#[test]
fn any_request_survives_the_round_trip() {
    for seed in 0..200 {
        let request = generate::request(&mut Rng::with_seed(seed));
        let mut json = Vec::new();
        from_protobuf(Signal::Traces, &request.encode_to_vec(), &mut json).unwrap();
        serde_json::from_slice::<serde_json::Value>(&json).unwrap();
        assert_eq!(read(&json).unwrap(), request, "seed {seed}");
    }
}

#[test]
fn output_has_hex_ids_quoted_64_bit_integers_and_numeric_enums() {
    let text = r#"{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"5b8efff798038103d269b633813fc60c","spanId":"eee19b7ec3c1b174","kind":2,"startTimeUnixNano":"1544712660300000001","attributes":[{"key":"n","value":{"intValue":"-5"}},{"key":"d","value":{"doubleValue":"NaN"}}]}]}]}]}"#;
    let (protobuf, mut json) =
        (to_protobuf(Signal::Traces, text.as_bytes(), MaxDepth::HIGHEST).unwrap(), Vec::new());
    from_protobuf(Signal::Traces, &protobuf, &mut json).unwrap();
    assert_eq!(String::from_utf8(json).unwrap(), text);
}

#[test]
fn numbers_are_read_in_every_spelling() {
    for spelling in ["5893", r#""5893""#, "5893.0", "5.893e3"] {
        assert_eq!(value(&format!(r#"{{"intValue":{spelling}}}"#)), Some(Any::IntValue(5893)));
        assert_eq!(value(&format!(r#"{{"doubleValue":{spelling}}}"#)), Some(Any::DoubleValue(5893.0)));
    }
    for spelling in ["1544712660300000001", r#""1544712660300000001""#] {
        let read = span(&format!(r#""start_time_unix_nano":{spelling}"#)).unwrap();
        assert_eq!(read.start_time_unix_nano, 1_544_712_660_300_000_001);
    }
    assert_eq!(value(r#"{"doubleValue":"-Infinity"}"#), Some(Any::DoubleValue(f64::NEG_INFINITY)));
    assert!(matches!(value(r#"{"doubleValue":"NaN"}"#), Some(Any::DoubleValue(nan)) if nan.is_nan()));
}

#[test]
fn empty_null_and_unknown_mean_unset() {
    for empty in ["{}", "null", r#"{"doubleValue":null}"#, r#"{"futureValue":[1,{"a":2}]}"#] {
        assert_eq!(value(empty), None, "{empty}");
    }
    assert_eq!(value(r#"{"arrayValue":{}}"#), Some(Any::ArrayValue(Default::default())));
    assert!(span(r#""name":null,"events":null,"parentSpanId":"","status":null"#).is_ok());
    assert_eq!(read(b"\xef\xbb\xbf{}").unwrap(), Request::default());
}

#[test]
fn enums_are_read_by_number_or_name() {
    let read = span(r#""kind":"SPAN_KIND_CLIENT","status":{"code":"STATUS_CODE_ERROR"}"#).unwrap();
    assert_eq!((read.kind, read.status.unwrap().code), (3, 2));
    assert_eq!(span(r#""kind":"2""#).unwrap().kind, 2);
}

#[test]
fn both_base64_alphabets_are_read() {
    for spelling in ["+/8=", "-_8"] {
        assert_eq!(
            value(&format!(r#"{{"bytesValue":"{spelling}"}}"#)),
            Some(Any::BytesValue(vec![0xfb, 0xff]))
        );
    }
}

#[test]
fn half_a_surrogate_pair_becomes_the_replacement_character() {
    let name = |escaped: &str| span(&format!(r#""name":"{escaped}""#)).unwrap().name;
    assert_eq!(name(r"cut \ud83d"), "cut \u{fffd}");
    assert_eq!(name(r"\ude00 \ud83d\ude00 \\ud83d \ud83d\n"), "\u{fffd} 😀 \\ud83d \u{fffd}\n");
    assert_eq!(name(r"\ud83d\u0041"), "\u{fffd}A");
}

#[test]
fn a_fault_is_named_with_its_place_and_without_the_value() {
    let error = span(r#""parentSpanId":"7uGbfsPBsXQ=""#).unwrap_err().to_string();
    assert!(
        error.starts_with("resourceSpans.scopeSpans.spans.parentSpanId: expected an id in hex"),
        "{error}"
    );
    assert!(error.contains("line 1") && !error.contains("7uGb"), "{error}");
}
