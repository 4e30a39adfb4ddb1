//! The component sections. Each type is one config struct and one match arm.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use spanway_exporters::otlp::{Connection, Protocol};
use spanway_exporters::{DeliveryConfig, debug, file, kafka, laminar, langfuse};
use spanway_model::Signal;
use spanway_processors::{AmendConfig, DedupeConfig, ErrorTypeConfig, LinkConfig, StripConfig, UsageConfig};
use spanway_receivers::otlp;
use spanway_settings::kafka::Cluster;
use spanway_settings::{Credential, Duration, Endpoint, NoEffect, Secret, no_effect};

use super::node::{Node, suggest};

pub struct Components {
    pub receivers: BTreeMap<String, ReceiverConfig>,
    pub processors: BTreeMap<String, Processor>,
    pub exporters: BTreeMap<String, ExporterConfig>,
    pub extensions: BTreeMap<String, Extension>,
}

pub enum ReceiverConfig {
    Otlp(Box<otlp::Config>),
    Kafka(Box<(spanway_receivers::kafka::Config, Cluster)>),
}

#[derive(Clone)]
pub enum Processor {
    Dedupe(DedupeConfig),
    Link(LinkConfig),
    Usage(Box<UsageConfig>),
    ErrorType(ErrorTypeConfig),
    Strip(Box<StripConfig>),
    Amend(AmendConfig),
    Batch(Batch),
    MemoryLimiter(MemoryLimiter),
}

#[derive(Clone)]
pub struct ExporterConfig {
    pub kind: ExporterKind,
    pub delivery: DeliveryConfig,
}

#[derive(Clone)]
pub enum ExporterKind {
    Otlp(Protocol, Connection),
    Laminar(laminar::Config, Connection),
    Langfuse(langfuse::Config, Connection),
    Kafka(kafka::Config, Cluster),
    File(file::Config),
    Debug(debug::Config),
}

pub enum Extension {
    BearerToken(Credential),
    FileStorage(FileStorage),
    HealthCheck(HealthCheck),
}

impl Components {
    pub fn read(
        receivers: Node,
        processors: Node,
        exporters: Node,
        extensions: Node,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            receivers: section(receivers, receiver)?,
            processors: section(processors, processor)?,
            exporters: section(exporters, exporter)?,
            extensions: section(extensions, extension)?,
        })
    }
}

/// The `type` of an id such as `type/name`.
pub fn type_of(id: &str) -> &str {
    id.split('/').next().unwrap_or(id)
}

/// Ids become file names and metric labels.
pub fn check_id(id: &str, path: &str) -> anyhow::Result<()> {
    let is_plain = |character: char| character.is_alphanumeric() || "_-./@:".contains(character);
    let is_valid = id.len() <= 200 && id.chars().all(is_plain) && !id.ends_with('/');
    ensure!(is_valid, "{path}: an id is `type` or `type/name`, in letters, digits, `_`, `-` and `.`");
    Ok(())
}

fn section<T>(
    mut node: Node,
    read: fn(&str, Node) -> anyhow::Result<T>,
) -> anyhow::Result<BTreeMap<String, T>> {
    let component = |(id, node): (String, Node)| {
        check_id(&id, &node.path)?;
        read(type_of(&id), node).map(|component| (id, component))
    };
    node.entries()?.into_iter().map(component).collect()
}

fn unknown<T>(kind: &str, node: &Node, known: &str) -> anyhow::Result<T> {
    bail!("{}: spanway has no such type{}", node.path, suggest(kind, known.split(' ')))
}

fn receiver(kind: &str, mut node: Node) -> anyhow::Result<ReceiverConfig> {
    match kind {
        "otlp" => node.parse().map(ReceiverConfig::Otlp),
        "kafka" => {
            let parts = (node.take()?, node.take()?);
            node.finish().map(|()| ReceiverConfig::Kafka(parts.into()))
        }
        _ => unknown(kind, &node, "otlp kafka"),
    }
}

fn processor(kind: &str, node: Node) -> anyhow::Result<Processor> {
    Ok(match kind {
        "dedupe" => Processor::Dedupe(node.parse()?),
        "link" => Processor::Link(node.parse()?),
        "usage" => Processor::Usage(node.parse()?),
        "error_type" => Processor::ErrorType(node.parse()?),
        "strip" => Processor::Strip(node.parse()?),
        "attributes" => Processor::Amend(AmendConfig::Attributes(node.parse()?)),
        "resource" => Processor::Amend(AmendConfig::Resource(node.parse()?)),
        "batch" => Processor::Batch(node.parse()?),
        "memory_limiter" => Processor::MemoryLimiter(node.parse()?),
        _ => {
            return unknown(
                kind,
                &node,
                "dedupe link usage error_type strip attributes resource batch memory_limiter",
            );
        }
    })
}

fn exporter(kind: &str, mut node: Node) -> anyhow::Result<ExporterConfig> {
    let kind = match kind {
        "otlp_http" | "otlphttp" => ExporterKind::Otlp(Protocol::Http, node.take()?),
        "otlp_grpc" | "otlp" => ExporterKind::Otlp(Protocol::Grpc, node.take()?),
        "laminar" => ExporterKind::Laminar(node.take()?, node.take()?),
        "langfuse" => ExporterKind::Langfuse(node.take()?, node.take()?),
        "kafka" => ExporterKind::Kafka(node.take()?, node.take()?),
        "file" => ExporterKind::File(node.take()?),
        "debug" => ExporterKind::Debug(node.take()?),
        _ => return unknown(kind, &node, "laminar langfuse otlp_http otlp_grpc kafka file debug"),
    };
    let delivery = node.take()?;
    node.finish().map(|()| ExporterConfig { kind, delivery })
}

