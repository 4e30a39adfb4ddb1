//! What a log's writer, readers and committers share, and the rules for its budget.

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc;
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::cursor::{self, Progress};
use crate::folder::{Folder, Manifest};
use crate::frame::Frame;
use crate::parked::Pins;
use crate::segment::Segment;
use crate::writer::Job;
use crate::{Epoch, Position, Retention, Unavailable};

/// Readers that keep up are served from memory, up to this much.
const CACHE_BYTES: u64 = 8 << 20;
/// How far a [`Retention::Transient`] reader may lag.
const TRANSIENT_LAG: u64 = 64 << 20;
const LARGEST_SEGMENT: u64 = 16 << 20;

pub struct Shared {
    pub name: String,
    /// `None` keeps the log in memory, where segments are only a way to count.
    pub folder: Option<Folder>,
    pub state: Mutex<State>,
    pub grew: watch::Sender<()>,
    pub jobs: mpsc::Sender<Job>,
}

#[derive(Default)]
pub struct State {
    pub max_bytes: u64,
    /// Oldest first and never empty. The last is being written.
    pub segments: VecDeque<Segment>,
    pub head: Position,
    /// The newest frames, with no gap up to `head`.
    pub cache: VecDeque<Frame>,
    pub holds: BTreeMap<String, Hold>,
    /// Cursors found at start-up that no reader has claimed yet; `None` if damaged or deleted.
    pub unclaimed: BTreeMap<String, Option<Progress>>,
    /// Without a manifest, any reader may be one whose cursor was deleted.
    pub lost_manifest: bool,
    /// The snapshot covers everything before this offset.
    pub snapshot_at: u64,
    pub snapshot_len: u64,
    /// A snapshot could not be written, so segments go without one to make room for it.
    pub snapshot_is_stuck: bool,
    /// `None` in memory, and until the log has been replayed.
    pub pins: Option<Pins>,
    pub reserved: u64,
    /// The room that a refused request needed, until that much has been free.
    pub refused: Option<u64>,
    pub epoch: Epoch,
    /// Why the last write failed, until a checkpoint shows that the disk works again.
    pub failure: Option<String>,
    pub warned_of_budget: bool,
}

/// One reader's claim on the log.
pub struct Hold {
    pub retention: Retention,
    /// Everything before it is settled or given up.
    pub floor: Position,
    /// Everything before it has been handed to the reader.
    pub read: Position,
    /// Set once the reader is gone from the configuration.
    pub expires: Option<SystemTime>,
    pub given_up: u64,
    pub damaged: u64,
}

impl Hold {
    pub fn new(retention: Retention, at: Position) -> Self {
        Self { retention, floor: at, read: at, expires: None, given_up: 0, damaged: 0 }
    }

    /// Gives the number of unread items that were skipped.
    fn give_up_before(&mut self, position: Position) -> u64 {
        let skipped = position.items.saturating_sub(self.read.items);
        self.given_up += skipped;
        self.floor = self.floor.max(position);
        self.read = self.read.max(position);
        skipped
    }
}

impl State {
    pub fn segment_bytes(&self) -> u64 {
        (self.max_bytes / 16).min(LARGEST_SEGMENT)
    }

    pub fn oldest(&self) -> Position {
        self.segments.front().map_or(self.head, |segment| segment.start)
    }

    pub fn used(&self) -> u64 {
        self.head.offset - self.oldest().offset
    }

    pub fn manifest(&self) -> Manifest {
        let durable = self.holds.iter().filter(|(_, hold)| hold.retention != Retention::Transient);
        Manifest {
            newest_segment: self.segments.back().map_or(0, |segment| segment.start.offset),
            readers: durable.map(|(name, _)| name).chain(self.unclaimed.keys()).cloned().collect(),
        }
    }

    /// The reader furthest behind among those that are never skipped.
    fn slowest(&self) -> Option<&str> {
        let firm = self.holds.iter().filter(|(_, hold)| hold.retention == Retention::Refuse);
        firm.min_by_key(|(_, hold)| hold.floor).map(|(name, _)| name.as_str())
    }
}

