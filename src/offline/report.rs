//! `spanway report`: calls, tokens and cost in processed files, added up by any keys.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::rc::Rc;

use spanway_exporters::debug::{dollars, thousands};
use spanway_model::{Attributes, Batch, Key, Signal, Span, SpanContext, SpanId, Value};
use spanway_settings::Duration;

use super::{files, table};

/// Bounds the walk up through parents and callers, which can form a cycle.
const MAX_STEPS: usize = 256;
const NONE: &str = "(none)";
const DAY: &str = "day";
const SHORT_NAMES: [(&str, Key); 6] = [
    ("model", Key::RequestModel),
    ("provider", Key::Provider),
    ("service", Key::ServiceName),
    ("session", Key::SessionId),
    ("user", Key::UserId),
    ("agent", Key::AgentName),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Attribute keys, or: model, provider, service, session, user, agent, day
    #[arg(long, value_name = "KEY,...", value_delimiter = ',', default_value = "model")]
    by: Vec<String>,
    /// Only calls from this long ago, such as 7d, or from this date on (UTC)
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<u64>,
    /// Only calls before this
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    until: Option<u64>,
    /// Print CSV in place of a table
    #[arg(long)]
    csv: bool,
    /// The output of the file exporter or of `spanway process`; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

/// Nanoseconds since the Unix epoch.
fn moment(text: &str) -> Result<u64, &'static str> {
    let ago = text
        .parse::<Duration>()
        .ok()
        .map(|ago| spanway_engine::now().saturating_sub(ago.0).as_nanos() as i128);
    let stamp = || {
        text.parse()
            .or_else(|_| format!("{text}T00:00Z").parse::<jiff::Timestamp>())
            .ok()
            .map(|time| time.as_nanosecond())
    };
    ago.or_else(stamp)
        .and_then(|nanos| nanos.try_into().ok())
        .ok_or("expected a duration such as 7d, or a date such as 2027-01-31")
}

/// One value, or none, for each key of `--by`. Equal ones are shared.
type Values = Rc<[Option<String>]>;

struct Node {
    values: Values,
    parent: Option<SpanId>,
    run: Option<SpanId>,
}

#[derive(Default)]
struct Run {
    /// Of its root and of its agent span, which differ for Pi Durable.
    values: Vec<Values>,
    caller: Option<SpanContext>,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    calls: u64,
    unpriced: u64,
    input: u64,
    output: u64,
    cost: f64,
}

