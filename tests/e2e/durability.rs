//! What was acknowledged outlives crashes, damage and a failing disk.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use prost::Message;

use crate::support::*;

const QUEUE: &str = "state/spanway/pipelines/traces";

/// A stopped spanway whose queue holds 30 undelivered requests, in several segments.
fn with_backlog() -> (Backend, Spanway) {
    let backend = Backend::answering(|_| reply(503));
    let mut spanway = Spanway::start(Yaml {
        service: "storage: {max_size: 400KB}, drain_timeout: 100ms".into(),
        ..Yaml::to(&backend)
    });
    (1..=30).for_each(|id| spanway.send(&bulk(id..id + 1, 5000)));
    spanway.stop();
    assert_mentions(&spanway.log(), &["30 spans were not delivered, and stay on disk"]);
    backend.answer(|_| reply(200));
    (backend, spanway)
}

/// Ends spanway under load, `rounds` times, with two flapping backends. Gives the number of spans
/// that were acknowledged, and of repeats at each backend.
fn crash_under_load(rounds: u64, end: fn(&mut Spanway)) -> (usize, [usize; 2]) {
    let flapping = |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        Backend::answering(move |_| reply(if rng.u8(..4) == 0 { 503 } else { 200 }).after(rng.u64(..10)))
    };
    let (backends, mut rng, mut acknowledged) =
        ([flapping(1), flapping(2)], fastrand::Rng::with_seed(3), BTreeSet::new());
    let mut spanway = Spanway::start(Yaml::to(&backends[0]).and("otlp_grpc", &backends[1], ""));
    for round in 0..rounds {
        let url = spanway.url("/v1/traces");
        let send_until_it_ends = |sender: u64| {
            let batches = (0..2000)
                .map(|number| (round * 3 + sender) * 100_000 + number * 10 + 1)
                .map(|first| first..first + 10);
            let post = |ids: &std::ops::Range<u64>| {
                let request = CLIENT.post(&url).header("content-type", "application/x-protobuf");
                request
                    .body(bulk(ids.clone(), 100).encode_to_vec())
                    .send()
                    .is_ok_and(|response| response.status() == 200)
            };
            batches.take_while(post).flatten().collect::<Vec<_>>()
        };
        std::thread::scope(|scope| {
            let senders = [0, 1, 2].map(|sender| scope.spawn(move || send_until_it_ends(sender)));
            std::thread::sleep(Duration::from_millis(rng.u64(20..200)));
            end(&mut spanway);
            acknowledged.extend(senders.into_iter().flat_map(|sender| sender.join().unwrap()));
        });
        spanway.restart();
    }
    eventually("every acknowledged span arrives at both backends", || {
        backends.iter().all(|backend| acknowledged.is_subset(&backend.spans().ids().into_iter().collect()))
    });
    spanway.stop();
    let repeats = backends.map(|backend| {
        let ids = backend.spans().ids();
        let delivered: BTreeSet<_> = ids.iter().copied().collect();
        assert_eq!(acknowledged.difference(&delivered).count(), 0, "acknowledged spans were lost");
        ids.len() - delivered.len()
    });
    (acknowledged.len(), repeats)
}

/// `SPANWAY_KILLS=200` makes this the long run that `docs/storage.md` reports.
#[test]
fn kill_9_under_load_loses_nothing_that_was_acknowledged() {
    let kills = std::env::var("SPANWAY_KILLS").map_or(8, |kills| kills.parse().unwrap());
    let (acknowledged, repeats) = crash_under_load(kills, Spanway::kill);
    println!("{kills} kills, {acknowledged} spans acknowledged, none lost, {repeats:?} repeated");
    assert!(acknowledged > 0);
}

#[test]
fn sigterm_under_load_loses_and_repeats_nothing() {
    assert!(matches!(crash_under_load(3, Spanway::stop), (1.., [0, 0])));
}

#[test]
fn only_what_was_in_flight_repeats_after_a_crash() {
    let backend = Backend::answering(|received| {
        reply(200).after(if received.spans().ids() == [2] { 600_000 } else { 0 })
    });
    let mut spanway = Spanway::start(Yaml::to(&backend));
    for id in 1..=4 {
        spanway.send(&bulk(id..id + 1, 10));
        backend.await_spans(id as usize);
    }
    eventually("three are settled", || spanway.metric(&["otelcol_exporter_sent_spans"]) == 3.0);
    spanway.kill();
    spanway.restart();
    backend.await_spans(5);
    for gauge in ["spanway_exporter_inherited", "otelcol_exporter_queue_size"] {
        eventually(gauge, || spanway.metric(&[gauge]) == 1.0);
    }
    spanway.kill();
    backend.answer(|_| reply(200));
    spanway.restart();
    spanway.stop();
    assert_eq!(backend.spans().ids(), [1, 2, 2, 2, 3, 4]);
    assert!(!spanway.log().contains("damaged"), "padding is no damage: {}", spanway.log());
}

