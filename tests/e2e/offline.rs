//! `process`, `report` and `send`.

use std::process::Stdio;

use prost::Message;

use crate::corpus::Case;
use crate::support::*;

fn home() -> Home {
    Home::with(include_str!("../../pipeline.yaml"))
}

fn paths(cases: &[Case]) -> Vec<String> {
    cases.iter().flat_map(|case| case.files("0")).map(|path| path.display().to_string()).collect()
}

fn run(home: &Home, command: &[&str], files: &[String]) -> String {
    home.output(&command.iter().copied().chain(files.iter().map(String::as_str)).collect::<Vec<_>>())
}

#[test]
fn the_report_over_the_processed_corpus_adds_up_by_any_key() {
    let (home, cases): (_, Vec<_>) = (home(), Case::all().into_iter().filter(Case::is_recoverable).collect());
    home.write("out.jsonl", run(&home, &["process"], &paths(&cases)));
    for keys in ["model", "user,session", "agent,day", "rivet.actor.key", "nothing"] {
        // The file is given twice, as if it had been delivered twice.
        let csv = home.output(&["report", "--csv", "--by", keys, "out.jsonl", "out.jsonl"]);
        let column = |from_end| {
            csv.lines()
                .skip(1)
                .map(|line| line.rsplit(',').nth(from_end).unwrap().parse::<f64>().unwrap())
                .sum::<f64>()
        };
        assert_close(column(0), cases.iter().map(Case::cost).sum());
        assert_eq!(column(2), cases.iter().map(|case| case.total("input_tokens")).sum::<f64>(), "{keys}");
    }
    assert_eq!(home.output(&["report", "--csv", "--until", "2020-01-01", "out.jsonl"]).lines().count(), 1);
}

#[test]
fn a_key_is_found_on_the_run_and_up_the_chain_of_callers() {
    let home = home();
    home.write("out.jsonl", run(&home, &["process"], &paths(&[Case::named("pi-durable-concurrent")])));
    let table = home.output(&["report", "--by", "rivet.actor.key,service", "out.jsonl"]);
    assert!(table.contains("support") && !table.contains("(none)"), "{table}");
}

#[test]
fn unpriced_calls_show_and_cells_stay_text() {
    let home = home();
    home.write(
        "in.pb",
        from(json!({"team": "=1+1,\x1b"}), "app", [chat(1, "mystery", json!({INPUT: 5}))]).encode_to_vec(),
    );
    home.write("out.jsonl", home.output(&["process", "in.pb"]));
    assert_mentions(
        &home.output(&["report", "--csv", "--by", "team", "out.jsonl"]),
        &["\"'=1+1, \",1,1,5,0,0.0"],
    );
    assert_mentions(&home.output(&["report", "--by", "team", "out.jsonl"]), &[r"=1+1,\u{1b}"]);
}

#[test]
fn process_prints_trees_or_removed_keys_and_names_the_place_of_a_fault() {
    let (home, files) = (home(), paths(&[Case::named("laminar-pi-extension")]));
    assert_mentions(
        &run(&home, &["process", "--tree"], &files),
        &["pi agent run", "tool refund", "FAILED overloaded"],
    );
    assert_mentions(
        &run(&home, &["process", "--removed"], &files),
        &["gen_ai.input.messages", "known content"],
    );
    home.write("bad.jsonl", "{}\n{\n}\n{\"resourceSpans\": 7}\n");
    assert_mentions(
        &home.error(&["process", "bad.jsonl"]),
        &["bad.jsonl, in the request at line 4", "resourceSpans"],
    );
    home.write("cut.pb", &bulk(1..2, 100).encode_to_vec()[..90]);
    assert_mentions(&home.error(&["process", "cut.pb"]), &["cut.pb", "byte 0 is cut off"]);

    let mut command = home.command(&["process", "-"]);
    let mut child = command
        .stdin(std::fs::File::open(&files[0]).unwrap())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}

#[test]
fn rotated_and_compressed_files_are_read_back() {
    let exporters = vec![(
        "file".into(),
        "path: out/spans.jsonl, compression: zstd, rotation: {max_megabytes: 1, max_backups: 2}".into(),
    )];
    let (mut spanway, mut rng) =
        (Spanway::start(Yaml { exporters, ..Yaml::default() }), fastrand::Rng::with_seed(1));
    for id in 1..=4 {
        spanway.send(&request([span(
            id,
            &(0..900_000).map(|_| rng.alphanumeric()).collect::<String>(),
            json!({}),
        )]));
        eventually("it is written", || spanway.metric(&["otelcol_exporter_sent_spans"]) == id as f64);
    }
    spanway.stop();
    let (backend, files) = (
        Backend::start(),
        spanway.home.files("out").iter().map(|path| path.display().to_string()).collect::<Vec<_>>(),
    );
    assert_mentions(
        &run(&spanway.home, &["send", "--grpc", "--endpoint", &backend.url], &files),
        &["sent 3 of 3 spans"],
    );
    assert_eq!((files.len(), backend.spans().ids()), (3, vec![2, 3, 4]));
}

#[test]
fn send_redelivers_what_was_set_aside_and_fails_if_it_cannot() {
    let backend =
        Backend::answering(|received| reply(if received.spans().ids().contains(&2) { 400 } else { 200 }));
    let mut spanway = Spanway::start(Yaml::default().and("laminar", &backend, "api_key: k"));
    spanway.send(&bulk(1..4, 10));
    spanway.stop();
    let file = spanway.home.files("state/spanway/set-aside")[0].display().to_string();
    assert_mentions(
        &spanway.home.error(&["send", "--exporter", "laminar", "--retry-for", "10ms", &file]),
        &["1 spans were not delivered"],
    );
    backend.answer(|received| reply(if received.headers["authorization"] == "Bearer k" { 200 } else { 401 }));
    spanway.home.output(&["send", "--exporter", "laminar", &file]);
    assert_eq!(backend.spans().ids(), [1, 2, 3]);
}

#[test]
fn send_gives_a_configured_exporter_no_more_than_its_pipeline_would() {
    let (backend, files) = (Backend::start(), paths(&[Case::named("logfire")]));
    let home = Home::with(Yaml::to(&backend));
    let has_content = || backend.accepted().iter().any(|received| contains(&received.body, b"CANARY"));
    run(&home, &["send", "--exporter", "otlp_http"], &files);
    assert!(!backend.spans().is_empty() && !has_content());
    run(&home, &["send", "--endpoint", &backend.url], &files);
    assert!(has_content());
}

#[test]
fn report_warns_of_raw_files_and_of_a_key_that_nothing_has() {
    let output = home().run(&["report", "--by", "modle", &paths(&[Case::named("logfire")])[0]]);
    assert_mentions(
        &String::from_utf8_lossy(&output.stderr),
        &["spanway process", "no call has a value for \"modle\""],
    );
}
