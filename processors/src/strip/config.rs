//! The settings of `strip`, and what they let through, in words.

use schemars::JsonSchema;
use serde::Deserialize;
use spanway_model::Signal;
use spanway_settings::{Globs, ResourceMatch};

use super::users::HashUsers;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StripConfig {
    /// More keys to let through. A glob never lets known content through; an exact key does.
    pub allow: Globs,
    /// Keys to remove whatever else is said of them.
    pub deny: Globs,
    /// Ordinary services, by resource attribute, that lose only known GenAI content.
    pub except: ResourceMatch,
    /// Keep known metadata only: no unknown numbers, no trace state, and rebuilt names.
    pub strict: bool,
    /// Classes of content to let through, masked and cut, to a trusted backend.
    pub keep: Vec<Kept>,
    /// The length that kept values are cut to. Defaults to LMNR_MAX_CHARS, else 20000.
    pub max_chars: Option<usize>,
    /// More to mask in kept content: the detectors email, phone, ip and iban, or regular expressions.
    pub mask: Vec<String>,
    /// Replaces every user id by a hash under this secret.
    pub hash_users: Option<HashUsers>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kept {
    Messages,
    Tools,
    Errors,
}

impl StripConfig {
    /// Exactly what can get past it, for `validate` and the start-up summary.
    pub fn describe(&self, signal: Signal) -> String {
        let kept: Vec<_> = self.keep.iter().map(|kept| format!("{kept:?}").to_uppercase()).collect();
        let masked: Vec<_> = ["secrets"].into_iter().chain(self.mask.iter().map(String::as_str)).collect();
        let first = match signal {
            Signal::Metrics => "every data point, with content and labels of several words hashed".to_owned(),
            _ if kept.is_empty() => "no content".to_owned(),
            _ => format!("{}, with {} masked", kept.join(", "), masked.join(", ")),
        };
        let users = match () {
            () if self.hash_users.is_some() => "session ids and hashed user ids",
            () if self.deny.matches("user.id") => "session ids, and user ids under keys other than user.id",
            () => "session ids and user ids, which may be email addresses",
        };
        let unlisted = match (signal, self.strict) {
            (Signal::Metrics, true) => Some("your own one-word labels"),
            (Signal::Metrics, false) => Some("your own one-word labels and resource attributes"),
            (_, true) => None,
            (_, false) => {
                Some("names that are not prose, your own numbers and booleans, and resource attributes")
            }
        };
        let list = |globs: &Globs| globs.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let parts = [
            Some(first),
            Some(format!("known metadata, with {users}")),
            unlisted.map(str::to_owned),
            (!self.allow.is_empty()).then(|| format!("whatever is under {}, unmasked", list(&self.allow))),
            (!self.except.is_empty()).then(|| format!("all but GenAI content where {}", self.except)),
            (!self.deny.is_empty()).then(|| format!("nothing under {}", list(&self.deny))),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}
