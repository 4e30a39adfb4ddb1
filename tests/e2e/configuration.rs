//! The YAML, its mistakes, and the commands around it.

use std::fs;
use std::path::Path;

use crate::support::*;

const VALID: &str = "
receivers:
  otlp:
    protocols:
      http:
        endpoint: localhost:4318
processors:
  link:
  strip:
exporters:
  otlp_http:
    endpoint: http://127.0.0.1:9
service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [link, strip]
      exporters: [otlp_http]
";

#[test]
fn a_mistake_stops_it_with_one_message_that_names_the_place_and_the_fix() {
    let cases: [(&str, &str, &[&str]); 15] = [
        ("  strip:", "  strip: {deny: 'a, b'}", &["processors.strip", "[a, b]"]),
        ("  link:", "  link: {wiat: 1s}", &["processors.link.wiat: unknown key", "`wait`"]),
        ("  link:", "  link: {wait: 10}", &["processors.link.wait", "10s"]),
        ("  link:", "  link: {mode: merged}", &["processors.link.mode", "`merge`"]),
        ("    endpoint: http", "    endpont: http", &["exporters.otlp_http.endpont", "`endpoint`"]),
        ("exporters:\n  otlp_http", "exporter:\n  otlp_http", &["exporter: unknown key", "`exporters`"]),
        ("  strip:", "  stirp:", &["processors.stirp", "`strip`"]),
        ("[otlp_http]", "[otlp_http/b]", &["service.pipelines.traces.exporters: otlp_http/b is not defined"]),
        ("[link, strip]", "[link]", &["service.pipelines.traces.processors", "allow_content: true"]),
        (
            "http://127.0.0.1:9",
            "${env:BACKEND}",
            &["exporters.otlp_http.endpoint", "BACKEND is not set", ":-default"],
        ),
        ("127.0.0.1:9", "127.0.0.1:4318", &["exporters.otlp_http.endpoint", "own receiver"]),
        ("127.0.0.1:9", "127.0.0.1:9/v1/traces", &["exporters.otlp_http", "traces_endpoint"]),
        ("localhost:4318", "http://localhost:4318", &["receivers.otlp.protocols.http.endpoint", "host:port"]),
        ("  otlp_http:\n", "  laminar/b:\n", &["not defined"]),
        ("[otlp]", "[otlp", &["line 17"]),
    ];
    for (from, to, expected) in cases {
        let message = Home::with(VALID.replace(from, to)).error(&["validate"]);
        assert_mentions(&message, expected);
        assert_eq!(message.lines().count(), 1, "{message}");
    }
}

#[test]
fn a_port_in_use_is_named_with_the_way_out() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let home = Home::with(VALID.replace("4318", &taken.local_addr().unwrap().port().to_string()));
    assert_mentions(
        &home.error(&[]),
        &["receivers.otlp.protocols.http.endpoint", "already in use", "SPANWAY_HTTP"],
    );
}

#[test]
fn variables_files_and_windows_habits_are_read() {
    let backend = Backend::start();
    let headers =
        "headers: {a: '${env:UNSET:-x}-${KEY}', b: '${env:KEY}', c: '${file:token}', d: '$${KEY}', e: 42} ";
    let yaml = format!("\u{feff}# ${{env:UNSET}}\n{}", Yaml::default().and("otlp_http", &backend, headers))
        .replace('\n', "\r\n");
    let home = Home::with(yaml).set("KEY", "007");
    home.write("token", "t0ken\n");
    let mut spanway = home.start();
    spanway.send(&bulk(1..2, 10));
    spanway.stop();
    let headers = &backend.accepted()[0].headers;
    assert_eq!(
        ["a", "b", "c", "d", "e"].map(|name| headers[name].to_str().unwrap()),
        ["x-007", "007", "t0ken", "${KEY}", "42"]
    );
}

#[test]
fn a_collectors_settings_map_onto_ours_or_say_that_they_have_no_effect() {
    let backend = Backend::start();
    let spanway = Spanway::start(Yaml {
        processors: "strip: , batch: {timeout: 20ms, send_batch_size: 9, send_batch_max_size: 2}, memory_limiter: {limit_mib: 512, check_interval: 1s}".into(),
        pipeline: "processors: [memory_limiter, strip, batch]".into(),
        extensions: "file_storage: {directory: queue, fsync: true}, health_check: {endpoint: '127.0.0.1:0'}".into(),
        service: "extensions: [file_storage, health_check]".into(),
        ..Yaml::default().and("otlp", &backend, "timeout: 5s, sending_queue: {storage: file_storage, queue_size: 9}")
    });
    spanway.send(&bulk(1..7, 10));
    backend.await_spans(6);
    assert!(
        backend.accepted().iter().all(|received| received.spans().len() <= 2)
            && spanway.home.path("queue/lock").exists()
    );
    assert_mentions(
        &spanway.log(),
        &[
            "processors.batch.send_batch_size",
            "exporters.otlp.sending_queue.queue_size",
            "extensions.file_storage.fsync",
        ],
    );
    let health = format!("http://127.0.0.1:{}/", spanway.logged_port("health_check.endpoint: ").unwrap());
    eventually("it is healthy", || CLIENT.get(&health).send().unwrap().status() == 200);
}

