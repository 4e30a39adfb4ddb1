//! Puts recent spans together into runs, for the list and the waterfall.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use serde_json::{Value as Json, json};
use spanway_model::{Attributes, Batch, Key, Span, SpanContext, SpanId, Value};

const MAX_RUNS: usize = 500;
const MAX_ROWS: usize = 3000;

pub struct Runs<'a> {
    spans: HashMap<SpanContext, Span<'a>>,
    /// A run stands under its caller, and a span whose parent has not come under its run.
    children: HashMap<SpanContext, Vec<Span<'a>>>,
    /// By run id: the span that carries its totals.
    endings: HashMap<SpanId, Span<'a>>,
}

impl<'a> Runs<'a> {
    pub fn new(batch: &'a Batch) -> Self {
        let spans: HashMap<_, _> = batch.spans().map(|span| (span.context(), span)).collect();
        let (mut children, mut endings) = (HashMap::<_, Vec<_>>::default(), HashMap::default());
        for &span in spans.values() {
            let own_run =
                span.run_id().filter(|_| !span.is_run_root()).map(|root| span.context().with_span(root));
            if let Some(above) = [span.parent(), span.caller(), own_run]
                .into_iter()
                .flatten()
                .find(|above| spans.contains_key(above))
            {
                children.entry(above).or_default().push(span);
            }
            endings.extend(
                span.run_id().filter(|_| span.attributes().has(Key::RunStatus)).map(|run| (run, span)),
            );
        }
        children
            .values_mut()
            .for_each(|siblings| siblings.sort_by_key(|span| (span.start(), span.context())));
        Self { spans, children, endings }
    }

    /// Newest first. A trace with model calls and no agent span is listed as if it were a run.
    pub fn list(&self) -> Json {
        let mut roots: Vec<_> =
            self.spans.values().filter(|span| span.is_run_root() || span.parent().is_none()).collect();
        roots.sort_by_key(|root| (Reverse(root.start()), root.context()));
        roots.into_iter().filter_map(|root| self.summary(*root)).take(MAX_RUNS).collect()
    }

    fn summary(&self, root: Span<'a>) -> Option<Json> {
        let own: Vec<_> =
            self.walk(root, |span| !span.is_run_root()).into_iter().map(|(_, span)| span).collect();
        let calls = || {
            own.iter()
                .filter(|span| span.attributes().has(Key::InputTokens) || span.attributes().has(Key::Cost))
        };
        if !root.is_run_root() && calls().next().is_none() {
            return None;
        }
        let ending = self.endings.get(&root.context().span);
        let total = |of_run, of_call| {
            let number = |span: &Span, key| span.get(key).and_then(Value::as_number);
            ending
                .and_then(|span| number(span, of_run))
                .unwrap_or_else(|| calls().filter_map(|call| number(call, of_call)).fold(0.0, |a, b| a + b))
        };
        let unended = if root.is_run_root() && !root.failed() {
            "running"
        } else {
            ["done", "error"][usize::from(root.failed())]
        };
        let end = own.iter().chain(ending).map(|span| span.end()).max().unwrap_or_default();
        let caller = root.caller().map(|caller| {
            self.spans.get(&caller).map_or_else(|| format!("span {}", caller.span), |span| span.label())
        });
        Some(json!({
            "id": root.context().span.to_string(),
            "name": ending.unwrap_or(&root).text(Key::AgentName).unwrap_or(root.name()),
            "service": root.resource().text(Key::ServiceName),
            "session": root.text(Key::SessionId),
            "caller": caller,
            "start": root.start() / 1_000_000,
            "duration": end.saturating_sub(root.start()) / 1_000_000,
            "input": total(Key::RunInputTokens, Key::InputTokens),
            "output": total(Key::RunOutputTokens, Key::OutputTokens),
            "cost": total(Key::RunCost, Key::Cost),
            "unpriced": calls().filter(|call| !call.attributes().has(Key::Cost) && !call.failed()).count(),
            "models": calls().filter_map(|call| call.text(Key::RequestModel)).collect::<BTreeSet<_>>(),
            "status": ending.and_then(|span| span.text(Key::RunStatus)).unwrap_or(unended),
            "failures": own.iter().filter(|span| span.failed()).count(),
        }))
    }

    /// The run's caller, its own spans and its subagents', depth first.
    pub fn waterfall(&self, id: SpanId) -> Option<Json> {
        let root = *self.spans.values().find(|span| span.context().span == id)?;
        let caller = root.caller().and_then(|caller| self.spans.get(&caller));
        let is_ours = |span: Span| {
            let is_beside_root =
                caller.is_some_and(|caller| span.parent().or(span.caller()) == Some(caller.context()));
            !is_beside_root || span.run_id() == Some(id)
        };
        let rows = self.walk(*caller.unwrap_or(&root), is_ours);
        let origin = rows.iter().map(|(_, span)| span.start()).min().unwrap_or_default();
        let row = |(depth, span): (usize, Span)| {
            let event = |event: spanway_model::Event| json!({"name": event.name(), "attributes": object(event.attributes())});
            json!({
                "depth": depth,
                "label": span.label(),
                "name": span.name(),
                "trace": span.context().trace.to_string(),
                "id": span.context().span.to_string(),
                "start": (span.start() - origin) as f64 / 1e6,
                "duration": span.end().saturating_sub(span.start()) as f64 / 1e6,
                "failed": span.failed(),
                "attributes": object(span.attributes()),
                "events": span.events().map(event).collect::<Json>(),
                "resource": object(span.resource()),
            })
        };
        Some(rows.into_iter().take(MAX_ROWS).map(row).collect())
    }

    fn walk(&self, top: Span<'a>, enters: impl Fn(Span) -> bool) -> Vec<(usize, Span<'a>)> {
        let (mut stack, mut visited, mut rows) = (vec![(0, top)], HashSet::default(), Vec::new());
        while let Some((depth, span)) = stack.pop() {
            if visited.insert(span.context()) {
                let children = self.children.get(&span.context()).into_iter().flatten().rev();
                stack.extend(children.filter(|child| enters(**child)).map(|child| (depth + 1, *child)));
                rows.push((depth, span));
            }
        }
        rows
    }
}

fn object(attributes: Attributes) -> Json {
    attributes.iter().map(|pair| (pair.key(), pair.value().to_json())).collect()
}
