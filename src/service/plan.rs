//! A configuration with every component built and checked, and nothing opened yet.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use spanway_engine::FanOut;
use spanway_exporters::debug::Debug;
use spanway_exporters::file::FileExporter;
use spanway_exporters::otlp::Otlp;
use spanway_exporters::{DeliveryConfig, Exporter, OnFull, laminar, langfuse};
use spanway_model::{ContentPolicy, Signal};
use spanway_processors::{Chain, ChainConfig};
use spanway_queue::Retention;
use spanway_receivers::kafka;
use spanway_receivers::otlp::{self, ListenerConfig};
use spanway_settings::Endpoint;
use tokio::runtime::Handle;

use super::catalog;
use crate::config::{Config, ExporterConfig, ExporterKind, ReceiverConfig};

pub struct Plan {
    pub config: Config,
    pub receivers: Vec<PlannedReceiver>,
    pub pipelines: Vec<PlannedPipeline>,
    /// The exporters that are off for lack of a key.
    pub keyless: Vec<String>,
}

pub struct PlannedReceiver {
    pub id: String,
    pub fan_out: FanOut,
    receiver: Receiver,
}

enum Receiver {
    Otlp(otlp::Receiver),
    Kafka(kafka::Receiver),
}

pub struct PlannedPipeline {
    pub name: String,
    pub signal: Signal,
    pub receivers: Vec<String>,
    pub reads_kafka: bool,
    pub config: ChainConfig,
    pub chain: Arc<Chain>,
    /// Those that are on.
    pub exporters: Vec<PlannedExporter>,
}

#[derive(Clone)]
pub struct PlannedExporter {
    pub id: String,
    pub exporter: Arc<dyn Exporter>,
    pub delivery: DeliveryConfig,
    pub retention: Retention,
    pub policy: Arc<dyn ContentPolicy>,
}

impl PlannedReceiver {
    /// Each port, with the key that sets its endpoint.
    pub fn listeners(&self) -> impl Iterator<Item = (String, &ListenerConfig)> {
        let ports = if let Receiver::Otlp(receiver) = &self.receiver { &receiver.ports[..] } else { &[] };
        ports.iter().map(|listener| {
            (format!("receivers.{}.protocols.{}.endpoint", self.id, listener.protocol), listener)
        })
    }

    pub fn kafka(&self) -> Option<&kafka::Receiver> {
        if let Receiver::Kafka(receiver) = &self.receiver { Some(receiver) } else { None }
    }
}

