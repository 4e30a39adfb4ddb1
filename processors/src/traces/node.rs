//! One span of a remembered trace.

use serde::{Deserialize, Serialize};

use crate::link::Totals;
use crate::{Facts, Millis, Place};

pub type NodeId = u32;

/// The part of a node that is stored.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Stored {
    pub facts: Facts,
    pub presence: Presence,
    /// Its place among the trace's sets of labels.
    pub labels: Option<u32>,
    /// It is an agent span that has been made a run.
    pub is_run: bool,
    /// It is a tool call that is in a run's totals.
    pub is_in_totals: bool,
    /// When it came, if a chain of parents may stop at it.
    pub arrived: Option<Millis>,
    pub waiting: Option<Box<Waiting>>,
    pub elsewhere: Option<Box<Elsewhere>>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Presence {
    /// It has not come, and is known only as a parent or a caller.
    #[default]
    Missing,
    Arrived,
    Sent,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Waiting {
    pub since: Millis,
    pub until: Millis,
    pub awaits: Option<u64>,
    /// More than one if it was delivered again while it waited.
    pub places: Vec<Place>,
}

/// Work below a span that has no node in its trace.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Elsewhere {
    /// The total cost of the runs that it started in other traces.
    pub runs_cost: f64,
    /// Calls and tools of which only the sum was stored, and which are in no run yet.
    pub totals: Totals,
}

#[derive(Default)]
pub struct Node {
    pub stored: Stored,
    pub(super) parent: Option<NodeId>,
    pub(super) first_child: Option<NodeId>,
    pub(super) next_sibling: Option<NodeId>,
    /// The number of levels below it.
    pub(super) height: u16,
    /// It or a span below it is a call or a tool that a later ancestor may have to count.
    pub(super) holds_work: bool,
    pub(super) is_dirty: bool,
    pub(super) is_packed: bool,
    pub turn: Turn,
}

/// What holds only until the end of one request.
#[derive(Clone, Copy, Default)]
pub struct Turn {
    /// It is in this request.
    pub is_fresh: bool,
    pub is_queued: bool,
    /// Set once it may be sent.
    pub verdict: Option<u32>,
}

impl std::ops::Deref for Node {
    type Target = Stored;

    fn deref(&self) -> &Stored {
        &self.stored
    }
}

impl Node {
    pub fn height(&self) -> u16 {
        self.height
    }

    pub fn is_missing(&self) -> bool {
        self.presence == Presence::Missing
    }

    pub fn is_sent(&self) -> bool {
        self.presence == Presence::Sent
    }

    /// It is here, and it is not settled that it may be sent.
    pub fn is_pending(&self) -> bool {
        (self.turn.is_fresh || self.waiting.is_some()) && self.turn.verdict.is_none()
    }
}
