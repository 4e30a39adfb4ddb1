//! OTLP's messages as data. Fields are listed in the order of their numbers.

use self::Type::*;
use crate::Signal;
use crate::wire::{BYTES, FIXED32, FIXED64, VARINT, tag};

pub struct Message {
    pub fields: &'static [Field],
    /// An array or a map, which counts towards the nesting limit.
    pub is_container: bool,
    /// Only one of its fields may be set.
    pub is_oneof: bool,
    /// A resource with its scopes, or a scope with its items.
    pub is_group: bool,
    pub holder: Option<Holder>,
}

/// What a list of attributes belongs to, in logs and metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Resource,
    Scope,
    LogRecord,
    /// A metric's own metadata.
    Metric,
    DataPoint,
    Exemplar,
}

pub struct Field {
    pub number: u32,
    /// As OTLP/JSON spells it.
    pub name: &'static str,
    pub kind: Type,
    pub repeated: bool,
}

#[derive(Clone, Copy)]
pub enum Type {
    Text,
    Base64,
    Id,
    Bool,
    Uint32,
    Sint32,
    Int64,
    Uint64,
    Fixed32,
    Fixed64,
    Sfixed64,
    Double,
    Enum(&'static [&'static str]),
    Nested(&'static Message),
}

impl Type {
    pub fn wire_type(self) -> u32 {
        match self {
            Text | Base64 | Id | Nested(_) => BYTES,
            Bool | Uint32 | Sint32 | Int64 | Uint64 | Enum(_) => VARINT,
            Fixed32 => FIXED32,
            Fixed64 | Sfixed64 | Double => FIXED64,
        }
    }
}

impl Field {
    /// Repeated numbers share one length-delimited field.
    pub fn is_packed(&self) -> bool {
        self.repeated && self.kind.wire_type() != BYTES
    }

    pub fn is_attributes(&self) -> bool {
        matches!(self.kind, Nested(message) if std::ptr::eq(message, &KEY_VALUE))
    }

    pub fn is_dropped_count(&self) -> bool {
        self.name == "droppedAttributesCount"
    }

    pub fn tag(&self) -> u32 {
        tag(self.number, if self.is_packed() { BYTES } else { self.kind.wire_type() })
    }
}

pub fn request(signal: Signal) -> &'static Message {
    match signal {
        Signal::Traces => &TRACES,
        Signal::Logs => &LOGS,
        Signal::Metrics => &METRICS,
    }
}

const fn one(number: u32, name: &'static str, kind: Type) -> Field {
    Field { number, name, kind, repeated: false }
}

const fn many(number: u32, name: &'static str, kind: Type) -> Field {
    Field { number, name, kind, repeated: true }
}

const fn message(fields: &'static [Field]) -> Message {
    Message { fields, is_container: false, is_oneof: false, is_group: false, holder: None }
}

const fn group(fields: &'static [Field]) -> Message {
    Message { is_group: true, ..message(fields) }
}

const fn holder(holder: Holder, fields: &'static [Field]) -> Message {
    Message { holder: Some(holder), ..message(fields) }
}

macro_rules! attributes {
    ($number:literal) => {
        many($number, "attributes", Nested(&KEY_VALUE))
    };
}

/// A request, whose two outer levels are the same for every signal but for their names.
macro_rules! request {
    ($resources:literal, $scopes:literal, $items:literal, $item:ident) => {
        message(&[many(
            1,
            $resources,
            Nested(&group(&[
                one(1, "resource", Nested(&RESOURCE)),
                many(
                    2,
                    $scopes,
                    Nested(&group(&[
                        one(1, "scope", Nested(&SCOPE)),
                        many(2, $items, Nested(&$item)),
                        one(3, "schemaUrl", Text),
                    ])),
                ),
                one(3, "schemaUrl", Text),
            ])),
        )])
    };
}

static TRACES: Message = request!("resourceSpans", "scopeSpans", "spans", SPAN);
static LOGS: Message = request!("resourceLogs", "scopeLogs", "logRecords", LOG_RECORD);
static METRICS: Message = request!("resourceMetrics", "scopeMetrics", "metrics", METRIC);

