//! Takes a request through a pipeline: processors, parking, and one commit to the log.
//!
//! [`Engine`] is the part with no I/O, which offline commands and tests drive directly.
//! [`Pipeline`] puts it in front of a log, and [`FanOut`] feeds the pipelines of one receiver.

mod clock;
mod engine;
mod fan_out;
mod format_1;
mod parking;
mod pipeline;
mod shard;
mod telemetry;
mod turn;
mod upkeep;

pub use self::clock::now;
pub use self::engine::Engine;
pub use self::fan_out::FanOut;
pub use self::pipeline::Pipeline;
pub use self::turn::{Commit, Observer, Turn};
