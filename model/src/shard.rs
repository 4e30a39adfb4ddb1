//! The interface between a receiver that reads a partitioned stream and its pipelines.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::{Accepted, DecodeError, Signal};

/// Makes an empty shard of each pipeline of that signal.
pub type NewShard = Arc<dyn Fn(Signal) -> Box<dyn Shard> + Send + Sync>;

/// Runs the processors over one partition. What they remember of it, waiting spans included, is
/// the receiver's to store, so that it can move with the partition.
///
/// `now` is the partition's own clock, as the time since the Unix epoch.
pub trait Shard: Send {
    /// Takes the [`Mark::state`] of one whole mark and of those after it, joined end to end.
    fn restore(&mut self, state: Bytes);

    /// False while an exporter is too far behind.
    fn has_room(&self) -> bool;

    fn accept(&mut self, request: Bytes, now: Duration) -> Result<Accepted, DecodeError>;

    /// Ends the waits that are over, and passes on all that is to leave. False if nothing was new.
    fn advance(&mut self, now: Duration) -> bool;

    /// Sums up everything until the last [`Self::advance`].
    fn mark(&mut self, is_whole: bool) -> Mark;
}

pub struct Mark {
    /// All of the state, or its changes since the last mark.
    pub state: Vec<u8>,
    /// Whether every exporter is done with the spans that left before the mark.
    pub is_delivered: Box<dyn Fn() -> bool + Send>,
}
