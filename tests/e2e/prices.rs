//! Prices, worked out here from the providers' published dollars per million tokens.

use crate::support::*;

fn call(id: u64, provider: &str, model: &str, usage: Value) -> Span {
    chat(id, model, json!({"gen_ai.provider.name": provider})).with(usage)
}

#[track_caller]
fn assert_prices(processors: &str, cases: Vec<(&str, &str, Value, f64)>) {
    let spans =
        (1..).zip(&cases).map(|(id, (provider, model, usage, _))| call(id, provider, model, usage.clone()));
    let got = through(processors, &[request(spans)]);
    for (id, (provider, model, _, micros)) in (1..).zip(cases) {
        let cost = got.by_id(id).get(COST).as_f64().unwrap_or(f64::NAN) * 1e6;
        assert!((cost - micros).abs() < 1e-6, "{provider} {model}: {cost} is not {micros}");
    }
}

#[test]
fn caches_and_tiers_are_priced() {
    let sonnet = |usage, micros| ("anthropic", "claude-sonnet-4-5", usage, micros);
    let hour = "anthropic.usage.cache_creation.ephemeral_1h_input_tokens";
    let tier = |name: &str| json!({INPUT: 1000, OUTPUT: 100, "openai.response.service_tier": name});
    let cases = vec![
        sonnet(
            json!({INPUT: 130_213, CACHE_READ: 128_955, CACHE_WRITE: 1253}),
            5.0 * 3.0 + 128_955.0 * 0.3 + 1253.0 * 3.75,
        ),
        sonnet(json!({INPUT: 1100, CACHE_WRITE: 1000, hour: 400}), 100.0 * 3.0 + 600.0 * 3.75 + 400.0 * 6.0),
        sonnet(json!({INPUT: 200_000, OUTPUT: 10}), 200_000.0 * 3.0 + 10.0 * 15.0),
        sonnet(json!({INPUT: 200_001, OUTPUT: 10}), 200_001.0 * 6.0 + 10.0 * 22.5),
        sonnet(json!({INPUT: 205_000, CACHE_READ: 195_000}), 10_000.0 * 6.0 + 195_000.0 * 0.6),
        sonnet(
            json!({INPUT: 1000, OUTPUT: 100, "anthropic.response.service_tier": "batch"}),
            1000.0 * 1.5 + 100.0 * 7.5,
        ),
        ("openai", "gpt-5", tier("default"), 1000.0 * 1.25 + 100.0 * 10.0),
        ("openai", "gpt-5", tier("flex"), 1000.0 * 0.625 + 100.0 * 5.0),
        ("openai", "gpt-5", tier("priority"), 1000.0 * 2.5 + 100.0 * 20.0),
        ("gcp.gemini", "gemini-2.5-pro", json!({INPUT: 300_000, OUTPUT: 10}), 300_000.0 * 2.5 + 10.0 * 15.0),
        ("", "text-embedding-3-large", json!({INPUT: 1000}), 130.0),
    ];
    assert_prices("", cases);
}

#[test]
fn models_are_found_as_hosts_and_routers_spell_them() {
    let arn = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-sonnet-4-5-20250929-v1:0";
    let cases = [
        ("aws.bedrock", "global.anthropic.claude-sonnet-4-5-20250929-v1:0", 3.0),
        ("amazon-bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", 3.3),
        ("anthropic", "eu.anthropic.claude-sonnet-4-5-20250929-v1:0", 3.3),
        ("", "apac.anthropic.claude-sonnet-4-5-20250929-v1:0", 3.3),
        ("aws.bedrock", arn, 3.3),
        ("gcp.vertex_ai", "claude-haiku-4-5", 1.0),
        ("google-vertex", "claude-haiku-4-5@20251001", 1.0),
        ("anthropic", "claude-haiku-4-5-20251001", 1.0),
        ("gcp.gen_ai", "models/gemini-2.5-flash", 0.3),
        ("azure.ai.openai", "gpt-4o", 2.5),
        ("azure-openai-responses", "gpt-5", 1.25),
        ("openrouter", "openai/gpt-4o", 2.5),
        ("litellm", "openai/gpt-4o", 2.5),
        ("openai", "anthropic/claude-opus-5-5", 4.0),
        ("x_ai", "grok-3", 3.0),
        ("langchain", "GPT-5", 1.25),
    ];
    assert_prices(
        "",
        cases.map(|(provider, model, rate)| (provider, model, json!({INPUT: 1000}), 1000.0 * rate)).into(),
    );
}

