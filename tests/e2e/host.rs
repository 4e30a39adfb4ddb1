//! Ordinary troubles of the machine: torn files, a full pipe, few descriptors, senders that hang up.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use prost::Message;

use crate::support::*;

fn calls(ids: std::ops::Range<u64>) -> Request {
    request(ids.map(|id| {
        chat(id, "gpt-5", json!({INPUT: 10, "gen_ai.response.id": fastrand::u128(..).to_string()}))
    }))
}

fn to_file(compression: &str) -> Yaml {
    Yaml {
        exporters: vec![("file".into(), format!("path: spans, compression: {compression}"))],
        ..Yaml::default()
    }
}

#[test]
fn nothing_is_appended_after_a_torn_record_and_commands_read_past_one() {
    for compression in ["none", "gzip", "zstd"] {
        let mut spanway = Spanway::start(to_file(compression));
        spanway.send(&calls(1..101));
        spanway.stop();
        let first = std::fs::read(spanway.home.path("spans")).unwrap();
        let torn = [&first[..], &first[..first.len() / 2]].concat();
        spanway.home.write("spans", &torn);
        spanway.restart();
        spanway.send(&calls(101..201));
        spanway.stop();
        assert_mentions(&spanway.home.output(&["report", "--csv", "spans"]), &["gpt-5,200,"]);

        let second = std::fs::read(spanway.home.path("spans")).unwrap().split_off(first.len());
        spanway.home.write("damaged", [torn, second].concat());
        let report = spanway.home.run(&["report", "--csv", "damaged"]);
        assert_eq!(report.status.code(), Some(1));
        assert_mentions(&String::from_utf8_lossy(&report.stdout), &["gpt-5,200,"]);
        assert_mentions(&String::from_utf8_lossy(&report.stderr), &["skipped a damaged part of damaged"]);
    }
}

#[test]
fn an_output_file_of_another_compression_is_moved_and_not_cut() {
    let home = Home::with(to_file("zstd"));
    home.write("spans", "{\"resourceSpans\":[]}\n");
    let mut spanway = home.start();
    spanway.send(&calls(1..2));
    spanway.stop();
    let files = spanway.home.files("");
    let moved = files.iter().find(|path| path.to_string_lossy().contains("spans-")).unwrap();
    assert_eq!(std::fs::read(moved).unwrap(), b"{\"resourceSpans\":[]}\n");
}

