//! Every type of component: its names in the YAML, and the structs that hold its settings.
//! Reading, the schema and the suggestions for a misspelt type all come from here.

use std::sync::Arc;

use anyhow::{Context, bail};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use spanway_exporters::otlp::{Connection, Protocol};
use spanway_exporters::{DeliveryConfig, debug, file, kafka, laminar, langfuse};
use spanway_processors::{
    AttributesConfig, DedupeConfig, ErrorTypeConfig, LinkConfig, ProcessorConfig, ResourceConfig,
    StripConfig, UsageConfig,
};
use spanway_settings::kafka::Cluster;

use super::components::{BearerToken, ExporterConfig, ExporterKind, Extension, Processor, ReceiverConfig};
use super::node::{Node, suggest};
use super::schema::{merged, of};

/// The types of component that a YAML file can name. The default has spanway's own.
pub struct Registry {
    pub(super) receivers: Vec<ComponentType<ReceiverConfig>>,
    pub(super) processors: Vec<ComponentType<Processor>>,
    pub(super) exporters: Vec<ComponentType<ExporterConfig>>,
    pub(super) extensions: Vec<ComponentType<Extension>>,
}

pub(super) struct ComponentType<T> {
    /// The usual name, then any others, with `|` between them.
    pub names: &'static str,
    pub schema: fn() -> Value,
    read: Box<dyn Fn(Node) -> anyhow::Result<T> + Send + Sync>,
}

impl Default for Registry {
    fn default() -> Self {
        let bearer_token = ComponentType {
            names: "bearertokenauth|bearer_token_auth",
            schema: of::<BearerToken>,
            read: Box::new(|node| {
                let path = node.path.clone();
                node.parse::<BearerToken>()?.credential().context(path).map(Extension::BearerToken)
            }),
        };
        Self {
            receivers: vec![
                component("otlp", ReceiverConfig::Otlp),
                in_parts("kafka", |own, cluster: Cluster, _: NoMore| {
                    ReceiverConfig::Kafka((own, cluster).into())
                }),
            ],
            processors: vec![
                processor::<DedupeConfig>("dedupe"),
                processor::<LinkConfig>("link"),
                processor::<UsageConfig>("usage"),
                processor::<ErrorTypeConfig>("error_type"),
                processor::<StripConfig>("strip"),
                processor::<AttributesConfig>("attributes"),
                processor::<ResourceConfig>("resource"),
                component("batch", Processor::Batch),
                component("memory_limiter", Processor::MemoryLimiter),
            ],
            exporters: vec![
                exporter::<laminar::Config, Connection>("laminar", ExporterKind::Laminar),
                exporter::<langfuse::Config, Connection>("langfuse", ExporterKind::Langfuse),
                exporter("otlp_http|otlphttp", |to, _: NoMore| ExporterKind::Otlp(Protocol::Http, to)),
                exporter("otlp_grpc|otlp", |to, _: NoMore| ExporterKind::Otlp(Protocol::Grpc, to)),
                exporter::<kafka::Config, Cluster>("kafka", ExporterKind::Kafka),
                exporter::<file::Config, NoMore>("file", |own, _| ExporterKind::File(own)),
                exporter::<debug::Config, NoMore>("debug", |own, _| ExporterKind::Debug(own)),
            ],
            extensions: vec![
                bearer_token,
                component("file_storage", Extension::FileStorage),
                component("health_check", Extension::HealthCheck),
            ],
        }
    }
}

impl Registry {
    /// Adds a type of processor whose settings are a `C`, in place of any other of that name.
    pub fn with_processor<C: ProcessorConfig + DeserializeOwned + JsonSchema>(
        mut self,
        name: &'static str,
    ) -> Self {
        self.processors.retain(|own| own.names != name);
        self.processors.push(processor::<C>(name));
        self
    }
}

/// Reads the settings of a component whose type is named `name`.
pub(super) fn read<T>(types: &[ComponentType<T>], name: &str, node: Node) -> anyhow::Result<T> {
    let Some(found) = types.iter().find(|own| own.names.split('|').any(|own| own == name)) else {
        let usual_names = types.iter().filter_map(|own| own.names.split('|').next());
        bail!("{}: spanway has no such type{}", node.path, suggest(name, usual_names));
    };
    (found.read)(node)
}

trait Settings: DeserializeOwned + JsonSchema + 'static {}
impl<T: DeserializeOwned + JsonSchema + 'static> Settings for T {}

#[derive(serde::Deserialize, JsonSchema)]
struct NoMore {}

fn component<C: Settings, T: 'static>(names: &'static str, new: fn(C) -> T) -> ComponentType<T> {
    ComponentType { names, schema: of::<C>, read: Box::new(move |node| node.parse().map(new)) }
}

/// For a block whose keys belong to several structs.
fn in_parts<A: Settings, B: Settings, C: Settings, T>(
    names: &'static str,
    new: impl Fn(A, B, C) -> T + Send + Sync + 'static,
) -> ComponentType<T> {
    let read = move |mut node: Node| {
        let component = new(node.take()?, node.take()?, node.take()?);
        node.finish().map(|()| component)
    };
    ComponentType { names, schema: || merged(&[of::<A>(), of::<B>(), of::<C>()]), read: Box::new(read) }
}

fn processor<C: Settings + ProcessorConfig>(name: &'static str) -> ComponentType<Processor> {
    component(name, |config: C| Processor::InChain(Arc::new(config)))
}

fn exporter<A: Settings, B: Settings>(
    names: &'static str,
    new: fn(A, B) -> ExporterKind,
) -> ComponentType<ExporterConfig> {
    in_parts(names, move |a, b, delivery: DeliveryConfig| ExporterConfig { kind: new(a, b), delivery })
}
