//! Receivers: they take requests from the network and hand them to a
//! [`Consumer`](spanway_model::Consumer).

pub mod otlp;
