//! Everything that is driven by OTLP's schema: JSON in both directions, and repair of protobuf.

pub mod items;
pub mod json;
mod repair;
pub(crate) mod schema;

use std::fmt;

pub use self::repair::repair;
pub use self::schema::Holder;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Signal {
    Traces,
    Logs,
    Metrics,
}

impl Signal {
    pub const ALL: [Self; 3] = [Self::Traces, Self::Logs, Self::Metrics];

    pub fn name(self) -> &'static str {
        match self {
            Self::Traces => "traces",
            Self::Logs => "logs",
            Self::Metrics => "metrics",
        }
    }

    /// What its requests are counted in, as the Collector's metrics spell it.
    pub fn items(self) -> &'static str {
        match self {
            Self::Traces => "spans",
            Self::Logs => "log_records",
            Self::Metrics => "metric_points",
        }
    }

    pub fn http_path(self) -> &'static str {
        match self {
            Self::Traces => "/v1/traces",
            Self::Logs => "/v1/logs",
            Self::Metrics => "/v1/metrics",
        }
    }

    pub fn grpc_path(self) -> &'static str {
        match self {
            Self::Traces => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            Self::Logs => "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
            Self::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
        }
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// How many arrays and maps may nest in one attribute value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MaxDepth(u8);

impl MaxDepth {
    /// The deepest value that still decodes in protobuf libraries, which stop at 100 messages.
    pub const HIGHEST: Self = Self(30);

    pub fn new(depth: u8) -> Option<Self> {
        (depth <= Self::HIGHEST.0).then_some(Self(depth))
    }

    pub fn get(self) -> usize {
        self.0.into()
    }

    /// What is left inside `message`.
    fn enter(self, message: &schema::Message) -> Result<Self, DecodeError> {
        let left = self.0.checked_sub(message.is_container.into());
        left.map(Self)
            .ok_or_else(|| DecodeError::new("arrays and maps nest deeper than max_nesting_depth allows"))
    }
}

/// What is wrong with a request, and where. It never quotes the request, which may hold content.
#[derive(Clone, Debug, thiserror::Error)]
pub struct DecodeError {
    cause: String,
    /// Field names, innermost first.
    path: Vec<&'static str>,
}

impl DecodeError {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), path: Vec::new() }
    }

    fn inside(mut self, field: &'static str) -> Self {
        self.path.push(field);
        self
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path: Vec<_> = self.path.iter().rev().take(8).copied().collect();
        if path.is_empty() {
            f.write_str(&self.cause)
        } else {
            write!(f, "{}: {}", path.join("."), self.cause)
        }
    }
}
