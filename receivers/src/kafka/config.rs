//! The `kafka` receiver's settings.

use anyhow::ensure;
use schemars::JsonSchema;
use serde::Deserialize;
use spanway_model::Signal;
use spanway_settings::kafka::{self, Encoding};
use spanway_settings::{ByteSize, Duration, NoEffect, Text, no_effect};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    traces: Topics,
    logs: Topics,
    metrics: Topics,
    pub group_id: Text,
    /// Lets a worker restart within the session's timeout and keep its partitions.
    group_instance_id: Option<Text>,
    /// Where a new group begins.
    initial_offset: InitialOffset,
    /// How long the group waits for a worker that has gone silent.
    session_timeout: Duration,
    heartbeat_interval: Duration,
    pub autocommit: Commits,
    min_fetch_size: ByteSize,
    max_fetch_wait: Duration,
    max_partition_fetch_size: ByteSize,
    error_backoff: NoEffect,
    group_rebalance_strategies: NoEffect,
    group_rebalance_strategy: NoEffect,
    max_fetch_size: NoEffect,
    message_marking: NoEffect,
}

impl Default for Config {
    fn default() -> Self {
        let unset = NoEffect::default();
        Self {
            traces: Topics::default(),
            logs: Topics::default(),
            metrics: Topics::default(),
            group_id: Text("otel-collector".into()),
            group_instance_id: None,
            initial_offset: InitialOffset::Earliest,
            session_timeout: Duration::seconds(10),
            heartbeat_interval: Duration::seconds(3),
            autocommit: Commits::default(),
            min_fetch_size: ByteSize(1),
            max_fetch_wait: Duration::millis(250),
            max_partition_fetch_size: ByteSize::mib(1),
            error_backoff: unset,
            group_rebalance_strategies: unset,
            group_rebalance_strategy: unset,
            max_fetch_size: unset,
            message_marking: unset,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Topics {
    /// Defaults to otlp_spans, otlp_logs or otlp_metrics.
    topics: Vec<String>,
    topic: Option<String>,
    encoding: Encoding,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum InitialOffset {
    Earliest,
    Latest,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Commits {
    /// How often the offsets of delivered spans are committed.
    pub interval: Duration,
    enable: NoEffect,
}

impl Default for Commits {
    fn default() -> Self {
        Self { interval: Duration::millis(200), enable: NoEffect::default() }
    }
}

impl Config {
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.group_id.trim().is_empty(), "group_id is empty");
        ensure!(
            self.heartbeat_interval.0 < self.session_timeout.0,
            "heartbeat_interval must be below session_timeout"
        );
        Ok(())
    }

    pub fn topics(&self, signal: Signal) -> Vec<String> {
        let own = match signal {
            Signal::Traces => &self.traces,
            Signal::Logs => &self.logs,
            Signal::Metrics => &self.metrics,
        };
        let named: std::collections::BTreeSet<_> = own.topics.iter().chain(&own.topic).cloned().collect();
        if named.is_empty() { vec![kafka::default_topic(signal.name())] } else { named.into_iter().collect() }
    }

    pub fn starts_at_end(&self) -> bool {
        self.initial_offset == InitialOffset::Latest
    }

    /// librdkafka's properties for the member of the group that reads `topic`.
    pub fn properties(&self, topic: &str) -> Vec<(&'static str, String)> {
        let millis = |time: Duration| time.0.as_millis().to_string();
        let reset = if self.starts_at_end() { "latest" } else { "earliest" };
        let instance =
            self.group_instance_id.iter().map(|id| ("group.instance.id", format!("{}-{topic}", &**id)));
        let properties = [
            ("group.id", self.group_id.0.clone()),
            ("auto.offset.reset", reset.into()),
            ("session.timeout.ms", millis(self.session_timeout)),
            ("max.poll.interval.ms", millis(Duration(self.session_timeout.0.max(Duration::seconds(300).0)))),
            ("heartbeat.interval.ms", millis(self.heartbeat_interval)),
            ("fetch.min.bytes", self.min_fetch_size.0.to_string()),
            ("fetch.wait.max.ms", millis(self.max_fetch_wait)),
            ("max.partition.fetch.bytes", self.max_partition_fetch_size.0.to_string()),
            // Only partitions that must move do, since their state moves with them.
            ("partition.assignment.strategy", "cooperative-sticky".into()),
            ("enable.auto.commit", "false".into()),
            ("enable.auto.offset.store", "false".into()),
            ("enable.partition.eof", "true".into()),
            ("queued.max.messages.kbytes", "16384".into()),
            ("fetch.max.bytes", "8388608".into()),
            ("fetch.queue.backoff.ms", "10".into()),
            // The topic may not exist until the first span.
            ("topic.metadata.refresh.interval.ms", "5000".into()),
        ];
        properties.into_iter().chain(instance).collect()
    }

    pub fn keys_with_no_effect(&self) -> Vec<&'static str> {
        no_effect!(self;
            autocommit.enable,
            error_backoff,
            group_rebalance_strategies,
            group_rebalance_strategy,
            max_fetch_size,
            message_marking,
        )
    }
}
