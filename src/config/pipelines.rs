//! One entry of `service.pipelines`.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use spanway_model::Signal;
use spanway_processors::{ChainConfig, StripConfig};
use spanway_settings::{ByteSize, Duration, present};

use super::components::{Components, Processor, ReceiverConfig, check_id, type_of};
use super::node::{Node, suggest};
use super::registry::{self, Registry};

/// A request's tables take about this many times its bytes, at worst.
const MEMORY_PER_BYTE: u64 = 4;
const DEFAULT_PROCESSORS: [&str; 5] = ["dedupe", "link", "usage", "error_type", "strip"];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Listing {
    receivers: Vec<String>,
    /// Without this key, the pipeline gets dedupe, link, usage, error_type and strip.
    #[serde(deserialize_with = "present")]
    processors: Option<Vec<String>>,
    exporters: Vec<String>,
    /// Lets the pipeline run without `strip`, so that prompts reach its exporters and the disk.
    allow_content: bool,
}

pub struct PipelineConfig {
    pub name: String,
    pub signal: Signal,
    pub receivers: Vec<String>,
    /// Then the broker is its durable queue, and its own is in memory.
    pub reads_kafka: bool,
    pub processor_ids: Vec<String>,
    pub chain: ChainConfig,
    pub exporters: Vec<String>,
    /// What a `batch` processor says: the time to wait for more, and the most items.
    pub batching: Option<(Duration, u64)>,
}

impl PipelineConfig {
    pub(super) fn read(
        name: String,
        node: Node,
        components: &mut Components,
        registry: &Registry,
    ) -> anyhow::Result<Self> {
        let path = node.path.clone();
        check_id(&name, &path)?;
        let signal = Signal::ALL.into_iter().find(|signal| signal.name() == type_of(&name));
        let signal = signal.with_context(|| {
            format!("{path}: unknown signal{}", suggest(&name, Signal::ALL.map(Signal::name)))
        })?;
        let Listing { receivers, processors, exporters, allow_content } = node.parse()?;
        ensure!(!receivers.is_empty(), "{path}.receivers: list at least one, such as [otlp]");
        ensure!(!exporters.is_empty(), "{path}.exporters: list at least one, such as [debug]");
        let is_kafka = |receiver: &&ReceiverConfig| matches!(receiver, ReceiverConfig::Kafka(_));
        let sources = defined(&path, "receivers", &receivers, &components.receivers)?;
        let reads_kafka = sources.iter().any(is_kafka);
        ensure!(
            !reads_kafka || sources.iter().all(is_kafka),
            "{path}.receivers: kafka keeps a pipeline's queue in the broker, so give the others a pipeline of their own"
        );
        let mut chain = ChainConfig::default();
        for (id, exporter) in
            exporters.iter().zip(defined(&path, "exporters", &exporters, &components.exporters)?)
        {
            ensure!(
                !sources.iter().any(|source| exporter.feeds(source, signal)),
                "exporters.{id}.{signal}.topic: this pipeline reads that topic too, so its spans would loop"
            );
            chain
                .needs_whole_traces
                .extend(exporter.needs_whole_traces().then(|| format!("the exporter {id}")));
        }
        let processor_ids = processors.clone().unwrap_or_else(|| DEFAULT_PROCESSORS.map(Into::into).into());
        let processors = match processors {
            Some(ids) => {
                defined(&path, "processors", &ids, &components.processors)?.into_iter().cloned().collect()
            }
            None => default_processors(components, registry)?,
        };
        let mut pipeline = Self {
            name,
            signal,
            receivers,
            reads_kafka,
            processor_ids: processor_ids.clone(),
            chain,
            exporters,
            batching: None,
        };
        for (position, (id, processor)) in processor_ids.iter().zip(processors).enumerate() {
            let may_repeat = match &processor {
                Processor::InChain(config) => config.may_repeat(),
                Processor::Batch(_) => false,
                Processor::MemoryLimiter(_) => true,
            };
            ensure!(
                may_repeat || processor_ids[..position].iter().all(|other| type_of(other) != type_of(id)),
                "{path}.processors: two are of the same type; keep one"
            );
            pipeline.add(id, processor, components).with_context(|| format!("{path}.processors"))?;
        }
        ensure!(
            pipeline.chain.find::<StripConfig>().is_some() || allow_content || signal == Signal::Metrics,
            "{path}.processors: without strip, prompts would reach the exporters; add strip to the list, or set \
             allow_content: true on this pipeline"
        );
        Ok(pipeline)
    }

    fn add(&mut self, id: &str, processor: Processor, components: &mut Components) -> anyhow::Result<()> {
        match processor {
            Processor::InChain(config) => {
                self.chain.processors.extend(config.takes(self.signal)?.then(|| (id.to_owned(), config)));
            }
            Processor::Batch(batch) => {
                self.batching =
                    Some((batch.timeout.unwrap_or(Duration::millis(200)), batch.send_batch_max_size));
            }
            Processor::MemoryLimiter(limiter) => {
                let own = components.receivers.iter_mut().filter(|(id, _)| self.receivers.contains(id));
                for receiver in
                    own.filter_map(|(_, receiver)| receiver.otlp_mut()).filter(|_| limiter.limit_mib > 0)
                {
                    let limit = &mut receiver.limits.max_bytes_in_flight.0;
                    *limit = (ByteSize::mib(limiter.limit_mib).0 / MEMORY_PER_BYTE).min(*limit);
                }
            }
        }
        Ok(())
    }
}

/// The five, each with the settings that the file gives under its bare name, if any.
fn default_processors(components: &Components, registry: &Registry) -> anyhow::Result<Vec<Processor>> {
    let default = |id| registry::read(&registry.processors, id, Node::root(serde_yaml::Value::Null));
    let configured = |id| components.processors.get(id).cloned().map_or_else(|| default(id), Ok);
    DEFAULT_PROCESSORS.into_iter().map(configured).collect()
}

/// The components that a list names, from the top-level section of the same key.
pub fn defined<'a, T>(
    path: &str,
    key: &str,
    ids: &[String],
    section: &'a BTreeMap<String, T>,
) -> anyhow::Result<Vec<&'a T>> {
    let find = |(position, id): (usize, &String)| {
        ensure!(!ids[..position].contains(id), "{path}.{key}: {id} is listed twice");
        section.get(id).with_context(|| {
            let defined = suggest(id, section.keys().map(String::as_str));
            format!("{path}.{key}: {id} is not defined; add `{id}:` under the top-level {key}{defined}")
        })
    };
    ids.iter().enumerate().map(find).collect()
}
