//! An OTLP request on its way out, which can be filtered and cut up.

use std::borrow::Cow;

use bytes::Bytes;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use spanway_model::{Signal, items};
use spanway_settings::ResourceMatch;

/// Each piece costs a pass over the request, so more are made by cutting again.
const MAX_PIECES: usize = 16;

#[derive(Clone, Default)]
pub struct Part {
    pub request: Bytes,
    pub items: u64,
}

impl Part {
    /// Protobuf messages that are joined end to end merge into one.
    pub fn join(mut payloads: Vec<Bytes>, items: u64) -> Self {
        let request = if payloads.len() == 1 { payloads.remove(0) } else { payloads.concat().into() };
        Self { request, items }
    }

    /// The items whose resource passes any of `matches`.
    pub fn matching(&self, signal: Signal, matches: &[ResourceMatch]) -> Self {
        let passes = |resource: &[u8]| {
            let resource = Resource::decode(resource).unwrap_or_default();
            matches.iter().any(|only| only.matches(|key| text_of(&resource, key)))
        };
        Self::of(signal, items::select(&self.request, passes, |_| true))
    }

    /// Cuts it into about `count` parts with equal numbers of items. `None` if it has only one.
    pub fn split(&self, signal: Signal, count: usize) -> Option<Vec<Self>> {
        let len = Some(items::each(&self.request).count()).filter(|len| *len > 1)?;
        let each = len.div_ceil(count.clamp(2, MAX_PIECES));
        let piece = |number| {
            Self::of(signal, items::select(&self.request, |_| true, |position| position / each == number))
        };
        Some((0..len.div_ceil(each)).map(piece).collect())
    }

    fn of(signal: Signal, request: Vec<u8>) -> Self {
        Self { items: items::count(signal, &request), request: request.into() }
    }
}

fn text_of<'a>(resource: &'a Resource, key: &str) -> Option<Cow<'a, str>> {
    match resource.attributes.iter().find(|pair| pair.key == key)?.value.as_ref()?.value.as_ref()? {
        Value::StringValue(text) => Some(text.into()),
        Value::IntValue(number) => Some(number.to_string().into()),
        Value::DoubleValue(number) => Some(number.to_string().into()),
        Value::BoolValue(flag) => Some(flag.to_string().into()),
        _ => None,
    }
}
