//! A pipeline's own metrics.

use metrics::{Counter, Gauge, counter, gauge};
use spanway_processors::Dropped;

pub struct Telemetry {
    pipeline: String,
    received: Counter,
    repeated: Counter,
    released_early: Counter,
    pub waiting: Gauge,
    pub used_bytes: Gauge,
    pub max_bytes: Gauge,
}

impl Telemetry {
    pub fn new(pipeline: &str) -> Self {
        let labels = [("pipeline", pipeline.to_owned())];
        Self {
            pipeline: pipeline.to_owned(),
            received: counter!("spanway_pipeline_received_total", &labels),
            repeated: counter!("spanway_pipeline_repeated_total", &labels),
            released_early: counter!("spanway_pipeline_released_early_total", &labels),
            waiting: gauge!("spanway_pipeline_waiting", &labels),
            used_bytes: gauge!("spanway_queue_bytes", &labels),
            max_bytes: gauge!("spanway_queue_capacity_bytes", &labels),
        }
    }

    pub fn count_request(&self, is_repeat: bool, items: u64) {
        if is_repeat { &self.repeated } else { &self.received }.increment(items);
    }

    pub fn count_dropped(&self, dropped: &[Dropped]) {
        for same in dropped.chunk_by(PartialEq::eq) {
            let (pipeline, Dropped { processor, reason }) = (self.pipeline.clone(), same[0]);
            counter!("spanway_pipeline_dropped_total", "pipeline" => pipeline, "processor" => processor, "reason" => reason)
                .increment(same.len() as u64);
        }
    }

    pub fn count_released_early(&self, spans: usize) {
        if spans > 0 {
            self.released_early.increment(spans as u64);
            tracing::warn!(
                "too many spans wait in {}, so the oldest are sent early and may lack their run, session or totals; \
                 raise link.max_waiting or link.max_memory, or lower link.hold",
                self.pipeline
            );
        }
    }
}
