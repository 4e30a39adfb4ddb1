//! The storage under a batch: many short lists in one allocation, and the bytes they point at.

use bytes::Bytes;

use super::rows::AttributeRow;
use crate::value;

/// Bytes of a [`Store`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    pub start: u32,
    pub len: u32,
}

/// The request, followed in one address space by an arena for what edits add. Neither is ever
/// overwritten, so an [`Extent`] stays valid for the life of the batch.
#[derive(Clone, Default)]
pub struct Store {
    pub source: Bytes,
    pub arena: Vec<u8>,
    pub rows: Table<AttributeRow>,
}

impl Store {
    #[inline]
    pub fn bytes(&self, extent: Extent) -> &[u8] {
        let (start, len) = (extent.start as usize, extent.len as usize);
        let found = match start.checked_sub(self.source.len()) {
            None => self.source.get(start..start + len),
            Some(start) => self.arena.get(start..start + len),
        };
        found.unwrap_or_default()
    }

    #[inline]
    pub fn text(&self, extent: Extent) -> &str {
        value::text(self.bytes(extent))
    }

    /// The address of the next byte appended.
    #[inline]
    pub fn end(&self) -> u32 {
        (self.source.len() + self.arena.len()) as u32
    }

    pub fn append(&mut self, bytes: &[u8]) -> Extent {
        let start = self.end();
        self.arena.extend_from_slice(bytes);
        Extent { start, len: bytes.len() as u32 }
    }
}

/// One owner's rows in a [`Table`], with OTLP's count of those that were dropped.
#[derive(Clone, Copy, Debug, Default)]
pub struct List {
    start: u32,
    len: u32,
    capacity: u32,
    pub dropped: u32,
}

impl List {
    pub fn len(self) -> usize {
        self.len as usize
    }

    pub fn count_dropped(&mut self, more: u32) {
        self.dropped = self.dropped.saturating_add(more);
    }
}

/// Each [`List`] is contiguous. One that outgrows its place moves to the end, as a `Vec` would.
#[derive(Clone, Default)]
pub struct Table<T>(Vec<T>);

impl<T: Copy + Default> Table<T> {
    const SPARE: u32 = 4;

    pub fn with_capacity(rows: usize) -> Self {
        Self(Vec::with_capacity(rows))
    }

    #[inline]
    pub fn get(&self, list: List) -> &[T] {
        &self.0[list.start as usize..][..list.len()]
    }

    #[inline]
    pub fn get_mut(&mut self, list: List) -> &mut [T] {
        &mut self.0[list.start as usize..][..list.len()]
    }

    // Always inlined: through memory, a row of narrow fields stalls the store that follows.
    #[inline(always)]
    pub fn push(&mut self, list: &mut List, row: T) {
        let end = self.0.len() as u32;
        if list.capacity == 0 {
            list.start = end;
        }
        if list.start + list.len == end {
            self.0.push(row);
            list.capacity += 1;
        } else {
            if list.len == list.capacity {
                self.move_to_end(list);
            }
            self.0[(list.start + list.len) as usize] = row;
        }
        list.len += 1;
    }

    fn move_to_end(&mut self, list: &mut List) {
        let end = self.0.len() as u32;
        self.0.extend_from_within(list.start as usize..(list.start + list.len) as usize);
        (list.start, list.capacity) = (end, list.len + list.len / 4 + Self::SPARE);
        self.0.resize((end + list.capacity) as usize, T::default());
    }

    /// Keeps the first `len` rows, and counts the others as dropped.
    #[inline]
    pub fn truncate(list: &mut List, len: usize) {
        list.count_dropped(list.len - len as u32);
        list.len = len as u32;
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Forgets the rows pushed since the table had `len`.
    pub fn rewind(&mut self, len: usize) {
        self.0.truncate(len);
    }
}
