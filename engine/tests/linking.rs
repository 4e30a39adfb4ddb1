//! Forests of Pi Durable runs, split, reordered, repeated and dropped, with restarts in between.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use spanway_model::{Key, Span, SpanId};
use spanway_processors::{ChainConfig, LinkConfig, Mode, StripConfig, UsageConfig};

use crate::support::{Host, pairs};

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Default)]
struct Forest {
    spans: BTreeMap<u64, Value>,
    /// Each run's root, with its caller's span id, its session and its number of calls.
    runs: BTreeMap<u64, (u64, String, u64)>,
    /// The root that each Pi span belongs to.
    members: BTreeMap<u64, u64>,
    last_id: u64,
}

impl Forest {
    /// Adds a span. A trace has the id of its first span.
    fn add(&mut self, trace: Option<u64>, parent: Option<u64>, name: &str, attributes: Value) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        let span = json!({
            "traceId": format!("{:032x}", trace.unwrap_or(id)), "spanId": hex(id), "parentSpanId": parent.map(hex),
            "name": name, "startTimeUnixNano": id * 1000, "endTimeUnixNano": id * 1000 + 999, "attributes": pairs(&attributes),
        });
        self.spans.insert(id, span);
        id
    }

    fn grow(&mut self, rng: &mut Rng, (caller_trace, caller): (u64, u64), depth: u8) {
        let (actor, conversation) = (format!("actor{}", rng.u8(..3)), rng.u8(1..3));
        let admitted = json!({"rivet.actor.id": actor, "submission.id": 8, "conversation.id": conversation});
        let root = self.add(None, None, "pi.durable.submit", admitted);
        let link = json!({"traceId": format!("{caller_trace:032x}"), "spanId": hex(caller)});
        self.spans.get_mut(&root).unwrap()["links"] = json!([link]);
        let (mut own, mut parent, turns) = (vec![root], root, rng.u64(1..4));
        if rng.bool() {
            let agent = json!({"rivet.actor.id": actor, "gen_ai.conversation.id": conversation.to_string()});
            own.push(self.add(Some(caller_trace), Some(caller), "invoke_agent pi", agent));
        }
        for _ in 0..turns {
            parent = self.add(Some(root), Some(parent), "pi.durable.phase", json!({"phase": "request"}));
            own.extend([
                parent,
                self.add(
                    Some(root),
                    Some(parent),
                    "pi.ai.request",
                    json!({"usage.input": 10, "cost.total": 0.5}),
                ),
            ]);
            let tool = self.add(
                Some(root),
                Some(parent),
                "pi.durable.phase",
                json!({"task.name": "pi.tool", "phase": "call"}),
            );
            own.push(tool);
            self.add(Some(root), Some(tool), "app.lookup", json!({}));
            if depth > 0 && rng.u8(..3) == 0 {
                self.grow(rng, (root, tool), depth - 1);
            }
        }
        let last = self.add(Some(root), Some(parent), "pi.durable.phase", json!({"phase": "request"}));
        let settled = json!({"name": "pi.durable.submission", "attributes": pairs(&json!({"submission.id": 8, "status": "done"}))});
        self.spans.get_mut(&last).unwrap()["events"] = json!([settled]);
        self.members.extend(own.into_iter().chain([last]).map(|id| (id, root)));
        self.runs.insert(root, (caller, format!("{actor}:{conversation}"), turns));
    }
}

fn hex(id: u64) -> String {
    format!("{id:016x}")
}

fn number(id: SpanId) -> u64 {
    u64::from_be_bytes(id.0)
}

fn host(mode: Mode) -> Host {
    let link = ChainConfig::default().with("link", LinkConfig { mode, ..LinkConfig::default() });
    Host::new(&link.with("usage", UsageConfig::default()).with("strip", StripConfig::default()))
}

fn id_in(span: Span, key: Key) -> Option<u64> {
    span.text(key).and_then(SpanId::from_hex).map(number)
}

