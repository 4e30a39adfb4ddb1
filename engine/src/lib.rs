//! Takes a request through a pipeline: processors, parking, and one commit to the log.
//!
//! [`Engine`] is the part with no I/O, which offline commands and tests drive directly.
//! [`Pipeline`] puts it in front of a log, and [`Inlet`] feeds the pipelines of one receiver.

mod engine;
mod inlet;
mod parking;
mod pipeline;
mod shard;

pub use self::engine::{Commit, Engine, Observer, Turn};
pub use self::inlet::Inlet;
pub use self::pipeline::{Pipeline, now};
