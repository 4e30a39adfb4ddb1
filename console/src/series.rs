//! Model calls, added up by service, provider and model: as metrics, and over time for the chart.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};
use serde_json::{Value as Json, json};
use spanway_model::{Attribute, Key, Span, Value};

use crate::AdminConfig;

const OTHER: &str = "(other)";
const MAX_LABEL_CHARS: usize = 128;
const MINUTES_KEPT: u64 = 24 * 60;
const MAX_CHART_LINES: usize = 100;
const TOKEN_KINDS: [(&str, Key); 4] = [
    ("input", Key::InputTokens),
    ("output", Key::OutputTokens),
    ("cache_read", Key::CacheReadTokens),
    ("cache_write", Key::CacheWriteTokens),
];

pub struct Series {
    own_keys: Vec<String>,
    max_series: usize,
    hasher: RandomState,
    /// By the hash of their label values.
    meters: HashMap<u64, Meters>,
    /// The chart's service and model pairs, and what each spent in each minute.
    lines: Vec<Line>,
    spend: BTreeMap<(u64, usize), f64>,
}

struct Meters {
    calls: Counter,
    failures: Counter,
    tokens: [Counter; 4],
    cost: Gauge,
    duration: Histogram,
    line: usize,
}

#[derive(Default)]
struct Line {
    service: String,
    model: String,
    unpriced_calls: u64,
}

impl Series {
    pub fn new(config: &AdminConfig) -> Self {
        let (own_keys, max_series) = (config.metric_labels.clone(), config.max_series);
        Self {
            own_keys,
            max_series,
            hasher: RandomState::default(),
            meters: HashMap::default(),
            lines: Vec::new(),
            spend: BTreeMap::new(),
        }
    }

    pub fn add<'a>(&mut self, calls: impl Iterator<Item = Span<'a>>) {
        let now = spanway_engine::now().as_secs() / 60;
        let mut values = Vec::new();
        for call in calls {
            let (own, resource) = (call.attributes(), call.resource());
            values.clear();
            values.extend([
                resource.find(Key::ServiceName),
                own.find(Key::Provider),
                own.find(Key::RequestModel),
            ]);
            values.extend(self.own_keys.iter().map(|key| own.named(key).or_else(|| resource.named(key))));
            let hash = values
                .iter()
                .fold(0, |hash, value| self.hasher.hash_one((hash, value.map(Attribute::payload))));
            let is_over = self.meters.len() >= self.max_series && !self.meters.contains_key(&hash);
            let hash = if is_over { 0 } else { hash };
            let meters = self.meters.entry(hash).or_insert_with(|| {
                let text = |value: &Option<Attribute>| match value.and_then(|value| value.value().to_text()) {
                    _ if is_over => OTHER.to_owned(),
                    text => text.unwrap_or_default().chars().take(MAX_LABEL_CHARS).map(plain).collect(),
                };
                Meters::new(&self.own_keys, values.iter().map(text).collect(), &mut self.lines)
            });
            meters.calls.increment(1);
            meters.failures.increment(call.failed().into());
            meters.duration.record(call.end().saturating_sub(call.start()) as f64 / 1e9);
            let counts = TOKEN_KINDS.map(|(_, key)| own.get(key).and_then(Value::as_count).unwrap_or(0));
            meters
                .tokens
                .iter()
                .zip(counts)
                .filter(|(_, count)| *count > 0)
                .for_each(|(meter, count)| meter.increment(count));
            match own.get(Key::Cost).and_then(Value::as_number) {
                Some(cost) => {
                    meters.cost.increment(cost);
                    // A call from a recording, or from a wrong clock, shows when it arrived.
                    let minute = Some(call.end() / 60_000_000_000)
                        .filter(|minute| (now - MINUTES_KEPT + 1..=now).contains(minute));
                    *self.spend.entry((minute.unwrap_or(now), meters.line)).or_default() += cost;
                }
                None => self.lines[meters.line].unpriced_calls += u64::from(counts[0] + counts[1] > 0),
            }
        }
        while self.spend.first_key_value().is_some_and(|((minute, _), _)| minute + MINUTES_KEPT <= now) {
            self.spend.pop_first();
        }
    }

    pub fn to_json(&self) -> Json {
        let line = |line: &Line| json!({"service": line.service, "model": line.model, "unpriced": line.unpriced_calls});
        let points: Vec<_> = self.spend.iter().map(|((minute, line), cost)| (minute, line, cost)).collect();
        json!({"lines": self.lines.iter().map(line).collect::<Json>(), "points": points})
    }
}

/// Keeps a label's value from ever looking like the text format's own escapes.
fn plain(character: char) -> char {
    if character.is_control() || matches!(character, '"' | '\\') { '_' } else { character }
}

impl Meters {
    fn new(own_keys: &[String], values: Vec<String>, lines: &mut Vec<Line>) -> Self {
        let is_full = lines.len() >= MAX_CHART_LINES;
        let find = |lines: &[Line], service: &str, model: &str| {
            lines.iter().position(|line| line.service == service && line.model == model)
        };
        let (service, model) = if is_full { (OTHER, OTHER) } else { (&*values[0], &*values[2]) };
        let line = find(lines, &values[0], &values[2])
            .or_else(|| find(lines, service, model))
            .unwrap_or_else(|| {
                lines.push(Line { service: service.into(), model: model.into(), unpriced_calls: 0 });
                lines.len() - 1
            });
        let mut labels: Vec<(String, String)> = Vec::new();
        for (name, value) in ["service", "provider", "model"]
            .into_iter()
            .chain(own_keys.iter().map(String::as_str))
            .zip(values)
        {
            let mut name = name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
            while ["type", "le"].contains(&&*name) || labels.iter().any(|(taken, _)| *taken == name) {
                name.push('_');
            }
            labels.push((name, value));
        }
        let of_kind = |(kind, _): (&str, Key)| {
            counter!("spanway_llm_tokens_total", &[&labels[..], &[("type".into(), kind.into())]].concat())
        };
        Self {
            calls: counter!("spanway_llm_calls_total", &labels),
            failures: counter!("spanway_llm_failures_total", &labels),
            tokens: TOKEN_KINDS.map(of_kind),
            cost: gauge!("spanway_llm_cost_usd_total", &labels),
            duration: histogram!("spanway_llm_duration_seconds", &labels),
            line,
        }
    }
}
