//! Spans that wait for their ancestors, on disk and under each limit.

use std::ops::Range;

use crate::support::*;

const WAITING: &str = "spanway_pipeline_waiting";

/// Calls under the agent 2, each about 300 bytes once stripped.
fn calls(ids: Range<u64>) -> Request {
    request(ids.map(|id| {
        chat(id, "gpt-5", json!({INPUT: id, "gen_ai.prompt": "CANARY", "server.address": "a".repeat(100)}))
            .under(2)
    }))
}

fn ancestors() -> Request {
    request([
        agent(2, json!({})).under(1),
        span(1, "POST /chat", json!({"session.id": "s", "team": "blue", "plan": "free"})),
    ])
}

fn start(backend: &Backend, link: &str, max_size: &str) -> Spanway {
    let (processors, service) = (format!("link: {{{link}}}"), format!("storage: {{max_size: {max_size}}}"));
    Spanway::start(Yaml { processors, service, ..Yaml::to(backend) })
}

fn assert_whole(got: &Spans, ids: Range<u64>) {
    for id in ids.clone() {
        let keys = ["session.id", "team", "plan", "spanway.run.id"].map(|key| got.by_id(id).get(key));
        assert_eq!(json!(keys), json!(["s", "blue", null, "0000000000000002"]));
    }
    assert_eq!(got.by_id(2).get("spanway.run.input_tokens"), ids.sum::<u64>());
}

#[test]
fn held_spans_outlive_crashes_and_many_times_the_queues_size_of_other_traffic() {
    let backend = Backend::start();
    let mut spanway = start(&backend, "inherit: [team]", "2MB");
    let mut others = 0;
    for round in 0..4 {
        spanway.send(&calls(10 + round * 50..60 + round * 50));
        for _ in 0..40 {
            let filler = bulk(1000 + others..1010 + others, 5000);
            eventually("there is room", || spanway.post(&filler).status() == 200);
            others += 10;
        }
        backend.await_spans(others as usize);
        spanway.kill();
        spanway.restart();
    }
    assert!(!contains(&spanway.written(), b"CANARY"));
    assert_eq!(spanway.metric(&[WAITING]), 200.0);
    spanway.send(&ancestors());
    spanway.stop();
    let got = backend.spans();
    assert_whole(&got, 10..210);
    assert_eq!(got.total(INPUT), (10..210).sum::<u64>() as f64);
}

#[test]
fn a_stricter_policy_applies_to_spans_that_wait() {
    let backend = Backend::start();
    let yaml = |strip: &str| Yaml {
        processors: format!("link: {{inherit: [team]}}, strip: {{{strip}}}"),
        ..Yaml::to(&backend)
    };
    let mut spanway = Spanway::start(yaml("allow: [gen_ai.prompt]"));
    spanway.send(&calls(10..20));
    spanway.reload(yaml(""));
    spanway.send(&ancestors());
    spanway.stop();
    assert_whole(&backend.spans(), 10..20);
    assert!(backend.accepted().iter().all(|received| !contains(&received.body, b"CANARY")));
}

#[test]
fn past_max_waiting_spans_are_sent_early_and_counted_and_still_reach_their_runs_totals() {
    let backend = Backend::start();
    let mut spanway = start(&backend, "hold: 1h, max_waiting: 10KB", "100MB");
    spanway.send(&calls(10..210));
    backend.await_spans(200);
    assert_eq!(spanway.metric(&["spanway_pipeline_released_early_total"]), 200.0);
    spanway.await_log("link.max_waiting");
    spanway.send(&ancestors());
    spanway.stop();
    assert_eq!(backend.spans().by_id(2).get("spanway.run.input_tokens"), (10..210).sum::<u64>());
}

