//! Content in the places that are not attributes of a live span: names, metrics, ids and backlogs.

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest as Metrics;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use prost::Message;

use crate::signals::start;
use crate::support::*;

const PROMPT: &str = r#"[{"role":"user","content":"CANARY"}]"#;

fn everything(backend: &Backend) -> Vec<u8> {
    backend.accepted().into_iter().flat_map(|received| received.body).collect()
}

fn texts(attributes: Value) -> Value {
    let pair = |(key, value): (&String, &Value)| json!({"key": key, "value": {"stringValue": value}});
    attributes.as_object().unwrap().iter().map(pair).collect()
}

#[test]
fn a_name_that_is_content_is_rebuilt_and_nothing_is_derived_from_it() {
    let crew = json!({"gen_ai.provider.name": "crewai", "gen_ai.operation.name": "invoke_agent"});
    let said = json!({"input.value": "Please CANARY refund everything now, thanks"});
    let prose = [
        ("Find the CANARY parcel of our customer and refund it", json!({})),
        ("Refund CANARY.", json!({})),
        ("where is my CANARY", json!({})),
        ("first line\nCANARY", json!({})),
        (r#"shell {"command":"CANARY"}"#, json!({})),
        ("lookup(query='CANARY')", json!({})),
        ("mail:CANARY@example.com", json!({})),
        ("key.sk-CANARY0123456789abcdef", json!({})),
        ("GET /find?q=CANARY", json!({})),
        ("CANARYの注文を探して、返金してください", json!({})),
        ("CANARY refund everything", said),
        ("Refund CANARY now", json!({"input.value": "refund canary now"})),
        ("invoke_agent Cancel my CANARY", json!({"gen_ai.agent.name": "Cancel my CANARY"})),
        ("CANARY.task", crew.clone()),
        ("CANARY parcel.task", crew),
    ];
    let (backend, laminar) = (Backend::start(), Backend::start());
    let mut spanway = Spanway::start(Yaml::to(&backend).and("laminar", &laminar, "api_key: k"));
    for (id, (name, attributes)) in (1..).zip(&prose) {
        let own =
            json!({"traceloop.span.kind": "agent", "traceloop.entity.name": name, "lmnr.span.path": [name]});
        let named = span(id, name, own).with(attributes.clone()).in_trace(id.into());
        let is_task = name.ends_with(".task");
        let child =
            span(id + 100, "child", json!({"traceloop.workflow.name": name})).in_trace(id.into()).under(id);
        spanway.send(&request([child, if is_task { named } else { named.event(name, json!({})) }]));
    }
    spanway.send(&request([span(99, "child", json!({"lmnr.span.path": ["CANARY parcel.task", "child"]}))]));
    spanway.stop();
    for (id, (name, _)) in (1..).zip(&prose) {
        assert_eq!(backend.spans().by_id(id).name, "invoke_agent", "{name}");
    }
    assert!(!contains(&[everything(&backend), everything(&laminar), spanway.written()].concat(), b"CANARY"));
}

#[test]
fn ordinary_names_stay() {
    let names = [
        "GET /orders/{id}",
        "SELECT shop.orders",
        "LLM call (turn 0)",
        "Support Agent.run",
        "fetch_data.task",
        "Chat Completion with {request_data[model]!r}",
        "processor_run Stream Error Retry Processor",
        "chat claude-sonnet-4-5@20250929",
        "Bestellung prüfen",
    ];
    let named = |(id, name): (u64, &str)| span(id, name, json!({"logfire.msg": name})).event(name, json!({}));
    let got = through("", &[request((1..).zip(names).map(named))]);
    for (id, name) in (1..).zip(names) {
        assert_eq!([&got.by_id(id).name, &got.by_id(id).events[0].name], [name; 2]);
    }
}

#[test]
fn metrics_obey_the_policy_and_their_series_stay_apart() {
    for strict in [false, true] {
        let backend = Backend::start();
        let mut spanway =
            start(&format!("strip: {{strict: {strict}, hash_users: {{secret: s3cret}}}}"), &backend);
        let point = |said: &str| {
            let labels = json!({
                "routing.reasoning": format!("The user asks about {said}"), "gen_ai.input.messages": said,
                "exception.message": said, "contact": format!("{said}@example.com"), "url.full": format!("http://host/{said}"),
                "user.id": said, "user.email": format!("{said}@example.com"), "region": "eu-west-1",
            });
            let exemplar = json!({"filteredAttributes": texts(json!({"note": said})), "spanId": const_hex::encode(said)});
            json!({"asInt": 1, "attributes": texts(labels), "exemplars": [exemplar]})
        };
        let metric = json!({"name": "requests", "sum": {"dataPoints": [point("CANARY1"), point("CANARY2")]}});
        let body = json!({"resourceMetrics": [{"scopeMetrics": [{"metrics": [metric]}]}]});
        spanway.request("/v1/metrics", "json", body.to_string()).send().unwrap();
        spanway.stop();
        assert!(!contains(&[everything(&backend), spanway.written()].concat(), b"CANARY"));
        let mut metrics = Metrics::decode(&everything(&backend)[..]).unwrap();
        let data = metrics.resource_metrics[0].scope_metrics[0].metrics[0].data.take();
        let Some(Data::Sum(sum)) = data else { panic!("{data:?}") };
        let [first, second] = [0, 1].map(|at| object(&sum.data_points[at].attributes));
        let equal: Vec<_> =
            first.as_object().unwrap().iter().filter(|(key, value)| second[key] == **value).collect();
        assert_eq!(
            (first.as_object().unwrap().len(), equal),
            (8, vec![(&"region".to_owned(), &json!("eu-west-1"))])
        );
    }
}

#[test]
fn a_log_record_hides_no_text_in_its_ids_or_names() {
    let backend = Backend::start();
    let mut spanway = start("", &backend);
    let (text, id) = (const_hex::encode("CANARY was said"), "5b8efff798038103d269b633813fc60c");
    let records = json!([
        {"traceId": text, "spanId": text, "eventName": r#"ToolCall {"a":"CANARY"}"#, "severityText": "CANARY said"},
        {"traceId": id, "eventName": "agent.started", "severityText": "INFO"},
    ]);
    let body = json!({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]});
    spanway.request("/", "json", body.to_string()).send().unwrap();
    spanway.stop();
    let got = everything(&backend);
    assert!(!contains(&got, b"CANARY"));
    assert!(
        [&const_hex::decode(id).unwrap()[..], b"agent.started", b"INFO"]
            .iter()
            .all(|part| contains(&got, part))
    );
}

fn with_strip(backend: &Backend, strip: &str) -> Yaml {
    let edits = "attributes: {actions: [{key: team, value: care, action: insert},
        {key: gen_ai.input.messages, value: none, action: insert},
        {key: said, from_attribute: gen_ai.input.messages, action: insert}]}";
    Yaml {
        processors: format!("strip: {{{strip}}}, {edits}"),
        pipeline: "processors: [strip, attributes]".into(),
        ..Yaml::to(backend)
    }
}

