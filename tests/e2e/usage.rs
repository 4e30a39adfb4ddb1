//! Each call is counted once, whatever its spelling and however often it is repeated.

use crate::support::*;

const MODEL: &str = "claude-sonnet-4-5";

fn counts(span: &Span) -> Value {
    json!([INPUT, OUTPUT, CACHE_READ, CACHE_WRITE].map(|key| span.get(key)))
}

fn used(input: u64, output: u64) -> Value {
    json!({INPUT: input, OUTPUT: output})
}

#[test]
fn one_call_reads_the_same_in_every_spelling() {
    let spellings = [
        json!({INPUT: 300, OUTPUT: 7, CACHE_READ: 40, CACHE_WRITE: 25}),
        json!({INPUT: "300", OUTPUT: 7.0, CACHE_READ: 40, "gen_ai.usage.cache_write.input_tokens": 25}),
        json!({INPUT: 300, OUTPUT: 7, CACHE_READ: 40, CACHE_WRITE: 25, "gen_ai.usage.cache_write.input_tokens": 25}),
        json!({"llm.token_count.prompt": 300, "llm.token_count.completion": 7, "llm.token_count.prompt_details.cache_read": 40, "llm.token_count.prompt_details.cache_write": 25}),
        json!({"ai.usage.inputTokens": 300, "ai.usage.outputTokens": 7, "ai.usage.cachedInputTokens": 40, "ai.usage.inputTokenDetails.cacheWriteTokens": 25}),
        json!({"usage.input": 235, "usage.output": 7, "usage.cache_read": 40, "usage.cache_write": 25}),
        json!({INPUT: 235, OUTPUT: 7, CACHE_READ: 40, CACHE_WRITE: 25, "gen_ai.usage.total_tokens": 307}),
        json!({"langfuse.observation.usage_details": r#"{"input":235,"output":7,"cache_read_input_tokens":40,"cache_creation_input_tokens":25}"#}),
        json!({"acme.in": 300, "acme.out": 7, "acme.hit": 40, CACHE_WRITE: 25}),
    ];
    // No operation name, and a provider that is the framework's own.
    let unknown = |(id, usage)| {
        span(id, "work", json!({"gen_ai.request.model": MODEL, "gen_ai.system": "acme"})).with(usage)
    };
    let got = through(
        "usage: {keys: {input: acme.in, output: [acme.out], cache_read: acme.hit}}",
        &[request((1..).zip(spellings).map(unknown))],
    );
    assert_eq!(got.len(), 9);
    for span in got.iter() {
        assert_eq!(
            (counts(span), span.get("gen_ai.operation.name")),
            (json!([300, 7, 40, 25]), json!("chat")),
            "{}",
            span.id()
        );
        assert_close(
            span.get(COST).as_f64().unwrap(),
            (235.0 * 3.0 + 40.0 * 0.3 + 25.0 * 3.75 + 7.0 * 15.0) / 1e6,
        );
    }
}

#[test]
fn input_that_leaves_out_the_cache_is_told_by_its_size_or_its_emitter() {
    let cached = |id, input: u64, read: u64, write: u64| {
        chat(id, "gpt-5", json!({INPUT: input, CACHE_READ: read, CACHE_WRITE: write}))
    };
    let requests = [
        request([cached(1, 3, 5758, 6174), cached(2, 100, 75, 0)]),
        scoped("ruby_llm", [cached(3, 100, 75, 0)]),
    ];
    let got = through("usage: {exclusive_input: [ruby*]}", &requests);
    assert_eq!([1, 2, 3].map(|id| got.by_id(id).get(INPUT)), [11935, 100, 175]);
}

#[test]
fn zero_is_a_count_and_nonsense_is_not() {
    let infinite = chat(5, MODEL, json!({INPUT: "Infinity", OUTPUT: 1, COST: "NaN"}));
    let spans = [
        chat(1, MODEL, json!({INPUT: 10, OUTPUT: 0, "gen_ai.usage.completion_tokens": 9, CACHE_READ: 0})),
        chat(2, MODEL, json!({INPUT: -5, OUTPUT: 3, COST: -1.0})),
        chat(3, MODEL, json!({INPUT: 4.5, OUTPUT: 4})),
        chat(4, MODEL, json!({INPUT: null, OUTPUT: 5})),
        infinite,
    ];
    let got =
        through("", &[request(spans.map(|span| span.under(9)).into_iter().chain([agent(9, json!({}))]))]);
    assert_eq!(counts(got.by_id(1)), json!([10, 0, 0, null]));
    assert!((2..=5).all(|id| got.by_id(id).get(INPUT).is_null() && got.by_id(id).get(COST).is_null()));
    let run = got.by_id(9);
    assert_eq!(
        (run.get("spanway.run.input_tokens"), run.get("spanway.run.unpriced_calls")),
        (json!(10), json!(4))
    );
    assert_close(run.get("spanway.run.cost_usd").as_f64().unwrap(), 30e-6);
}

#[test]
fn a_parents_sum_is_dropped_in_every_order_and_split() {
    let calls =
        (1..).zip([3031, 4421, 10709, 11738]).map(|(id, input)| chat(id, MODEL, used(input, 1)).under(8));
    let wrapper = span(8, "wrapper", used(29899, 4)).under(9);
    let all =
        request(calls.chain([
            wrapper,
            agent(9, json!({"gen_ai.request.model": MODEL, "llm.token_count.prompt": 29899})),
        ]));
    let singles = Spans::of([all.clone()]).one_by_one();
    for requests in [vec![all], singles.clone(), singles.into_iter().rev().collect()] {
        let got = through("", &requests);
        assert_eq!((got.len(), got.total(INPUT), got.total("llm.token_count.prompt")), (6, 29899.0, 0.0));
        assert!(got.iter().all(|span| span.get(COST).is_null() == span.get(INPUT).is_null()));
    }
}

#[test]
fn a_wrapper_that_names_a_model_counts_once_with_what_it_wraps() {
    let outer = |id, usage| span(id, "run", json!({"gen_ai.request.model": MODEL})).with(usage);
    let sum =
        [chat(1, MODEL, used(10, 1)).under(3), chat(2, MODEL, used(20, 2)).under(3), outer(3, used(30, 3))];
    let nested = [chat(4, MODEL, used(500, 5)).under(5), chat(5, MODEL, used(500, 5))]
        .map(|span| span.in_trace(2).during(0..10));
    let singles = Spans::of([request(sum.into_iter().chain(nested))]).one_by_one();
    for requests in [vec![joined(singles.clone())], singles.clone(), singles.into_iter().rev().collect()] {
        assert_eq!(through("", &requests).total(INPUT), 530.0);
    }
}

#[test]
fn a_remote_agents_usage_counts_when_no_call_comes() {
    let backend = Backend::start();
    let spanway = Spanway::start(Yaml { processors: "link: {wait: 200ms}".into(), ..Yaml::to(&backend) });
    spanway.send(&request([agent(1, json!({"gen_ai.request.model": MODEL, INPUT: 1000, OUTPUT: 100}))]));
    let got = backend.await_spans(1);
    assert_close(got.total(COST), 0.0045);
    assert_close(got.total("spanway.run.cost_usd"), 0.0045);
}

#[test]
fn parallel_calls_with_equal_counts_pair_off_with_their_copies() {
    let parallel = |ids: std::ops::Range<u64>| ids.map(|id| chat(id, MODEL, used(100, 10)).during(0..500));
    let got = through("", &[scoped("one", parallel(1..2001)), scoped("two", parallel(5001..7001))]);
    assert_eq!(got.total(INPUT), 200_000.0);
    let originals: std::collections::BTreeSet<_> =
        got.iter().filter_map(|span| Some(span.get("spanway.usage.copy_of").as_str()?.to_owned())).collect();
    assert_eq!(originals.len(), 2000);
}

#[test]
fn only_the_same_call_is_a_copy() {
    let call = |id, response: &str, input| {
        chat(id, MODEL, used(input, 10)).with(json!({"gen_ai.response.id": response})).during(0..500)
    };
    let requests = [
        scoped("one", [call(1, "a", 100)]),
        scoped("two", [call(2, "b", 100)]),
        from(json!({"service.name": "other"}), "three", [call(3, "", 100)]),
        // A server that reuses its ids, a minute later.
        scoped("one", [call(4, "a", 777).during(60_000..60_500)]),
        // The same span again, in another request.
        scoped("one", [call(1, "a", 100), span(9, "more", json!({}))]),
    ];
    assert!(through("", &requests).iter().all(|span| span.get("spanway.usage.copy_of").is_null()));
}

#[test]
fn a_copy_that_comes_after_a_crash_is_still_a_copy() {
    let backend = Backend::start();
    let mut spanway = Spanway::start(Yaml::to(&backend));
    spanway.send(&scoped("one", [chat(1, MODEL, used(100, 10)).during(0..500)]));
    spanway.kill();
    spanway.restart();
    spanway.send(&scoped("two", [chat(2, MODEL, used(100, 10)).during(0..500)]));
    spanway.stop();
    assert_eq!(backend.spans().by_id(2).get("spanway.usage.copy_of"), "0000000000000001");
}

fn sum(id: u64, input: u64, output: u64) -> Span {
    agent(id, json!({INPUT: input, OUTPUT: output})).during(0..100_000)
}

fn call_of(id: u64, input: u64, output: u64) -> Span {
    chat(id, "gpt-5", json!({INPUT: input, OUTPUT: output}))
}

#[test]
fn parallel_agents_repeat_calls_whose_wrappers_never_come() {
    let calls = [(1000, 10), (2001, 11), (1500, 12), (1502, 13)].into_iter().zip(20..);
    let calls = calls.map(|((input, output), id)| call_of(id, input, output).under(id + 10));
    let above = [sum(2, 3001, 21).under(1), sum(3, 3002, 25).under(1), span(1, "root", json!({}))];
    assert_eq!(through("", &[request(calls), request(above)]).total(INPUT), 6003.0);
}

#[test]
fn a_hosted_subagent_replaces_its_callers_usage_only_if_it_is_most_of_it() {
    for (subagent, total) in [(50, 3050.0), (3000, 3000.0), (5000, 8000.0)] {
        let tool = span(2, "delegate", json!({"gen_ai.operation.name": "execute_tool"})).under(1);
        let spans = [sum(3, subagent, 5).under(2), tool, sum(1, 3000, 90)];
        assert_eq!(through("", &[request(spans)]).total(INPUT), total);
    }
}

#[test]
fn a_hosted_agent_counts_beside_a_local_one_with_the_same_prompt() {
    let local = [call_of(4, 1000, 700).under(3), agent(3, json!({})).under(1)];
    let others = [sum(2, 1000, 50).under(1), span(1, "root", json!({}))];
    assert_eq!(through("", &[request(local.into_iter().chain(others))]).total(INPUT), 2000.0);
}
