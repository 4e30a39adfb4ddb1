//! Receivers: they take requests from the network and hand them to a
//! [`Consumer`](spanway_model::Consumer), or from a partitioned stream and hand them to a
//! [`Shard`](spanway_model::Shard).

pub mod kafka;
mod meters;
pub mod otlp;
