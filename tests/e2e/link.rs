//! Runs find their callers, and carry their totals once.

use crate::corpus::Case;
use crate::support::*;

const RUN: u128 = 2;

fn pi(id: u64, name: &str, attributes: Value) -> Span {
    span(id, name, json!({"rivet.actor.id": "actor"})).with(attributes).in_trace(RUN)
}

fn root(id: u64) -> Span {
    pi(
        id,
        "pi.durable.submit",
        json!({"submission.type": "input", "submission.id": 8, "conversation.id": 1, "result": "placed"}),
    )
}

fn call(id: u64) -> Span {
    pi(id, "chat m", json!({"gen_ai.operation.name": "chat", INPUT: 100 + id, OUTPUT: 1, COST: 0.25}))
        .under(10)
}

fn settling(id: u64) -> Span {
    pi(id, "pi.durable.phase", json!({"phase": "request"}))
        .under(10)
        .event("pi.durable.submission", json!({"submission.id": 8, "status": "done"}))
}

fn prompt(id: u64) -> Span {
    pi(id, "invoke_agent pi", json!({"gen_ai.conversation.id": "1"})).in_trace(1)
}

fn start(link: &str) -> (Backend, Spanway) {
    let backend = Backend::start();
    let spanway = Spanway::start(Yaml { processors: format!("link: {{{link}}}"), ..Yaml::to(&backend) });
    (backend, spanway)
}

#[test]
fn only_a_span_that_lacks_its_root_waits() {
    let (backend, spanway) = start("wait: 1h");
    spanway.send(&request([call(11), span(1, "other", json!({}))]));
    assert_eq!(backend.await_spans(1).ids(), [1]);
    assert_eq!(spanway.metric(&["spanway_pipeline_waiting"]), 1.0);
    spanway.send(&request([root(10).link(1, 5, 0)]));
    let got = backend.await_spans(3);
    assert_eq!(
        (got.by_id(11).get("spanway.run.id"), got.by_id(11).get("session.id")),
        (json!("000000000000000a"), json!("actor:1"))
    );
}

#[test]
fn waiting_ends_with_the_wait_the_memory_bound_or_a_stop() {
    for (settings, stops) in [("wait: 100ms", false), ("wait: 1h, max_waiting: 1", false), ("wait: 1h", true)]
    {
        let (backend, mut spanway) = start(settings);
        spanway.send(&request((11..71).map(call)));
        if stops {
            spanway.stop();
        }
        assert!(backend.await_spans(60).iter().all(|span| span.get("spanway.run.id").is_null()));
        spanway.await_log("split across several spanway instances");
    }
}

#[test]
fn runs_and_waiting_spans_outlive_a_crash() {
    let (backend, mut spanway) = start("wait: 1h");
    spanway.send(&request([root(10), call(11), call(21).in_trace(3)]));
    backend.await_spans(2);
    spanway.kill();
    spanway.restart();
    spanway.send(&request([call(11), call(12), settling(13), root(20).in_trace(3)]));
    spanway.stop();
    let got = backend.spans();
    let totals = ["cost_usd", "input_tokens", "model_calls", "tool_calls", "status"]
        .map(|key| got.by_id(13).get(&format!("spanway.run.{key}")));
    assert_eq!(
        (json!(totals), got.by_id(13).get("session.id")),
        (json!([0.5, 223, 2, 0, "done"]), json!("actor:1"))
    );
    assert_eq!(got.by_id(21).get("spanway.run.id"), "0000000000000014");
}

#[test]
fn settled_runs_are_forgotten_first() {
    let (backend, mut spanway) = start("max_runs: 2");
    spanway.send(&request([root(10)]));
    spanway.send(&request([root(20).in_trace(3), settling(21).in_trace(3)]));
    spanway.send(&request([root(30).in_trace(4)]));
    spanway.send(&request([call(11)]));
    spanway.send(&request([call(22).in_trace(3)]));
    spanway.stop();
    assert_eq!([11, 22].map(|id| backend.spans().by_id(id).get("spanway.run.id").is_string()), [true, false]);
}

#[test]
fn a_steers_link_to_the_running_run_is_not_its_caller() {
    let steer = |id: u64| {
        root(id).in_trace(id.into()).edit(|span| span.attributes[4].value = Some(any(&json!("queued"))))
    };
    let got = through(
        "",
        &[request([
            root(10),
            steer(20).link(RUN, 10, 0x301),
            steer(30).link(1, 5, 0x101).link(RUN, 10, 0x301),
            steer(40).link(RUN, 10, 0),
        ])],
    );
    assert_eq!(
        [20, 30, 40].map(|id| got.by_id(id).get("spanway.caller.span_id")),
        [json!(null), json!("0000000000000005"), json!(null)]
    );
}