#[derive(Default)]
struct Ledger {
    keys: Vec<String>,
    shared: HashSet<Values>,
    nodes: HashMap<SpanContext, Node>,
    runs: HashMap<SpanId, Run>,
    /// Each with its resource's values.
    calls: Vec<(SpanContext, Values, Sum)>,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let full = |key: &String| {
        SHORT_NAMES
            .iter()
            .find(|(short, _)| short == key)
            .map_or(key.trim(), |(_, key)| key.name())
            .to_owned()
    };
    let mut ledger = Ledger { keys: arguments.by.iter().map(full).collect(), ..Ledger::default() };
    let period = arguments.since.unwrap_or(0)..arguments.until.unwrap_or(u64::MAX);
    let mut is_processed = false;
    let read = files::read(&arguments.files, Signal::Traces, |_, request| {
        for span in Batch::reopen(request)?.spans() {
            is_processed = is_processed
                || span.attributes().iter().any(|pair| pair.key_bytes().starts_with(b"spanway."));
            ledger.add(span, period.contains(&span.start()));
        }
        Ok(())
    });
    // What is whole in a damaged file is still added up.
    if read.as_ref().is_err_and(|error| !error.is::<files::Damaged>() || ledger.nodes.is_empty()) {
        return read;
    }
    let (mut groups, mut total) = (BTreeMap::<_, Sum>::new(), Sum::default());
    for (call, resource, sum) in &ledger.calls {
        groups.entry(ledger.group_of(*call, resource)).or_default().add(*sum);
        total.add(*sum);
    }
    if !is_processed && !ledger.nodes.is_empty() {
        tracing::warn!(
            "no span bears a mark of spanway's; if the files are raw, these sums are wrong: pipe `spanway process` in"
        );
    }
    for (column, key) in arguments.by.iter().enumerate() {
        if !groups.is_empty() && groups.keys().all(|names| names[column] == NONE) {
            tracing::warn!("no call has a value for {key:?}");
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    if ledger.keys.iter().all(|key| key != DAY) {
        groups.sort_by(|(_, a), (_, b)| b.cost.total_cmp(&a.cost));
    }
    let headings = ["calls", "unpriced_calls", "input_tokens", "output_tokens", "cost_usd"].map(String::from);
    let mut rows = vec![[&arguments.by[..], &headings].concat()];
    rows.extend(groups.into_iter().map(|(names, sum)| [names, sum.cells(arguments.csv)].concat()));
    let mut out = BufWriter::new(io::stdout());
    if arguments.csv {
        table::write_csv(&mut out, &rows)?;
    } else {
        let names = (0..ledger.keys.len()).map(|column| if column == 0 { "total" } else { "" }.to_owned());
        rows.push(names.chain(total.cells(false)).collect());
        table::write_table(&mut out, &rows, ledger.keys.len())?;
    }
    out.flush()?;
    read
}

impl Ledger {
    fn add(&mut self, span: Span, is_in_period: bool) {
        let (values, run) = (self.values(span.attributes(), None), span.run_id());
        // Delivery is at least once, so a file can hold a span twice.
        let node = Node { values: values.clone(), parent: span.parent().map(|parent| parent.span), run };
        if self.nodes.insert(span.context(), node).is_some() {
            return;
        }
        if let Some(run) =
            run.filter(|_| span.is_run_root() || span.links().any(|link| Some(link.context.span) == run))
        {
            let run = self.runs.entry(run).or_default();
            run.values.push(values);
            run.caller = run.caller.or(span.caller());
        }
        let count = |key| span.get(key).and_then(Value::as_count).unwrap_or(0);
        let (input, output, cost) = (
            count(Key::InputTokens),
            count(Key::OutputTokens),
            span.get(Key::Cost).and_then(Value::as_number),
        );
        if is_in_period && (input + output > 0 || cost.is_some_and(|cost| cost > 0.0)) {
            let resource = self.values(span.resource(), Some(span.start()));
            let sum =
                Sum { calls: 1, unpriced: cost.is_none().into(), input, output, cost: cost.unwrap_or(0.0) };
            self.calls.push((span.context(), resource, sum));
        }
    }

    fn values(&mut self, attributes: Attributes, time: Option<u64>) -> Values {
        let value = |key: &String| match time.filter(|_| key == DAY) {
            Some(time) => {
                Some(jiff::Timestamp::from_nanosecond(time.into()).ok()?.strftime("%F").to_string())
            }
            None => attributes.named(key)?.value().to_text().map(Into::into),
        };
        let values: Values = self.keys.iter().map(value).collect();
        self.shared.get(&values).cloned().unwrap_or_else(|| {
            self.shared.insert(values.clone());
            values
        })
    }

    /// Each key's value on the call, else on its run, its caller and so on up, else on its resource.
    fn group_of(&self, call: SpanContext, resource: &Values) -> Vec<String> {
        let (mut sources, mut between) = (Vec::new(), Vec::new());
        let (mut next, mut is_call_or_caller) = (Some(call), true);
        for _ in 0..MAX_STEPS {
            let Some((context, node)) = next.and_then(|context| Some((context, self.nodes.get(&context)?)))
            else {
                break;
            };
            if is_call_or_caller { &mut sources } else { &mut between }.push(&node.values);
            let run = node.run.and_then(|run| self.runs.get(&run));
            sources.extend(run.iter().flat_map(|run| &run.values));
            is_call_or_caller = run.is_some();
            next = run.map_or(node.parent.map(|parent| context.with_span(parent)), |run| run.caller);
        }
        let sources: Vec<_> = sources.into_iter().chain([resource]).chain(between).collect();
        (0..self.keys.len())
            .map(|key| sources.iter().find_map(|values| values[key].clone()).unwrap_or_else(|| NONE.into()))
            .collect()
    }
}

impl Sum {
    fn add(&mut self, other: Self) {
        (self.calls, self.unpriced, self.cost) =
            (self.calls + other.calls, self.unpriced + other.unpriced, self.cost + other.cost);
        (self.input, self.output) =
            (self.input.saturating_add(other.input), self.output.saturating_add(other.output));
    }

    fn cells(self, is_plain: bool) -> Vec<String> {
        let counts = [self.calls, self.unpriced, self.input, self.output]
            .map(|count| if is_plain { count.to_string() } else { thousands(count) });
        counts
            .into_iter()
            .chain([if is_plain { format!("{:.9}", self.cost) } else { dollars(self.cost) }])
            .collect()
    }
}
