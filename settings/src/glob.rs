//! Patterns for keys, models and resource attributes.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use wildmatch::WildMatch;

use crate::Text;

/// Text in which `*` stands for any characters and `?` for one.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(from = "Text")]
pub struct Glob {
    text: String,
    #[schemars(skip)]
    pattern: WildMatch,
}

impl Glob {
    pub fn matches(&self, text: &str) -> bool {
        self.pattern.matches(text)
    }

    /// The one text that it matches, if it has no wildcard.
    pub fn exact(&self) -> Option<&str> {
        (!self.text.contains(['*', '?'])).then_some(&self.text)
    }
}

impl From<Text> for Glob {
    fn from(Text(text): Text) -> Self {
        Self { pattern: WildMatch::new(&text), text }
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// One pattern or a list of them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(from = "OneOrMany")]
pub struct Globs(Vec<Glob>);

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a pattern such as app.* or a list of patterns")]
enum OneOrMany {
    Many(Option<Vec<Glob>>),
    One(Glob),
}

impl From<OneOrMany> for Globs {
    fn from(value: OneOrMany) -> Self {
        match value {
            OneOrMany::Many(globs) => Self(globs.unwrap_or_default()),
            OneOrMany::One(glob) => Self(vec![glob]),
        }
    }
}

impl Globs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Glob> {
        self.0.iter()
    }

    pub fn matches(&self, text: &str) -> bool {
        self.iter().any(|glob| glob.matches(text))
    }

    /// Whether `text` is listed as it is, not by a wildcard.
    pub fn names(&self, text: &str) -> bool {
        self.iter().any(|glob| glob.exact() == Some(text))
    }
}

/// Resource attributes and the patterns for each. All the attributes must match.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub struct ResourceMatch(BTreeMap<String, Globs>);

impl ResourceMatch {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// False if no attribute is listed.
    pub fn matches<T: AsRef<str>>(&self, value_of: impl Fn(&str) -> Option<T>) -> bool {
        let holds = |(key, globs): (&String, &Globs)| {
            value_of(key).is_some_and(|value| globs.matches(value.as_ref()))
        };
        !self.is_empty() && self.0.iter().all(holds)
    }
}

impl fmt::Display for ResourceMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let alternatives = |globs: &Globs| globs.iter().map(Glob::to_string).collect::<Vec<_>>().join(" or ");
        let terms: Vec<_> =
            self.0.iter().map(|(key, globs)| format!("{key} is {}", alternatives(globs))).collect();
        f.write_str(&terms.join(" and "))
    }
}
