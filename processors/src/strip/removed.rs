//! A tally of the keys that `strip` removed. It never holds a value.

use std::collections::BTreeMap;

use spanway_model::Attribute;

use super::policy::Reason;
use crate::dialect::Shape;

const MAX_KEYS: usize = 1000;
const OTHER_KEYS: &str = "(other keys)";

#[derive(Clone, Default)]
pub struct Removed(BTreeMap<String, (Reason, u64)>);

impl Removed {
    pub(super) fn count(&mut self, attribute: Attribute, reason: Reason) {
        // A key can itself be prose, and indexed keys would crowd out the rest.
        let key = if Shape::Word.fits_text(attribute.key_bytes()) { attribute.key() } else { OTHER_KEYS };
        let parts = key.split('.').map(|part| if part.parse::<u32>().is_ok() { "*" } else { part });
        self.add(parts.collect::<Vec<_>>().join("."), reason, 1);
    }

    fn add(&mut self, key: String, reason: Reason, count: u64) {
        let key =
            if self.0.len() < MAX_KEYS || self.0.contains_key(&key) { key } else { OTHER_KEYS.to_owned() };
        self.0.entry(key).or_insert((reason, 0)).1 += count;
    }

    /// Adds another tally, of a sample that stands for `weight` times as much.
    pub fn merge(&mut self, other: Self, weight: u64) {
        other.0.into_iter().for_each(|(key, (reason, count))| self.add(key, reason, count * weight));
    }

    /// Each key, why it went, and how often.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &'static str, u64)> {
        self.0.iter().map(|(key, &(reason, count))| {
            let reason = match reason {
                Reason::Content => "known content",
                Reason::Unknown => "not on the allow-list",
                Reason::Shape => "too long or not plain",
                Reason::Denied => "listed in deny",
            };
            (key.as_str(), reason, count)
        })
    }
}
