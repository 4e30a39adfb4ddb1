//! `strip.keep`: content for a trusted backend, with secrets masked, images left out and a bound
//! on its length.

mod blocks;
mod cut;

use serde_json::Value as Json;
use spanway_model::{ArrayBuf, Value};

use super::StripConfig;
use super::detectors::Detector;
use super::mask::Masker;

const DEFAULT_MAX_CHARS: usize = 20_000;
const LEAST_MAX_CHARS: usize = 8;

pub struct Keeper {
    masker: Masker,
    pub max_chars: usize,
}

pub enum Rewritten {
    Text(String),
    List(ArrayBuf),
}

impl Rewritten {
    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Text(text) => Value::Str(text),
            Self::List(list) => list.value(),
        }
    }
}

impl Keeper {
    pub fn new(config: &StripConfig, detectors: Vec<Detector>) -> anyhow::Result<Self> {
        let from_variable =
            || spanway_settings::variable("LMNR_MAX_CHARS")?.parse().ok().filter(|chars| *chars > 0);
        let max_chars =
            config.max_chars.or_else(from_variable).unwrap_or(DEFAULT_MAX_CHARS).max(LEAST_MAX_CHARS);
        Ok(Self { masker: Masker::new(detectors)?, max_chars })
    }

    /// A list of strings stays a list. Any other structure becomes JSON in a string.
    pub fn clean(&self, value: Value) -> Rewritten {
        match value {
            Value::Str(text) => Rewritten::Text(self.clean_text(text)),
            Value::Array(items) if items.iter().all(|item| item.as_str().is_some()) => {
                let mut room = self.max_chars;
                let fits =
                    |text: &String| room.checked_sub(text.chars().count()).map(|left| room = left).is_some();
                let items = items.iter().filter_map(Value::as_str).map(|text| self.clean_text(text));
                let items: Vec<_> = items.take_while(fits).collect();
                Rewritten::List(items.iter().map(String::as_str).collect())
            }
            other => Rewritten::Text(self.clean_json(other.to_json())),
        }
    }

    pub fn clean_text(&self, text: &str) -> String {
        let may_be_json = text.trim_start().starts_with(['[', '{', '"']);
        if let Some(json) = may_be_json.then(|| serde_json::from_str(text).ok()).flatten() {
            return self.clean_json(json);
        }
        // Messages that the emitter cut in mid-JSON still begin with a whole system prompt.
        let (masked, first) = (self.masker.mask(text), first_message(text));
        let system =
            first.filter(is_system).map_or(0, |system| cut::size(&system, usize::MAX).min(self.max_chars));
        cut::text(&masked, self.max_chars + system).into_owned()
    }

    fn clean_json(&self, mut json: Json) -> String {
        blocks::normalise(&mut json);
        self.masker.mask_json(&mut json);
        // The system prompt has its own budget, or it would crowd out the turns.
        let messages = json.as_array_mut().filter(|messages| messages.len() > 1 && is_system(&messages[0]));
        let system = messages.map(|messages| messages.remove(0));
        cut::json(&mut json, self.max_chars);
        if let (Some(mut system), Some(messages)) = (system, json.as_array_mut()) {
            cut::json(&mut system, self.max_chars - 1);
            messages.insert(0, system);
        }
        json.to_string()
    }
}

fn first_message(text: &str) -> Option<Json> {
    serde_json::Deserializer::from_str(text.strip_prefix('[')?).into_iter().next()?.ok()
}

fn is_system(message: &Json) -> bool {
    message["role"] == "system"
}
