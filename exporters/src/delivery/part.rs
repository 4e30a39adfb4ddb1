//! A chunk of the log as one exporter sends it, and the parts that it can be cut into.

use std::ops::Range;

use bytes::Bytes;
use spanway_model::{Signal, items};
use spanway_settings::ResourceMatch;

/// Some of a request's items, by position. It holds no bytes, so any number can be waiting.
pub type Part = Range<usize>;

pub struct Outgoing {
    /// What the exporter was given, which is what is set aside.
    pub original: Bytes,
    /// The same items, rewritten for the backend.
    pub adapted: Bytes,
    pub whole: Part,
}

impl Outgoing {
    pub fn new(original: Bytes, adapted: Bytes) -> Self {
        Self { whole: 0..items::each(&original).count(), original, adapted }
    }

    pub fn request(&self, part: &Part) -> Bytes {
        if *part == self.whole { self.adapted.clone() } else { select(&self.adapted, part) }
    }
}

pub fn select(request: &[u8], part: &Part) -> Bytes {
    items::select(request, |_| true, |position| part.contains(&position)).into()
}

/// About `count` parts of equal length, and at least two unless it has only one item.
pub fn split(part: Part, count: usize) -> impl DoubleEndedIterator<Item = Part> {
    let each = part.len().div_ceil(count.max(2)).max(1);
    part.clone().step_by(each).map(move |start| start..part.end.min(start + each))
}

/// The items whose resource passes any of `matches`, and their number.
pub fn matching(signal: Signal, request: &[u8], matches: &[ResourceMatch]) -> (Bytes, u64) {
    let passes = |resource: &[u8]| {
        matches.iter().any(|only| only.matches(|key| items::resource_attribute(resource, key)?.to_text()))
    };
    let matched = Bytes::from(items::select(request, passes, |_| true));
    (matched.clone(), items::count(signal, &matched))
}