#[test]
fn a_prompt_that_threw_does_not_end_its_run() {
    let threw = prompt(6).under(5).with(json!({"error.type": "run_error"})).failed("");
    let got = through("", &[request([root(10).link(1, 5, 0), threw]), request([call(11), settling(12)])]);
    assert_eq!([6, 12].map(|id| got.by_id(id).get("spanway.run.status")), [json!(null), json!("done")]);
    assert_eq!(got.by_id(6).links[0].span_id, got.by_id(10).span_id);
}

#[test]
fn without_a_link_the_only_candidate_is_inferred() {
    let (root, prompt) = (root(10).during(0..20), prompt(6).during(25..900));
    let inferred = |got: &Spans| [10, 6].map(|id| got.by_id(id).get("spanway.caller.inferred") == true);
    let root_first = through("", &[request([root.clone()]), request([prompt.clone()])]);
    assert_eq!(
        (inferred(&root_first), root_first.by_id(6).get("spanway.run.id")),
        ([false, true], json!("000000000000000a"))
    );
    let prompt_first = through("", &[request([prompt.clone()]), request([root.clone()])]);
    assert_eq!(
        (inferred(&prompt_first), prompt_first.by_id(10).get("spanway.caller.span_id")),
        ([true, true], json!("0000000000000006"))
    );

    let rival = self::root(20).in_trace(3).during(500..520);
    let other_actor = root.clone().edit(|span| span.attributes[0].value = Some(any(&json!("other"))));
    for spans in [vec![root.clone(), rival], vec![root.during(5000..5020)], vec![other_actor]] {
        let got = through("", &[request(spans.into_iter().chain([prompt.clone()]))]);
        assert!(inferred(&got) == [false; 2] && got.by_id(6).links.is_empty());
    }
}

#[test]
fn nested_agents_are_one_run_under_the_caller_however_they_are_split() {
    let spans = [
        chat(1, "gpt-5", json!({INPUT: 10, "session.id": "s"})).under(2),
        agent(2, json!({})).under(3),
        span(3, "delegate", json!({"gen_ai.operation.name": "execute_tool"})).under(4),
        agent(4, json!({})).under(5).failed("boom"),
        span(5, "POST /chat", json!({})),
    ];
    let singles = Spans::of([request(spans)]).one_by_one();
    for requests in [vec![joined(singles.clone())], singles] {
        let got = through("link: {wait: 1h}", &requests);
        let keys = [
            "spanway.run.input_tokens",
            "spanway.run.tool_calls",
            "spanway.run.status",
            "spanway.caller.span_id",
            "session.id",
        ];
        assert_eq!(
            json!(keys.map(|key| got.by_id(4).get(key))),
            json!([10, 1, "error", "0000000000000005", "s"])
        );
        assert!(got.by_id(2).get("spanway.run.status").is_null());
    }
}

#[test]
fn merging_gives_one_trace_from_the_caller_down_through_subagents() {
    let case = Case::named("pi-durable-concurrent");
    let sent = Spans::of(case.requests());
    for seed in 0..3 {
        let mut requests = if seed == 0 { case.requests() } else { sent.one_by_one() };
        if seed > 0 {
            fastrand::Rng::with_seed(seed).shuffle(&mut requests);
            requests = requests.chunks(30).map(|some| joined(some.to_vec())).collect();
        }
        let got = through("link: {mode: merge}", &requests);
        assert_eq!(got.ids(), sent.ids());
        let exists =
            |trace: &[u8], id: &[u8]| got.iter().any(|span| span.trace_id == trace && span.span_id == id);
        for span in got.iter() {
            assert!(
                if span.parent_span_id.is_empty() {
                    span.name.starts_with("agent/")
                } else {
                    exists(&span.trace_id, &span.parent_span_id)
                },
                "{}",
                span.name
            );
            assert!(span.links.iter().all(|link| exists(&link.trace_id, &link.span_id)), "{}", span.name);
        }
    }
}

#[test]
fn prompt_actions_without_pi_spans_bring_one_hint() {
    let (_backend, mut spanway) = start("wait: 50ms");
    (1..4).for_each(|id| {
        spanway.send(&request([span(
            id,
            "agent/prompt",
            json!({"rivet.actor.id": "a", "rivet.action.name": "prompt"}),
        )]))
    });
    spanway.await_log("NodeSDK");
    spanway.stop();
    assert_eq!(spanway.log().matches("NodeSDK").count(), 1);
}
