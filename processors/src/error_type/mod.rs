//! `error_type`: names each failure before its message is removed. No part of a message is ever copied.

mod kind;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use spanway_model::{Batch, Key, Value};

use crate::dialect::{Field, Traits};
use crate::recognise::{Fields, Identity};
use crate::{Declarations, Lexicon, Processor, ProcessorConfig, Reading, SpanReader, Stage, pi};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ErrorTypeConfig {}

const FALLBACK: &str = "_OTHER";
/// Exception classes that say no more than "it failed".
const GENERIC_TYPES: [&str; 6] =
    ["Error", "Exception", "BaseException", "Throwable", "errorString", "wrapError"];

#[rustfmt::skip]
const GRPC_CODES: [&str; 17] = [
    "OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND", "ALREADY_EXISTS",
    "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED",
    "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED",
];

impl ProcessorConfig for ErrorTypeConfig {
    fn build(&self, _: &Declarations, _: &Arc<Lexicon>) -> anyhow::Result<Box<dyn Processor>> {
        Ok(Box::new(ErrorType))
    }
}

struct ErrorType;

impl Processor for ErrorType {
    /// A run's status depends on it.
    fn stage(&self) -> Stage {
        Stage::Classify
    }

    fn reader<'a>(&'a self, _: &Batch) -> Option<SpanReader<'a>> {
        Some(Box::new(name_failure))
    }
}

fn name_failure(&mut Reading { ref mut batch, index, ref mut facts, identity, fields }: &mut Reading) {
    let span = batch.span(index);
    let has_failed = span.failed()
        || identity.has(Traits::FAILED)
        || (identity.has(Traits::FAILS_BY_EXCEPTION) && span.events_named("exception").next().is_some());
    if has_failed {
        facts.has_failed = true;
        name(batch, index, identity, fields);
    }
}

fn name(batch: &mut Batch, index: usize, identity: Identity, fields: &Fields) {
    let span = batch.span(index);
    let exception =
        span.events_named("exception").last().map_or(span.attributes(), |event| event.attributes());
    let given = span.get(Key::ErrorType).and_then(|value| match value {
        Value::Int(code) => Some(code.to_string()),
        value => value.as_str().map(str::to_owned),
    });
    let thrown = exception.text(Key::ExceptionType);
    let http = fields
        .value(batch, Field::HttpStatus)
        .and_then(Value::as_count)
        .filter(|code| (400..600).contains(code));
    let grpc = fields.value(batch, Field::GrpcStatus).and_then(grpc_name);
    let messages = [
        Some(span.status_message()),
        exception.text(Key::ExceptionMessage),
        fields.text(batch, Field::ErrorMessage),
    ];
    let kind = kind::classify([given.as_deref(), thrown, grpc].into_iter().chain(messages).flatten(), http);

    let error_type = given
        .filter(|given| is_identifier(given))
        .or_else(|| pi::error_type(span, identity).map(str::to_owned))
        .or_else(|| {
            thrown
                .map(|name| name.trim_start_matches('*'))
                .filter(|name| is_specific(name))
                .map(str::to_owned)
        })
        .or_else(|| http.map(|code| code.to_string()))
        .unwrap_or_else(|| grpc.or(kind).unwrap_or(FALLBACK).to_owned());

    let mut span = batch.span_mut(index);
    span.set_failed();
    span.set(Key::ErrorType, &*error_type);
    // On a second pass the message is gone, so the first pass knew more.
    let is_named = span.view().text(Key::ErrorKind).is_some_and(kind::is_listed);
    match kind {
        _ if is_named => {}
        Some(kind) => span.set(Key::ErrorKind, kind),
        None => span.attributes().remove(Key::ErrorKind),
    }
}

fn grpc_name(status: Value) -> Option<&'static str> {
    let is_it = |name: &&str| status.as_str().is_some_and(|text| text.eq_ignore_ascii_case(name));
    let by_number = status.as_count().and_then(|code| GRPC_CODES.get(code as usize).copied());
    by_number.or_else(|| GRPC_CODES.into_iter().find(is_it)).filter(|name| *name != "OK")
}

/// A class name or a code, as opposed to prose.
pub fn is_identifier(text: &str) -> bool {
    (1..=128).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.$:/-".contains(&byte))
}

fn is_specific(class: &str) -> bool {
    is_identifier(class) && class.rsplit(['.', ':']).next().is_some_and(|name| !GENERIC_TYPES.contains(&name))
}
