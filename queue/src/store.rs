//! The storage folder: its lock, its format version, and opening each log as a crash left it.

use std::collections::VecDeque;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::cursor::{self, ORPHAN_LIFETIME, Progress};
use crate::folder::{Folder, escape, segment_name, segment_start, unescape};
use crate::segment::Segment;
use crate::shared::State;
use crate::{Log, Position, snapshot};

const FORMAT_PREFIX: &str = "spanway queue format ";
/// Format 1 is a part of format 2, so it opens as it is.
const FORMAT: u32 = 2;
const PIPELINES: &str = "pipelines";
const ORPHAN_MARK: &str = "orphaned";

/// Where logs live: a locked folder, or memory.
pub struct Store(Option<(Folder, File)>);

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another spanway is using it")]
    Locked,
    #[error("it has format {0}, from a newer spanway, and this one reads format {FORMAT}")]
    Newer(u32),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Store {
    pub fn memory() -> Self {
        Self(None)
    }

    pub fn open(directory: &Path) -> Result<Self, OpenError> {
        let folder = Folder::create(directory.to_owned())?;
        let lock = folder.open("lock")?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::Locked,
            TryLockError::Error(error) => error.into(),
        })?;
        // The number stands twice so that one flipped bit cannot pass for another version.
        let line = |version| format!("{FORMAT_PREFIX}{version} {version}\n");
        let found = fs::read_to_string(directory.join("format")).unwrap_or_default();
        let version = found.split_whitespace().last().and_then(|word| word.parse().ok());
        match version.filter(|&version| found == line(version)) {
            Some(FORMAT) => {}
            Some(version) if version > FORMAT => return Err(OpenError::Newer(version)),
            _ => folder.replace("format", line(FORMAT).as_bytes())?,
        }
        Ok(Self(Some((folder, lock))))
    }

    /// A folder for a component's own files, under the storage folder. It is not created.
    pub fn folder_for(&self, purpose: &str, id: &str) -> Option<PathBuf> {
        self.0.as_ref().map(|(folder, _)| folder.path().join(purpose).join(escape(id)))
    }

    pub fn log(&self, pipeline: &str, max_bytes: u64) -> io::Result<Log> {
        let folder = self.folder_for(PIPELINES, pipeline).map(Folder::create).transpose()?;
        let mut state = folder.as_ref().map_or(Ok(State::default()), recover)?;
        state.max_bytes = max_bytes.max(1);
        if state.segments.back().is_none_or(|newest| newest.start != state.head) {
            state.segments.push_back(Segment::empty(state.head));
        }
        if let Some(folder) = &folder {
            folder.remove(ORPHAN_MARK);
            state.pins = (state.head.offset == 0).then(Default::default);
            folder.open(&segment_name(state.head))?;
        }
        Log::start(pipeline, folder, state)
    }

    /// Reports the backlog of any other pipeline, and deletes it seven days after it was first found.
    pub fn retain_pipelines(&self, pipelines: &[&str]) -> io::Result<()> {
        let Some((root, _)) = &self.0 else { return Ok(()) };
        let parent = Folder::create(root.path().join(PIPELINES))?;
        for file_name in parent.file_names()? {
            let (name, path) = (unescape(&file_name), parent.path().join(&file_name));
            if pipelines.contains(&name.as_str()) || !path.is_dir() {
                continue;
            }
            let folder = Folder::create(path)?;
            let state = recover(&folder)?;
            let slowest =
                state.unclaimed.values().map(|saved| saved.as_ref().map_or(0, |saved| saved.floor.items));
            let backlog = slowest.min().map_or(0, |items| state.head.items.saturating_sub(items));
            let is_over =
                folder.open(ORPHAN_MARK)?.metadata()?.modified()? + ORPHAN_LIFETIME <= SystemTime::now();
            if backlog > 0 {
                let fate =
                    if is_over { "were deleted" } else { "are kept for 7 days; restore it to send them" };
                tracing::warn!(
                    "{backlog} spans were queued in the pipeline {name}, which is gone: they {fate}"
                );
            }
            if is_over {
                fs::remove_dir_all(folder.path())?;
            }
        }
        Ok(())
    }

    /// The bytes that any other pipeline has on disk.
    pub fn size_of_others(&self, pipelines: &[&str]) -> u64 {
        let Some((root, _)) = &self.0 else { return 0 };
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let others = entries(root.path().join(PIPELINES))
            .filter(|entry| !pipelines.contains(&unescape(&entry.file_name().to_string_lossy()).as_str()));
        others
            .flat_map(|folder| entries(folder.path()))
            .filter_map(|file| Some(file.metadata().ok()?.len()))
            .sum()
    }
}

fn recover(folder: &Folder) -> io::Result<State> {
    let mut starts: Vec<_> = folder.file_names()?.iter().filter_map(|name| segment_start(name)).collect();
    starts.sort();
    starts.dedup_by_key(|start| start.offset);
    let mut segments = VecDeque::new();
    for (index, &start) in starts.iter().enumerate() {
        let end = start.offset + fs::metadata(folder.path().join(segment_name(start)))?.len();
        segments.push_back(Segment {
            start,
            end: starts.get(index + 1).map_or(end, |next| end.min(next.offset)),
        });
    }
    let written =
        segments.back_mut().map_or(Ok(Position::default()), |newest| cut_torn_tail(folder, newest))?;

    let manifest = folder.manifest();
    let lost_manifest = manifest.is_none() && written.offset > 0;
    let manifest = manifest.unwrap_or_default();
    let readers = cursor::list(folder)?.into_iter().chain(manifest.readers);
    let mut state = State { segments, lost_manifest, ..State::default() };
    state.unclaimed =
        readers.map(|name| (cursor::read(folder, &name), name)).map(|(saved, name)| (name, saved)).collect();

    // Positions are never reused, or a cursor could skip what is written next.
    let snapshot = snapshot::position(folder).unwrap_or_default();
    let seen = state.unclaimed.values().flatten().map(Progress::furthest).fold(snapshot, Position::max);
    state.head = written.max(seen);
    state.snapshot_at = snapshot.offset;
    let newest_is_gone = starts.last().is_none_or(|newest| newest.offset < manifest.newest_segment);
    if seen > written || (newest_is_gone && !state.unclaimed.is_empty()) {
        tracing::warn!(
            "the newest part of {} is missing: spans in it that were not yet sent are lost",
            folder.path().display()
        );
    }
    Ok(state)
}

/// Cuts what follows the last intact frame, and gives the position there.
fn cut_torn_tail(folder: &Folder, segment: &mut Segment) -> io::Result<Position> {
    let (mut scan, mut end) = (segment.scan(folder, 0)?, segment.start);
    while let Some(frame) = scan.next_frame()? {
        end = frame.end();
    }
    let file = folder.open(&segment_name(segment.start))?;
    let mut rest = vec![0; (segment.end - end.offset).min(1 << 30) as usize];
    file.read_exact_at(&mut rest, end.offset - segment.start.offset)?;
    // Zeros are only padding.
    if let Some(last) = rest.iter().rposition(|&byte| byte != 0) {
        tracing::warn!(
            "cut {} damaged or half-written bytes from the end of {}; a crash leaves such bytes only for \
             requests that were not acknowledged",
            last + 1,
            folder.path().join(segment_name(segment.start)).display()
        );
    }
    segment.end = end.offset;
    file.set_len(segment.len())?;
    // A killed process may have left frames that are written but not synced.
    file.sync_data()?;
    Ok(end)
}
