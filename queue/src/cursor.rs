//! What one reader has settled, and the small file that remembers it.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut};

use crate::Position;
use crate::folder::{Folder, escape, unescape};

/// The file is overwritten in place, a sector at a time: that is atomic, and needs no free space.
/// Each sector has the floor and some of the ranges. What is settled stays settled, so a stale
/// sector is still true.
const SECTOR_LEN: usize = 512;
const SECTORS: usize = 8;
const RANGES_IN_SECTOR: usize = (SECTOR_LEN - 20) / 28;
/// The most chunks that may be unsettled at once, if a restart is to repeat no others.
pub const MAX_LEASES: usize = SECTORS * RANGES_IN_SECTOR;
const EXTENSION: &str = ".cursor";
const ORPHAN_EXTENSION: &str = ".orphan";
pub const ORPHAN_LIFETIME: Duration = Duration::from_secs(7 * 86_400);

/// Requests finish out of order, so what is settled is a prefix and some ranges past it.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub floor: Position,
    /// Sorted, and touching neither the floor nor each other.
    ranges: Vec<Range<Position>>,
}

impl Progress {
    pub fn at(floor: Position) -> Self {
        Self { floor, ranges: Vec::new() }
    }

    pub fn settle(&mut self, settled: Range<Position>) {
        self.ranges.insert(self.ranges.partition_point(|range| range.start < settled.start), settled);
        self.ranges.dedup_by(|next, range| {
            let touches = next.start.offset <= range.end.offset;
            range.end = if touches { range.end.max(next.end) } else { range.end };
            touches
        });
        while self.ranges.first().is_some_and(|range| range.start.offset <= self.floor.offset) {
            self.floor = self.floor.max(self.ranges.remove(0).end);
        }
    }

    pub fn settle_before(&mut self, position: Position) {
        self.settle(Position::default()..position);
    }

    pub fn covers(&self, offset: u64) -> bool {
        offset < self.floor.offset
            || self.ranges.iter().any(|range| (range.start.offset..range.end.offset).contains(&offset))
    }

    /// The items from `from` up to `head` that are not settled.
    pub fn unsettled(&self, from: Position, head: Position) -> u64 {
        let from = from.max(self.floor).items;
        let settled =
            self.ranges.iter().map(|range| range.end.items.saturating_sub(range.start.items.max(from)));
        head.items.saturating_sub(from).saturating_sub(settled.sum())
    }

    pub fn furthest(&self) -> Position {
        self.ranges.last().map_or(self.floor, |range| range.end)
    }

    fn encode(&self) -> Vec<u8> {
        let mut groups = self.ranges.chunks(RANGES_IN_SECTOR).take(SECTORS);
        let first = self.encode_sector(groups.next().unwrap_or_default());
        first.into_iter().chain(groups.flat_map(|ranges| self.encode_sector(ranges))).collect()
    }

    fn encode_sector(&self, ranges: &[Range<Position>]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(SECTOR_LEN);
        bytes.put_u64_le(self.floor.offset);
        bytes.put_u64_le(self.floor.items);
        for Range { start, end } in ranges {
            bytes.put_u64_le(end.offset);
            bytes.put_u64_le(end.items);
            bytes.put_u64_le(start.offset);
            bytes.put_u32_le(end.items.saturating_sub(start.items).try_into().unwrap_or(u32::MAX));
        }
        bytes.resize(SECTOR_LEN - 4, 0);
        bytes.put_u32_le(crc32fast::hash(&bytes));
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut sectors = bytes.as_chunks().0.iter().map(Self::decode_sector);
        let mut progress = sectors.next()??;
        sectors.flatten().flat_map(|sector| sector.ranges).for_each(|range| progress.settle(range));
        Some(progress)
    }

    fn decode_sector(bytes: &[u8; SECTOR_LEN]) -> Option<Self> {
        let (mut body, checksum) = bytes.split_last_chunk()?;
        (crc32fast::hash(body) == u32::from_le_bytes(*checksum)).then_some(())?;
        let position = |body: &mut &[u8]| Position { offset: body.get_u64_le(), items: body.get_u64_le() };
        let floor = position(&mut body);
        let ranges = (0..RANGES_IN_SECTOR).map(|_| {
            let (end, offset) = (position(&mut body), body.get_u64_le());
            Position { offset, items: end.items.saturating_sub(body.get_u32_le().into()) }..end
        });
        Some(Self { floor, ranges: ranges.filter(|range| range.start.offset < range.end.offset).collect() })
    }
}

/// `None` if the file is damaged or missing.
pub fn read(folder: &Folder, reader: &str) -> Option<Progress> {
    let (owned, orphaned) = file_names(reader);
    Progress::decode(
        &fs::read(folder.path().join(owned)).or_else(|_| fs::read(folder.path().join(orphaned))).ok()?,
    )
}

/// The readers that have a cursor file.
pub fn list(folder: &Folder) -> io::Result<Vec<String>> {
    let reader =
        |file: &String| file.strip_suffix(EXTENSION).or(file.strip_suffix(ORPHAN_EXTENSION)).map(unescape);
    Ok(folder.file_names()?.iter().filter_map(reader).collect())
}

fn file_names(reader: &str) -> (String, String) {
    (escape(reader) + EXTENSION, escape(reader) + ORPHAN_EXTENSION)
}

/// Marks a cursor as having no reader, and gives the time when that was first found.
pub fn orphan(folder: &Folder, reader: &str) -> io::Result<SystemTime> {
    let (owned, orphaned) = file_names(reader);
    if fs::rename(folder.path().join(owned), folder.path().join(&orphaned)).is_ok() {
        folder.open(&orphaned)?.set_modified(SystemTime::now())?;
    }
    fs::metadata(folder.path().join(orphaned))?.modified()
}

pub fn remove(folder: &Folder, reader: &str) {
    let (owned, orphaned) = file_names(reader);
    folder.remove(&owned);
    folder.remove(&orphaned);
}

pub struct CursorFile(File);

impl CursorFile {
    /// Opens the reader's file, taking it back if it was orphaned.
    pub fn open(folder: &Folder, reader: &str) -> io::Result<Self> {
        let (owned, orphaned) = file_names(reader);
        let _ = fs::rename(folder.path().join(orphaned), folder.path().join(&owned));
        let file = folder.open(&owned)?;
        file.set_len((SECTORS * SECTOR_LEN) as u64)?;
        Ok(Self(file))
    }

    /// Not synced: that survives a killed process, and after a power cut it only repeats spans.
    pub fn save(&self, progress: &Progress) -> io::Result<()> {
        self.0.write_all_at(&progress.encode(), 0)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}
