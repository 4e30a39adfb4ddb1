//! Each backend gets each span once, however it and the others behave.

use std::sync::Arc;
use std::time::Instant;

use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceResponse,
};
use parking_lot::Mutex;
use prost::Message;

use crate::support::*;

fn up_to(end: u64) -> Vec<u64> {
    (1..end).collect()
}

/// Received = delivered + queued + waiting + set aside + dropped.
fn assert_balanced(spanway: &Spanway, exporter: &str) {
    let label = format!("exporter=\"{exporter}\"");
    let own = [
        "otelcol_exporter_sent_spans",
        "otelcol_exporter_queue_size",
        "spanway_exporter_set_aside_total",
        "spanway_exporter_dropped_total",
    ];
    eventually("the accounts balance", || {
        let accounted: f64 = own.iter().map(|name| spanway.metric(&[name, &label])).sum();
        let received = spanway.metric(&["spanway_pipeline_received_total"])
            + spanway.metric(&["spanway_exporter_inherited", &label]);
        received > 0.0 && received == accounted + spanway.metric(&["spanway_pipeline_waiting"])
    });
}

#[test]
fn a_hung_or_failing_backend_neither_delays_nor_repeats_anothers_spans() {
    let (healthy, hung, failing) = (
        Backend::start(),
        Backend::answering(|_| reply(503).after(600_000)),
        Backend::answering(|_| reply(503)),
    );
    let spanway = Spanway::start(Yaml::to(&healthy).and("otlp_http/hung", &hung, "").and(
        "otlp_grpc/failing",
        &failing,
        "",
    ));
    (1..40).for_each(|id| spanway.send(&bulk(id..id + 1, 1000)));
    spanway.send(&request([span(99, "pi.durable.phase", json!({}))]));
    healthy.await_spans(39);
    ["otlp_http", "otlp_http/hung", "otlp_grpc/failing"]
        .into_iter()
        .for_each(|exporter| assert_balanced(&spanway, exporter));
    failing.answer(|_| reply(200));
    assert_eq!(
        (failing.await_spans(39).ids()[..39].to_vec(), healthy.spans().ids()[..39].to_vec()),
        (up_to(40), up_to(40))
    );
}

#[test]
fn a_full_queue_refuses_by_default_and_loses_nothing() {
    let (healthy, dead) = (Backend::start(), Backend::answering(|_| reply(503)));
    let spanway = Spanway::start(Yaml {
        service: "storage: {max_size: 300KB}".into(),
        ..Yaml::to(&healthy).and("otlp_http/dead", &dead, "")
    });
    let refused = (1..).find(|&id| spanway.post(&bulk(id..id + 1, 5000)).status() == 503 && id > 40).unwrap();
    assert_mentions(&spanway.log(), &["% full because otlp_http/dead is behind"]);
    let acknowledged = spanway.metric(&["otelcol_receiver_accepted_spans"]) as usize;
    dead.answer(|_| reply(200));
    // A request that was refused is not remembered as a repeat.
    eventually("room", || spanway.post(&bulk(refused..refused + 1, 5000)).status() == 200);
    assert_eq!(dead.await_spans(acknowledged + 1).ids(), healthy.await_spans(acknowledged + 1).ids());
}

#[test]
fn drop_oldest_gives_up_only_the_dead_backends_backlog() {
    let (healthy, dead) = (Backend::start(), Backend::answering(|_| reply(503)));
    let yaml = Yaml::to(&healthy).and("otlp_http/dead", &dead, "on_full: drop_oldest");
    let spanway = Spanway::start(Yaml { service: "storage: {max_size: 300KB}".into(), ..yaml });
    (1..200).for_each(|id| eventually("room", || spanway.post(&bulk(id..id + 1, 5000)).status() == 200));
    assert_eq!(healthy.await_spans(199).ids(), up_to(200));
    dead.answer(|_| reply(200));
    eventually("the newest span arrives", || dead.spans().ids().contains(&199));
    assert_balanced(&spanway, "otlp_http/dead");
    assert!(spanway.metric(&["spanway_exporter_dropped_total", "queue_full"]) > 50.0);
}

#[test]
fn requests_are_sized_by_bytes_joined_and_sent_several_at_once() {
    let backend = Backend::answering(|_| reply(200).after(600_000));
    let spanway = Spanway::start(Yaml::to(&backend));
    (1..60).for_each(|id| {
        spanway.send(&bulk(id..id + 1, 10));
        eventually("several are in flight", || backend.attempts() >= id.min(4) as usize);
    });
    assert_eq!(backend.attempts(), 4);

    let backend = Backend::start();
    let mut spanway = Spanway::start(Yaml::default().and(
        "otlp_grpc",
        &backend,
        "compression: none, sending_queue: {batch: {flush_timeout: 1h}}",
    ));
    (1..20).for_each(|id| spanway.send(&bulk(id..id + 1, 10)));
    spanway.send(&bulk(20..120, 120_000));
    spanway.stop();
    assert_eq!(backend.spans().ids(), up_to(120));
    assert!(
        backend.attempts() < 8 && backend.accepted().iter().all(|received| received.body.len() <= 4_000_000)
    );
}

#[test]
fn every_way_of_saying_too_large_halves_the_request() {
    let answers = [
        ("otlp_http", reply(413)),
        ("otlp_http", reply(400).saying("http: request body too large")),
        ("otlp_grpc", reply(8).saying("received message larger than max")),
        ("otlp_grpc", reply(11)),
    ];
    for (exporter, too_large) in answers {
        let backend =
            Backend::answering(
                move |received| if received.body.len() > 50_000 { too_large.clone() } else { reply(200) },
            );
        let mut spanway = Spanway::start(Yaml::default().and(exporter, &backend, ""));
        spanway.send(&joined([bulk(99..100, 60_000), bulk(1..41, 10_000)]));
        spanway.stop();
        assert_eq!(backend.spans().ids(), up_to(41));
        assert_eq!(spanway.home.files("state/spanway/set-aside").len(), 1);
    }
}

