//! The spans that queue format 1 parked. They are taken in as new ones are, in the first turn.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use spanway_queue::{Kind, Record};

/// An id, what the group waited for, since when, for how long, and its number of spans.
const HEADER_LEN: usize = 36;

#[derive(Default)]
pub struct Format1Groups(BTreeMap<u64, Bytes>);

impl Format1Groups {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn restore_parked(&mut self, record: &Record) -> Option<()> {
        let id = record.bytes.get(..HEADER_LEN)?.get_u64_le();
        self.0.insert(id, Bytes::copy_from_slice(&record.bytes));
        Some(())
    }

    pub fn restore_release(&mut self, record: &Record) {
        record.released_ids().for_each(|id| drop(self.0.remove(&id)));
    }

    pub fn snapshot(&self) -> Vec<Record> {
        self.0.values().map(|bytes| Record { kind: Kind::Format1Parked, bytes: bytes.clone() }).collect()
    }

    /// All of them as one request, and the record that says that they have been taken.
    pub fn take(&mut self) -> (Bytes, Record) {
        let groups = std::mem::take(&mut self.0);
        let requests: Vec<_> = groups.values().map(|bytes| &bytes[HEADER_LEN..]).collect();
        let ids: Vec<_> = groups.keys().copied().collect();
        (requests.concat().into(), Record { kind: Kind::Format1Release, ..Record::release(&ids) })
    }
}
