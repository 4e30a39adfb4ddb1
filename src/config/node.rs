//! A YAML value that knows its path, so that every error can name it.

use anyhow::{anyhow, bail};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_yaml::{Mapping, Value};

pub struct Node {
    pub path: String,
    pub value: Value,
    /// The keys that [`Self::take`] has asked for.
    expected: Vec<String>,
}

impl Node {
    pub fn root(value: Value) -> Self {
        Self { path: String::new(), value, expected: Vec::new() }
    }

    pub fn child(&self, key: &str, value: Value) -> Self {
        Self { path: join(&self.path, key), value, expected: Vec::new() }
    }

    pub fn parse<T: DeserializeOwned>(self) -> anyhow::Result<T> {
        serde_path_to_error::deserialize(self.value).map_err(|error| {
            let path = error
                .path()
                .iter()
                .next()
                .map_or(self.path.clone(), |_| join(&self.path, &error.path().to_string()));
            anyhow!("{path}: {}", explain(&error.inner().to_string()))
        })
    }

    /// Takes out the keys that belong to `T`, for blocks that several structs share.
    pub fn take<T: DeserializeOwned + JsonSchema>(&mut self) -> anyhow::Result<T> {
        let schema = schemars::schema_for!(T);
        let keys = schema
            .get("properties")
            .and_then(|keys| keys.as_object())
            .into_iter()
            .flat_map(|keys| keys.keys());
        let mut mapping = self.mapping()?;
        let taken: Mapping = keys.clone().filter_map(|key| mapping.shift_remove_entry(key)).collect();
        self.value = mapping.into();
        self.expected.extend(keys.cloned());
        Self { path: self.path.clone(), value: taken.into(), expected: Vec::new() }.parse()
    }

    /// Fails if [`Self::take`] has left any key.
    pub fn finish(mut self) -> anyhow::Result<()> {
        match self.entries()?.first() {
            Some((key, node)) => {
                bail!("{}: unknown key{}", node.path, suggest(key, self.expected.iter().map(String::as_str)))
            }
            None => Ok(()),
        }
    }

    /// The values of these keys, null where absent. Any other key is an error.
    pub fn fields<const N: usize>(mut self, keys: [&str; N]) -> anyhow::Result<[Self; N]> {
        let mut mapping = self.mapping()?;
        let fields = keys.map(|key| self.child(key, mapping.shift_remove(key).unwrap_or_default()));
        (self.value, self.expected) = (mapping.into(), keys.map(str::to_owned).into());
        self.finish().map(|()| fields)
    }

    pub fn entries(&mut self) -> anyhow::Result<Vec<(String, Self)>> {
        let entry = |(key, value): (Value, Value)| {
            let key =
                serde_yaml::from_value::<spanway_settings::Text>(key).map(|key| key.0).unwrap_or_default();
            (key, value)
        };
        let entries = self.mapping()?.into_iter().map(entry);
        Ok(entries.map(|(key, value)| (key.clone(), self.child(&key, value))).collect())
    }

    fn mapping(&mut self) -> anyhow::Result<Mapping> {
        match std::mem::take(&mut self.value) {
            Value::Mapping(mapping) => Ok(mapping),
            Value::Null => Ok(Mapping::new()),
            _ if self.path.is_empty() => bail!("expected sections such as receivers, exporters and service"),
            _ => bail!(
                "{}: expected `key: value` lines under it; check the colons and the indentation",
                self.path
            ),
        }
    }
}

pub fn join(path: &str, key: &str) -> String {
    if path.is_empty() || key.starts_with('[') { format!("{path}{key}") } else { format!("{path}.{key}") }
}

/// The tail of a message: the nearest valid name if one is near, or else all of them.
pub fn suggest<'a>(given: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let valid: Vec<_> = valid.into_iter().collect();
    let likeness = |name: &&str| strsim::jaro_winkler(&given.to_lowercase(), name);
    match valid.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) >= 0.8 => format!("; did you mean `{nearest}`?"),
        Some(_) => format!("; expected one of {}", valid.join(", ")),
        None => String::new(),
    }
}

/// Rewords serde's messages, which can also quote a value that is a secret.
fn explain(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let what = [("unknown field", "unknown key"), ("unknown variant", "unknown value")];
    if let Some((_, what)) = what.iter().find(|(serde, _)| message.starts_with(serde)) {
        let given = quoted.next().unwrap_or_default();
        return format!("{what}{}", suggest(given, quoted));
    }
    match message.rsplit_once(", expected ").filter(|_| message.starts_with("invalid ")) {
        Some((_, expected)) if expected.starts_with("struct ") => {
            "expected `key: value` lines under it".to_owned()
        }
        Some((_, "a sequence")) => "expected a list, such as [a, b]".to_owned(),
        Some((_, "f64")) => "expected a number".to_owned(),
        Some((_, "usize" | "u64" | "u8" | "i32")) => "expected a whole number, in range".to_owned(),
        Some((_, expected)) => format!("expected {expected}"),
        None => message.replace("missing field", "missing key"),
    }
}
