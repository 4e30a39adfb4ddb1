//! One span, reduced to what is printed of it.

use spanway_model::{Key, Span, SpanContext, SpanId, Value};

use super::Verbosity;

const MAX_TEXT_CHARS: usize = 120;

pub struct Line {
    pub id: SpanId,
    pub parent: Option<SpanId>,
    pub label: String,
    pub start: u64,
    pub end: u64,
    pub usage: Option<Usage>,
    pub failure: Option<String>,
    /// A bookkeeping phase. Those nest deeper with every turn, and say little.
    pub is_plumbing: bool,
    /// Set on the root of a run.
    pub run: Option<Box<Run>>,
    pub attributes: Vec<String>,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub input: u64,
    pub output: u64,
    pub cost: Option<f64>,
}

pub struct Run {
    pub about: String,
    pub caller: Option<SpanContext>,
}

impl Line {
    pub fn of(span: Span, verbosity: Verbosity) -> Self {
        let count = |key| span.get(key).and_then(Value::as_count);
        let (input, output) = (count(Key::InputTokens), count(Key::OutputTokens));
        let cost = span.get(Key::Cost).and_then(Value::as_number);
        let usage = Usage { input: input.unwrap_or(0), output: output.unwrap_or(0), cost };
        let failure = span.failed().then(|| {
            let words = [span.text(Key::ErrorType), span.text(Key::ErrorKind)];
            let mut words: Vec<_> = words.into_iter().flatten().collect();
            words.dedup();
            printable(&words.join(", "))
        });
        let is_tool = span.text(Key::Operation) == Some("execute_tool");
        let is_detailed = verbosity == Verbosity::Detailed;
        let attribute = |pair: spanway_model::Attribute| {
            printable(&format!("{} = {}", pair.key(), pair.value().to_json()))
        };
        Self {
            id: span.context().span,
            parent: span.parent().map(|parent| parent.span),
            label: printable(&span.label()),
            start: span.start(),
            end: span.end(),
            usage: (usage.input + usage.output > 0 || cost.is_some_and(|cost| cost > 0.0)).then_some(usage),
            is_plumbing: !is_detailed && span.task_phase().is_some() && !is_tool && failure.is_none(),
            failure,
            run: span.is_run_root().then(|| Run::of(span)),
            attributes: span.attributes().iter().filter(|_| is_detailed).map(attribute).collect(),
        }
    }
}

impl Run {
    fn of(root: Span) -> Box<Self> {
        let facts = [
            ("service", root.resource().text(Key::ServiceName)),
            ("session", root.text(Key::SessionId)),
            ("user", root.text(Key::UserId)),
        ];
        let facts: Vec<_> =
            facts.iter().filter_map(|(name, text)| Some(format!("{name} {}", printable((*text)?)))).collect();
        Box::new(Self { about: facts.join("  "), caller: root.caller() })
    }
}

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let cost = self.cost.map_or("no price".to_owned(), dollars);
        write!(f, "{} in  {} out  {cost}", thousands(self.input), thousands(self.output))
    }
}

/// Span text for a terminal: of bounded length, with anything that could steer it escaped.
pub fn printable(text: &str) -> String {
    let mut out = String::new();
    for character in text.chars().take(MAX_TEXT_CHARS) {
        let steers =
            character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if steers { out.extend(character.escape_default()) } else { out.push(character) }
    }
    out + if text.chars().nth(MAX_TEXT_CHARS).is_some() { "…" } else { "" }
}

pub fn thousands(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", thousands(number / 1000), number % 1000)
    }
}

pub fn dollars(amount: f64) -> String {
    format!("${amount:.6}")
}

pub fn duration(nanos: u64) -> String {
    match nanos / 1_000_000 {
        millis @ ..1000 => format!("{millis} ms"),
        millis @ ..120_000 => format!("{:.2} s", millis as f64 / 1e3),
        millis => format!("{:.1} min", millis as f64 / 6e4),
    }
}
