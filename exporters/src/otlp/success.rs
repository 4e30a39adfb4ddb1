//! Whether the body of a 2xx answer says that the backend has the data.
//!
//! Sign-in pages and misrouted requests get 200 too. Besides OTLP's own answer, real backends give
//! an empty body (Laminar), JSON of their own (Langfuse), or a word such as `OK`.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use serde_json::Value as Json;

const MAX_TEXT_LEN: usize = 80;
const GOOD_NEWS: &str =
    "ok okay true done success successful successfully succeeded accepted received created queued
    enqueued ingested stored saved processed exported";
const BAD_NEWS: &str = "not no error failed";

/// The number of items rejected, with the backend's reason. `None` if it is no success.
pub fn read(body: &[u8]) -> Option<(i64, String)> {
    from_protobuf(body).or_else(|| match serde_json::from_slice(body) {
        Ok(Json::Object(fields)) => from_json(&fields),
        Ok(Json::Array(_) | Json::Null) => Some(Default::default()),
        _ => is_good_news(str::from_utf8(body).ok()?).then(Default::default),
    })
}

/// The three signals' answers differ only in their field names.
fn from_protobuf(body: &[u8]) -> Option<(i64, String)> {
    // Text can pass for protobuf made of unknown fields.
    let answer = ExportTraceServiceResponse::decode(body).ok().filter(|_| matches!(body, [] | [0x0a, ..]))?;
    let partial = answer.partial_success.unwrap_or_default();
    Some((partial.rejected_spans, partial.error_message))
}

fn from_json(fields: &serde_json::Map<String, Json>) -> Option<(i64, String)> {
    let is_complaint = |(key, value): (&String, &Json)| match (key.as_str(), value) {
        ("error" | "errors", Json::String(text)) => !text.is_empty(),
        ("error" | "errors", Json::Array(items)) => !items.is_empty(),
        ("error" | "errors", Json::Object(fields)) => !fields.is_empty(),
        ("error" | "errors", Json::Bool(true)) | ("ok" | "success", Json::Bool(false)) => true,
        ("status" | "code" | "statusCode", Json::Number(code)) => {
            code.as_u64().is_some_and(|code| code >= 400)
        }
        ("status" | "message" | "detail", Json::String(text)) => !is_good_news(text),
        _ => false,
    };
    let Some(partial) = fields.get("partialSuccess").or(fields.get("partial_success")) else {
        return (!fields.iter().any(is_complaint)).then(Default::default);
    };
    let field =
        |prefix| partial.as_object()?.iter().find(|(key, _)| key.starts_with(prefix)).map(|pair| pair.1);
    let rejected =
        field("rejected").and_then(|count| count.as_i64().or_else(|| count.as_str()?.parse().ok()));
    Some((rejected.unwrap_or(0), field("error").and_then(Json::as_str).unwrap_or_default().to_owned()))
}

fn is_good_news(text: &str) -> bool {
    let has_word_of = |list: &str| {
        let mut words = text.split(|character: char| !character.is_ascii_alphabetic());
        words.any(|word| list.split_whitespace().any(|listed| listed.eq_ignore_ascii_case(word)))
    };
    let is_plain = text.len() <= MAX_TEXT_LEN && !text.contains('<');
    text.trim().is_empty() || (is_plain && has_word_of(GOOD_NEWS) && !has_word_of(BAD_NEWS))
}