static KEY_VALUE: Message = message(&[one(1, "key", Text), one(2, "value", Nested(&ANY_VALUE))]);

static ANY_VALUE: Message = Message {
    is_oneof: true,
    ..message(&[
        one(1, "stringValue", Text),
        one(2, "boolValue", Bool),
        one(3, "intValue", Int64),
        one(4, "doubleValue", Double),
        one(5, "arrayValue", Nested(&ARRAY)),
        one(6, "kvlistValue", Nested(&MAP)),
        one(7, "bytesValue", Base64),
    ])
};

static ARRAY: Message = Message { is_container: true, ..message(&[many(1, "values", Nested(&ANY_VALUE))]) };
static MAP: Message = Message { is_container: true, ..message(&[many(1, "values", Nested(&KEY_VALUE))]) };

#[rustfmt::skip]
static RESOURCE: Message = holder(Holder::Resource, &[
    attributes!(1),
    one(2, "droppedAttributesCount", Uint32),
    many(3, "entityRefs", Nested(&ENTITY)),
]);

static ENTITY: Message = message(&[
    one(1, "schemaUrl", Text),
    one(2, "type", Text),
    many(3, "idKeys", Text),
    many(4, "descriptionKeys", Text),
]);

#[rustfmt::skip]
static SCOPE: Message = holder(Holder::Scope, &[
    one(1, "name", Text),
    one(2, "version", Text),
    attributes!(3),
    one(4, "droppedAttributesCount", Uint32),
]);

static SPAN: Message = message(&[
    one(1, "traceId", Id),
    one(2, "spanId", Id),
    one(3, "traceState", Text),
    one(4, "parentSpanId", Id),
    one(5, "name", Text),
    one(6, "kind", Enum(&["UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"])),
    one(7, "startTimeUnixNano", Fixed64),
    one(8, "endTimeUnixNano", Fixed64),
    attributes!(9),
    one(10, "droppedAttributesCount", Uint32),
    many(11, "events", Nested(&EVENT)),
    one(12, "droppedEventsCount", Uint32),
    many(13, "links", Nested(&LINK)),
    one(14, "droppedLinksCount", Uint32),
    one(15, "status", Nested(&STATUS)),
    one(16, "flags", Fixed32),
]);

static EVENT: Message = message(&[
    one(1, "timeUnixNano", Fixed64),
    one(2, "name", Text),
    attributes!(3),
    one(4, "droppedAttributesCount", Uint32),
]);

static LINK: Message = message(&[
    one(1, "traceId", Id),
    one(2, "spanId", Id),
    one(3, "traceState", Text),
    attributes!(4),
    one(5, "droppedAttributesCount", Uint32),
    one(6, "flags", Fixed32),
]);

static STATUS: Message = message(&[one(2, "message", Text), one(3, "code", Enum(&["UNSET", "OK", "ERROR"]))]);

#[rustfmt::skip]
const SEVERITIES: &[&str] = &[
    "UNSPECIFIED", "TRACE", "TRACE2", "TRACE3", "TRACE4", "DEBUG", "DEBUG2", "DEBUG3", "DEBUG4",
    "INFO", "INFO2", "INFO3", "INFO4", "WARN", "WARN2", "WARN3", "WARN4",
    "ERROR", "ERROR2", "ERROR3", "ERROR4", "FATAL", "FATAL2", "FATAL3", "FATAL4",
];

#[rustfmt::skip]
static LOG_RECORD: Message = holder(Holder::LogRecord, &[
    one(1, "timeUnixNano", Fixed64),
    one(2, "severityNumber", Enum(SEVERITIES)),
    one(3, "severityText", Text),
    one(5, "body", Nested(&ANY_VALUE)),
    attributes!(6),
    one(7, "droppedAttributesCount", Uint32),
    one(8, "flags", Fixed32),
    one(9, "traceId", Id),
    one(10, "spanId", Id),
    one(11, "observedTimeUnixNano", Fixed64),
    one(12, "eventName", Text),
]);