#[test]
fn a_backlog_is_sent_under_the_stricter_policy() {
    for change in ["reload", "restart", "rename"] {
        let backend = Backend::answering(|_| reply(503));
        let mut spanway = Spanway::start(with_strip(&backend, "keep: [messages]"));
        (1..20).for_each(|id| {
            spanway.send(&request([chat(id, "gpt-5", json!({"gen_ai.input.messages": PROMPT}))]))
        });
        eventually("an attempt", || backend.attempts() > 0);
        let stricter = with_strip(&backend, "").to_string();
        if change == "restart" {
            spanway.kill();
            spanway.home.write("pipeline.yaml", stricter);
            spanway.restart();
        } else {
            spanway.reload(if change == "rename" {
                stricter.replace("traces:", "traces/new:").replace("otlp_http", "otlp_http/new")
            } else {
                stricter
            });
        }
        let attempts = backend.attempts();
        eventually("the attempts under way end", || backend.attempts() > attempts + 4);
        backend.answer(|_| reply(200));
        assert!(backend.await_spans(19).iter().all(|span| span.get("team") == "care"), "{change}");
        assert!(!contains(&everything(&backend), b"CANARY"), "{change}");
    }
}

#[test]
fn what_was_set_aside_is_sent_under_the_stricter_policy_too() {
    let backend =
        Backend::answering(|received| reply(if contains(&received.body, b"CANARY") { 400 } else { 200 }));
    let mut spanway = Spanway::start(with_strip(&backend, "keep: [messages]"));
    spanway.send(&request([
        chat(1, "gpt-5", json!({"gen_ai.input.messages": PROMPT})),
        span(2, "work", json!({})),
    ]));
    spanway.stop();
    let file = spanway.home.files("state/spanway/set-aside")[0].display().to_string();
    for by_id in [true, false] {
        let elsewhere = Backend::start();
        spanway.home.write("pipeline.yaml", with_strip(&elsewhere, "").to_string());
        let target = if by_id { ["--exporter", "otlp_http"] } else { ["--endpoint", &elsewhere.url] };
        spanway.home.output(&["send", target[0], target[1], &file]);
        assert!(
            elsewhere.spans().by_id(1).get("team") == "care" && !contains(&everything(&elsewhere), b"CANARY")
        );
    }
}

#[test]
fn mask_takes_detectors_by_name_and_no_other_bare_word() {
    let masked = [
        "jo.bloggs+x@mail.example.co.uk",
        "+44 20 7946 0958",
        "(415) 555-0132",
        "415-555-0132",
        "020 7946 0958",
        "192.0.2.17",
        "2001:db8::8a2e:370:7334",
        "GB82 WEST 1234 5698 7654 32",
        "DE89370400440532013000",
    ];
    let unmasked = "order 20270104 of 2027-01-04 at 12:30:45, 1,250.00 by email or phone, v1.2.3.4.5, std::add, GB00 WEST 1234 5698 7654 32";
    let said = format!("{} and {unmasked}", masked.join(" and "));
    let got = through(
        "strip: {keep: [messages], mask: [email, phone, ip, iban]}",
        &[request([span(1, "work", json!({"gen_ai.prompt": said}))])],
    );
    assert_eq!(got[0].get("gen_ai.prompt"), format!("{}{unmasked}", "[masked] and ".repeat(masked.len())));
    for entry in ["ssn", "'email, phone'"] {
        let yaml = Yaml { processors: format!("strip: {{mask: [{entry}]}}"), ..Yaml::to(&Backend::start()) };
        assert_mentions(
            &Home::with(yaml).error(&["validate"]),
            &["is not a detector", "email, phone, ip and iban"],
        );
    }
}

#[test]
fn validate_names_all_that_is_sent() {
    let says = |strip: &str| Home::with(with_strip(&Backend::start(), strip)).output(&["validate"]);
    assert_mentions(&says(""), &["user ids, which may be email addresses", "your own numbers and booleans"]);
    let tight = says("strict: true, hash_users: {secret: s3cret}");
    assert!(tight.contains("hashed user ids") && !tight.contains("numbers"), "{tight}");
}