#[test]
fn damage_costs_only_the_damaged_records_and_is_reported() {
    fn edit(path: &std::path::Path, change: fn(&mut Vec<u8>)) {
        let mut bytes = fs::read(path).unwrap();
        change(&mut bytes);
        fs::write(path, bytes).unwrap();
    }
    type Damage = fn(&Home, &[std::path::PathBuf]);
    let cases: [(Damage, usize, &str); 5] = [
        (|_, segments| edit(&segments[1], |bytes| bytes[100] ^= 4), 29, "lost 1 spans"),
        (
            |_, segments| edit(segments.last().unwrap(), |bytes| bytes.truncate(bytes.len() - 9)),
            29,
            "damaged",
        ),
        (|_, segments| fs::remove_file(&segments[2]).unwrap(), 25, "lost 5 spans"),
        (
            |home, _| fs::remove_file(home.path(&format!("{QUEUE}/otlp_http.cursor"))).unwrap(),
            30,
            "cursor of otlp_http",
        ),
        (
            |home, _| edit(&home.path(&format!("{QUEUE}/state")), |bytes| bytes[50] ^= 1),
            30,
            "state is damaged",
        ),
    ];
    for (damage, delivered, report) in cases {
        let (backend, mut spanway) = with_backlog();
        let is_segment = |path: &std::path::PathBuf| {
            path.extension().is_some_and(|ending| ending == "log") && path.metadata().unwrap().len() > 0
        };
        damage(&spanway.home, &spanway.home.files(QUEUE).into_iter().filter(is_segment).collect::<Vec<_>>());
        spanway.restart();
        spanway.send(&bulk(99..100, 10));
        backend.await_spans(delivered + 1);
        spanway.stop();
        assert_eq!(backend.spans().len(), delivered + 1, "{report}");
        assert_mentions(&spanway.log(), &[report]);
    }
}

#[test]
fn the_backlog_of_a_renamed_exporter_is_reported_and_waits_for_it() {
    let (backend, mut spanway) = with_backlog();
    let yaml = fs::read_to_string(spanway.home.path("pipeline.yaml")).unwrap();
    for (from, to, report) in [
        ("otlp_http", "otlp_http/new", "for the exporter otlp_http, which is gone"),
        ("traces:", "traces/new:", "in the pipeline traces, which is gone"),
    ] {
        spanway.home.write("pipeline.yaml", yaml.replace(from, to));
        spanway.restart();
        spanway.stop();
        assert_mentions(&spanway.log(), &["30 spans", report]);
    }
    spanway.home.write("pipeline.yaml", yaml);
    spanway.restart();
    assert_eq!(backend.await_spans(30).ids(), (1..=30).collect::<Vec<_>>());
}

#[test]
fn a_write_that_fails_is_refused_forgotten_and_recovered_from() {
    let backend = Backend::start();
    let mut home = Home::with(Yaml::to(&backend));
    // Past this size a write fails, as on a full disk, until the log moves to a new file.
    home.prelude = "trap '' XFSZ; ulimit -f 200".into();
    let mut spanway = home.start();
    let pi = |id, name: &str, attributes| {
        span(id, name, attributes).under(900).with(json!({"rivet.actor.id": "a"}))
    };
    spanway.send(&request([span(900, "pi.durable.submit", json!({"submission.id": 8}))]));
    let mut refusals = 0;
    for id in 1..=40 {
        let call = request([pi(
            id,
            &format!("chat {}", "m".repeat(10_000)),
            json!({"gen_ai.operation.name": "chat", INPUT: 1}),
        )]);
        eventually("it recovers", || {
            let status = spanway.post(&call).status();
            refusals += usize::from(status == 503);
            status == 200
        });
    }
    spanway
        .send(&request([pi(901, "pi.durable.phase", json!({}))
            .event("pi.durable.submission", json!({"submission.id": 8}))]));
    spanway.stop();
    assert!(refusals > 0);
    assert_eq!((backend.spans().len(), backend.spans().total("spanway.run.input_tokens")), (42, 40.0));
}

#[test]
fn a_repeated_request_is_acknowledged_and_not_sent_on_even_after_a_crash() {
    let backend = Backend::answering(|_| reply(503));
    let (mut spanway, request) = (Spanway::start(Yaml::to(&backend)), bulk(1..3, 10));
    let is_called_a_repeat = |spanway: &Spanway| {
        contains(&spanway.post(&request).error_for_status().unwrap().bytes().unwrap(), b"repeats one")
    };
    let twins = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(|| is_called_a_repeat(&spanway))).map(|twin| twin.join().unwrap())
    });
    assert_eq!(twins.iter().filter(|is_repeat| !**is_repeat).count(), 1);
    spanway.kill();
    spanway.restart();
    assert!(is_called_a_repeat(&spanway));
    backend.answer(|_| reply(200));
    spanway.stop();
    assert_eq!(backend.spans().ids(), [1, 2]);
}

#[test]
fn the_folder_is_private_and_has_one_owner() {
    let spanway = Spanway::start(Yaml::to(&Backend::start()));
    for path in spanway.home.files("state/spanway") {
        assert_eq!(
            [&path, path.parent().unwrap()].map(|path| path.metadata().unwrap().permissions().mode() & 0o077),
            [0, 0]
        );
    }
    assert_mentions(&spanway.home.error(&[]), &["another spanway is using it"]);
    let unwritable = Home::with(Yaml {
        service: "storage: {directory: pipeline.yaml/queue}".into(),
        ..Yaml::to(&Backend::start())
    });
    assert_mentions(&unwritable.error(&[]), &["service.storage.directory", "storage: memory"]);
}

#[test]
fn memory_stays_bounded_under_a_backlog() {
    let spanway = Spanway::start(Yaml::default().and(
        "otlp_http",
        &Backend::answering(|_| reply(503)),
        "compression: none",
    ));
    (1..=300).for_each(|id| spanway.send(&bulk(id..id + 1, 1_000_000)));
    assert!(spanway.peak_mib().is_none_or(|peak| peak < 150));
}