#[test]
fn a_full_pipe_stops_neither_ingest_nor_shutdown() {
    let (backend, port) =
        (Backend::start(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
    let mut yaml = Yaml { service: "drain_timeout: 1s".into(), ..Yaml::to(&backend) };
    yaml.exporters.push(("debug".into(), "verbosity: detailed".into()));
    let mut spanway = Spanway::start(yaml.to_string().replace("localhost:0", &format!("127.0.0.1:{port}")));
    spanway.stop();
    let (_unread, pipe) = std::io::pipe().unwrap();
    let mut filler = pipe.try_clone().unwrap();
    std::thread::spawn(move || filler.write_all(&vec![b'x'; 4 << 20]));
    spanway.restart_into(pipe);
    eventually("start-up", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    (1..9).for_each(|id| spanway.send(&request([chat(id, &format!("unpriced-{id}"), json!({INPUT: 1}))])));
    backend.await_spans(8);
    spanway.stop();
}

fn head(len: usize) -> String {
    format!(
        "POST /v1/traces HTTP/1.1\r\nhost: x\r\ncontent-type: application/x-protobuf\r\ncontent-length: {len}\r\n\r\n"
    )
}

fn post_on(port: u16, request: &Request) -> TcpStream {
    let (mut stream, body) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), request.encode_to_vec());
    stream.write_all(&[head(body.len()).as_bytes(), &body].concat()).unwrap();
    stream
}

#[test]
fn more_senders_than_descriptors_are_all_served() {
    for (limit, takes_turns) in [("ulimit -Sn 200", false), ("ulimit -n 200", true)] {
        let backend = Backend::start();
        let mut home = Home::with(Yaml::to(&backend));
        home.prelude = limit.into();
        let spanway = home.start();
        let send = |id| {
            let (mut stream, mut status) = (post_on(spanway.port, &bulk(id..id + 1, 10)), [0; 12]);
            stream.read_exact(&mut status).unwrap();
            assert_eq!(&status, b"HTTP/1.1 200");
            stream
        };
        let _open: Vec<_> = (1..=250).map(send).collect();
        assert_eq!(
            (backend.await_spans(250).len(), spanway.admin("/readyz").send().unwrap().status().as_u16()),
            (250, 200)
        );
        assert_eq!(spanway.log().contains("take turns"), takes_turns);
    }
}

#[test]
fn a_sender_that_hangs_up_is_counted_if_it_is_delivered() {
    let backend = Backend::start();
    let spanway = Spanway::start(Yaml::to(&backend));
    (1..100).for_each(|id| drop(post_on(spanway.port, &bulk(id..id + 1, 10))));
    spanway.send(&bulk(100..101, 10));
    eventually("the counts agree", || {
        let delivered = backend.spans().ids();
        let counts = ["spanway_pipeline_received_total", "otelcol_receiver_accepted_spans"];
        delivered.contains(&100)
            && counts.iter().all(|name| spanway.metric(&[name]) == delivered.len() as f64)
    });
}

#[test]
fn readiness_fails_while_senders_are_refused() {
    let backend = Backend::answering(|_| reply(503));
    let spanway = Spanway::start(Yaml { service: "storage: {max_size: 300KB}".into(), ..Yaml::to(&backend) });
    let status = |path| spanway.admin(path).send().unwrap().status().as_u16();
    (1..).find(|&id| spanway.post(&bulk(id..id + 1, 5000)).status() == 503);
    assert_eq!([status("/readyz"), status("/healthz")], [503, 200]);
    backend.answer(|_| reply(200));
    eventually("it is ready with no request to tell it", || status("/readyz") == 200);
}

#[test]
fn a_removed_pipeline_delays_no_signal_and_its_backlog_counts_against_the_budget() {
    let backend = Backend::answering(|_| reply(503));
    let yaml = |drain: &str| {
        Yaml {
            service: format!("storage: {{max_size: 800KB}}, drain_timeout: {drain}"),
            ..Yaml::to(&backend)
        }
        .to_string()
    };
    let spanway = Spanway::start(yaml("1h"));
    (1..=100).for_each(|id| spanway.send(&bulk(id..id + 1, 6000)));
    spanway.reload(yaml("1h").replace("traces:", "traces/new:"));
    let capacity = || spanway.metric(&["spanway_queue_capacity_bytes", "traces/new"]);
    eventually("the new pipeline has what is left", || (50_000.0..200_000.0).contains(&capacity()));
    // The old one would go on for an hour. Its name takes it back.
    spanway.reload(yaml("1h"));
    backend.answer(|_| reply(200));
    assert_eq!(backend.await_spans(100).ids(), Vec::from_iter(1..=100));
}

#[test]
fn memory_stays_a_small_multiple_of_any_request() {
    let field = |tag: u8, body: &[u8]| {
        let mut out = vec![tag];
        prost::encode_length_delimiter(body.len(), &mut out).unwrap();
        [out, body.to_vec()].concat()
    };
    let many = |item: &[u8]| item.repeat((8 << 20) / item.len());
    let item = |body: &[u8]| field(0x0a, &field(0x12, &field(0x12, body)));
    let ids = [field(0x0a, &[1; 16]), field(0x12, &[1; 8])].concat();
    let shapes = [
        ("metrics", many(b"\x0a\x00")),
        ("metrics", field(0x0a, &field(0x12, &many(b"\x12\x00")))),
        ("metrics", item(&field(0x2a, &field(0x0a, &many(b"\x2a\x00"))))),
        ("logs", field(0x0a, &many(b"\x12\x00"))),
        ("logs", item(&field(0x2a, &field(0x2a, &many(b"\x0a\x00"))))),
        ("logs", item(&many(b"\x32\x03\x0a\x01k"))),
        ("traces", item(&[ids.clone(), many(b"\x5a\x03\x12\x01e")].concat())),
        (
            "traces",
            field(0x0a, &[field(0x0a, &many(b"\x1a\x02\x1a\x00")), field(0x12, &field(0x12, &ids))].concat()),
        ),
    ];
    for (number, (signal, body)) in shapes.into_iter().enumerate() {
        let backend = Backend::answering(|_| reply(503));
        let spanway = crate::signals::start("", &backend);
        let idle = spanway.peak_mib();
        assert_eq!(
            spanway.request(&format!("/v1/{signal}"), "x-protobuf", body).send().unwrap().status(),
            200
        );
        let grown = spanway.peak_mib().zip(idle).map(|(peak, idle)| peak - idle);
        assert!(grown.is_none_or(|mib| mib < 8 * 20), "shape {number}: 8 MiB took {grown:?}");
    }
}

#[test]
fn json_of_another_signal_or_of_none_is_never_acknowledged_and_dropped() {
    let spanway = Spanway::start(Yaml::to(&Backend::start()));
    let logs = json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [{"eventName": "started"}]}]}]});
    for (path, body, status, advice) in [
        ("/", &logs, 404, "service.pipelines.logs"),
        ("/v1/traces", &logs, 400, "send logs to /v1/logs"),
        ("/", &json!({"resourceSpans": [], "resourceLogs": [{}]}), 400, "one signal"),
        ("/v1/traces", &json!({"batches": [{}]}), 400, "resourceSpans"),
    ] {
        let answer = spanway.request(path, "json", body.to_string()).send().unwrap();
        assert_eq!(answer.status(), status);
        assert_mentions(&answer.text().unwrap(), &[advice]);
    }
}

#[test]
fn a_match_that_nothing_can_meet_is_refused() {
    let yaml = |key: &str, processors: &str| {
        let yaml = Yaml::default().and("otlp_http", &Backend::start(), &format!("match: {{{key}: x}}"));
        Home::with(Yaml { processors: processors.into(), ..yaml })
    };
    for key in ["gen_ai.request.model", "http.route", "rivet.actor.id", "spanway.run.id"] {
        assert_mentions(&yaml(key, "").error(&["validate"]), &[key, "only spans have it"]);
    }
    assert_mentions(&yaml("team", "strip: {strict: true}").error(&["validate"]), &["strip removes it"]);
    ["team", "service.name", "k8s.pod.name"]
        .into_iter()
        .for_each(|key| drop(yaml(key, "").output(&["validate"])));
}
