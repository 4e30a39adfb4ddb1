//! The admin endpoint. The page itself is driven in a browser by `tests/interop/console.js`.

use crate::corpus::Case;
use crate::support::*;

fn start(admin: &str, processors: &str) -> Spanway {
    let yaml = Yaml { processors: processors.into(), ..Yaml::to(&Backend::start()) }.to_string();
    Spanway::start(yaml.replace("admin: {endpoint: '127.0.0.1:0'}", &format!("admin: {{{admin}}}")))
}

fn api(spanway: &Spanway, path: &str) -> Value {
    serde_json::from_slice(&spanway.admin(path).send().unwrap().error_for_status().unwrap().bytes().unwrap())
        .unwrap()
}

#[test]
fn runs_open_with_their_caller_and_subagents_and_spend_adds_up() {
    let (spanway, case) = (start("endpoint: '127.0.0.1:0'", ""), Case::named("pi-durable-concurrent"));
    case.requests().iter().for_each(|request| spanway.send(request));
    let runs = api(&spanway, "/api/runs").as_array().unwrap().clone();
    assert_eq!(runs.len(), case.truth["runs"].as_array().unwrap().len());
    assert_close(runs.iter().map(|run| run["cost"].as_f64().unwrap()).sum(), case.cost());
    let labels = |run: &Value| {
        api(&spanway, &format!("/api/runs/{}", run["id"].as_str().unwrap()))
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["label"].clone())
            .collect::<Vec<_>>()
    };
    let has_subagent = |labels: Vec<Value>| {
        labels[0] == "agent/prompt"
            && labels.iter().filter(|label| *label == "pi.durable.submit").count() == 2
    };
    assert_eq!(runs.iter().filter(|run| has_subagent(labels(run))).count(), 1);
    let points = api(&spanway, "/api/status")["spend"]["points"].clone();
    assert_close(
        points.as_array().unwrap().iter().map(|point| point[2].as_f64().unwrap()).sum(),
        case.cost(),
    );
    assert_close(spanway.metric(&["spanway_llm_cost_usd_total"]), case.cost());
    assert_eq!(spanway.metric(&["spanway_llm_tokens_total", "\"input\""]), case.total("input_tokens"));
}

#[test]
fn it_names_removed_keys_and_never_shows_content_even_if_kept() {
    let spanway = start("endpoint: '127.0.0.1:0'", "strip: {keep: [messages, errors]}");
    spanway.send(&request([
        agent(1, json!({"gen_ai.input.messages": "SECRET", "app.tier": "SECRET"})).failed("SECRET")
    ]));
    let shown = ["/api/status", "/api/runs", "/api/runs/0000000000000001"].map(|path| api(&spanway, path));
    assert_eq!(
        shown[0]["removed"],
        json!([{"key": "app.tier", "reason": "not on the allow-list", "count": 1}])
    );
    assert!(shown[2][0]["failed"] == true && !json!(shown).to_string().contains("SECRET"));
}

#[test]
fn labels_are_the_users_own_capped_and_plain() {
    let spanway = start("endpoint: '127.0.0.1:0', metric_labels: [team.name], max_series: 3", "");
    (1..=10).for_each(|id| {
        spanway.send(&from(
            json!({"team.name": format!("t{id}\"\\\n")}),
            "app",
            [chat(id, "gpt-5", json!({INPUT: id}))],
        ))
    });
    assert_eq!(spanway.metric(&["spanway_llm_calls_total", "team_name=\"t1___\""]), 1.0);
    assert_eq!(
        (
            spanway.metric(&["spanway_llm_calls_total", "(other)"]),
            spanway.metric(&["spanway_llm_duration_seconds_count"])
        ),
        (7.0, 10.0)
    );
}

#[test]
fn foreign_hosts_and_missing_tokens_are_refused_but_not_probes() {
    let status = |request: reqwest::blocking::RequestBuilder| request.send().unwrap().status().as_u16();
    let guarded = start("endpoint: '127.0.0.1:0', token: t0ken", "");
    assert_eq!(
        ["/", "/api/runs", "/metrics"].map(|path| status(guarded.admin(path).header("host", "evil.example"))),
        [403; 3]
    );
    assert_eq!(
        ["", "wrong", "t0ken"].map(|token| status(guarded.admin("/api/runs").bearer_auth(token))),
        [401, 401, 200]
    );
    let open = start("endpoint: '0.0.0.0:0'", "");
    assert_eq!(
        ["/healthz", "/readyz", "/metrics", "/", "/api/runs"].map(|path| status(open.admin(path))),
        [200, 200, 200, 403, 403]
    );
}

#[test]
fn the_log_can_be_json_and_folds_what_repeats() {
    let backend = Backend::answering(|_| reply(503));
    let spanway =
        Spanway::start(Yaml { service: "telemetry: {logs: {encoding: json}}".into(), ..Yaml::to(&backend) });
    spanway.send(&bulk(1..2, 10));
    eventually("several attempts", || backend.attempts() > 5);
    let lines: Vec<Value> = spanway.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.iter().filter(|line| line["level"] == "WARN").count(), 1);
}
