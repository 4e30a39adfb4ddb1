//! `dedupe`: a request that repeats an accepted one, byte for byte, is not sent on.

use schemars::JsonSchema;
use serde::Deserialize;
use spanway_settings::Duration;
use xxhash_rust::xxh3::xxh3_128;

use crate::memory::{Memory, Seconds};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DedupeConfig {
    /// How long an accepted request is remembered.
    pub window: Duration,
    /// The most requests to remember.
    pub max_requests: usize,
}

impl Default for DedupeConfig {
    fn default() -> Self {
        Self { window: Duration::seconds(300), max_requests: 500_000 }
    }
}

pub fn digest(body: &[u8]) -> u128 {
    xxh3_128(body)
}

impl DedupeConfig {
    /// Whether the request was seen before. If not, it has been now.
    pub(crate) fn is_repeat(&self, requests: &mut Memory<u64>, digest: u128) -> bool {
        let (key, rest) = (digest as u64, (digest >> 64) as u64);
        let is_repeat = requests.get(key) == Some(&rest);
        if !is_repeat {
            let window = self.window.0.as_secs_f64().ceil() as Seconds;
            // The table's clock ticks in whole seconds, and the window must not come out short.
            requests.insert(key, window.saturating_add(1), rest);
        }
        is_repeat
    }
}