#[test]
fn a_forgotten_trace_is_reported_and_its_sum_does_not_double_its_cost() {
    let backend = Backend::start();
    let mut spanway = start(&backend, "max_memory: 64KiB, wait: 10ms", "100MB");
    // Every other call is in a gateway, whose own part of the trace is complete.
    let below_the_agent = |id: u64| {
        let server = span(3, "POST", json!({})).under(2).edit(|span| span.kind = 2);
        let call = chat(id, "gpt-5", json!({INPUT: 100})).under(2 + id % 2);
        [call].into_iter().chain((id % 2 == 1).then_some(server)).map(move |span| span.in_trace(id.into()))
    };
    spanway.send(&request((10..3010).flat_map(below_the_agent)));
    spanway.await_log("link.max_memory is reached");
    assert!(spanway.metric(&["spanway_forgotten_total", "open_traces"]) > 0.0);
    let sum = |id| agent(2, json!({INPUT: 100})).in_trace(id).during(0..4_000_000);
    spanway.send(&request((10..3010).map(sum)));
    spanway.stop();
    assert_eq!(backend.spans().total(INPUT), 300_000.0);
}

#[test]
fn a_large_resource_is_not_stored_again_for_each_waiting_span() {
    let backend = Backend::start();
    let mut spanway = start(&backend, "hold: 1h", "16MB");
    let calls = (10..2010).map(|id| chat(id, "gpt-5", json!({INPUT: id})).under(10_000 + id));
    spanway.send(&from(json!({"padding": "x".repeat(200_000)}), "app", calls));
    assert_eq!(spanway.metric(&[WAITING]), 2000.0);
    assert!(spanway.written().len() < 2_000_000);
    spanway.stop();
    assert_eq!(backend.spans().len(), 2000);
}

#[test]
fn error_text_is_removed_from_an_exempt_span_that_repeats_a_models() {
    let call = chat(3, "gpt-5", json!({})).under(1).failed("400: cannot answer 'CANARY is my secret'");
    let above =
        span(1, "POST /chat", json!({})).failed("AgentError: 400: cannot answer 'CANARY is my secret'");
    let unrelated = span(4, "SELECT", json!({})).under(1).failed("deadlock detected");
    let requests = [call, unrelated, above].map(|span| from(json!({"service.name": "shop"}), "app", [span]));
    let got = through("strip: {except: {service.name: [shop]}}", &requests);
    let messages = [1, 3, 4].map(|id| got.by_id(id).status.clone().unwrap().message);
    assert_eq!(messages, ["", "", "deadlock detected"]);
}

#[test]
fn validate_says_whether_spans_are_held_and_why() {
    let backend = Backend::start();
    let validate = |yaml: Yaml| Home::with(yaml).output(&["validate"]);
    assert_mentions(&validate(Yaml::to(&backend)), &["traces: hold is 0", "nothing here needs whole traces"]);
    let langfuse = Yaml::default().and("langfuse", &backend, "public_key: a, secret_key: b");
    assert_mentions(&validate(langfuse), &["traces: hold is 5m", "the exporter langfuse needs whole traces"]);
}

#[test]
fn a_held_run_waits_for_a_late_span_between_it_and_its_calls() {
    let backend = Backend::start();
    let mut spanway = start(&backend, "hold: 1h, wait: 1ms", "100MB");
    spanway
        .send(&request([chat(4, "gpt-5", json!({INPUT: 70})).under(3), agent(2, json!({})).during(0..9000)]));
    // A call with no parent is sent once `wait` is over.
    spanway.send(&request([chat(9, "gpt-5", json!({INPUT: 1})).in_trace(9)]));
    backend.await_spans(1);
    spanway.send(&request([span(3, "stream", json!({})).under(2)]));
    spanway.stop();
    assert_eq!(backend.spans().by_id(2).get("spanway.run.input_tokens"), 70);
}

#[test]
fn waiting_spans_are_finished_by_the_processors_that_read_them() {
    let backend = Backend::start();
    let yaml = |list: &str| Yaml {
        processors: "link: {hold: 1h}, usage: , strip: ".into(),
        pipeline: format!("processors: [{list}]"),
        ..Yaml::to(&backend)
    };
    let mut spanway = Spanway::start(yaml("link, usage, strip"));
    spanway.send(&joined([calls(10..12), request([agent(2, json!({INPUT: 21})).under(1)])]));
    spanway.reload(yaml("link, strip"));
    spanway.stop();
    assert_eq!([INPUT, "spanway.run.input_tokens"].map(|key| backend.spans().total(key)), [21.0, 21.0]);
}