#[test]
fn an_answer_about_the_destination_keeps_the_data_and_says_what_to_fix() {
    let answers = [
        ("otlp_http", reply(401), "check its headers or auth"),
        ("laminar", reply(403).saying("Workspace data limit exceeded"), "the account's quota"),
        ("otlp_http", reply(404), "check the endpoint"),
        ("otlp_grpc", reply(8).saying("Rate limit exceeded"), "rate limit"),
        ("otlp_http", reply(400), "400 Bad Request"),
        ("otlp_http", reply(500), "500 Internal"),
        ("otlp_http", reply(413), "413"),
    ];
    for (exporter, answer, advice) in answers {
        let backend = Backend::answering(move |_| answer.clone());
        let mut spanway = Spanway::start(Yaml::default().and(
            exporter,
            &backend,
            if exporter == "laminar" { "api_key: k" } else { "" },
        ));
        spanway.send(&bulk(1..5, 10));
        eventually("it goes on trying", || backend.attempts() > 14);
        assert_mentions(&spanway.log(), &[advice]);
        backend.answer(|_| reply(200));
        spanway.stop();
        assert_eq!(backend.spans().ids(), up_to(5), "{advice}");
    }
}

#[test]
fn an_answer_about_the_data_is_narrowed_to_the_spans_at_fault() {
    for (exporter, status) in [("otlp_http", 400), ("otlp_http", 500), ("otlp_grpc", 3)] {
        let is_poison = |id: &u64| *id <= 6 || *id == 50;
        let backend = Backend::answering(move |received| {
            reply(if received.spans().ids().iter().any(is_poison) { status } else { 200 })
        });
        let spanway = Spanway::start(Yaml::default().and(exporter, &backend, ""));
        // More lone faulty requests than may be in flight, with nothing yet to compare them with.
        for id in 1..=6 {
            spanway.send(&bulk(id..id + 1, 10));
            std::thread::sleep(std::time::Duration::from_millis(15));
        }
        spanway.send(&bulk(7..100, 10));
        eventually("seven are set aside", || spanway.metric(&["spanway_exporter_set_aside_total"]) == 7.0);
        assert_eq!(backend.await_spans(92).ids(), (1..100).filter(|id| !is_poison(id)).collect::<Vec<_>>());
        let files = spanway
            .home
            .files("state/spanway/set-aside")
            .into_iter()
            .map(|path| std::fs::read(path).unwrap());
        assert_eq!(
            Spans::of(files.map(|bytes| Request::decode(&bytes[..]).unwrap())).ids(),
            [1, 2, 3, 4, 5, 6, 50]
        );
        assert_balanced(&spanway, exporter);
    }
}

#[test]
fn partial_success_is_counted_and_not_retried() {
    let partial_success =
        Some(ExportTracePartialSuccess { rejected_spans: 2, error_message: "too old".into() });
    let answer = ExportTraceServiceResponse { partial_success }.encode_to_vec();
    for exporter in ["otlphttp", "otlp"] {
        let answer = answer.clone();
        let backend = Backend::answering(move |_| reply(200).saying(answer.clone()));
        let spanway = Spanway::start(Yaml::default().and(exporter, &backend, "compression: deflate"));
        spanway.send(&bulk(1..6, 10));
        eventually("they are counted", || {
            spanway.metric(&["spanway_exporter_dropped_total", "rejected"]) == 2.0
        });
        assert_eq!((backend.attempts(), spanway.metric(&["otelcol_exporter_sent_spans"])), (1, 3.0));
    }
}

#[test]
fn retry_after_is_honoured_and_a_deadline_is_the_users_choice() {
    let times = Arc::new(Mutex::new(Vec::new()));
    let seen = times.clone();
    let backend = Backend::answering(move |_| {
        seen.lock().push(Instant::now());
        if seen.lock().len() == 1 { reply(429).header("retry-after", 1) } else { reply(200) }
    });
    let dead = Backend::answering(|_| reply(503));
    let spanway = Spanway::start(Yaml::to(&backend).and(
        "otlp_http/dead",
        &dead,
        "retry_on_failure: {max_elapsed_time: 50ms}",
    ));
    spanway.send(&bulk(1..2, 10));
    backend.await_spans(1);
    assert!(matches!(times.lock()[..], [first, second] if (second - first).as_millis() >= 1000));
    eventually("the deadline passes", || {
        spanway.metric(&["spanway_exporter_dropped_total", "retry_deadline"]) == 1.0
    });
}

#[test]
fn the_file_exporter_writes_json_lines_and_debug_draws_runs() {
    let exporters = vec![("file".into(), "path: out/spans.jsonl".into()), ("debug".into(), String::new())];
    let mut spanway = Spanway::start(Yaml { exporters, ..Yaml::default() });
    let call = chat(1, "gpt-5", json!({INPUT: 2000})).under(3);
    spanway.send(&request([
        call,
        span(2, "ring \u{202e}", json!({})).under(3).failed("timed out"),
        agent(3, json!({})),
    ]));
    spanway.stop();
    let line: Value =
        serde_json::from_str(&std::fs::read_to_string(spanway.home.path("out/spans.jsonl")).unwrap())
            .unwrap();
    assert_eq!(line["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["spanId"], "0000000000000001");
    assert_mentions(
        &spanway.log(),
        &[
            "run 0000000000000003  done",
            "├─ chat gpt-5",
            "2,000 in  0 out  $0.002500",
            r"ring \u{202e}",
            "FAILED timeout",
        ],
    );
}
