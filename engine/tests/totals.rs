//! Generated forests, split into requests in any way, under any `strip` settings, with crashes.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use spanway_model::{Batch, Key, Signal, Span, SpanId};
use spanway_processors::{ChainConfig, LinkConfig, StripConfig, UsageConfig};

use crate::forest::{COST_OF_A_TOKEN, Forest, Used};
use crate::support::Host;

const SEEDS: u64 = 300;

fn config(seed: u64, is_held: bool) -> ChainConfig {
    let strips = [
        json!({}),
        json!({"strict": true}),
        json!({"deny": ["gen_ai.request.model", "gen_ai.response.id", "gen_ai.operation.name", "submission.id"]}),
        json!({"deny": ["service.name", "usage.*", "cost.*", "rivet.*"]}),
    ];
    let strip: StripConfig = serde_json::from_value(strips[seed as usize % strips.len()].clone()).unwrap();
    let link =
        LinkConfig { inherit: Vec::from_iter(is_held.then(|| "team".into())), ..LinkConfig::default() };
    ChainConfig::default().with("link", link).with("usage", UsageConfig::default()).with("strip", strip)
}

/// Up to `pause` passes between two requests.
fn play(seed: u64, is_held: bool, mut spans: &[Value], pause: Duration) -> Batch {
    let (mut rng, mut host) = (Rng::with_seed(seed), Host::new(&config(seed, is_held)));
    let most = [1, 3, 20][rng.usize(..3)];
    while let Some(some) =
        spans.split_off(..rng.usize(1..=most).min(spans.len())).filter(|some| !some.is_empty())
    {
        host.send(some);
        host.pass(pause.mul_f64(rng.f64()));
        if rng.u8(..5) == 0 {
            host.restart(rng.bool());
        }
    }
    assert!(host.log.iter().all(|record| !record.bytes.windows(6).any(|bytes| bytes == b"CANARY")));
    host.finish()
}

fn number(span: Span, key: Key) -> f64 {
    span.get(key).and_then(|value| value.as_number()).unwrap_or(0.0)
}

fn check_sum(forest: &Forest, got: &Batch, seed: u64) {
    let total = |key| got.spans().map(|span| number(span, key)).sum::<f64>();
    assert_eq!(got.len(), forest.spans.len(), "seed {seed}");
    assert_eq!(total(Key::InputTokens), forest.input as f64, "seed {seed}");
    assert_eq!(total(Key::Cost), forest.input as f64 * COST_OF_A_TOKEN, "seed {seed}");
}

fn check_runs(forest: &Forest, got: &Batch, seed: u64) {
    let mut runs = BTreeMap::new();
    for span in got.spans().filter(|span| span.get(Key::RunStatus).is_some()) {
        let root = u64::from_be_bytes(span.text(Key::RunId).and_then(SpanId::from_hex).unwrap().0);
        let [own, total] =
            [Key::RunCost, Key::RunTotalCost].map(|key| (number(span, key) / COST_OF_A_TOKEN) as u64);
        assert_eq!(number(span, Key::RunInputTokens), own as f64, "seed {seed}");
        assert_eq!(runs.insert(root, Used { own, total }), None, "seed {seed}");
    }
    assert_eq!(runs, forest.runs, "seed {seed}");
}

/// Each span as JSON, by its id.
fn by_id(batch: &Batch) -> BTreeMap<[u8; 8], String> {
    let text = |index| {
        let mut json = Vec::new();
        spanway_model::json::from_protobuf(Signal::Traces, &batch.encode_spans([index]), &mut json).unwrap();
        (batch.span(index).context().span.0, String::from_utf8(json).unwrap())
    };
    (0..batch.len()).map(text).collect()
}

#[test]
fn as_spans_end_every_total_is_exact() {
    for seed in 0..SEEDS {
        let forest = Forest::grow(seed);
        let got = play(seed, false, &forest.spans, Duration::from_millis(20));
        check_sum(&forest, &got, seed);
        check_runs(&forest, &got, seed);
    }
}

#[test]
fn in_any_order_each_call_counts_once() {
    for seed in 0..SEEDS {
        let mut forest = Forest::grow(seed);
        Rng::with_seed(seed).shuffle(&mut forest.spans);
        check_sum(&forest, &play(seed, seed % 3 == 0, &forest.spans, Duration::from_millis(20)), seed);
    }
}

#[test]
fn with_hold_the_output_is_that_of_one_request() {
    for seed in 0..SEEDS {
        let (forest, mut host) = (Forest::grow(seed), Host::new(&config(seed, true)));
        host.send(&forest.spans);
        let (whole, split) = (host.finish(), play(seed, true, &forest.spans, Duration::from_millis(20)));
        check_sum(&forest, &split, seed);
        check_runs(&forest, &split, seed);
        let wanted = by_id(&whole);
        by_id(&split).iter().for_each(|(id, got)| assert_eq!(*got, wanted[id], "seed {seed}"));
        for span in split.spans() {
            let trace = u128::from_be_bytes(span.context().trace.0) as u64;
            if let Some(session) =
                forest.sessions.get(&trace).filter(|_| number(span, Key::InputTokens) > 0.0)
            {
                assert_eq!(span.text(Key::SessionId), Some(&**session), "seed {seed}");
            }
        }
    }
}