fn extension(kind: &str, node: Node) -> anyhow::Result<Extension> {
    let path = node.path.clone();
    Ok(match kind {
        "bearertokenauth" | "bearer_token_auth" => {
            Extension::BearerToken(node.parse::<BearerToken>()?.credential().context(path)?)
        }
        "file_storage" => Extension::FileStorage(node.parse()?),
        "health_check" => Extension::HealthCheck(node.parse()?),
        _ => return unknown(kind, &node, "bearertokenauth file_storage health_check"),
    })
}

impl ReceiverConfig {
    pub fn otlp_mut(&mut self) -> Option<&mut otlp::Config> {
        if let Self::Otlp(config) = self { Some(config) } else { None }
    }

    pub fn keys_with_no_effect(&self) -> Vec<String> {
        match self {
            Self::Otlp(config) => config.keys_with_no_effect(),
            Self::Kafka(parts) => parts.1.keys_with_no_effect(parts.0.keys_with_no_effect()),
        }
    }
}

impl ExporterConfig {
    /// Whether it writes to a Kafka topic that `receiver` reads.
    pub fn feeds(&self, receiver: &ReceiverConfig, signal: Signal) -> bool {
        let (ExporterKind::Kafka(own, cluster), ReceiverConfig::Kafka(theirs)) = (&self.kind, receiver)
        else {
            return false;
        };
        cluster.brokers() == theirs.1.brokers() && theirs.0.topics(signal).contains(&own.topic(signal))
    }

    pub fn connection_mut(&mut self) -> Option<&mut Connection> {
        match &mut self.kind {
            ExporterKind::Otlp(_, connection)
            | ExporterKind::Laminar(_, connection)
            | ExporterKind::Langfuse(_, connection) => Some(connection),
            ExporterKind::Kafka(..) | ExporterKind::File(_) | ExporterKind::Debug(_) => None,
        }
    }

    pub fn keys_with_no_effect(&self) -> Vec<String> {
        let own = match &self.kind {
            ExporterKind::Otlp(_, connection)
            | ExporterKind::Laminar(_, connection)
            | ExporterKind::Langfuse(_, connection) => connection.keys_with_no_effect(),
            ExporterKind::Kafka(config, cluster) => cluster.keys_with_no_effect(config.keys_with_no_effect()),
            ExporterKind::File(config) => config.keys_with_no_effect(),
            ExporterKind::Debug(config) => config.keys_with_no_effect(),
        };
        [own, self.delivery.keys_with_no_effect()].concat()
    }
}

/// The Collector's `batch`, which sets how the pipeline's exporters batch.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Batch {
    pub timeout: Option<Duration>,
    pub send_batch_max_size: u64,
    metadata_cardinality_limit: NoEffect,
    metadata_keys: NoEffect,
    send_batch_size: NoEffect,
}

/// The Collector's `memory_limiter`, which limits the bytes in flight of the pipeline's receivers.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MemoryLimiter {
    pub limit_mib: u64,
    check_interval: NoEffect,
    limit_percentage: NoEffect,
    spike_limit_mib: NoEffect,
    spike_limit_percentage: NoEffect,
}

impl Processor {
    pub fn keys_with_no_effect(&self) -> Vec<&'static str> {
        match self {
            Self::Batch(batch) => {
                no_effect!(batch; metadata_cardinality_limit, metadata_keys, send_batch_size)
            }
            Self::MemoryLimiter(limiter) => {
                no_effect!(limiter; check_interval, limit_percentage, spike_limit_mib, spike_limit_percentage)
            }
            _ => Vec::new(),
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BearerToken {
    token: Option<Secret>,
    /// A receiver takes any of these, so that a token can be rotated.
    tokens: Vec<Secret>,
    /// A file with one token on each line, in place of the two above.
    filename: Option<PathBuf>,
    /// Defaults to Bearer.
    scheme: Option<String>,
    /// Defaults to Authorization.
    header: Option<String>,
}

impl BearerToken {
    fn credential(self) -> anyhow::Result<Credential> {
        let read = |path: &PathBuf| {
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let tokens: Vec<_> = match self.filename.as_ref().map(read).transpose()? {
            Some(text) => text.trim_start_matches('\u{feff}').lines().map(Secret::new).collect(),
            None => self.token.into_iter().chain(self.tokens).collect(),
        };
        let scheme = self.scheme.as_deref().unwrap_or("Bearer");
        let tokens = tokens.iter().map(Secret::expose).filter(|token| !token.is_empty());
        let values: Vec<_> = tokens.map(|token| Secret::new(format!("{scheme} {token}"))).collect();
        ensure!(!values.is_empty(), "it has no token; set token or filename");
        Ok(Credential { header: self.header.unwrap_or_else(|| "authorization".into()), values })
    }
}

/// The Collector's `file_storage`, which places the queue.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FileStorage {
    pub directory: Option<PathBuf>,
    compaction: NoEffect,
    create_directory: NoEffect,
    directory_permissions: NoEffect,
    fsync: NoEffect,
    recreate: NoEffect,
    timeout: NoEffect,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HealthCheck {
    /// Defaults to localhost:13133.
    pub endpoint: Option<Endpoint>,
    pub path: Option<String>,
    check_collector_pipeline: NoEffect,
    response_body: NoEffect,
}

impl Extension {
    pub fn keys_with_no_effect(&self) -> Vec<&'static str> {
        match self {
            Self::BearerToken(_) => Vec::new(),
            Self::FileStorage(storage) => {
                no_effect!(storage; compaction, create_directory, directory_permissions, fsync, recreate, timeout)
            }
            Self::HealthCheck(check) => no_effect!(check; check_collector_pipeline, response_body),
        }
    }
}
