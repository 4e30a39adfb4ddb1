//! Replays each recording, and holds the output against the model API's own log.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use prost::Message;
use spanway_model::{MaxDepth, Signal, json::to_protobuf};

use crate::support::*;

pub struct Case {
    pub folder: PathBuf,
    pub truth: Value,
}

impl Case {
    pub fn named(name: &str) -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus").join(name);
        Self { truth: serde_json::from_slice(&fs::read(folder.join("truth.json")).unwrap()).unwrap(), folder }
    }

    pub fn all() -> Vec<Self> {
        let entries =
            fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus")).unwrap().flatten();
        let names: BTreeSet<_> =
            entries.filter(|entry| entry.path().is_dir()).map(|entry| entry.file_name()).collect();
        names.iter().map(|name| Self::named(name.to_str().unwrap())).collect()
    }

    /// Its files whose names begin with `prefix`, in order. Those of traces begin with 0.
    pub fn files(&self, prefix: &str) -> BTreeSet<PathBuf> {
        let entries = fs::read_dir(&self.folder).unwrap().flatten();
        entries
            .filter(|entry| entry.file_name().to_str().unwrap().starts_with(prefix))
            .map(|entry| entry.path())
            .collect()
    }

    pub fn requests(&self) -> Vec<Request> {
        let read = |path: PathBuf| {
            let bytes = fs::read(&path).unwrap();
            let is_json = path.extension().unwrap() == "json";
            Request::decode(&*if is_json {
                to_protobuf(Signal::Traces, &bytes, MaxDepth::HIGHEST).unwrap()
            } else {
                bytes
            })
            .unwrap()
        };
        self.files("0").into_iter().map(read).collect()
    }

    pub fn is_recoverable(&self) -> bool {
        self.truth["recoverable"] != false
    }

    pub fn total(&self, field: &str) -> f64 {
        self.truth["calls"].as_array().unwrap().iter().map(|call| call[field].as_f64().unwrap()).sum()
    }

    /// What the emitter reported, or else the providers' published dollars per million tokens.
    pub fn cost(&self) -> f64 {
        let list_price = |call: &Value| {
            let [input, read, write, output] = match call["model"].as_str().unwrap() {
                "gpt-4o-2024-08-06" => [2.5, 1.25, 0.0, 10.0],
                "gpt-5-2025-08-07" => [1.25, 0.125, 0.0, 10.0],
                "claude-sonnet-4-5-20250929" => [3.0, 0.3, 3.75, 15.0],
                "gemini-2.5-flash" => [0.3, 0.03, 0.0, 2.5],
                "text-embedding-3-small" => [0.02, 0.0, 0.0, 0.0],
                other => panic!("no rates for {other}"),
            };
            let count = |field: &str| call[field].as_f64().unwrap();
            let (cached, written) = (count("cache_read_tokens"), count("cache_write_tokens"));
            ((count("input_tokens") - cached - written) * input
                + cached * read
                + written * write
                + count("output_tokens") * output)
                / 1e6
        };
        let cost = |call: &Value| call["reported_cost_usd"].as_f64().unwrap_or_else(|| list_price(call));
        self.truth["calls"].as_array().unwrap().iter().map(cost).sum()
    }

    fn check(&self, shuffle: Option<u64>) {
        let (backend, sent) = (Backend::start(), Spans::of(self.requests()));
        let mut spanway = Spanway::start(Yaml::to(&backend));
        let mut requests = if shuffle.is_some() { sent.one_by_one() } else { self.requests() };
        shuffle.into_iter().for_each(|seed| fastrand::Rng::with_seed(seed).shuffle(&mut requests));
        requests.iter().for_each(|request| spanway.send(request));
        spanway.stop();
        let (got, case) = (backend.spans(), format!("{} {shuffle:?}", self.folder.display()));

        assert_eq!(got.ids(), sent.ids(), "{case}");
        let exported: Vec<_> = backend.accepted().into_iter().flat_map(|received| received.body).collect();
        assert!(!contains(&[exported, spanway.written()].concat(), b"CANARY"), "{case}");
        for span in got.iter() {
            assert_eq!(span.has_failed(), span.get("error.type").is_string(), "{case}: {}", span.name);
        }
        if self.is_recoverable() {
            // Two copies of a call can differ a little, and then the order of arrival decides.
            let near = |got: f64, want: f64| {
                (got - want).abs() <= want * if shuffle.is_some() { 0.05 } else { 1e-6 }
            };
            assert_eq!(got.total(INPUT), self.total("input_tokens"), "{case}");
            assert!(near(got.total(OUTPUT), self.total("output_tokens")), "{case}");
            assert!(near(got.total(COST), self.cost()), "{case}: {} is not {}", got.total(COST), self.cost());
            if self.truth["cache_split"] != false {
                let want = (self.total("cache_read_tokens"), self.total("cache_write_tokens"));
                assert_eq!((got.total(CACHE_READ), got.total(CACHE_WRITE)), want, "{case}");
            }
        }
        assert!(got.total("spanway.run.cost_usd") <= got.total(COST) + 1e-9, "{case}");
        self.truth["runs"]
            .as_array()
            .into_iter()
            .flatten()
            .for_each(|run| check_run(run, &got, shuffle.is_none(), &case));
    }
}

