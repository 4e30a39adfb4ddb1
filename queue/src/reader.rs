//! The reading side of a log: chunks go out in order and are settled in any order.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::cursor::{self, CursorFile, ORPHAN_LIFETIME, Progress};
use crate::frame::Frame;
use crate::segment::Segment;
use crate::shared::{Hold, Shared, State};
use crate::{Log, Payload, Position};

/// What happens to a reader's backlog when the budget is spent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// It stays, and new commits are refused.
    Refuse,
    /// Its oldest part goes.
    DropOldest,
    /// It goes, as it does on restart: the reader only watches.
    Transient,
}

pub struct Reader {
    cursor: Arc<Cursor>,
    /// What was settled before this start, some of it past the floor.
    settled: Arc<Progress>,
    inherited: u64,
    grew: watch::Receiver<()>,
}

struct Cursor {
    shared: Arc<Shared>,
    name: String,
    progress: Mutex<Progress>,
    file: Option<CursorFile>,
}

/// Consecutive commits. Their OTLP requests, joined end to end, are one request.
pub struct Chunk {
    pub payloads: Vec<Payload>,
    pub items: u64,
    pub lease: Lease,
}

/// Dropped unsettled, it leaves its chunk in the log for the next start.
pub struct Lease {
    cursor: Arc<Cursor>,
    range: Range<Position>,
}

/// A reader's items that are not yet read, and those lost since this was last asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Backlog {
    pub unread: u64,
    /// Those that were already queued when the reader was opened.
    pub inherited: u64,
    pub given_up: u64,
    pub damaged: u64,
}

impl Log {
    /// Resumes the reader of this name. A new one begins with the next commit.
    pub fn reader(&self, name: &str, retention: Retention) -> io::Result<Reader> {
        let mut state = self.shared.state.lock();
        let folder = self.shared.folder.as_ref().filter(|_| retention != Retention::Transient);
        let known = state.unclaimed.remove(name).filter(|_| folder.is_some());
        let progress = match (state.holds.get(name), known) {
            (Some(hold), _) => {
                let mut progress = folder.and_then(|folder| cursor::read(folder, name)).unwrap_or_default();
                progress.settle_before(hold.floor);
                progress
            }
            (None, Some(Some(progress))) => progress,
            (None, None) if folder.is_none() || !state.lost_manifest => Progress::at(state.head),
            (None, _) => {
                tracing::warn!(
                    "the cursor of {name} in {} is damaged or missing: sending all that the queue still holds, \
                     so some spans may repeat",
                    self.shared.name
                );
                Progress::at(state.oldest())
            }
        };
        let file = folder.map(|folder| CursorFile::open(folder, name)).transpose()?;
        state.holds.insert(name.to_owned(), Hold::new(retention, progress.floor));
        if let Some(folder) = folder {
            folder.save_manifest(&state.manifest());
        }
        let cursor = Cursor {
            shared: self.shared.clone(),
            name: name.to_owned(),
            progress: progress.clone().into(),
            file,
        };
        cursor.save(&progress);
        let inherited = progress.unsettled(progress.floor, state.head);
        Ok(Reader {
            cursor: Arc::new(cursor),
            inherited,
            settled: progress.into(),
            grew: self.shared.grew.subscribe(),
        })
    }

    /// Call once all of `readers` are open. Any other reader's backlog is reported, and kept for
    /// seven days or until the room is needed, in case it comes back.
    pub fn retain_readers(&self, readers: &[&str]) {
        let mut state = self.shared.state.lock();
        state.lost_manifest = false;
        for (name, saved) in std::mem::take(&mut state.unclaimed) {
            let floor = saved.map_or(state.head, |saved| saved.floor);
            state.holds.insert(name, Hold::new(Retention::DropOldest, floor));
        }
        let head = state.head;
        state.holds.retain(|name, hold| {
            if readers.contains(&name.as_str()) || hold.expires.is_some() {
                return true;
            }
            let folder = self.shared.folder.as_ref().filter(|_| hold.retention != Retention::Transient);
            let since = folder.and_then(|folder| cursor::orphan(folder, name).ok());
            let backlog = head.items.saturating_sub(hold.floor.items);
            if backlog > 0 && hold.retention != Retention::Transient {
                let fate = if since.is_some() { "are kept for 7 days; restore it to send them" } else { "are dropped" };
                tracing::warn!("{backlog} spans in {} were queued for the exporter {name}, which is gone or off: they {fate}", self.shared.name);
            }
            *hold = Hold { expires: since.map(|since| since + ORPHAN_LIFETIME), ..Hold::new(Retention::DropOldest, hold.floor) };
            since.is_some()
        });
        self.shared.expire_orphans(&mut state);
        if let Some(folder) = &self.shared.folder {
            folder.save_manifest(&state.manifest());
        }
    }
}

