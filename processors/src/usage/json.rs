//! Usage objects that arrive as JSON in a string, in the shapes of the providers and frameworks.

use jiter::{Jiter, Peek};
use spanway_model::Value;

const MAX_DEPTH: u8 = 4;

#[derive(Debug, Default)]
pub struct UsageJson {
    pub input: Option<u64>,
    pub output: Option<u64>,
    pub cache_read: Option<u64>,
    pub cache_write: Option<u64>,
    pub cache_write_hour: Option<u64>,
    pub reasoning: Option<u64>,
    pub total: Option<u64>,
    pub service_tier: Option<String>,
    /// It spells the cache as Anthropic or Bedrock do, whose input leaves the cache out.
    has_separate_cache: bool,
}

impl UsageJson {
    /// What it read before any fault in the JSON still counts.
    pub fn parse(json: &[u8]) -> Self {
        let mut usage = Self::default();
        let _ = each_leaf(&mut Jiter::new(json), MAX_DEPTH, &mut |key, value| usage.take(key, value));
        usage
    }

    pub fn input_leaves_out_cache(&self) -> bool {
        let sum = self.input.map(|input| input + self.output.unwrap_or(0));
        self.has_separate_cache && (self.total.is_none() || self.total != sum)
    }

    fn take(&mut self, key: &str, value: Value) {
        let slot = match key {
            "input" | "input_tokens" | "inputTokens" | "prompt_tokens" | "promptTokens"
            | "promptTokenCount" => &mut self.input,
            "output"
            | "output_tokens"
            | "outputTokens"
            | "completion_tokens"
            | "completionTokens"
            | "candidatesTokenCount" => &mut self.output,
            "total" | "total_tokens" | "totalTokens" | "totalTokenCount" => &mut self.total,
            "cached_tokens"
            | "cache_read"
            | "cachedContentTokenCount"
            | "cachedPromptTokens"
            | "input_cached_tokens"
            | "input_cache_read"
            | "prompt_cached_tokens"
            | "prompt_cache_hit_tokens" => &mut self.cache_read,
            "cache_creation"
            | "cache_write_tokens"
            | "input_cache_creation"
            | "prompt_cache_creation_tokens" => &mut self.cache_write,
            "cache_read_input_tokens" | "cacheReadInputTokens" => {
                self.has_separate_cache = true;
                &mut self.cache_read
            }
            "cache_creation_input_tokens" | "cacheCreationInputTokens" | "cacheWriteInputTokens" => {
                self.has_separate_cache = true;
                &mut self.cache_write
            }
            "ephemeral_1h_input_tokens" => &mut self.cache_write_hour,
            "reasoning"
            | "reasoning_tokens"
            | "reasoningTokens"
            | "thoughtsTokenCount"
            | "output_reasoning"
            | "output_reasoning_tokens" => &mut self.reasoning,
            "service_tier" | "serviceTier" => return self.service_tier = value.as_str().map(str::to_owned),
            _ => return,
        };
        *slot = slot.or(value.as_count());
    }
}

/// The `total`, `input` and `output` of a cost object.
pub fn costs(json: &[u8]) -> [Option<f64>; 3] {
    let mut costs = [None; 3];
    let _ = each_leaf(&mut Jiter::new(json), 0, &mut |key, value| {
        if let Some(position) = ["total", "input", "output"].iter().position(|name| *name == key) {
            costs[position] = value.as_number();
        }
    });
    costs
}

/// Visits the numbers and strings of nested objects. Lists, which hold breakdowns, are skipped.
fn each_leaf(
    json: &mut Jiter,
    depth: u8,
    visit: &mut impl FnMut(&str, Value),
) -> Result<(), jiter::JiterError> {
    let mut key = String::new();
    let mut more = json.next_object()?.map(|name| name.clone_into(&mut key));
    while more.is_some() {
        match json.peek()? {
            Peek::Object if depth > 0 => each_leaf(json, depth - 1, visit)?,
            Peek::String => visit(&key, Value::Str(json.known_str()?)),
            peek if peek.is_num() => visit(&key, Value::Double(json.known_float(peek)?)),
            peek => json.known_skip(peek)?,
        }
        more = json.next_key()?.map(|name| name.clone_into(&mut key));
    }
    Ok(())
}
