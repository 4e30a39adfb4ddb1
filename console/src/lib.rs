//! The admin endpoint: health probes, Prometheus metrics, and the console page.

mod recent;
mod runs;
mod series;
mod server;
mod watch;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use spanway_engine::{Observer, Pipeline};
use spanway_exporters::Delivery;
use spanway_settings::{Endpoint, Globs, Secret, present};

pub use self::server::{Purpose, serve};
use self::watch::{Seen, Watch};

/// The buckets that the GenAI conventions give for an operation's duration, in seconds.
const DURATION_BUCKETS: [f64; 14] =
    [0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92];

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AdminConfig {
    /// Beyond loopback it serves only probes and metrics, unless `token` is set.
    pub endpoint: Endpoint,
    /// The console asks for this. An empty one is an error, never an open door.
    #[serde(deserialize_with = "present")]
    token: Option<Secret>,
    /// Host names, besides localhost, under which the console may be opened.
    allowed_hosts: Globs,
    /// Span or resource attributes to add as labels to the metrics of model calls.
    metric_labels: Vec<String>,
    /// The most label combinations. Calls beyond them are counted under `(other)`.
    max_series: usize,
}

impl Default for AdminConfig {
    fn default() -> Self {
        Self {
            endpoint: Endpoint::new("localhost", 4380),
            token: None,
            allowed_hosts: Globs::default(),
            metric_labels: Vec::new(),
            max_series: 1000,
        }
    }
}

pub struct Admin {
    metrics: PrometheusHandle,
    is_ready: AtomicBool,
    /// `None` unless the admin endpoint is on, so that watching costs nothing by default.
    seen: Option<Arc<Seen>>,
    wiring: Mutex<Wiring>,
}

/// What the page says of the configuration in force.
#[derive(Default)]
pub struct Wiring {
    pub traces_url: String,
    pub deliveries: Vec<Arc<Delivery>>,
    /// Those that refuse senders when they are full.
    pub pipelines: Vec<Weak<Pipeline>>,
}

impl Admin {
    /// Installs the process's metrics recorder.
    pub fn install(config: Option<&AdminConfig>) -> anyhow::Result<Arc<Self>> {
        let metrics = PrometheusBuilder::new().set_buckets(&DURATION_BUCKETS)?.install_recorder()?;
        let upkeep = metrics.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(std::time::Duration::from_secs(2)).await;
                upkeep.run_upkeep();
            }
        });
        let seen = config.map(Seen::new).transpose()?.map(Arc::new);
        Ok(Arc::new(Self { metrics, is_ready: AtomicBool::new(false), seen, wiring: Mutex::default() }))
    }

    pub fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Ordering::Relaxed);
    }

    /// Why senders are being refused, if they are.
    fn refusal(&self) -> Option<String> {
        let wiring = self.wiring.lock();
        let mut pipelines = wiring.pipelines.iter().filter_map(Weak::upgrade);
        pipelines.find_map(|pipeline| Some(pipeline.log().check_room().err()?.to_string()))
    }

    pub fn set_wiring(&self, wiring: Wiring) {
        *self.wiring.lock() = wiring;
    }

    /// What `strip` removed under the last settings says nothing of the new ones.
    pub fn forget_removed(&self) {
        self.seen.iter().for_each(|seen| seen.removed.lock().removed = Default::default());
    }

    /// Watches one pipeline. If it `keeps_content`, the page shows its spans stripped again.
    pub fn observer(&self, keeps_content: bool) -> Option<Arc<dyn Observer>> {
        Some(Arc::new(Watch { seen: self.seen.clone()?, keeps_content }))
    }
}
