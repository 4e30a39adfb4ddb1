//! One pipeline and its deliveries, as they run.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use spanway_engine::Pipeline;
use spanway_exporters::{Delivery, Phase, Route};
use spanway_queue::{Reader, Store};
use tokio_util::task::AbortOnDropHandle;

use super::catalog;
use super::plan::{Plan, PlannedExporter, PlannedPipeline};

/// The folder, in the storage folder, for what backends reject.
pub const SET_ASIDE: &str = "set-aside";
/// What a pipeline that reads Kafka may hold. A crash can repeat all of it.
const READ_AHEAD_BYTES: u64 = 32 << 20;

pub struct Running {
    name: String,
    pub reads_kafka: bool,
    pipeline: Arc<Pipeline>,
    deliveries: BTreeMap<String, RunningDelivery>,
    /// Opened with the log, and handed to deliveries by the first update.
    readers: BTreeMap<String, Reader>,
    catalog: Option<AbortOnDropHandle<()>>,
    _upkeep: AbortOnDropHandle<()>,
}

struct RunningDelivery {
    planned: PlannedExporter,
    delivery: Arc<Delivery>,
    /// Ends with the reader, which the next delivery of that name takes over.
    task: AbortOnDropHandle<Option<Reader>>,
}

fn spawn<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(tokio::spawn(task))
}

impl Running {
    pub fn open(planned: &PlannedPipeline, store: &Store) -> io::Result<Self> {
        let memory = Store::memory();
        // No limit until its share is known, or upkeep could release waiting spans to meet a wrong one.
        let log = if planned.reads_kafka { &memory } else { store }.log(&planned.name, u64::MAX)?;
        let open_reader = |own: &PlannedExporter| Ok((own.id.clone(), log.reader(&own.id, own.retention)?));
        let readers = planned.exporters.iter().map(open_reader).collect::<io::Result<_>>()?;
        let pipeline = Arc::new(Pipeline::open(&planned.name, planned.signal, planned.chain.clone(), log)?);
        let upkeep = spawn(pipeline.clone().keep_up());
        Ok(Self {
            name: planned.name.clone(),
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

    pub fn set_budget(&self, max_bytes: u64) {
        self.pipeline.log().set_max_bytes(if self.reads_kafka { READ_AHEAD_BYTES } else { max_bytes });
    }

    pub fn update(&mut self, planned: &PlannedPipeline, store: &Store) {
        self.catalog =
            catalog::keep_fresh(&planned.config, &planned.chain, &self.pipeline.chain()).map(spawn);
        self.pipeline.set_chain(planned.chain.clone());
        self.deliver_to(&planned.exporters, store);
    }

    /// For a pipeline that `plan` has no place for. An exporter or backend that is still in use gets no more
    /// of the backlog than its new pipeline would give it.
    pub fn retire(&mut self, plan: &Plan, store: &Store) {
        let successors = plan.pipelines.iter().filter(|planned| planned.signal == self.pipeline.signal());
        let under_new_policy = |old: &RunningDelivery| {
            let mut exporters = successors.clone().flat_map(|planned| &planned.exporters);
            let same_place =
                |own: &&PlannedExporter| own.exporter.destination() == old.planned.exporter.destination();
            let same_id = exporters.clone().find(|own| own.id == old.planned.id);
            let successor = same_id.or_else(|| exporters.find(same_place)).unwrap_or(&old.planned);
            PlannedExporter { policy: successor.policy.clone(), ..old.planned.clone() }
        };
        let exporters: Vec<_> = self.deliveries.values().map(under_new_policy).collect();
        self.deliver_to(&exporters, store);
    }

    /// Each delivery finishes its attempts and hands its reader on, so that nothing is lost or
    /// repeated, and a hung backend delays only its own.
    fn deliver_to(&mut self, exporters: &[PlannedExporter], store: &Store) {
        let log = self.pipeline.log();
        let mut before = std::mem::take(&mut self.deliveries);
        before.values().for_each(|old| old.delivery.set_phase(Phase::Halting));
        let all_matches: Vec<_> = exporters.iter().map(|own| own.delivery.only.clone()).collect();
        let mut all_matches = all_matches.iter().all(|only| !only.is_empty()).then_some(all_matches);
        for own in exporters {
            let (old, retention) = (before.remove(&own.id), own.retention);
            let new_reader = || {
                log.reader(&own.id, retention)
                    .inspect_err(|error| tracing::error!("exporter {} is off: {error}", own.id))
                    .ok()
            };
            let fresh = old.is_none().then(|| self.readers.remove(&own.id).or_else(new_reader)).flatten();
            let route = Route {
                pipeline: self.name.clone(),
                exporter: own.id.clone(),
                signal: self.pipeline.signal(),
                policy: Some(own.policy.clone()),
                set_aside: store.folder_for(SET_ASIDE, &format!("{}@{}", own.id, self.name)),
                all_matches: all_matches.take().unwrap_or_default(),
            };
            let delivery = Delivery::new(route, own.exporter.clone(), own.delivery.clone());
            let running = delivery.clone();
            let task = spawn(async move {
                let mut reader = if let Some(old) = old { old.task.await.ok()?? } else { fresh? };
                reader.rewind(retention);
                Some(running.run(reader).await)
            });
            self.deliveries.insert(own.id.clone(), RunningDelivery { planned: own.clone(), delivery, task });
        }
        drop(before);
        log.retain_readers(&self.deliveries.keys().map(String::as_str).collect::<Vec<_>>());
    }

    /// Releases the waiting spans, and lets each delivery end once it has sent everything. What came
    /// from Kafka and is not delivered yet belongs to its partition's next owner.
    pub async fn begin_draining(&self) {
        self.pipeline.flush().await;
        let phase = if self.reads_kafka { Phase::Halting } else { Phase::Draining };
        self.deliveries.values().for_each(|own| own.delivery.set_phase(phase));
    }

    pub fn is_drained(&self) -> bool {
        self.deliveries.values().all(|own| own.task.is_finished())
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