impl Plan {
    pub fn new(mut config: Config, workers: &Handle) -> anyhow::Result<Self> {
        let mut receivers = Vec::new();
        for (id, own) in &config.receivers {
            let fan_out = FanOut::default();
            let pipelines = config.pipelines.iter().filter(|pipeline| pipeline.receivers.contains(id));
            let signals: Vec<_> = pipelines.map(|pipeline| pipeline.signal).collect();
            let receiver = match own {
                ReceiverConfig::Otlp(own) => {
                    otlp::Receiver::new(id, own, fan_out.consumer(), workers).map(Receiver::Otlp)
                }
                ReceiverConfig::Kafka(own) => {
                    kafka::Receiver::new(id, &own.0, &own.1, &signals, &fan_out.shards()).map(Receiver::Kafka)
                }
            };
            let receiver = receiver.with_context(|| format!("receivers.{id}"))?;
            receivers.push(PlannedReceiver { id: id.clone(), fan_out, receiver });
        }
        let (mut exporters, mut keyless) = (Vec::new(), Vec::new());
        for (id, own) in &config.exporters {
            let pipelines = config.pipelines.iter().filter(|pipeline| pipeline.exporters.contains(id));
            let signals: Vec<_> = pipelines.map(|pipeline| pipeline.signal).collect();
            match build_exporter(id, own, &signals).with_context(|| format!("exporters.{id}"))? {
                Some(exporter) => exporters.push((id, exporter, own)),
                None => keyless.push(id.clone()),
            }
        }
        config.notes.extend(keyless.iter().map(|id| {
            format!("exporters.{id} is off: it found no key in api_key, LMNR_PROJECT_API_KEY or lmnr-cli's pi-extension.json")
        }));
        let mut pipelines = Vec::new();
        for pipeline in &config.pipelines {
            let chain = Arc::new(catalog::build_chain(&pipeline.chain)?);
            let plan_exporter = |(id, exporter, own): &(&String, Arc<dyn Exporter>, &ExporterConfig)| {
                let mut delivery = own.delivery.clone();
                pipeline
                    .batching
                    .into_iter()
                    .for_each(|(wait, items)| delivery.batch_by_default(wait, items));
                if let Some(batch) = delivery.sending_queue.batch.as_mut().filter(|_| pipeline.reads_kafka) {
                    // A partition is not handed over until its spans have gone.
                    batch.flush_timeout.0 = batch.flush_timeout.0.min(Duration::from_secs(1));
                }
                let retention = match (&own.kind, delivery.on_full) {
                    (ExporterKind::Debug(_), _) => Retention::Transient,
                    (_, OnFull::Refuse) => Retention::Refuse,
                    (_, OnFull::DropOldest) => Retention::DropOldest,
                };
                PlannedExporter {
                    id: (*id).clone(),
                    exporter: exporter.clone(),
                    delivery,
                    retention,
                    policy: chain.clone(),
                }
            };
            let own =
                pipeline.exporters.iter().filter_map(|id| exporters.iter().find(|(known, ..)| *known == id));
            ensure!(
                !pipeline.reads_kafka || own.clone().next().is_some(),
                "service.pipelines.{}: all its exporters are off, so it would read Kafka and throw the spans away",
                pipeline.name
            );
            pipelines.push(PlannedPipeline {
                name: pipeline.name.clone(),
                signal: pipeline.signal,
                receivers: pipeline.receivers.clone(),
                reads_kafka: pipeline.reads_kafka,
                config: pipeline.chain.clone(),
                exporters: own.map(plan_exporter).collect(),
                chain,
            });
        }
        let plan = Self { config, receivers, pipelines, keyless };
        plan.check_matches()?;
        plan.check_for_loops().map(|()| plan)
    }

    /// A `match` that nothing can meet would discard everything.
    fn check_matches(&self) -> anyhow::Result<()> {
        for pipeline in &self.pipelines {
            for PlannedExporter { id, delivery, .. } in &pipeline.exporters {
                let unmatchable = |key| Some((key, pipeline.chain.why_unmatchable(key)?));
                if let Some((key, why)) = delivery.only.keys().find_map(unmatchable) {
                    bail!("exporters.{id}.match: nothing can match {key}: {why}");
                }
            }
        }
        Ok(())
    }

    /// An exporter may feed another pipeline's receiver, but nothing may lead back to its own.
    fn check_for_loops(&self) -> anyhow::Result<()> {
        let target = |exporter: &PlannedExporter| {
            let server = exporter.exporter.server()?;
            self.receivers.iter().find(|receiver| {
                receiver.listeners().any(|(_, listener)| listener.endpoint.is_reached_by(&server))
            })
        };
        for (pipeline, exporter) in
            self.pipelines.iter().flat_map(|own| own.exporters.iter().map(move |to| (own, to)))
        {
            let mut reached: Vec<_> = target(exporter).into_iter().collect();
            for _ in &self.pipelines {
                let fed = self
                    .pipelines
                    .iter()
                    .filter(|own| reached.iter().any(|receiver| own.receivers.contains(&receiver.id)));
                let further: Vec<_> = fed.flat_map(|own| &own.exporters).filter_map(target).collect();
                reached.extend(further);
                reached.sort_by_key(|receiver| &receiver.id);
                reached.dedup_by_key(|receiver| &receiver.id);
            }
            if let Some(receiver) = reached.iter().find(|receiver| pipeline.receivers.contains(&receiver.id))
            {
                let hint =
                    if exporter.id.starts_with("laminar") { " (it defaults to LMNR_BASE_URL)" } else { "" };
                bail!(
                    "exporters.{}.endpoint: {} leads back to spanway's own receiver {}, so spans would loop; set it \
                     to the backend's address{hint}, or move the receiver to another port",
                    exporter.id,
                    exporter.exporter.destination(),
                    receiver.id
                );
            }
        }
        Ok(())
    }

