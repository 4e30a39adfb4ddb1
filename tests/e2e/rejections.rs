//! Answers that look like a success and are not, and backends that reject much or fail at random.

use std::io::Write;

use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceResponse,
};
use prost::Message;

use crate::support::*;

fn rejecting(is_poison: fn(&u64) -> bool) -> Backend {
    Backend::answering(move |received| {
        reply(if received.spans().ids().iter().any(is_poison) { 400 } else { 200 })
    })
}

#[test]
fn a_200_from_something_other_than_the_backend_is_no_delivery() {
    let bodies = [
        "\n<!doctype html><title>Sign in</title>",
        "Please sign in",
        "Maintenance",
        r#"{"message":"Not Found"}"#,
        r#"{"error":"no key"}"#,
    ];
    for (exporter, body) in
        bodies.map(|body| ("otlp_http", body)).into_iter().chain([("otlp_grpc", bodies[0])])
    {
        let backend = Backend::answering(move |_| Reply { is_impostor: true, ..reply(200).saying(body) });
        let mut spanway = Spanway::start(Yaml::default().and(exporter, &backend, ""));
        spanway.send(&bulk(1..4, 10));
        spanway.await_log("its spans stay queued");
        backend.answer(|_| reply(200));
        spanway.stop();
        assert_eq!(backend.spans().ids(), [1, 2, 3], "{body}");
    }
}

#[test]
fn the_successes_of_real_backends_are_not_sent_again() {
    for body in [
        "",
        "{}",
        "OK\n",
        "Traces received",
        r#"{"message":"1 accepted, 0 rejected"}"#,
        "[]",
        r#"{"partialSuccess":{}}"#,
        r#"{"name":"otel-ingestion-job","errors":[]}"#,
    ] {
        let backend =
            Backend::answering(move |_| reply(200).saying(body).header("content-type", "text/html"));
        let mut spanway = Spanway::start(Yaml::to(&backend));
        spanway.send(&bulk(1..4, 10));
        spanway.stop();
        assert_eq!(backend.attempts(), 1, "{body}");
    }
}

#[test]
fn a_compressed_grpc_answer_is_read_and_a_deadline_is_sent() {
    let partial_success =
        Some(ExportTracePartialSuccess { rejected_spans: 2, error_message: "too old".into() });
    let plain = ExportTraceServiceResponse { partial_success }.encode_to_vec();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    let mut snappy = snap::write::FrameEncoder::new(Vec::new());
    gzip.write_all(&plain).and_then(|()| snappy.write_all(&plain)).unwrap();
    let zstd = zstd::bulk::compress(&plain, 1).unwrap();
    for (name, body) in
        [("gzip", gzip.finish().unwrap()), ("snappy", snappy.into_inner().unwrap()), ("zstd", zstd)]
    {
        let backend =
            Backend::answering(move |_| reply(200).saying(body.clone()).header("grpc-encoding", name));
        let spanway = Spanway::start(Yaml::default().and(
            "otlp_grpc",
            &backend,
            &format!("compression: {name}, timeout: 7s"),
        ));
        spanway.send(&bulk(1..6, 10));
        eventually("they are counted", || {
            spanway.metric(&["spanway_exporter_dropped_total", "rejected"]) == 2.0
        });
        assert_eq!((backend.attempts(), backend.spans().len()), (1, 5));
        assert_eq!(backend.accepted()[0].headers["grpc-timeout"], "7000000u");
    }
}

#[test]
fn good_spans_pass_after_more_rejected_ones_than_memory_holds() {
    for (requests, bytes) in [(300, 10), (30, 2_000_000)] {
        let backend = rejecting(|id| *id < 1000);
        let more = "compression: none, max_request_size: 1, retry_on_failure: {initial_interval: 1ms, max_interval: 5ms}";
        let spanway = Spanway::start(Yaml::default().and("otlp_http", &backend, more));
        (1..=requests).for_each(|id| spanway.send(&bulk(id..id + 1, bytes)));
        spanway.send(&bulk(1000..1010, 10));
        assert_eq!(backend.await_spans(10).ids(), Vec::from_iter(1000..1010));
        let mut later = 2000..;
        eventually("all the others are set aside", || {
            later.next().into_iter().for_each(|id| spanway.send(&bulk(id..id + 1, 10)));
            spanway.metric(&["spanway_exporter_set_aside_total"]) == requests as f64
        });
        assert_eq!(
            backend.await_spans((later.start - 1990) as usize).ids(),
            Vec::from_iter((1000..1010).chain(2000..later.start))
        );
    }
}

#[test]
fn a_rejection_is_narrowed_in_parallel_and_holds_up_no_clean_request() {
    for (more, in_flight) in [("", 15), ("sending_queue: {num_consumers: 3}", 2)] {
        // Once it is small enough, each part of the first request hangs.
        let hung = std::sync::Arc::new(parking_lot::Mutex::new(0));
        let counted = hung.clone();
        let backend = Backend::answering(move |received| match &received.spans().ids()[..] {
            [first, ..] if *first >= 769 => reply(200),
            ids if ids.len() > 16 => reply(400),
            _ => {
                *counted.lock() += 1;
                reply(503).after(600_000)
            }
        });
        let spanway = Spanway::start(Yaml::default().and("otlp_http", &backend, more));
        spanway.send(&bulk(1..1025, 10));
        eventually("the parts hang", || *hung.lock() >= in_flight);
        spanway.send(&bulk(2000..2001, 10));
        eventually("the clean request passes", || backend.spans().ids().contains(&2000));
        assert_eq!(*hung.lock(), in_flight);
    }
}

#[test]
fn random_server_errors_set_nothing_aside() {
    let mut rng = fastrand::Rng::with_seed(1);
    let backend = Backend::answering(move |_| reply(if rng.u8(..5) > 0 { 500 } else { 200 }));
    let more = "max_request_size: 1, retry_on_failure: {initial_interval: 1ms, max_interval: 2ms}";
    let spanway = Spanway::start(Yaml::default().and("otlp_http", &backend, more));
    (1..300).for_each(|id| spanway.send(&bulk(id..id + 1, 10)));
    assert_eq!(backend.await_spans(299).ids(), Vec::from_iter(1..300));
}

#[test]
fn shutdown_backs_off_too() {
    for status in [401, 400, 500] {
        let backend = Backend::answering(move |_| reply(status));
        let yaml = Yaml::default().and("otlp_http", &backend, "retry_on_failure: {initial_interval: 1h}");
        let mut spanway = Spanway::start(Yaml { service: "drain_timeout: 1s".into(), ..yaml });
        spanway.send(&bulk(1..2, 10));
        spanway.await_log("its spans stay queued");
        spanway.stop();
        assert_eq!(backend.attempts(), 2, "{status}");
    }
}
