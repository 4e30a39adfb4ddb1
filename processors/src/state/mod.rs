//! Everything that a pipeline's processors remember.
//!
//! It is stored as sections: a table's name after its length (1 byte), its version (1), and its
//! [changes](ttl_map) after their length (4).

pub(crate) mod format_1;
mod tables;
pub(crate) mod ttl_map;

use std::time::Duration;

use bytes::{Buf, BufMut};

use self::tables::AnyMap;
pub(crate) use self::tables::{EXPIRED_EACH_TICK, report_forgotten};
pub use self::tables::{Table, Tables};
pub use self::ttl_map::{Tier, TtlMap};
use crate::traces::{MAX_MEMORY, TraceMemory};
use crate::{Chain, Place};

/// Since the Unix epoch, by a local clock that never goes back.
pub type Millis = u64;

const TRACES: (&str, u8) = ("traces", 1);
const CLOCK: (&str, u8) = ("clock", 1);

#[derive(Default)]
pub struct State {
    pub(crate) traces: TraceMemory,
    pub(crate) tables: Tables,
    pub(crate) now: Millis,
}

/// How far a snapshot has got.
#[derive(Default)]
pub struct SnapshotCursor {
    table: usize,
    piece: usize,
}

impl State {
    pub fn new(chain: &Chain) -> Self {
        let mut state = Self::default();
        state.adopt(chain);
        state
    }

    /// Takes the limits and the tables of a chain. What is remembered stays where it is.
    pub fn adopt(&mut self, chain: &Chain) {
        self.traces.limits = chain.declarations.limits;
        self.traces.peers.set_capacity(self.traces.limits.max_memory);
        TraceMemory::add_tables(&mut self.tables);
        format_1::add_tables(&mut self.tables);
        chain.processors.iter().for_each(|processor| processor.add_tables(&mut self.tables));
    }

    pub fn now(&self) -> Duration {
        Duration::from_millis(self.now)
    }

    /// The time since the Unix epoch. An earlier time than the last has no effect.
    pub fn set_clock(&mut self, now: Duration) {
        self.now = self.now.max(now.as_millis() as u64);
        let seconds = (self.now / 1000).try_into().unwrap_or(u32::MAX);
        self.tables.set_clock(seconds);
        self.traces.packed.set_clock(seconds);
    }

    /// Frees some of what has expired.
    pub fn expire(&mut self) {
        self.tables.all.iter_mut().for_each(|own| own.map.expire());
        self.traces.expire(&mut self.tables);
    }

    /// Forgets what is over a limit, and gives what has changed since this was last called.
    pub fn take_changes(&mut self) -> Vec<u8> {
        self.tables.enforce_limits();
        self.traces.enforce_limits(self.tables.bytes_limited_by(MAX_MEMORY), &mut self.tables);
        let (now, mut out) = (self.now, Vec::new());
        out.reserve_exact(
            self.maps().map(|(_, map)| map.changes().len()).filter(|len| *len > 0).map(|len| len + 64).sum(),
        );
        for (name, map) in self.maps() {
            write_section(&mut out, name, map.changes());
            map.changes().clear();
            map.changes().shrink_to(1 << 20);
        }
        if !out.is_empty() {
            write_section(&mut out, CLOCK, &now.to_le_bytes());
        }
        out
    }

    /// Whether waiting spans must be released for their traces to fit in memory.
    pub fn is_over_budget(&self) -> bool {
        self.traces.is_over_budget(self.tables.bytes_limited_by(MAX_MEMORY))
    }

    /// The next piece of a snapshot. The state may change between two, if those changes are
    /// replayed after them.
    pub fn snapshot_piece(&mut self, cursor: &mut SnapshotCursor) -> Option<Vec<u8>> {
        let (now, mut entries, mut out) = (self.now, Vec::new(), Vec::new());
        loop {
            let (name, map) = self.maps().nth(cursor.table)?;
            if map.write_piece(cursor.piece, &mut entries) {
                cursor.piece += 1;
                write_section(&mut out, name, &entries);
                write_section(&mut out, CLOCK, &now.to_le_bytes());
                return Some(out);
            }
            *cursor = SnapshotCursor { table: cursor.table + 1, piece: 0 };
        }
    }

    /// Applies changes or a piece of a snapshot. `None` if the bytes are neither. The tables of
    /// processors that are not in the pipeline are passed over.
    pub fn restore(&mut self, mut bytes: &[u8]) -> Option<()> {
        while let Ok(len) = bytes.try_get_u8() {
            let (name, version) = (bytes.split_off(..usize::from(len))?, bytes.try_get_u8().ok()?);
            let len = bytes.try_get_u32_le().ok()? as usize;
            let mut entries = bytes.split_off(..len)?;
            if name == CLOCK.0.as_bytes() {
                self.now = self.now.max(entries.try_get_u64_le().ok()?);
            } else if let Some(((_, own), map)) = self.maps().find(|((own, _), _)| own.as_bytes() == name) {
                (own == version).then(|| map.restore(entries))??;
            }
        }
        Some(())
    }

    /// Applies the tables that format 1 stored.
    pub fn restore_format_1(&mut self, bytes: &[u8]) -> Option<()> {
        format_1::restore(self, bytes)
    }

    /// Rebuilds the indexes once all is restored, and gives where each waiting span is parked.
    pub fn finish_restoring(&mut self, parked: impl FnMut(Place)) {
        self.set_clock(Duration::ZERO);
        self.maps().for_each(|(_, map)| map.sort());
        self.traces.rebuild_indexes(parked);
    }

    fn maps(&mut self) -> impl Iterator<Item = ((&'static str, u8), &mut dyn AnyMap)> {
        let own = self.tables.all.iter_mut().map(|own| ((own.name, own.version), &mut *own.map));
        std::iter::once((TRACES, &mut self.traces.packed as &mut dyn AnyMap)).chain(own)
    }
}

fn write_section(out: &mut Vec<u8>, (name, version): (&str, u8), entries: &[u8]) {
    if !entries.is_empty() {
        out.put_u8(name.len() as u8);
        out.put_slice(name.as_bytes());
        out.put_u8(version);
        out.put_u32_le(entries.len() as u32);
        out.put_slice(entries);
    }
}
