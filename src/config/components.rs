//! The component sections. The types in them are listed in the [registry](super::registry).

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use spanway_exporters::otlp::{Connection, Protocol};
use spanway_exporters::{DeliveryConfig, debug, file, kafka, laminar, langfuse};
use spanway_model::Signal;
use spanway_processors::ProcessorConfig;
use spanway_receivers::otlp;
use spanway_settings::kafka::Cluster;
use spanway_settings::{Credential, Duration, Endpoint, NoEffect, Secret, no_effect};

use super::node::Node;
use super::registry::{self, ComponentType, Registry};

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
    InChain(Arc<dyn ProcessorConfig>),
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
        [receivers, processors, exporters, extensions]: [Node; 4],
        registry: &Registry,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            receivers: section(receivers, &registry.receivers)?,
            processors: section(processors, &registry.processors)?,
            exporters: section(exporters, &registry.exporters)?,
            extensions: section(extensions, &registry.extensions)?,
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

fn section<T>(mut node: Node, types: &[ComponentType<T>]) -> anyhow::Result<BTreeMap<String, T>> {
    let component = |(id, node): (String, Node)| {
        check_id(&id, &node.path)?;
        registry::read(types, type_of(&id), node).map(|component| (id, component))
    };
    node.entries()?.into_iter().map(component).collect()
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

    /// Whether its backend reads sessions and users from each span, and not from its trace.
    pub fn needs_whole_traces(&self) -> bool {
        matches!(self.kind, ExporterKind::Langfuse(..))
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
            Self::InChain(_) => Vec::new(),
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
    pub(super) fn credential(self) -> anyhow::Result<Credential> {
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