#[test]
fn the_shipped_file_works_unedited_and_takes_the_readmes_curl_example() {
    let ports = ["SPANWAY_GRPC", "SPANWAY_HTTP", "SPANWAY_ADMIN"];
    let home = ports.into_iter().fold(Home::with(""), |home, name| home.set(name, "localhost:0"));
    fs::remove_file(home.path("pipeline.yaml")).unwrap();
    assert_mentions(
        &home.output(&["validate"]),
        &["built-in pipeline.yaml", "traces -> debug", "no content", "exporters.laminar is off"],
    );
    home.output(&["init"]);
    assert_mentions(&home.error(&["init"]), &["exists"]);
    let mut spanway = home.start();
    let readme = include_str!("../../README.md");
    let body =
        readme.split_once("curl ").unwrap().1.split_once(" -d '").unwrap().1.split_once('\'').unwrap().0;
    assert_eq!(spanway.request("/v1/traces", "json", body).send().unwrap().text().unwrap(), "{}");
    spanway.stop();
    assert_mentions(&spanway.log(), &["1,000 in  100 out  $0.002250"]);
}

#[test]
fn the_demo_prints_priced_runs_without_their_content_and_touches_nothing() {
    let (backend, home) = (Backend::start(), Home::with("not yaml: ["));
    let home = home
        .set("LMNR_BASE_URL", &backend.url)
        .set("LMNR_PROJECT_API_KEY", "k")
        .set("HTTP_PROXY", &backend.url);
    let output = home.output(&["demo"]);
    assert_mentions(
        &output,
        &[
            "done  2.46 s  4,229 in  105 out  $0.014152",
            "called by agent/prompt",
            "FAILED overloaded",
            "(copy)",
        ],
    );
    assert!(!output.contains("billing.rs") && backend.attempts() == 0 && home.files("state").is_empty());
}

/// A block that has no `service.pipelines` is laid over the shipped file.
#[test]
fn every_yaml_block_in_the_docs_is_valid() {
    fn lay_over(base: &mut serde_yaml::Value, top: serde_yaml::Value) {
        match (base.as_mapping_mut(), top) {
            (Some(base), serde_yaml::Value::Mapping(top)) => {
                top.into_iter().for_each(|(key, value)| {
                    lay_over(base.entry(key).or_insert(serde_yaml::Value::Null), value)
                });
            }
            (_, top) => *base = top,
        }
    }
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = ["docs", "examples"]
        .into_iter()
        .flat_map(|folder| fs::read_dir(root.join(folder)).into_iter().flatten());
    let mut checked = 0;
    let files = files
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_none_or(|ending| ending != "rs"));
    for path in files.chain([root.join("README.md")]) {
        let text = fs::read_to_string(&path).unwrap_or_default();
        let fenced = text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        for block in fenced.chain(path.extension().is_some_and(|ending| ending == "yaml").then_some(&*text)) {
            let block: serde_yaml::Value = serde_yaml::from_str(block).unwrap();
            let is_whole = !block["receivers"].is_null() && !block["service"]["pipelines"].is_null();
            let mut yaml =
                serde_yaml::from_str(if is_whole { "{}" } else { include_str!("../../pipeline.yaml") })
                    .unwrap();
            lay_over(&mut yaml, block);
            let yaml = serde_yaml::to_string(&yaml).unwrap();
            let names = yaml
                .split("${env:")
                .skip(1)
                .filter_map(|rest| Some(rest.split_once('}')?.0))
                .filter(|name| !name.contains(':'));
            let output = names
                .fold(Home::with(&yaml), |home, name| home.set(name, "a-long-enough-secret"))
                .run(&["validate"]);
            let error = String::from_utf8_lossy(&output.stderr);
            // That is said only once the whole file has been read.
            let lacks_kafka = !cfg!(feature = "kafka") && error.contains("built without Kafka");
            assert!(output.status.success() || lacks_kafka, "{}: {error}", path.display());
            checked += 1;
        }
    }
    assert!(checked > 10);
}

#[test]
fn kafka_settings_that_cannot_work_are_refused() {
    for (receiver, exporter, complaint) in [
        ("", "kafka", "its spans would loop"),
        ("group_id: ''", "debug", "group_id is empty"),
        ("session_timeout: 2s", "debug", "heartbeat_interval must be below"),
        ("traces: {topic: '^a.*'}", "debug", "not a topic's name"),
    ] {
        let pipelines = format!("{{traces: {{receivers: [kafka], exporters: [{exporter}]}}}}");
        let yaml = format!(
            "receivers: {{kafka: {{{receiver}}}}}\nexporters: {{{exporter}: }}\nservice: {{pipelines: {pipelines}}}"
        );
        assert_mentions(&Home::with(yaml).error(&["validate"]), &[complaint]);
    }
}

#[test]
fn a_processor_that_no_pipeline_lists_is_said_to_be_off() {
    let yaml = Yaml { processors: "strip/mine: , link: ".into(), ..Yaml::to(&Backend::start()) };
    let output = Home::with(yaml).output(&["validate"]);
    assert_eq!(
        output.lines().filter(|line| line.ends_with("is off")).collect::<Vec<_>>(),
        ["processors.strip/mine is in no pipeline, so it is off"]
    );
}
