//! The `kafka` exporter: OTLP messages, keyed so that a run and its caller share a partition.

#[cfg(feature = "kafka")]
mod keys;
#[cfg(feature = "kafka")]
mod message;
#[cfg(feature = "kafka")]
mod producer;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use spanway_model::Signal;
use spanway_settings::kafka::{self, Cluster, Encoding};
use spanway_settings::{ByteSize, Duration, NoEffect, no_effect};

use crate::Exporter;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    traces: Topic,
    logs: Topic,
    metrics: Topic,
    producer: ProducerConfig,
    /// Key by trace id alone, as the Collector does. Runs then miss their callers.
    partition_traces_by_id: bool,
    partition_logs_by_resource_attributes: NoEffect,
    partition_logs_by_trace_id: NoEffect,
    partition_metrics_by_resource_attributes: NoEffect,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Topic {
    /// Defaults to otlp_spans, otlp_logs or otlp_metrics.
    topic: Option<String>,
    encoding: Encoding,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct ProducerConfig {
    /// The largest message to build, before compression.
    max_message_bytes: ByteSize,
    compression: Compression,
    linger: Duration,
    allow_auto_topic_creation: bool,
    /// Always all replicas.
    required_acks: NoEffect,
    compression_params: NoEffect,
    flush_max_messages: NoEffect,
}

impl Default for ProducerConfig {
    fn default() -> Self {
        Self {
            max_message_bytes: ByteSize(1_000_000),
            compression: Compression::Lz4,
            linger: Duration::millis(2),
            allow_auto_topic_creation: true,
            required_acks: NoEffect::default(),
            compression_params: NoEffect::default(),
            flush_max_messages: NoEffect::default(),
        }
    }
}

/// Spelled as librdkafka spells them, but for the case.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Compression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Config {
    pub fn topic(&self, signal: Signal) -> String {
        let own = match signal {
            Signal::Traces => &self.traces,
            Signal::Logs => &self.logs,
            Signal::Metrics => &self.metrics,
        };
        own.topic.clone().unwrap_or_else(|| kafka::default_topic(signal.name()))
    }

    pub fn keys_with_no_effect(&self) -> Vec<&'static str> {
        no_effect!(self;
            partition_logs_by_resource_attributes,
            partition_logs_by_trace_id,
            partition_metrics_by_resource_attributes,
            producer.required_acks,
            producer.compression_params,
            producer.flush_max_messages,
        )
    }
}

#[cfg(feature = "kafka")]
pub fn build(
    id: &str,
    config: &Config,
    cluster: &Cluster,
    signals: &[Signal],
) -> anyhow::Result<Arc<dyn Exporter>> {
    Ok(Arc::new(producer::Kafka::new(id, config, cluster, signals)?))
}

#[cfg(not(feature = "kafka"))]
pub fn build(_: &str, _: &Config, _: &Cluster, _: &[Signal]) -> anyhow::Result<Arc<dyn Exporter>> {
    anyhow::bail!(kafka::NOT_BUILT)
}
