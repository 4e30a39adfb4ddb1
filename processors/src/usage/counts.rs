//! Reads a span's token counts, and brings them to one meaning: input includes the cache, and
//! output includes reasoning.

use serde::{Deserialize, Serialize};
use spanway_model::Batch;

use super::json::UsageJson;
use crate::dialect::Field;
use crate::recognise::Fields;

/// `None` is a count that the emitter did not give, which is not the same as 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub input: Option<u64>,
    pub output: Option<u64>,
    pub cache_read: Option<u64>,
    pub cache_write: Option<u64>,
    pub cache_write_hour: Option<u64>,
    pub reasoning: Option<u64>,
    /// The cache was added to the emitter's input.
    pub is_adjusted: bool,
    /// A count was negative, fractional or not a number, so a price would be wrong.
    pub is_damaged: bool,
}

/// What is known of an emitter's input count, besides the counts themselves.
#[derive(Clone, Copy, PartialEq)]
pub enum InputRule {
    /// spanway has already added the cache.
    Adjusted,
    /// The user says that it leaves out the cache.
    Declared,
    /// The dialect leaves out the cache, unless its total says otherwise.
    Usual,
    Unknown,
}

impl Counts {
    pub fn read(batch: &Batch, fields: &Fields, json: &UsageJson, rule: InputRule) -> Self {
        let mut is_damaged = false;
        let mut count = |field| {
            let value = fields.value(batch, field)?;
            is_damaged |= value.as_count().is_none() && !matches!(field, Field::Total | Field::Reasoning);
            value.as_count()
        };
        let (given, fresh) = (count(Field::Input), count(Field::FreshInput));
        let mut counts = Self {
            input: given.or(fresh).or(json.input),
            output: count(Field::Output).or(json.output),
            cache_read: count(Field::CacheRead).or(json.cache_read),
            cache_write: count(Field::CacheWrite).or(json.cache_write),
            cache_write_hour: count(Field::CacheWriteHour).or(json.cache_write_hour),
            reasoning: count(Field::Reasoning).or(json.reasoning),
            is_adjusted: rule == InputRule::Adjusted,
            is_damaged: false,
        };
        let total = count(Field::Total).or(json.total);
        counts.is_damaged = is_damaged;

        let (input, output) = (counts.input.unwrap_or(0), counts.output.unwrap_or(0));
        let (cached, reasoning) = (counts.cached(), counts.reasoning.unwrap_or(0));
        // What the total has beyond input and output tells what those two leave out.
        let beyond = total.and_then(|total| total.checked_sub(input + output));
        let adds_both = cached > 0 && reasoning > 0 && beyond == Some(cached + reasoning);
        let total_adds_cache = adds_both || (cached > 0 && beyond == Some(cached));
        if reasoning > output
            || adds_both
            || (reasoning > 0 && !total_adds_cache && beyond == Some(reasoning))
        {
            counts.output = Some(output + reasoning);
        }
        let leaves_out_cache = match rule {
            InputRule::Adjusted => false,
            InputRule::Declared => true,
            _ if cached > input || total_adds_cache || (given.is_none() && fresh.is_some()) => true,
            _ if json.input_leaves_out_cache() && json.input == counts.input => true,
            InputRule::Usual => beyond != Some(0),
            InputRule::Unknown => false,
        };
        if leaves_out_cache && cached > 0 && !is_damaged {
            (counts.input, counts.is_adjusted) = (Some(input + cached), true);
        }
        counts
    }

    pub fn cached(&self) -> u64 {
        self.cache_read.unwrap_or(0) + self.cache_write.unwrap_or(0)
    }

    pub fn says_what_was_cached(&self) -> bool {
        self.cache_read.is_some() || self.cache_write.is_some()
    }

    pub fn is_absent(&self) -> bool {
        self.input.is_none() && self.output.is_none()
    }

    /// Input and output, with 0 for a missing one.
    pub fn pair(&self) -> (u64, u64) {
        (self.input.unwrap_or(0), self.output.unwrap_or(0))
    }
}