    /// Where to send spans, and what each exporter can receive. `bound` gives each port's real endpoint.
    pub fn describe(&self, mut bound: impl FnMut(&Endpoint) -> Endpoint) -> Vec<String> {
        let mut lines = Vec::new();
        lines.push(match &self.config.storage.directory {
            _ if self.pipelines.iter().all(|pipeline| pipeline.reads_kafka) => "queue: in Kafka".to_owned(),
            Some(folder) => format!("queue: up to {} in {}", self.config.storage.max_size, folder.display()),
            None => "queue: in memory, so what is not delivered at a stop is lost".to_owned(),
        });
        for pipeline in &self.pipelines {
            let content = pipeline.config.describe(pipeline.signal);
            for PlannedExporter { id, exporter, delivery, .. } in &pipeline.exporters {
                let only = if delivery.only.is_empty() {
                    String::new()
                } else {
                    format!(", only where {}", delivery.only)
                };
                lines.push(format!(
                    "{} -> {id} ({}{only}): {content}",
                    pipeline.name,
                    exporter.destination()
                ));
            }
            lines.extend(pipeline.chain.describe_hold().map(|hold| format!("{}: {hold}", pipeline.name)));
            if pipeline.exporters.is_empty() {
                lines.push(format!("{} -> nowhere: all its exporters are off", pipeline.name));
            }
        }
        for (receiver, (_, listener)) in
            self.receivers.iter().flat_map(|own| own.listeners().map(move |listener| (own, listener)))
        {
            let (endpoint, path) = (
                bound(&listener.endpoint),
                if listener.protocol == "http" { Signal::Traces.http_path() } else { "" },
            );
            let (id, protocol, url) = (&receiver.id, listener.protocol, base_url(listener, &endpoint));
            lines.push(format!(
                "{id} receives {protocol} on {endpoint}: OTEL_EXPORTER_OTLP_TRACES_ENDPOINT={url}{path}"
            ));
        }
        let reads = |own: &PlannedReceiver| Some(format!("{} reads {}", own.id, own.kafka()?.description));
        lines.extend(self.receivers.iter().filter_map(reads));
        lines
    }
}

/// A port as senders on this machine address it.
pub fn base_url(listener: &ListenerConfig, endpoint: &Endpoint) -> String {
    let host = if ["0.0.0.0", "::"].contains(&endpoint.host()) { "localhost" } else { endpoint.host() };
    format!("http{}://{}", if listener.uses_tls() { "s" } else { "" }, Endpoint::new(host, endpoint.port()))
}

/// `None` if it is off.
pub fn build_exporter(
    id: &str,
    config: &ExporterConfig,
    signals: &[Signal],
) -> anyhow::Result<Option<Arc<dyn Exporter>>> {
    let is_named = id.contains('/');
    Ok(Some(match config.kind.clone() {
        ExporterKind::Otlp(protocol, connection) => Arc::new(Otlp::new(protocol, connection, signals)?),
        ExporterKind::Laminar(config, connection) => {
            match laminar::build(&config, is_named, connection, signals)? {
                Some(exporter) => Arc::new(exporter),
                None => return Ok(None),
            }
        }
        ExporterKind::Langfuse(config, connection) => {
            Arc::new(langfuse::build(&config, is_named, connection, signals)?)
        }
        ExporterKind::Kafka(config, cluster) => {
            spanway_exporters::kafka::build(id, &config, &cluster, signals)?
        }
        ExporterKind::File(config) => Arc::new(FileExporter::new(config)?),
        ExporterKind::Debug(config) => Arc::new(Debug::new(&config)),
    }))
}
