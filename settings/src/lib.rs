//! The kinds of value that components share in the YAML, spelled as the Collector spells them.

mod endpoint;
mod glob;
pub mod kafka;
mod quantity;
mod text;
mod tls;

use std::path::PathBuf;

use serde::{Deserialize, Deserializer};

pub use self::endpoint::{Auth, Credential, Endpoint};
pub use self::glob::{Glob, Globs, ResourceMatch};
pub use self::quantity::{ByteSize, Duration};
pub use self::text::{Secret, Text};
pub use self::tls::{ClientTls, ServerTls};

/// A Collector key that is accepted so that pasted blocks work, and that changes nothing here.
#[derive(Clone, Copy, Debug, Default, PartialEq, schemars::JsonSchema)]
#[schemars(with = "serde_json::Value")]
pub struct NoEffect(bool);

impl NoEffect {
    /// The names of those that were set.
    pub fn among<const N: usize>(keys: [(&'static str, Self); N]) -> Vec<&'static str> {
        keys.into_iter().filter(|(_, key)| key.0).map(|(name, _)| name).collect()
    }
}

impl<'de> Deserialize<'de> for NoEffect {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde::de::IgnoredAny::deserialize(deserializer).map(|_| Self(true))
    }
}

/// The paths of the [`NoEffect`] fields of a config that were set.
#[macro_export]
macro_rules! no_effect {
    ($config:expr; $($first:ident $(.$rest:ident)*),* $(,)?) => {
        $crate::NoEffect::among([$(
            (concat!(stringify!($first) $(, ".", stringify!($rest))*), $config.$first$(.$rest)*)
        ),*])
    };
}

/// An environment variable, unless it is blank.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// A path with a leading `~` read as a shell would.
pub fn in_home(path: PathBuf) -> PathBuf {
    let expanded = path.strip_prefix("~").ok().zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    expanded.unwrap_or(path)
}

/// For a key whose empty body means "on, with defaults", where serde would read `None`.
pub fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}
