//! What an exporter is.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use spanway_model::Signal;
use spanway_settings::Endpoint;

pub trait Exporter: Send + Sync {
    /// Where it sends to, for the start-up summary. It holds no secret.
    fn destination(&self) -> String;

    /// The server that it connects to, if any.
    fn server(&self) -> Option<Endpoint> {
        None
    }

    /// Rewrites an OTLP request for the backend. It keeps the items, and their order.
    fn adapt(&self, _: Signal, request: Bytes) -> Bytes {
        request
    }

    /// Turns an OTLP request into what [`Self::send`] takes. It may block.
    fn encode(&self, signal: Signal, request: Bytes) -> anyhow::Result<Bytes>;

    /// Makes one attempt, which is dropped after `timeout`.
    fn send(
        &self,
        signal: Signal,
        body: Bytes,
        timeout: Duration,
    ) -> BoxFuture<'_, Result<PartialSuccess, ExportError>>;

    /// Whether requests must go one at a time, in order.
    fn is_sequential(&self) -> bool {
        false
    }

    /// Called a few times a second, and at the end. It may block.
    fn tick(&self, _is_final: bool) {}
}

/// The part of an accepted request that the backend threw away.
#[derive(Debug, Default)]
pub struct PartialSuccess {
    pub rejected: u64,
    pub message: String,
}

/// Why an attempt failed, sorted by what to do next.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ExportError {
    /// About the destination, not the data: keep the data and try again.
    #[error("{cause}")]
    TryLater { cause: String, wait: Option<Duration> },
    /// Halve the request.
    #[error("{0}")]
    TooLarge(String),
    /// Something in the data is at fault, if other requests pass.
    #[error("{0}")]
    Rejected(String),
    /// The same, but only if it persists: backends answer so for their own troubles too.
    #[error("{0}")]
    Failed(String),
}

impl ExportError {
    pub fn try_later(cause: impl Into<String>) -> Self {
        Self::TryLater { cause: cause.into(), wait: None }
    }
}