/// Looks at a reader's backlog from elsewhere.
pub struct Watcher {
    shared: Arc<Shared>,
    name: String,
    settled: Arc<Progress>,
    inherited: u64,
}

impl Watcher {
    pub fn backlog(&self) -> Backlog {
        let mut state = self.shared.state.lock();
        let head = state.head;
        state.holds.get_mut(&self.name).map_or(Backlog::default(), |hold| Backlog {
            unread: self.settled.unsettled(hold.read, head),
            inherited: self.inherited,
            given_up: std::mem::take(&mut hold.given_up),
            damaged: std::mem::take(&mut hold.damaged),
        })
    }
}

impl Reader {
    pub fn watcher(&self) -> Watcher {
        Watcher {
            shared: self.cursor.shared.clone(),
            name: self.cursor.name.clone(),
            settled: self.settled.clone(),
            inherited: self.inherited,
        }
    }

    pub fn unread_bytes(&self) -> u64 {
        let state = self.cursor.shared.state.lock();
        self.unread(&state).map_or(0, |read| state.head.offset - read.offset)
    }

    /// Goes back to the first unsettled chunk, for a new owner. No lease may be out.
    pub fn rewind(&mut self, retention: Retention) {
        let progress = self.cursor.progress.lock().clone();
        if let Some(hold) = self.cursor.shared.state.lock().holds.get_mut(&self.cursor.name) {
            (hold.read, hold.retention) = (hold.floor, retention);
        }
        self.settled = progress.into();
    }

    /// Goes back to a chunk that was given up unsettled. No later lease may be out.
    pub fn return_to(&mut self, lease: Lease) {
        let progress = self.cursor.progress.lock().clone();
        if let Some(hold) = self.cursor.shared.state.lock().holds.get_mut(&self.cursor.name) {
            hold.read = hold.floor.max(lease.range.start);
        }
        self.settled = progress.into();
    }

    pub fn has_unread(&self) -> bool {
        self.unread(&self.cursor.shared.state.lock()).is_some()
    }

    /// Waits until there is something unread. Safe to cancel.
    pub async fn readable(&mut self) {
        loop {
            self.grew.mark_unchanged();
            if self.has_unread() {
                return;
            }
            let _ = self.grew.changed().await;
        }
    }

    /// The next commits, with at most `max_bytes` of payload unless one alone has more. A chunk
    /// may be empty. Safe to cancel.
    pub async fn next(&mut self, max_bytes: usize) -> Chunk {
        loop {
            self.readable().await;
            let Some((mut gathered, uncached)) = self.gather_cached(max_bytes) else { continue };
            if let Some((segment, after)) = uncached {
                let shared = self.cursor.shared.clone();
                let read = tokio::task::spawn_blocking(move || gathered.read(&shared, segment, after)).await;
                gathered = match read.map_err(io::Error::other).flatten() {
                    Ok(gathered) => gathered,
                    Err(error) => {
                        tracing::error!("cannot read the queue of {}: {error}", self.cursor.shared.name);
                        tokio::time::sleep(Duration::from_secs(1)).await;
                        continue;
                    }
                };
            }
            if let Some(chunk) = self.hand_out(gathered) {
                return chunk;
            }
        }
    }

    fn unread(&self, state: &State) -> Option<Position> {
        state
            .holds
            .get(&self.cursor.name)
            .map(|hold| hold.read)
            .filter(|read| read.offset < state.head.offset)
    }

