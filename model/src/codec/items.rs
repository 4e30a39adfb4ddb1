//! Counts and selects the items of any signal without decoding them. All three nest the same way:
//! resources, scopes, items.

use crate::value::split_key_value;
use crate::wire::{self, BYTES, Reader, tag};
use crate::{Signal, Value};

const FIRST: u32 = tag(1, BYTES);
const MEMBER: u32 = tag(2, BYTES);
/// A metric's gauge, sum, histogram, exponential histogram and summary.
const METRIC_DATA: [u32; 5] = [tag(5, BYTES), tag(7, BYTES), tag(9, BYTES), tag(10, BYTES), tag(11, BYTES)];

pub(crate) fn fields(message: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    let mut reader = Reader::new(message);
    std::iter::from_fn(move || reader.field())
}

pub(crate) fn tagged(message: &[u8], tag: u32) -> impl Iterator<Item = &[u8]> {
    fields(message).filter(move |field| field.0 == tag).map(|field| field.1)
}

/// Each encoded span, log record or metric.
pub fn each(request: &[u8]) -> impl Iterator<Item = &[u8]> {
    tagged(request, FIRST).flat_map(|group| tagged(group, MEMBER)).flat_map(|scope| tagged(scope, MEMBER))
}

/// Each resource's group, as a request of its own.
pub fn groups(request: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut reader = Reader::new(request);
    std::iter::from_fn(move || {
        let start = reader.offset();
        reader.field().map(|_| &request[start..reader.offset()])
    })
}

/// An attribute of an encoded `Resource`.
pub fn resource_attribute<'a>(resource: &'a [u8], key: &str) -> Option<Value<'a>> {
    let pairs = tagged(resource, FIRST).filter_map(|pair| split_key_value(Reader::new(pair)));
    let (_, kind, payload) = pairs.filter(|(name, ..)| name.rest() == key.as_bytes()).last()?;
    Some(Value::decode(kind, payload.rest()))
}

/// The number of spans, log records or data points.
pub fn count(signal: Signal, request: &[u8]) -> u64 {
    let points = |metric| {
        fields(metric)
            .filter(|field| METRIC_DATA.contains(&field.0))
            .flat_map(|data| tagged(data.1, FIRST))
            .count()
    };
    each(request).map(|item| if signal == Signal::Metrics { points(item) as u64 } else { 1 }).sum()
}

/// The items that `keeps` accepts, by their position in [`each`], of the groups whose encoded
/// `Resource` passes.
pub fn select(request: &[u8], passes: impl Fn(&[u8]) -> bool, keeps: impl Fn(usize) -> bool) -> Vec<u8> {
    let (mut out, mut positions) = (Vec::new(), 0..);
    for group in tagged(request, FIRST) {
        let has_passed = passes(tagged(group, FIRST).next().unwrap_or_default());
        copy_group(&mut out, FIRST, group, |out, scope| {
            copy_group(out, MEMBER, scope, |out, item| {
                let is_kept = positions.next().is_some_and(&keeps) && has_passed;
                is_kept.then(|| wire::put_bytes(out, MEMBER, item)).is_some()
            })
        });
    }
    out
}

/// Copies a resource's or scope's group, unless `copy_member` keeps none of its members.
fn copy_group(
    out: &mut Vec<u8>,
    tag: u32,
    group: &[u8],
    mut copy_member: impl FnMut(&mut Vec<u8>, &[u8]) -> bool,
) -> bool {
    let start = out.len();
    let has_members = wire::put_nested(out, tag, |out| {
        let mut has_members = false;
        for (tag, field) in fields(group) {
            if tag == MEMBER {
                has_members |= copy_member(out, field)
            } else {
                wire::put_bytes(out, tag, field)
            }
        }
        has_members
    });
    if !has_members {
        out.truncate(start);
    }
    has_members
}
