//! The admin endpoint: health probes and Prometheus metrics.

mod server;

use std::sync::atomic::{AtomicBool, Ordering};

use metrics_exporter_prometheus::PrometheusHandle;
use schemars::JsonSchema;
use serde::Deserialize;
use spanway_settings::Endpoint;

pub use self::server::{Door, serve};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AdminConfig {
    pub endpoint: Endpoint,
}

impl Default for AdminConfig {
    fn default() -> Self {
        Self { endpoint: Endpoint::new("localhost", 4380) }
    }
}

pub struct Admin {
    metrics: PrometheusHandle,
    is_ready: AtomicBool,
}

impl Admin {
    pub fn new(metrics: PrometheusHandle) -> Self {
        Self { metrics, is_ready: AtomicBool::new(false) }
    }

    pub fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Ordering::Relaxed);
    }
}
