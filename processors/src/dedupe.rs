//! `dedupe`: a request that repeats an accepted one, byte for byte, is not sent on.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use spanway_model::Signal;
use spanway_settings::Duration;

use crate::{Declarations, Lexicon, Processor, ProcessorConfig, Table, Tables, Tier};

/// By one half of a request's hash, the other.
pub const REQUESTS: Table<u64> = Table::new("dedupe.requests", 1, "dedupe.max_requests");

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

impl ProcessorConfig for DedupeConfig {
    fn takes(&self, _: Signal) -> anyhow::Result<bool> {
        Ok(true)
    }

    fn declare(&self, pipeline: &mut Declarations) {
        pipeline.hashes_requests = true;
    }

    fn build(&self, _: &Declarations, _: &Arc<Lexicon>) -> anyhow::Result<Box<dyn Processor>> {
        // The table's clock ticks in whole seconds, and the window must not come out short.
        let lifetime = (self.window.0.as_secs_f64().ceil() as u32).saturating_add(1);
        Ok(Box::new(Dedupe { tier: Tier { rank: 0, lifetime }, max_requests: self.max_requests.max(1) }))
    }
}

struct Dedupe {
    tier: Tier,
    max_requests: usize,
}

impl Processor for Dedupe {
    fn add_tables(&self, tables: &mut Tables) {
        tables.add(&REQUESTS, self.max_requests);
    }

    fn is_repeat(&self, digest: u128, tables: &mut Tables) -> bool {
        let Some(requests) = tables.get(&REQUESTS) else { return false };
        let (key, rest) = (digest as u64, (digest >> 64) as u64);
        let is_repeat = requests.get(key) == Some(&rest);
        if !is_repeat {
            requests.put(key, self.tier, rest);
        }
        is_repeat
    }
}
