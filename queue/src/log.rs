//! The writing side of a log: reserve room, take a ticket, commit.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use tokio::sync::{oneshot, watch};

use crate::folder::Folder;
use crate::frame::Frame;
use crate::parked::Pins;
use crate::shared::{Shared, State};
use crate::writer::{Commit, Job, Writer};
use crate::{Kind, Position, Record, Retention, Snapshot, snapshot};

/// The least free space that counts as recovery from a failed write.
const PROBE_BYTES: usize = 64 << 10;

pub struct Log {
    pub(crate) shared: Arc<Shared>,
    writer: Option<JoinHandle<()>>,
}

/// Why a commit cannot be made now. Each cause can pass.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("the queue is full because {0} is behind")]
    Full(String),
    #[error("the queue cannot be written: {0}")]
    Disk(String),
    #[error("spanway is shutting down")]
    Closed,
}

/// Counts failed writes. State that was built in an earlier epoch may hold changes that the log
/// lost, and must be replayed again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epoch(u64);

impl Epoch {
    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl Log {
    pub(crate) fn start(name: &str, folder: Option<Folder>, state: State) -> io::Result<Self> {
        let (jobs, inbox) = mpsc::channel();
        let grew = watch::Sender::new(());
        let shared = Arc::new(Shared { name: name.to_owned(), folder, state: state.into(), grew, jobs });
        let writer = Writer::new(shared.clone());
        let writer = std::thread::Builder::new().name("queue".into()).spawn(move || writer.run(inbox))?;
        Ok(Self { shared, writer: Some(writer) })
    }

    pub fn is_durable(&self) -> bool {
        self.shared.folder.is_some()
    }

    pub fn epoch(&self) -> Epoch {
        self.shared.state.lock().epoch
    }

    /// Whether writes are refused until a checkpoint succeeds.
    pub fn is_failing(&self) -> bool {
        self.shared.state.lock().failure.is_some()
    }

    /// The bytes in use, and the budget.
    pub fn usage(&self) -> (u64, u64) {
        let state = self.shared.state.lock();
        (state.used(), state.max_bytes)
    }

    /// Everything before it is settled or given up by every reader that does more than watch.
    pub fn settled(&self) -> Position {
        let state = self.shared.state.lock();
        let holds = state.holds.values().filter(|hold| hold.retention != Retention::Transient);
        holds.map(|hold| hold.floor).fold(state.head, Position::min)
    }

    pub fn set_max_bytes(&self, max_bytes: u64) {
        self.shared.state.lock().max_bytes = max_bytes.max(1);
    }

    /// Holds room for a commit. One request never needs more than a quarter of the budget to be
    /// free, so that none is too large ever to be accepted.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation, Unavailable> {
        let mut state = self.shared.state.lock();
        let bytes = (bytes as u64).min(state.max_bytes / 4);
        self.shared.make_room(&mut state, bytes).inspect_err(|_| state.refused = Some(bytes))?;
        state.refused.take_if(|refused| *refused <= bytes);
        Ok(Reservation { shared: self.shared.clone(), bytes })
    }

    /// Fails if the disk does, or if the last request to be refused would be refused again.
    pub fn check_room(&self) -> Result<(), Unavailable> {
        let refused = self.shared.state.lock().refused;
        if refused.is_none() && !self.is_failing() {
            return Ok(());
        }
        self.reserve(refused.unwrap_or(0) as usize).map(drop)
    }

    /// Takes the next place in the log. Later commits wait for this one, so use it promptly.
    pub fn ticket(&self, epoch: Epoch) -> Ticket {
        let (slot, commit) = oneshot::channel();
        let _ = self.shared.jobs.send(Job::Append(epoch, commit));
        Ticket { slot, is_durable: self.is_durable() }
    }