const TEMPORALITY: Field = one(2, "aggregationTemporality", Enum(&["UNSPECIFIED", "DELTA", "CUMULATIVE"]));
const POINT_START: Field = one(2, "startTimeUnixNano", Fixed64);
const POINT_TIME: Field = one(3, "timeUnixNano", Fixed64);
const POINT_COUNT: Field = one(4, "count", Fixed64);
const POINT_SUM: Field = one(5, "sum", Double);

#[rustfmt::skip]
static METRIC: Message = holder(Holder::Metric, &[
    one(1, "name", Text),
    one(2, "description", Text),
    one(3, "unit", Text),
    one(5, "gauge", Nested(&message(&[many(1, "dataPoints", Nested(&NUMBER_POINT))]))),
    one(7, "sum", Nested(&SUM)),
    one(9, "histogram", Nested(&message(&[many(1, "dataPoints", Nested(&HISTOGRAM_POINT)), TEMPORALITY]))),
    one(10, "exponentialHistogram", Nested(&EXPONENTIAL)),
    one(11, "summary", Nested(&message(&[many(1, "dataPoints", Nested(&SUMMARY_POINT))]))),
    many(12, "metadata", Nested(&KEY_VALUE)),
]);

static SUM: Message =
    message(&[many(1, "dataPoints", Nested(&NUMBER_POINT)), TEMPORALITY, one(3, "isMonotonic", Bool)]);

static EXPONENTIAL: Message = message(&[many(1, "dataPoints", Nested(&EXPONENTIAL_POINT)), TEMPORALITY]);

#[rustfmt::skip]
static NUMBER_POINT: Message = holder(Holder::DataPoint, &[
    POINT_START,
    POINT_TIME,
    one(4, "asDouble", Double),
    many(5, "exemplars", Nested(&EXEMPLAR)),
    one(6, "asInt", Sfixed64),
    attributes!(7),
    one(8, "flags", Uint32),
]);

#[rustfmt::skip]
static HISTOGRAM_POINT: Message = holder(Holder::DataPoint, &[
    POINT_START,
    POINT_TIME,
    POINT_COUNT,
    POINT_SUM,
    many(6, "bucketCounts", Fixed64),
    many(7, "explicitBounds", Double),
    many(8, "exemplars", Nested(&EXEMPLAR)),
    attributes!(9),
    one(10, "flags", Uint32),
    one(11, "min", Double),
    one(12, "max", Double),
]);

#[rustfmt::skip]
static EXPONENTIAL_POINT: Message = holder(Holder::DataPoint, &[
    attributes!(1),
    POINT_START,
    POINT_TIME,
    POINT_COUNT,
    POINT_SUM,
    one(6, "scale", Sint32),
    one(7, "zeroCount", Fixed64),
    one(8, "positive", Nested(&BUCKETS)),
    one(9, "negative", Nested(&BUCKETS)),
    one(10, "flags", Uint32),
    many(11, "exemplars", Nested(&EXEMPLAR)),
    one(12, "min", Double),
    one(13, "max", Double),
    one(14, "zeroThreshold", Double),
]);

static BUCKETS: Message = message(&[one(1, "offset", Sint32), many(2, "bucketCounts", Uint64)]);

#[rustfmt::skip]
static SUMMARY_POINT: Message = holder(Holder::DataPoint, &[
    POINT_START,
    POINT_TIME,
    POINT_COUNT,
    POINT_SUM,
    many(6, "quantileValues", Nested(&message(&[one(1, "quantile", Double), one(2, "value", Double)]))),
    attributes!(7),
    one(8, "flags", Uint32),
]);

#[rustfmt::skip]
static EXEMPLAR: Message = holder(Holder::Exemplar, &[
    one(2, "timeUnixNano", Fixed64),
    one(3, "asDouble", Double),
    one(4, "spanId", Id),
    one(5, "traceId", Id),
    one(6, "asInt", Sfixed64),
    many(7, "filteredAttributes", Nested(&KEY_VALUE)),
]);
