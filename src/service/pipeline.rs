//! One pipeline and its deliveries, as they run.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use futures_util::future::join_all;
use spanway_engine::Pipeline;
use spanway_exporters::{Delivery, Phase, Route};
use spanway_queue::{Reader, Store};
use tokio_util::task::AbortOnDropHandle;

use super::catalog;
use super::plan::PlannedPipeline;

/// The folder, in the storage folder, for what backends reject.
pub const SET_ASIDE: &str = "set-aside";
/// What a pipeline that reads Kafka may hold. A crash can repeat all of it.
const READ_AHEAD_BYTES: u64 = 32 << 20;

pub struct Running {
    pub reads_kafka: bool,
    pipeline: Arc<Pipeline>,
    deliveries: BTreeMap<String, RunningDelivery>,
    /// Opened with the log, and handed to deliveries by the first update.
    readers: BTreeMap<String, Reader>,
    catalog: Option<AbortOnDropHandle<()>>,
    _upkeep: AbortOnDropHandle<()>,
}

struct RunningDelivery {
    delivery: Arc<Delivery>,
    /// Ends with the reader, which the next delivery of that name takes over.
    task: AbortOnDropHandle<Option<Reader>>,
}

fn spawn<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(tokio::spawn(task))
}

impl Running {
    pub fn open(planned: &PlannedPipeline, store: &Store, max_bytes: u64) -> io::Result<Self> {
        let memory = Store::memory();
        let log = if planned.reads_kafka { &memory } else { store }.log(&planned.name, max_bytes)?;
        let open_reader =
            |own: &super::plan::PlannedExporter| Ok((own.id.clone(), log.reader(&own.id, own.retention)?));
        let readers = planned.exporters.iter().map(open_reader).collect::<io::Result<_>>()?;
        let pipeline = Arc::new(Pipeline::open(&planned.name, planned.signal, planned.chain.clone(), log)?);
        let upkeep = spawn(pipeline.clone().keep_up());
        Ok(Self {
            reads_kafka: planned.reads_kafka,
            pipeline,
            deliveries: BTreeMap::new(),
            readers,
            catalog: None,
            _upkeep: upkeep,
        })
    }

    pub fn pipeline(&self) -> Arc<Pipeline> {
        self.pipeline.clone()
    }

    pub fn has_exporter(&self, id: &str) -> bool {
        self.deliveries.contains_key(id)
    }

    pub fn deliveries(&self) -> impl Iterator<Item = Arc<Delivery>> {
        self.deliveries.values().map(|own| own.delivery.clone())
    }

    /// Puts a plan in force. Each delivery finishes its attempts and hands its reader on, so that
    /// nothing is lost or repeated, and a hung backend delays only its own.
    pub fn update(&mut self, planned: &PlannedPipeline, store: &Store, max_bytes: u64) {
        let log = self.pipeline.log();
        log.set_max_bytes(if self.reads_kafka { READ_AHEAD_BYTES } else { max_bytes });
        self.catalog =
            catalog::keep_fresh(&planned.config, &planned.chain, &self.pipeline.chain()).map(spawn);
        self.pipeline.set_chain(planned.chain.clone());

        let mut before = std::mem::take(&mut self.deliveries);
        before.values().for_each(|old| old.delivery.set_phase(Phase::Halting));
        let all_matches: Vec<_> = planned.exporters.iter().map(|own| own.delivery.only.clone()).collect();
        let mut all_matches = all_matches.iter().all(|only| !only.is_empty()).then_some(all_matches);
        for own in &planned.exporters {
            let (old, retention) = (before.remove(&own.id), own.retention);
            let new_reader = || {
                log.reader(&own.id, retention)
                    .inspect_err(|error| tracing::error!("exporter {} is off: {error}", own.id))
                    .ok()
            };
            let fresh = old.is_none().then(|| self.readers.remove(&own.id).or_else(new_reader)).flatten();
            let route = Route {
                pipeline: planned.name.clone(),
                exporter: own.id.clone(),
                signal: planned.signal,
                set_aside: store.folder_for(SET_ASIDE, &format!("{}@{}", own.id, planned.name)),
                all_matches: all_matches.take().unwrap_or_default(),
            };
            let delivery = Delivery::new(route, own.exporter.clone(), own.delivery.clone());
            let running = delivery.clone();
            let task = spawn(async move {
                let mut reader = if let Some(old) = old { old.task.await.ok()?? } else { fresh? };
                reader.rewind(retention);
                Some(running.run(reader).await)
            });
            self.deliveries.insert(own.id.clone(), RunningDelivery { delivery, task });
        }
        drop(before);
        log.retain_readers(&self.deliveries.keys().map(String::as_str).collect::<Vec<_>>());
    }

    /// Releases the waiting spans, and waits until everything is delivered. What came from Kafka and
    /// is not delivered yet belongs to its partition's next owner.
    pub async fn drain(&mut self) {
        self.pipeline.flush().await;
        let phase = if self.reads_kafka { Phase::Halting } else { Phase::Draining };
        self.deliveries.values().for_each(|own| own.delivery.set_phase(phase));
        join_all(self.deliveries.values_mut().map(|own| &mut own.task)).await;
    }

    pub fn report_backlog(&self) {
        let fate = if self.reads_kafka {
            "stay in Kafka"
        } else if self.pipeline.log().is_durable() {
            "stay on disk for the next start"
        } else {
            "are lost: storage is memory"
        };
        for health in
            self.deliveries.values().map(|own| own.delivery.health()).filter(|health| health.queued > 0)
        {
            tracing::warn!(
                "exporter {}: {} {} were not delivered, and {fate}",
                health.exporter,
                health.queued,
                self.pipeline.signal().items()
            );
        }
    }
}
