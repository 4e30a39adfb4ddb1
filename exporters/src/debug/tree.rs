//! Draws one trace.

use std::fmt::Write;

use foldhash::HashMap;
use lru::LruCache;
use spanway_model::{SpanId, TraceId};

use super::Verbosity;
use super::line::{Line, Usage, duration};

const MAX_INDENT: usize = 12;
const MAX_LABEL_WIDTH: usize = 56;

pub struct Known<'a> {
    pub statuses: &'a LruCache<SpanId, String>,
    pub root_names: &'a LruCache<SpanId, String>,
}

pub fn print(trace: TraceId, mut lines: Vec<Line>, verbosity: Verbosity, known: &Known) -> String {
    lines.sort_by_key(|line| (line.start, std::cmp::Reverse(line.end), line.parent.is_some()));
    let Some(first) = lines.first() else { return String::new() };
    let (start, end) = (first.start, lines.iter().map(|line| line.end).max().unwrap_or_default());
    let usages = || lines.iter().filter_map(|line| line.usage);
    let total = usages().reduce(|sum, more| Usage {
        input: sum.input.saturating_add(more.input),
        output: sum.output.saturating_add(more.output),
        cost: [sum.cost, more.cost].into_iter().flatten().reduce(|a, b| a + b),
    });
    let runs: Vec<_> = lines.iter().filter_map(|line| Some((line.id, line.run.as_deref()?))).collect();

    let mut out = match runs[..] {
        [(root, _)] => {
            format!("run {root}  {}", known.statuses.peek(&root).map_or("not ended", String::as_str))
        }
        _ => format!(
            "trace {trace}  {}  {} span{}",
            first.label,
            lines.len(),
            if lines.len() == 1 { "" } else { "s" }
        ),
    };
    out += &format!("  {}", duration(end.saturating_sub(start)));
    out.extend(total.map(|total| format!("  {total}")));
    let unpriced = usages().filter(|usage| usage.cost.is_none()).count();
    if unpriced > 0 && total.is_some_and(|total| total.cost.is_some()) {
        out += &format!(" and {unpriced} unpriced");
    }
    let is_drawn = verbosity == Verbosity::Detailed
        || (verbosity == Verbosity::Normal && (total.is_some() || !runs.is_empty()));
    if !is_drawn {
        out.extend(
            lines.iter().find_map(|line| line.failure.as_ref()).map(|failure| format!("  FAILED {failure}")),
        );
        return out + "\n";
    }
    if let [(_, run)] = runs[..] {
        let _ = write!(out, "\n  trace {trace}  {}", run.about);
        if let Some(caller) = run.caller {
            let name = known
                .root_names
                .peek(&caller.span)
                .map_or_else(|| format!("span {}", caller.span), String::clone);
            let _ = write!(out, "\n  called by {name} in trace {}", caller.trace);
        }
    }
    let rows = rows(&lines);
    let width = rows.iter().map(|(text, _)| text.chars().count()).max().unwrap_or(0).min(MAX_LABEL_WIDTH);
    for (text, line) in rows {
        let (offset, took) =
            (duration(line.start.saturating_sub(start)), duration(line.end.saturating_sub(line.start)));
        let _ = write!(out, "\n  {text:width$}  {:>9}  {took:>8}", format!("+{offset}"));
        out.extend(line.usage.map(|usage| format!("  {usage}")));
        out.extend(line.failure.as_ref().map(|failure| format!("  FAILED {failure}")));
        out.extend(line.attributes.iter().map(|attribute| format!("\n        {attribute}")));
    }
    format!("\n{out}\n\n")
}

/// The lines to show, depth first, each with its branch drawn before its label.
fn rows(lines: &[Line]) -> Vec<(String, &Line)> {
    let by_id: HashMap<_, _> = lines.iter().enumerate().map(|(index, line)| (line.id, index)).collect();
    let mut children: HashMap<Option<usize>, Vec<usize>> = HashMap::default();
    for (index, line) in lines.iter().enumerate() {
        children.entry(line.parent.and_then(|parent| by_id.get(&parent).copied())).or_default().push(index);
    }
    // Each list is taken once, so spans that are their own ancestors cannot make this loop.
    let mut shown_children = |parent| {
        let (mut shown, mut found) = (Vec::new(), children.remove(&parent).unwrap_or_default());
        while let Some(index) = found.pop() {
            if lines[index].is_plumbing {
                found.extend(children.remove(&Some(index)).unwrap_or_default())
            } else {
                shown.push(index)
            }
        }
        shown.sort_unstable();
        shown
    };
    let mut stack: Vec<_> =
        shown_children(None).into_iter().rev().map(|root| (root, String::new(), None)).collect();
    let mut rows = Vec::new();
    while let Some((index, indent, is_last)) = stack.pop() {
        let (branch, below) = match is_last {
            None => ("", ""),
            Some(true) => ("└─ ", "   "),
            Some(false) => ("├─ ", "│  "),
        };
        rows.push((format!("{indent}{branch}{}", lines[index].label), &lines[index]));
        let indent = if indent.chars().count() < MAX_INDENT * 3 { indent + below } else { indent };
        let own = shown_children(Some(index));
        stack.extend(
            own.iter()
                .rev()
                .enumerate()
                .map(|(from_end, &child)| (child, indent.clone(), Some(from_end == 0))),
        );
    }
    rows
}
