//! The `langfuse` exporter: OTLP/HTTP, with usage and cost under the keys that Langfuse reads.

use anyhow::{Context, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::Deserialize;
use spanway_model::{Batch, Key, Signal, SpanMut, Value};
use spanway_settings::{Secret, variable};

use crate::otlp::{Connection, Otlp, Protocol};

const OTLP_PATH: &str = "/api/public/otel";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Defaults to LANGFUSE_PUBLIC_KEY.
    public_key: Option<Secret>,
    /// Defaults to LANGFUSE_SECRET_KEY.
    secret_key: Option<Secret>,
}

/// A named exporter inherits no key, lest one team's spans go to another's project.
pub fn build(
    config: &Config,
    is_named: bool,
    mut connection: Connection,
    signals: &[Signal],
) -> anyhow::Result<Otlp> {
    ensure!(signals.iter().all(|signal| *signal == Signal::Traces), "Langfuse takes only traces");
    let key = |own: &Option<Secret>, key: &str, name: &str| {
        let found = own.clone().or_else(|| variable(name).filter(|_| !is_named).map(Secret::new));
        found.with_context(|| {
            format!(
                "{key} is missing; set it{}",
                if is_named { String::new() } else { format!(", or {name}") }
            )
        })
    };
    let public = key(&config.public_key, "public_key", "LANGFUSE_PUBLIC_KEY")?;
    let secret = key(&config.secret_key, "secret_key", "LANGFUSE_SECRET_KEY")?;
    let credentials = STANDARD.encode(format!("{}:{}", public.expose(), secret.expose()));
    let base = connection
        .endpoint
        .take()
        .or_else(|| variable("LANGFUSE_BASE_URL"))
        .or_else(|| variable("LANGFUSE_HOST"));
    let base = base.as_deref().unwrap_or("https://cloud.langfuse.com").trim_end_matches('/');
    connection.endpoint =
        Some(base.trim_end_matches("/v1/traces").trim_end_matches(OTLP_PATH).to_owned() + OTLP_PATH);
    connection.headers.0.push(("authorization".into(), Secret::new(format!("Basic {credentials}"))));
    connection.headers.0.insert(0, ("x-langfuse-ingestion-version".into(), Secret::new("4")));
    Ok(Otlp::new(Protocol::Http, connection, signals)?.for_vendor("public_key and secret_key", translate))
}

fn translate(batch: &mut Batch) {
    for index in 0..batch.len() {
        let mut span = batch.span_mut(index);
        let attributes = span.view().attributes();
        let has_usage = attributes.has(Key::InputTokens)
            || attributes.has(Key::OutputTokens)
            || attributes.has(Key::Cost);
        let is_copy = attributes.has(Key::CopyOf);
        let kind = match attributes.text(Key::Operation) {
            _ if is_copy => Some("span"),
            Some("embeddings") => Some("embedding"),
            _ if has_usage => Some("generation"),
            Some("execute_tool") => Some("tool"),
            Some("invoke_agent") => Some("agent"),
            _ => None,
        };
        kind.into_iter().for_each(|kind| span.set(Key::LangfuseType, kind));
        if has_usage {
            write_usage(&mut span);
        }
    }
}

/// Langfuse adds up its buckets, so they must not overlap, and it makes a bucket of every number
/// under `gen_ai.usage` but the cost.
fn write_usage(span: &mut SpanMut) {
    let view = span.view();
    let count = |key| view.get(key).and_then(Value::as_count).unwrap_or(0);
    let [input, output, read, written, reasoning] = [
        Key::InputTokens,
        Key::OutputTokens,
        Key::CacheReadTokens,
        Key::CacheWriteTokens,
        Key::ReasoningTokens,
    ]
    .map(count);
    let buckets = [
        ("input", input.saturating_sub(read + written)),
        ("input_cached_tokens", read),
        ("input_cache_creation", written),
        ("output", output.saturating_sub(reasoning)),
        ("output_reasoning_tokens", reasoning),
        ("total", input + output),
    ];
    let usage: serde_json::Value =
        buckets.into_iter().filter(|(name, count)| *count > 0 || !name.contains('_')).collect();
    let amount = |(name, key)| Some((name, view.get(key)?.as_number()?));
    let costs: serde_json::Value =
        [("input", Key::InputCost), ("output", Key::OutputCost), ("total", Key::Cost)]
            .into_iter()
            .filter_map(amount)
            .collect();

    let mut attributes = span.attributes();
    attributes.retain(|pair| {
        let is_usage =
            ["gen_ai.usage.", "llm.token_count."].iter().any(|prefix| pair.key().starts_with(prefix));
        !is_usage || pair.is(Key::InputTokens) || pair.is(Key::OutputTokens)
    });
    attributes.set(Key::LangfuseUsage, &*usage.to_string());
    if let Some(total) = costs["total"].as_f64() {
        attributes.set(Key::LaminarCost, total);
        attributes.set(Key::LangfuseCost, &*costs.to_string());
    }
}