#[test]
fn a_call_is_priced_at_the_rates_of_its_own_time() {
    let in_2025 = call(1, "openai", "o3", json!({INPUT: 1000}))
        .edit(|span| span.start_time_unix_nano = 1_746_057_600 * 10u64.pow(9));
    let got = through("", &[request([in_2025, call(2, "openai", "o3", json!({INPUT: 1000}))])]);
    assert_close(got.by_id(1).get(COST).as_f64().unwrap(), 0.010);
    assert_close(got.by_id(2).get(COST).as_f64().unwrap(), 0.002);
}

#[test]
fn own_rates_aliases_and_the_multiplier_apply() {
    let settings = "usage: {multiplier: 0.5, aliases: {prod-eu: gpt-4o-mini}, prices: [
        {model: 'claude-*', provider: anthropic, input: 2, output: 10, cache_read: 0.1}, {model: tuned, input: 7}]}";
    let cases = vec![
        ("azure", "prod-eu", json!({INPUT: 1000, "gen_ai.response.model": "gpt-4"}), 150.0 / 2.0),
        ("acme", "tuned", json!({INPUT: 1000}), 7000.0 / 2.0),
        (
            "anthropic",
            "claude-opus-5-5",
            json!({INPUT: 1000, CACHE_READ: 900, OUTPUT: 1, COST: 9.0}),
            (200.0 + 90.0 + 10.0) / 2.0,
        ),
        // It does not say how much was cached, so its own cost is the better figure.
        ("anthropic", "claude-opus-5-5", json!({INPUT: 2187, OUTPUT: 41, COST: 0.002874}), 2874.0 / 2.0),
        ("gcp.vertex_ai", "claude-haiku-4-5", json!({INPUT: 1000, COST: 0}), 1000.0 / 2.0),
    ];
    assert_prices(settings, cases);
}

#[test]
fn an_unknown_model_has_no_cost_and_is_reported_once() {
    let backend = Backend::start();
    let spanway = Spanway::start(Yaml::to(&backend));
    (1..=3)
        .for_each(|id| spanway.send(&request([call(id, "acme", "mystery-9", json!({INPUT: 10, COST: 0}))])));
    assert!(backend.await_spans(3).iter().all(|span| span.get(COST).is_null() && span.get(INPUT) == 10));
    assert_eq!(spanway.log().matches(r#"prices: [{model: "mystery-9""#).count(), 1);
    assert_eq!(spanway.metric(&["spanway_unpriced_calls_total", "mystery-9"]), 3.0);
}

#[test]
fn a_newer_catalog_is_fetched_and_the_last_good_one_stays() {
    let model = json!({"id": "mystery-9", "match": {"equals": "mystery-9"}, "prices": {"input_mtok": 42}});
    let catalog =
        json!([{"id": "acme", "name": "Acme", "api_pattern": "acme", "models": [model]}]).to_string();
    let (host, backend) = (Backend::answering(move |_| reply(200).saying(catalog.clone())), Backend::start());
    let processors = format!("usage: {{catalog: '{}/prices.json', catalog_refresh: 100ms}}", host.url);
    let spanway = Spanway::start(Yaml { processors, ..Yaml::to(&backend) });
    spanway.await_log("loaded the prices");
    host.answer(|_| reply(200).saying("[{"));
    spanway.await_log("the prices in force stay");
    spanway.send(&request([call(1, "acme", "mystery-9", json!({INPUT: 1000}))]));
    assert_close(backend.await_spans(1).total(COST), 0.042);
}
