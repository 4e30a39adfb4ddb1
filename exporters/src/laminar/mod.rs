//! The `laminar` exporter: OTLP, plus the keys that Laminar reads in place of what it ignores.

mod keys;
mod settings;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use spanway_model::{Batch, Signal};
use spanway_settings::{Endpoint, Secret};

use self::keys::Translator;
pub use self::settings::{Config, Settings};
use crate::otlp::{Connection, Otlp, Protocol};
use crate::{ExportError, Exporter, PartialSuccess};

pub struct Laminar {
    otlp: Otlp,
    translator: Translator,
}

impl Laminar {
    pub fn new(settings: &Settings, mut connection: Connection, signals: &[Signal]) -> anyhow::Result<Self> {
        anyhow::ensure!(
            !signals.contains(&Signal::Metrics),
            "Laminar takes no metrics; remove it from that pipeline"
        );
        let default = if settings.protocol == Protocol::Grpc {
            "https://api.lmnr.ai:8443"
        } else {
            "https://api.lmnr.ai"
        };
        let endpoint =
            connection.endpoint.as_deref().or(settings.inherited_url.as_deref()).unwrap_or(default);
        connection.endpoint = Some(endpoint.trim_end_matches('/').trim_end_matches("/v1/traces").to_owned());
        connection
            .headers
            .0
            .push(("authorization".into(), Secret::new(format!("Bearer {}", settings.api_key.expose()))));
        let mut otlp = Otlp::new(settings.protocol, connection, signals)?;
        otlp.key_hint = "the project key (api_key or LMNR_PROJECT_API_KEY)";
        Ok(Self { otlp, translator: Translator::new(settings) })
    }
}

impl Exporter for Laminar {
    fn destination(&self) -> String {
        self.otlp.destination()
    }

    fn server(&self) -> Option<Endpoint> {
        self.otlp.server()
    }

    fn adapt(&self, signal: Signal, request: Bytes) -> Bytes {
        let spans = (signal == Signal::Traces).then(|| Batch::reopen(request.clone()).ok()).flatten();
        spans.map_or(request, |mut batch| {
            self.translator.translate(&mut batch);
            batch.encode()
        })
    }

    fn encode(&self, signal: Signal, request: Bytes) -> anyhow::Result<Bytes> {
        self.otlp.encode(signal, request)
    }

    fn send(&self, signal: Signal, body: Bytes) -> BoxFuture<'_, Result<PartialSuccess, ExportError>> {
        self.otlp.send(signal, body)
    }
}
