//! One partition while this worker owns it: its shard, its clock, and its next checkpoint.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use spanway_model::{Mark, Shard};

use super::pointer::Pointer;
use crate::meters::Meters;

/// Changes may add up to this, and to twice the whole state, before the whole is written again.
const CHANGES_ALLOWED: usize = 4 << 20;

pub struct Record {
    pub offset: i64,
    /// Since the Unix epoch.
    pub time: Option<Duration>,
    pub request: Bytes,
}

#[derive(Clone, Copy)]
pub enum Start {
    Committed(i64),
    Beginning,
    /// It must be committed, or the next owner would skip to a later end.
    End(i64),
}

pub struct Partition {
    shard: Box<dyn Shard>,
    /// The time of the records, or the real time once there are no more. A span must not give up
    /// waiting for another that is further on in a backlog.
    clock: Duration,
    /// The offset to commit, and the items before it that no checkpoint covers.
    next_offset: Option<i64>,
    items: u64,
    has_news: bool,
    pub checkpoint: Option<Checkpoint>,
    /// As last committed by this owner.
    pointer: Pointer,
    /// The size of the last whole state and of the changes since. `None` before the first.
    written: Option<(usize, usize)>,
    /// What earlier owners left in the state topic.
    inherited: BTreeSet<String>,
}

/// An offset, which can be committed once its mark is delivered and its state is written.
pub struct Checkpoint {
    pub offset: i64,
    pub pointer: Pointer,
    pub mark: Mark,
    items: u64,
}

impl Partition {
    pub fn new(shard: Box<dyn Shard>, start: Start, inherited: BTreeSet<String>) -> Self {
        Self {
            shard,
            clock: Duration::ZERO,
            next_offset: if let Start::Committed(offset) | Start::End(offset) = start {
                Some(offset)
            } else {
                None
            },
            items: 0,
            has_news: matches!(start, Start::End(_)),
            checkpoint: None,
            pointer: Pointer::for_new_owner(fastrand::u64(..)),
            written: None,
            inherited,
        }
    }

    pub fn has_room(&self) -> bool {
        self.shard.has_room()
    }

    /// Gives each record that is not a valid request to `skip`, with the cause.
    pub fn take(
        &mut self,
        records: impl Iterator<Item = Record>,
        meters: &Meters,
        skip: impl Fn(i64, String),
    ) {
        let now = real_time();
        for Record { offset, time, request } in records {
            self.clock = self.clock.max(time.map_or(now, |time| time.min(now)));
            match self.shard.accept(request, self.clock) {
                Ok(accepted) => {
                    meters.count(&accepted);
                    self.items += accepted.items;
                }
                Err(error) => skip(offset, error.to_string()),
            }
            (self.next_offset, self.has_news) = (Some(offset + 1), true);
        }
    }

    pub fn advance(&mut self, is_at_end: bool) {
        if is_at_end {
            self.clock = self.clock.max(real_time());
        }
        self.has_news |= self.shard.advance(self.clock);
    }

    /// Begins a checkpoint, unless one is under way or nothing is new.
    pub fn mark(&mut self) {
        let Some(offset) = self.next_offset.filter(|_| self.has_news && self.checkpoint.is_none()) else {
            return;
        };
        let changes = self.written.filter(|&(whole, changes)| changes < CHANGES_ALLOWED.max(whole * 2));
        let mark = self.shard.mark(changes.is_none());
        let len = mark.state.len();
        self.written = Some(changes.map_or((len, 0), |(whole, changes)| (whole, changes + len)));
        let (pointer, items) =
            (self.pointer.after(&mark.state, changes.is_none()), std::mem::take(&mut self.items));
        (self.checkpoint, self.has_news) = (Some(Checkpoint { offset, pointer, mark, items }), false);
    }

    /// Ends the checkpoint, and gives the keys of the pieces that it has made needless.
    pub fn committed(&mut self, id: i32) -> impl Iterator<Item = String> + use<> {
        let before = self.pointer.pieces.start;
        if let Some(checkpoint) = self.checkpoint.take() {
            self.pointer = checkpoint.pointer;
        }
        std::mem::take(&mut self.inherited)
            .into_iter()
            .chain(self.pointer.keys(id, before..self.pointer.pieces.start))
    }

    pub fn is_committed(&self) -> bool {
        self.checkpoint.is_none() && !(self.has_news && self.next_offset.is_some())
    }

    /// The items that another owner would read again.
    pub fn uncommitted_items(&self) -> u64 {
        self.items + self.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.items)
    }
}

fn real_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
