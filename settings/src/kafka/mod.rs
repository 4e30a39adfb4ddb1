//! How to reach a Kafka cluster, for the receiver and the exporter alike.

#[cfg(feature = "kafka")]
mod client;

use anyhow::{Context, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

#[cfg(feature = "kafka")]
pub use self::client::Reporter;
use crate::{ClientTls, NoEffect, Secret, Text, no_effect, present};

pub const NOT_BUILT: &str =
    "this spanway was built without Kafka; use a release package, or build it with `--features kafka`";

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    /// Each as host:port.
    brokers: Brokers,
    client_id: Text,
    /// Connections are plain unless this is present.
    #[serde(deserialize_with = "present")]
    tls: Option<ClientTls>,
    auth: Authentication,
    rack_id: Option<Text>,
    conn_idle_timeout: NoEffect,
    dial_timeout: NoEffect,
    metadata: NoEffect,
    protocol_version: NoEffect,
    resolve_canonical_bootstrap_servers_only: NoEffect,
    use_leader_epoch: NoEffect,
}

impl Default for Cluster {
    fn default() -> Self {
        let unset = NoEffect::default();
        Self {
            brokers: Brokers::Joined("localhost:9092".into()),
            client_id: Text("otel-collector".into()),
            tls: None,
            auth: Authentication::default(),
            rack_id: None,
            conn_idle_timeout: unset,
            dial_timeout: unset,
            metadata: unset,
            protocol_version: unset,
            resolve_canonical_bootstrap_servers_only: unset,
            use_leader_epoch: unset,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of host:port, or one text with commas")]
enum Brokers {
    List(Vec<String>),
    Joined(String),
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Authentication {
    sasl: Option<Sasl>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Sasl {
    username: Secret,
    password: Secret,
    mechanism: Mechanism,
    #[serde(default)]
    version: NoEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
enum Mechanism {
    #[serde(rename = "PLAIN")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256")]
    Scram256,
    #[serde(rename = "SCRAM-SHA-512")]
    Scram512,
}

/// Each message is one OTLP export request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    #[default]
    OtlpProto,
}

/// The Collector's topics for traces, logs and metrics.
pub fn default_topic(signal: &str) -> String {
    format!("otlp_{}", if signal == "traces" { "spans" } else { signal })
}

/// Checks a name by Kafka's rule, which also keeps it from being read as a pattern.
pub fn check_topic(key: &str, topic: &str) -> anyhow::Result<()> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    ensure!(
        (1..250).contains(&topic.len()) && topic.bytes().all(is_legal),
        "{key}: {topic:?} is not a topic's name, which has up to 249 letters, digits, `.`, `_` and `-`"
    );
    Ok(())
}

impl Cluster {
    pub fn brokers(&self) -> String {
        match &self.brokers {
            Brokers::List(brokers) => brokers.join(","),
            Brokers::Joined(brokers) => brokers.clone(),
        }
    }

    /// librdkafka's properties. They hold secrets.
    pub fn properties(&self) -> anyhow::Result<Vec<(&'static str, String)>> {
        let brokers = self.brokers();
        for broker in brokers.split(',') {
            crate::Endpoint::try_from(Text(broker.into())).ok().context("brokers: expected host:port")?;
        }
        let tls = self.tls.as_ref().filter(|tls| !tls.insecure);
        let protocol = match (&self.auth.sasl, tls) {
            (None, None) => "plaintext",
            (None, Some(_)) => "ssl",
            (Some(_), None) => "sasl_plaintext",
            (Some(_), Some(_)) => "sasl_ssl",
        };
        let mut properties = vec![
            ("bootstrap.servers", brokers),
            ("client.id", self.client_id.0.clone()),
            ("security.protocol", protocol.into()),
            ("reconnect.backoff.max.ms", "2000".into()),
            ("enable.metrics.push", "false".into()),
        ];
        properties.extend(self.rack_id.iter().map(|rack| ("client.rack", rack.0.clone())));
        properties.extend(tls.map(ClientTls::for_kafka).transpose()?.into_iter().flatten());
        if let Some(Sasl { username, password, mechanism, .. }) = &self.auth.sasl {
            let mechanism = match mechanism {
                Mechanism::Plain => "PLAIN",
                Mechanism::Scram256 => "SCRAM-SHA-256",
                Mechanism::Scram512 => "SCRAM-SHA-512",
            };
            let sasl = [
                ("sasl.mechanism", mechanism),
                ("sasl.username", username.expose()),
                ("sasl.password", password.expose()),
            ];
            properties.extend(sasl.map(|(key, value)| (key, value.to_owned())));
        }
        Ok(properties)
    }

    /// Its own, after the `keys` of the receiver or exporter whose block it shares.
    pub fn keys_with_no_effect(&self, mut keys: Vec<&'static str>) -> Vec<String> {
        keys.extend(
            no_effect!(self; conn_idle_timeout, dial_timeout, metadata, protocol_version, use_leader_epoch),
        );
        keys.extend(no_effect!(self; resolve_canonical_bootstrap_servers_only));
        keys.extend(self.tls.iter().flat_map(ClientTls::keys_with_no_effect_on_kafka));
        keys.extend(
            self.auth.sasl.iter().flat_map(|sasl| NoEffect::among([("auth.sasl.version", sasl.version)])),
        );
        keys.into_iter().map(str::to_owned).collect()
    }
}