    /// Gives the snapshot's records, then those committed since, less any that hold spans or are
    /// about [parked](Self::parked) ones. A reopened log deletes nothing before this.
    pub fn replay(&self, mut apply: impl FnMut(Record)) -> io::Result<()> {
        let Some(folder) = &self.shared.folder else { return Ok(()) };
        let snapshot = snapshot::load(folder)?.unwrap_or_default();
        let segments = self.shared.state.lock().segments.clone();
        let (from, mut pins) = (snapshot.start.offset, Pins::default());
        let mut apply_frame = |frame: Frame| {
            pins.apply(&frame);
            let is_own = |kind| matches!(kind, Kind::Spans | Kind::Parked | Kind::Release | Kind::Pins);
            frame.records.into_iter().filter(|record| !is_own(record.kind)).for_each(&mut apply);
        };
        apply_frame(snapshot);
        for segment in segments.into_iter().filter(|segment| segment.end > from) {
            let mut scan = segment.scan(folder, from)?;
            while let Some(frame) = scan.next_frame()? {
                apply_frame(frame);
            }
        }
        let mut state = self.shared.state.lock();
        state.pins.get_or_insert(pins);
        self.shared.release(&mut state);
        Ok(())
    }

    /// True once the log has grown by more than a snapshot costs, or needs one to free space.
    pub fn wants_checkpoint(&self) -> bool {
        let state = self.shared.state.lock();
        let worthwhile = (state.snapshot_len * 32).max(state.segment_bytes()).min(state.max_bytes / 4);
        self.is_durable() && (state.failure.is_some() || state.head.offset - state.snapshot_at >= worthwhile)
    }

    /// Writes out the state, for [`Self::checkpoint`]. There can be only one at a time.
    pub fn snapshot(&self, records: impl Iterator<Item = Record>) -> Snapshot {
        let mut next_id = 0;
        let pins =
            std::iter::from_fn(|| self.shared.state.lock().pins.as_ref()?.snapshot_piece(&mut next_id));
        Snapshot(self.shared.folder.as_ref().map(|folder| snapshot::write(folder, records.chain(pins))))
    }

    /// Makes `snapshot` the state at `position`. After a failed write, success reopens the log.
    pub fn checkpoint(&self, position: Position, snapshot: Snapshot) -> io::Result<()> {
        let Some((folder, written)) = self.shared.folder.as_ref().zip(snapshot.0) else { return Ok(()) };
        let saved = written.and_then(|written| written.save(position));
        let has_room = || {
            let probed = folder.replace("probe", &[0xa5; PROBE_BYTES]);
            folder.remove("probe");
            probed.is_ok()
        };
        let has_recovered = saved.is_ok() && self.is_failing() && has_room();
        let mut state = self.shared.state.lock();
        state.snapshot_is_stuck = saved.is_err();
        match &saved {
            Ok(len) => (state.snapshot_at, state.snapshot_len) = (position.offset, *len),
            // Nothing may be committed on top of state that exists only in memory.
            Err(error) => state.failure = Some(error.to_string()),
        }
        if has_recovered {
            tracing::info!("the queue of {} can be written again", self.shared.name);
            state.failure = None;
        }
        self.shared.expire_orphans(&mut state);
        saved.map(drop)
    }
}

impl Drop for Log {
    /// Finishes the commits that were made.
    fn drop(&mut self) {
        let _ = self.shared.jobs.send(Job::Stop);
        let _ = self.writer.take().map(JoinHandle::join);
    }
}

pub struct Reservation {
    shared: Arc<Shared>,
    bytes: u64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shared.state.lock().reserved -= self.bytes;
    }
}

pub struct Ticket {
    slot: oneshot::Sender<Commit>,
    is_durable: bool,
}

impl Ticket {
    /// Commits the records together. `items` is the number of spans in those of kind `Spans`.
    /// With no records it waits for the earlier commits, and fails if they did.
    pub fn commit(self, records: Vec<Record>, items: u32, reservation: Option<Reservation>) -> Receipt {
        let frame = Frame::new(records, items);
        let frame = if self.is_durable { frame.checksummed() } else { frame };
        let (reply, receipt) = oneshot::channel();
        let _ = self.slot.send(Commit { frame, reservation, reply });
        Receipt(receipt)
    }
}

/// The commit goes ahead whether or not this is awaited.
pub struct Receipt(oneshot::Receiver<Result<Position, Unavailable>>);

impl Receipt {
    /// The position after the commit, once it is synced.
    pub async fn synced(self) -> Result<Position, Unavailable> {
        self.0.await.unwrap_or(Err(Unavailable::Closed))
    }

    /// The same, for a thread that may block.
    pub fn wait(self) -> Result<Position, Unavailable> {
        self.0.blocking_recv().unwrap_or(Err(Unavailable::Closed))
    }
}
