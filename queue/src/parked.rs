//! Spans that wait stay in the log, and not in memory.
//!
//! A `Parked` record pins its segment until a `Release` names its id. So that one long wait cannot
//! pin the whole log, a record that has fallen far behind is committed again under the same id.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytes::{Buf, BufMut, Bytes};

use crate::folder::segment_name;
use crate::frame::Frame;
use crate::{Kind, Log, Record};

const PINS_IN_ONE_RECORD: usize = 4096;
/// About so much is moved at a time.
const STALE_BYTES: u64 = 4 << 20;

/// A group of waiting spans.
#[derive(Clone, Debug, PartialEq)]
pub struct Parked {
    pub id: u64,
    /// The fingerprint of the policy that they were stripped under.
    pub policy: u64,
    pub request: Bytes,
}

impl Parked {
    pub const HEADER_LEN: usize = 20;

    /// It has a checksum of its own, since it is read back without its frame.
    pub fn record(&self) -> Record {
        let mut bytes = Vec::with_capacity(Self::HEADER_LEN + self.request.len());
        bytes.put_u64_le(self.id);
        bytes.put_u64_le(self.policy);
        bytes.put_slice(&self.request);
        bytes.put_u32_le(crc32fast::hash(&bytes));
        Record { kind: Kind::Parked, bytes: bytes.into() }
    }

    pub fn from_record(mut bytes: Bytes) -> Option<Self> {
        let checksum = bytes.split_off(bytes.len().checked_sub(4)?).get_u32_le();
        (checksum == crc32fast::hash(&bytes)).then_some(())?;
        Some(Self { id: bytes.try_get_u64_le().ok()?, policy: bytes.try_get_u64_le().ok()?, request: bytes })
    }
}

impl Record {
    pub fn release(ids: &[u64]) -> Self {
        Self { kind: Kind::Release, bytes: ids.iter().flat_map(|id| id.to_le_bytes()).collect() }
    }

    /// The ids in a `Release`.
    pub fn released_ids(&self) -> impl Iterator<Item = u64> {
        self.bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)
    }
}

/// Where each `Parked` record is that has not been released.
#[derive(Default)]
pub struct Pins {
    by_id: BTreeMap<u64, Pin>,
    by_offset: BTreeMap<u64, u64>,
    bytes: u64,
}

#[derive(Clone, Copy)]
struct Pin {
    offset: u64,
    len: u32,
}

impl Pins {
    pub fn oldest_offset(&self) -> u64 {
        self.by_offset.first_key_value().map_or(u64::MAX, |(&offset, _)| offset)
    }

    /// Takes in a frame of the log, or a snapshot.
    pub fn apply(&mut self, frame: &Frame) {
        for (offset, record) in frame.placed_records() {
            let mut bytes = &record.bytes[..];
            match record.kind {
                Kind::Parked => {
                    let pin = Pin { offset, len: bytes.len() as u32 };
                    bytes.try_get_u64_le().into_iter().for_each(|id| self.insert(id, pin));
                }
                Kind::Release => record.released_ids().for_each(|id| self.remove(id)),
                Kind::Pins => {
                    while let (Ok(id), Ok(offset), Ok(len)) =
                        (bytes.try_get_u64_le(), bytes.try_get_u64_le(), bytes.try_get_u32_le())
                    {
                        self.insert(id, Pin { offset, len });
                    }
                }
                _ => {}
            }
        }
    }

    /// The next record of a snapshot. It moves `next_id` past the pins in it.
    pub fn snapshot_piece(&self, next_id: &mut u64) -> Option<Record> {
        let mut bytes = Vec::new();
        for (&id, pin) in self.by_id.range(*next_id..).take(PINS_IN_ONE_RECORD) {
            bytes.put_u64_le(id);
            bytes.put_u64_le(pin.offset);
            bytes.put_u32_le(pin.len);
            *next_id = id.checked_add(1)?;
        }
        (!bytes.is_empty()).then(|| Record { kind: Kind::Pins, bytes: bytes.into() })
    }

    fn insert(&mut self, id: u64, pin: Pin) {
        self.remove(id);
        self.by_id.insert(id, pin);
        self.by_offset.insert(pin.offset, id);
        self.bytes += u64::from(pin.len);
    }

    fn remove(&mut self, id: u64) {
        if let Some(pin) = self.by_id.remove(&id) {
            self.by_offset.remove(&pin.offset);
            self.bytes -= u64::from(pin.len);
        }
    }
}

impl Log {
    /// The id and size of each record that can be read back.
    pub fn parked(&self) -> Vec<(u64, usize)> {
        let state = self.shared.state.lock();
        state.pins.iter().flat_map(|pins| &pins.by_id).map(|(&id, pin)| (id, pin.len as usize)).collect()
    }

    pub fn is_parked(&self, id: u64) -> bool {
        self.shared.state.lock().pins.as_ref().is_some_and(|pins| pins.by_id.contains_key(&id))
    }

    pub fn read_parked(&self, id: u64) -> io::Result<Parked> {
        // Its segment may be deleted just after it has been moved.
        self.read_pinned(id).or_else(|_| self.read_pinned(id))
    }

    /// Some of the records that alone keep much of the log from being deleted.
    pub fn stale_parked(&self) -> Vec<u64> {
        let (settled, state) = (self.settled().offset, self.shared.state.lock());
        let Some(pins) = &state.pins else { return Vec::new() };
        // At twice their size, moving them costs no more than was written in the meantime.
        let stale_before =
            state.head.offset.saturating_sub(2 * pins.bytes + state.max_bytes / 8).min(settled);
        let mut bytes = 0;
        let has_room = |id: &u64| {
            let before = bytes;
            bytes += pins.by_id.get(id).map_or(0, |pin| u64::from(pin.len));
            before < STALE_BYTES
        };
        pins.by_offset.range(..stale_before).map(|(_, &id)| id).take_while(has_room).collect()
    }

    fn read_pinned(&self, id: u64) -> io::Result<Parked> {
        let locate = || {
            let state = self.shared.state.lock();
            let pin = *state.pins.as_ref()?.by_id.get(&id)?;
            let segment = state.segments.iter().rfind(|segment| segment.start.offset <= pin.offset)?;
            Some((self.shared.folder.as_ref()?.path(), segment.start, pin))
        };
        let (folder, start, pin) = locate().ok_or(io::ErrorKind::NotFound)?;
        let mut bytes = vec![0; pin.len as usize];
        File::open(folder.join(segment_name(start)))?.read_exact_at(&mut bytes, pin.offset - start.offset)?;
        let parked = Parked::from_record(bytes.into()).filter(|parked| parked.id == id);
        parked.ok_or_else(|| io::Error::other("their record is damaged"))
    }
}
