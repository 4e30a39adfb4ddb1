//! The `otlp` receiver: gRPC, HTTP protobuf and HTTP JSON, all on any of its ports.

mod answer;
mod body;
mod config;
mod descriptors;
mod grpc;
mod handler;
mod layers;
mod listener;
mod run_to_end;

use std::sync::Arc;

use anyhow::{Context, ensure};
use spanway_model::{Consumer, MaxDepth};
use spanway_settings::{ByteSize, Endpoint};
use tokio::runtime::Handle;
use tokio_rustls::TlsAcceptor;

use self::body::Budget;
pub use self::config::{Config, Limits};
use self::handler::Handler;
pub use self::listener::Listener;
use self::listener::Settings;

/// A receiver's ports, checked and ready to serve.
pub struct Receiver {
    pub ports: Vec<ListenerConfig>,
}

/// What one port does with its connections.
pub struct ListenerConfig {
    pub protocol: &'static str,
    pub endpoint: Endpoint,
    settings: Settings,
}

impl ListenerConfig {
    pub fn uses_tls(&self) -> bool {
        self.settings.tls.is_some()
    }
}

impl Receiver {
    /// Large and compressed requests are handled on `workers`, away from the sockets.
    pub fn new(id: &str, config: &Config, consumer: Consumer, workers: &Handle) -> anyhow::Result<Self> {
        let limits = &config.limits;
        let max_depth =
            MaxDepth::new(limits.max_nesting_depth).context("limits.max_nesting_depth can be at most 30")?;
        let budget = Budget::new(limits.max_bytes_in_flight.get());
        let listener = |(protocol, port, endpoint): (&'static str, &config::Port, Endpoint)| {
            let own_limit = port.max_request_body_size.or(port.max_recv_msg_size_mib.map(ByteSize::mib));
            let max_bytes = own_limit.filter(|size| size.0 > 0).unwrap_or(limits.max_request_size);
            ensure!(
                max_bytes.get() <= spanway_model::Batch::MAX_BYTES,
                "the largest request can be at most 1GiB"
            );
            let handler = Handler {
                receiver: id.to_owned(),
                consumer: consumer.clone(),
                workers: workers.clone(),
                budget: budget.clone(),
                max_bytes,
                max_depth,
                timeout: limits
                    .request_timeout
                    .unless_zero()
                    .context("limits.request_timeout must be more than 0")?,
                paths: [&port.traces_url_path, &port.logs_url_path, &port.metrics_url_path].map(Clone::clone),
                meters: Default::default(),
            };
            let tls = port.tls.as_ref().map(|tls| tls.build().map(Arc::new).map(TlsAcceptor::from));
            let settings = Settings {
                tls: tls.transpose().with_context(|| format!("protocols.{protocol}"))?,
                timeout: handler.timeout,
                max_connections: limits.max_connections,
                service: layers::stack(handler, port).with_context(|| format!("protocols.{protocol}"))?,
            };
            Ok(ListenerConfig { protocol, endpoint, settings })
        };
        let ports = config.ports().map(listener).collect::<anyhow::Result<Vec<_>>>()?;
        ensure!(
            !ports.is_empty(),
            "no protocol is on; add `protocols: {{grpc: , http: }}` for the usual ports"
        );
        Ok(Self { ports })
    }
}
