//! Exporters, and the delivery that they share.
//!
//! An [`Exporter`] makes one attempt and says how it went. Reading the queue, batching, routing,
//! retrying, splitting and counting are written once, in [`Delivery`].

pub mod debug;
mod delivery;
mod exporter;
pub mod file;
pub mod kafka;
pub mod laminar;
pub mod langfuse;
pub mod otlp;

pub use self::delivery::{Delivery, DeliveryConfig, Health, OnFull, Phase, Route};
pub use self::exporter::{ExportError, Exporter, PartialSuccess};