fn check_run(run: &Value, got: &Spans, is_in_order: bool, case: &str) {
    let Some(root) = got.iter().find(|span| const_hex::encode(&span.span_id) == run["root_span_id"]) else {
        return;
    };
    let caller = (root.get("spanway.caller.trace_id"), root.get("spanway.caller.span_id"));
    assert_eq!(caller, (run["caller_trace_id"].clone(), run["caller_span_id"].clone()), "{case}");
    let trace = || got.iter().filter(|span| span.trace_id == root.trace_id);
    for span in trace().filter(|span| span.name.starts_with("pi.") || span.name.starts_with("chat ")) {
        assert_eq!(
            (span.get("spanway.run.id"), span.get("session.id")),
            (run["root_span_id"].clone(), root.get("session.id")),
            "{case}"
        );
    }
    let cost: f64 = trace().filter_map(|span| span.get(COST).as_f64()).sum();
    let own = got.iter().filter(|span| span.get("spanway.run.id") == run["root_span_id"]);
    let totals: Vec<_> = own.filter_map(|span| span.get("spanway.run.cost_usd").as_f64()).collect();
    assert!(totals.len() == 1 || (totals.is_empty() && cost == 0.0), "{case}: {totals:?}");
    if is_in_order {
        assert_close(totals.iter().sum(), cost);
    }
}

#[test]
fn every_recording_comes_out_true() {
    let cases = Case::all();
    assert!(cases.len() >= 33);
    cases.iter().for_each(|case| case.check(None));
}

#[test]
fn every_recording_comes_out_true_one_span_at_a_time_in_any_order() {
    (1..).zip(Case::all()).for_each(|(seed, case)| case.check(Some(seed)));
}

#[test]
fn each_frameworks_runs_add_up_to_the_calls_inside_them() {
    let cases = [
        ("laminar-pi-extension", 4),
        ("openinference-openai-agents", 6),
        ("langsmith-langgraph", 6),
        ("nested-langgraph-openinference", 6),
        ("pydantic-ai", 9),
    ];
    for (name, runs) in cases {
        let got = through("", &Case::named(name).requests());
        assert_eq!(
            got.iter().filter(|span| span.get("spanway.run.status").is_string()).count(),
            runs,
            "{name}"
        );
        assert_close(got.total("spanway.run.cost_usd"), got.total(COST));
    }
}

#[test]
fn vercel_5_counts_are_completed_from_the_providers_own_usage() {
    let case = Case::named("vercel-ai-5");
    let got = through("", &case.requests());
    assert_eq!(
        (got.total(INPUT), got.total(OUTPUT)),
        (case.total("input_tokens"), case.total("output_tokens"))
    );
    // One OpenAI call's 1,409 cached tokens are recorded nowhere.
    assert_eq!(got.total(CACHE_READ), case.total("cache_read_tokens") - 1409.0);
}

#[test]
fn a_second_pass_changes_nothing() {
    for name in ["pi-durable-raw", "laminar-pi-extension", "vercel-ai-5", "langfuse"] {
        let settings = "usage: {multiplier: 0.5, exclusive_input: lmnr.tracer}";
        let once = through(settings, &[joined(Case::named(name).requests())]);
        let twice = through(settings, &[Request { resource_spans: once.groups.clone() }]);
        for span in once.iter() {
            let (first, second) = (object(&span.attributes), object(&twice.by_id(span.id()).attributes));
            for key in
                [&first, &second].into_iter().flat_map(|attributes| attributes.as_object().unwrap().keys())
            {
                assert_eq!(second[key], first[key], "{name}: {key} of {}", span.name);
            }
        }
    }
}

#[test]
fn the_order_of_the_processors_changes_nothing() {
    let output = |order: &str| {
        let (backend, processors) =
            (Backend::start(), "link: , usage: , strip: , error_type: , dedupe: ".to_owned());
        let mut spanway = Spanway::start(Yaml {
            processors,
            pipeline: format!("processors: [{order}]"),
            ..Yaml::to(&backend)
        });
        spanway.send(&joined(
            ["pi-durable-raw", "langfuse"].into_iter().flat_map(|name| Case::named(name).requests()),
        ));
        spanway.stop();
        backend.spans().to_vec()
    };
    assert_eq!(
        output("dedupe, link, usage, error_type, strip"),
        output("strip, error_type, usage, link, dedupe")
    );
}