impl Shared {
    /// Sets `bytes` aside, dropping the backlog of readers that allow it if that makes room.
    pub fn make_room(&self, state: &mut State, bytes: u64) -> Result<(), Unavailable> {
        if let Some(cause) = &state.failure {
            return Err(Unavailable::Disk(cause.clone()));
        }
        while state.used() + state.reserved + bytes > state.max_bytes {
            let full = |state: &State| Unavailable::Full(state.slowest().unwrap_or("an exporter").to_owned());
            let boundary = state.segments.get(1).ok_or_else(|| full(state))?.start;
            let is_needed =
                |hold: &Hold| hold.retention == Retention::Refuse && hold.floor.offset < boundary.offset;
            if state.holds.values().any(is_needed) || self.snapshot_needs(state) < boundary.offset {
                return Err(full(state));
            }
            for (name, hold) in &mut state.holds {
                if hold.give_up_before(boundary) > 0 && hold.retention != Retention::Transient {
                    tracing::warn!(
                        "the queue of {} is full: dropping the oldest backlog of {name}",
                        self.name
                    );
                }
            }
            self.release(state);
        }
        state.reserved += bytes;
        Ok(())
    }

    /// Appends synced frames.
    pub fn publish(&self, state: &mut State, frames: Vec<Frame>) {
        state.head = frames.last().map_or(state.head, Frame::end);
        if let Some(active) = state.segments.back_mut() {
            active.end = state.head.offset;
        }
        if let Some(pins) = &mut state.pins {
            frames.iter().for_each(|frame| pins.apply(frame));
        }
        state.cache.extend(frames);
        let head = state.head;
        let is_lagging = |hold: &&mut Hold| {
            hold.retention == Retention::Transient
                && head.offset.saturating_sub(hold.floor.offset) > TRANSIENT_LAG
        };
        for hold in state.holds.values_mut().filter(is_lagging) {
            hold.give_up_before(head);
        }
        self.release(state);
        self.warn_of_budget(state);
        self.grew.send_replace(());
    }

    /// Lets go of the segments and cached frames that nobody needs.
    pub fn release(&self, state: &mut State) {
        let floors = state.holds.values().map(|hold| hold.floor.offset);
        let unclaimed =
            state.unclaimed.values().map(|saved| saved.as_ref().map_or(0, |saved| saved.floor.offset));
        let needed = floors.chain(unclaimed).fold(self.snapshot_needs(state), u64::min);
        while state.segments.get(1).is_some_and(|next| next.start.offset <= needed) {
            if let Some(segment) = state.segments.pop_front().filter(|_| self.folder.is_some()) {
                let _ = self.jobs.send(Job::Delete(segment.start));
            }
        }
        let reading = state.holds.values().filter(|hold| hold.expires.is_none());
        let unneeded = match self.folder {
            Some(_) => reading
                .map(|hold| hold.read.offset)
                .min()
                .unwrap_or(u64::MAX)
                .max(state.head.offset.saturating_sub(CACHE_BYTES)),
            // The cache is the only copy.
            None => needed,
        };
        while state.cache.front().is_some_and(|frame| frame.end().offset <= unneeded) {
            state.cache.pop_front();
        }
    }

    /// Forgets the cursors of removed readers whose time is up or whose backlog is gone.
    pub fn expire_orphans(&self, state: &mut State) {
        let (head, now) = (state.head, SystemTime::now());
        state.holds.retain(|name, hold| {
            let backlog = head.items.saturating_sub(hold.floor.items);
            let is_over = hold.expires.is_some_and(|expires| expires <= now || backlog == 0);
            if is_over && backlog > 0 {
                tracing::warn!("deleted the backlog of the removed exporter {name} in {}", self.name);
            }
            if let Some(folder) = self.folder.as_ref().filter(|_| is_over) {
                cursor::remove(folder, name);
            }
            !is_over
        });
        self.release(state);
    }

    /// Everything from this offset on is needed to restore the state.
    fn snapshot_needs(&self, state: &State) -> u64 {
        let replayed_from = if state.snapshot_is_stuck { u64::MAX } else { state.snapshot_at };
        let pinned = state.pins.as_ref().map_or(0, Pins::oldest_offset);
        if self.folder.is_some() { replayed_from.min(pinned) } else { u64::MAX }
    }

    fn warn_of_budget(&self, state: &mut State) {
        let share = state.used() * 100 / state.max_bytes;
        if share >= 50 && !state.warned_of_budget {
            let slowest = state.holds.iter().min_by_key(|(_, hold)| hold.floor).map_or("", |(name, _)| name);
            tracing::warn!(
                "the queue of {} is {share}% full because {slowest} is behind; bring its backend back or raise \
                 service.storage.max_size",
                self.name
            );
        }
        state.warned_of_budget = share >= if state.warned_of_budget { 40 } else { 50 };
    }
}