fn check(seed: u64, mode: Mode, is_lossy: bool) {
    let (rng, mut forest, mut host) = (&mut Rng::with_seed(seed), Forest::default(), host(mode));
    for _ in 0..rng.usize(1..4) {
        let action = forest.add(None, None, "agent/prompt", json!({}));
        forest.grow(rng, (action, action), 2);
    }
    let times = |rng: &mut Rng| [usize::from(!is_lossy), 2, 1, 1, 1, 1, 1, 1][rng.usize(..8)];
    let mut sent: Vec<u64> = forest.spans.keys().flat_map(|&id| vec![id; times(rng)]).collect();
    rng.shuffle(&mut sent);
    let mut rest = &sent[..];
    while !rest.is_empty() {
        let some = rest.split_off(..rng.usize(1..8).min(rest.len())).unwrap();
        host.send(some.iter().map(|id| &forest.spans[id]));
        match rng.u8(..10) {
            0 | 1 => host.restart(rng.bool()),
            2 if is_lossy => host.pass(Duration::from_secs(rng.u64(..12))),
            _ => {}
        }
    }
    let (got, case) = (host.finish(), format!("seed {seed}, {mode:?}"));

    let mut ids: Vec<_> = got.spans().map(|span| number(span.context().span)).collect();
    ids.sort();
    sent.sort();
    assert_eq!(ids, sent, "{case}");
    let (present, mut totalled): (BTreeSet<_>, _) =
        (got.spans().map(Span::context).collect(), BTreeSet::new());
    for span in got.spans() {
        let id = number(span.context().span);
        if let Some((caller, ..)) = forest.runs.get(&id) {
            assert_eq!(id_in(span, Key::CallerSpanId), Some(*caller), "{case}");
            assert!(mode == Mode::Merge || span.parent().is_none(), "{case}");
            assert!(mode == Mode::Link || is_lossy || span.parent().is_some(), "{case}");
        }
        match (id_in(span, Key::RunId), forest.members.get(&id)) {
            (Some(run), Some(root)) => {
                assert_eq!((run, span.text(Key::SessionId)), (*root, Some(&*forest.runs[root].1)), "{case}")
            }
            (None, Some(_)) => assert!(is_lossy, "{case}: {} has no run", span.name()),
            _ => {}
        }
        if let Some(calls) = span.get(Key::RunModelCalls).and_then(|calls| calls.as_count()) {
            assert!(totalled.insert(forest.members[&id]), "{case}: totals stand twice");
            assert!(calls <= forest.runs[&forest.members[&id]].2, "{case}");
        }
        if let Some(parent) = span.parent().filter(|parent| sent.contains(&number(parent.span))) {
            assert!(present.contains(&parent), "{case}: {} is an orphan", span.name());
        }
    }
    assert!(is_lossy || totalled.len() == forest.runs.len(), "{case}");
}

#[test]
fn in_any_order_every_run_gets_its_caller_session_and_one_total() {
    (0..60).for_each(|seed| [Mode::Link, Mode::Merge].into_iter().for_each(|mode| check(seed, mode, false)));
}

#[test]
fn with_spans_lost_and_late_nothing_is_wrong_doubled_or_newly_orphaned() {
    (0..150).for_each(|seed| [Mode::Link, Mode::Merge].into_iter().for_each(|mode| check(seed, mode, true)));
}

#[test]
fn an_open_run_is_remembered_for_seven_days_by_the_local_clock() {
    for (days, is_remembered) in [(6, true), (8, false)] {
        let (mut forest, mut host) = (Forest::default(), host(Mode::Link));
        forest.grow(&mut Rng::with_seed(0), (99, 99), 0);
        host.send([&forest.spans[&1]]);
        host.restart(false);
        host.pass(days * DAY);
        host.send([&forest.spans[&forest.last_id]]);
        assert_eq!(host.finish().span(1).attributes().has(Key::RunStatus), is_remembered);
    }
}
