//! Every failure gets a type and a kind, and no part of its message.

use crate::support::*;

#[test]
fn the_first_thing_that_names_a_failure_gives_its_type() {
    let failed = |attributes, message: &str| span(1, "work", attributes).failed(message);
    let thrown = |class: &str| json!({"exception.type": class, "exception.message": "SECRET"});
    let phase = || span(1, "pi.durable.phase", json!({"phase": "call", "outcome": "faulted"}));
    let cases = [
        (failed(json!({"error.type": "user.not_found"}), ""), "user.not_found", Some("not_found")),
        (failed(json!({"error.type": "no order SECRET here"}), ""), "_OTHER", None),
        (
            failed(json!({}), "SECRET").event("exception", thrown("openai.RateLimitError")),
            "openai.RateLimitError",
            Some("rate_limit"),
        ),
        (
            failed(json!({"http.response.status_code": 401}), "").event("exception", thrown("Error")),
            "401",
            Some("authentication"),
        ),
        (failed(json!({"rpc.grpc.status_code": 4}), ""), "DEADLINE_EXCEEDED", Some("timeout")),
        (
            failed(json!({}), "Error code: 400 - prompt is too long: SECRET"),
            "context_length",
            Some("context_length"),
        ),
        (
            failed(json!({}), "Error code: 429 - SECRET asked about a timeout"),
            "rate_limit",
            Some("rate_limit"),
        ),
        (failed(json!({}), "SECRET"), "_OTHER", None),
        (span(1, "pi.ai.request", json!({"stop": "error"})), "provider_error", None),
        (phase(), "task_failed", None),
        (phase().event("pi.durable.report", json!({"type": "task_faulted"})), "task_faulted", None),
        (
            span(1, "invoke_agent pi", json!({"rivet.actor.id": "a"})).failed("aborted"),
            "unanswered",
            Some("aborted"),
        ),
        (
            span(1, "step", json!({"langsmith.span.kind": "llm"})).event("exception", thrown("Exception")),
            "_OTHER",
            None,
        ),
    ];
    let numbered = (1u64..)
        .zip(&cases)
        .map(|(id, case)| case.0.clone().edit(|span| span.span_id = id.to_be_bytes().into()));
    let got = through("", &[request(numbered)]);
    for (id, (_, error_type, kind)) in (1..).zip(cases) {
        let span = got.by_id(id);
        assert_eq!(
            (span.get("error.type"), span.get("spanway.error.kind")),
            (json!(error_type), json!(kind)),
            "case {id}"
        );
        assert!(span.has_failed() && !format!("{span:?}").contains("SECRET"), "case {id}");
    }
}

#[test]
fn a_span_that_did_not_fail_gets_nothing() {
    let handled = span(1, "work", json!({"outcome": "faulted", "http.status_code": 404}))
        .event("exception", json!({"exception.type": "KeyError"}));
    let got = through("", &[request([handled])]);
    assert!(!got[0].has_failed() && got[0].get("error.type").is_null());
}