    /// If the cache does not reach back far enough, also gives the segment to read instead, and the
    /// position that follows it.
    fn gather_cached(&self, max_bytes: usize) -> Option<(Gather, Option<(Segment, Position)>)> {
        let state = self.cursor.shared.state.lock();
        let start = self.unread(&state)?;
        let mut gather =
            Gather { start, end: start, room: max_bytes, settled: self.settled.clone(), ..Gather::default() };
        if let Ok(first) = state.cache.binary_search_by_key(&start.offset, |frame| frame.start.offset) {
            let _ = state.cache.range(first..).all(|frame| gather.take(frame));
            return Some((gather, None));
        }
        let index = state.segments.partition_point(|segment| segment.start.offset <= start.offset);
        let after = state.segments.get(index).map_or(state.head, |next| next.start);
        let segment = index.checked_sub(1).map_or(Segment::empty(start), |index| state.segments[index]);
        Some((gather, Some((segment, after))))
    }

    /// `None` if the backlog was given up while it was being read.
    fn hand_out(&self, gather: Gather) -> Option<Chunk> {
        let Cursor { shared, name, .. } = &*self.cursor;
        let mut state = shared.state.lock();
        let hold = state.holds.get_mut(name).filter(|hold| hold.read == gather.start)?;
        hold.read = gather.end;
        if gather.missing.offset > 0 {
            hold.damaged += gather.missing.items;
            let Position { offset: bytes, items } = gather.missing;
            tracing::warn!(
                "{bytes} bytes of the queue of {} are damaged or missing: {name} lost {items} spans",
                shared.name
            );
        }
        shared.release(&mut state);
        let lease = Lease { cursor: self.cursor.clone(), range: gather.start..gather.end };
        Some(Chunk { payloads: gather.payloads, items: gather.items, lease })
    }
}

/// A chunk being put together.
#[derive(Default)]
struct Gather {
    start: Position,
    end: Position,
    room: usize,
    settled: Arc<Progress>,
    payloads: Vec<Payload>,
    items: u64,
    /// The size of the gaps between its frames.
    missing: Position,
}

impl Gather {
    /// False if the frame does not fit.
    fn take(&mut self, frame: &Frame) -> bool {
        let bytes: usize = frame.payloads().map(|payload| payload.request.len()).sum();
        if bytes > self.room && !self.payloads.is_empty() {
            return false;
        }
        self.skip_to(frame.start);
        self.end = frame.end();
        if !self.settled.covers(frame.start.offset) {
            self.room = self.room.saturating_sub(bytes);
            self.items += u64::from(frame.items);
            self.payloads.extend(frame.payloads());
        }
        true
    }

    fn skip_to(&mut self, position: Position) {
        self.missing.offset += position.offset.saturating_sub(self.end.offset);
        self.missing.items += position.items.saturating_sub(self.end.items);
        self.end = position;
    }

    fn read(mut self, shared: &Shared, segment: Segment, after: Position) -> io::Result<Self> {
        if let Some(folder) = &shared.folder {
            let mut scan = segment.scan(folder, self.start.offset)?;
            while let Some(frame) = scan.next_frame()? {
                if !self.take(&frame) {
                    return Ok(self);
                }
            }
        }
        self.skip_to(after);
        Ok(self)
    }
}

impl Lease {
    /// The chunk needs no more delivery.
    pub fn settle(self) {
        let Cursor { shared, name, progress, .. } = &*self.cursor;
        let mut progress = progress.lock();
        progress.settle(self.range);
        // Saved first, so that a crash never finds the cursor behind the oldest segment.
        self.cursor.catch_up_and_save(&mut progress);
        let mut state = shared.state.lock();
        if let Some(hold) = state.holds.get_mut(name) {
            hold.floor = hold.floor.max(progress.floor);
            hold.read = hold.read.max(progress.floor);
        }
        shared.release(&mut state);
    }
}

impl Cursor {
    /// The hold is ahead of the progress if its backlog was given up.
    fn catch_up_and_save(&self, progress: &mut Progress) {
        let floor = self.shared.state.lock().holds.get(&self.name).map(|hold| hold.floor);
        progress.settle_before(floor.unwrap_or_default());
        self.save(progress);
    }

    fn save(&self, progress: &Progress) {
        if let Some(Err(error)) = self.file.as_ref().map(|file| file.save(progress)) {
            tracing::warn!(
                "cannot save the cursor of {}: {error}; spans may repeat after a restart",
                self.name
            );
        }
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        self.catch_up_and_save(&mut self.progress.lock());
        let _ = self.file.as_ref().map(CursorFile::sync);
    }
}
