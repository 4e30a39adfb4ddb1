//! A bounded table whose entries expire, and whose changes can be written down and replayed.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Seconds since the Unix epoch, by the local clock. Spans' own times never decide expiry.
pub type Seconds = u32;

pub struct Memory<V> {
    /// In the order of insertion. A removed entry stays, expired, until the next sweep.
    entries: Vec<Entry<V>>,
    index: HashTable<u32>,
    hasher: RandomState,
    changed: Vec<u32>,
    capacity: usize,
    brief: Brief,
    /// The length at which [`Self::make_room`] next looks at the table.
    crowded_at: usize,
    now: Seconds,
    sweeps: u64,
}

/// A tighter bound for the entries that have at most `lifetime` left.
#[derive(Clone, Copy)]
pub struct Brief {
    pub lifetime: Seconds,
    pub capacity: usize,
}

struct Entry<V> {
    key: u64,
    expires: Seconds,
    is_changed: bool,
    value: V,
}

impl<V> Memory<V> {
    pub fn new(capacity: usize) -> Self {
        Self::with_brief(capacity, Brief { lifetime: 0, capacity })
    }

    pub fn with_brief(capacity: usize, brief: Brief) -> Self {
        let capacity = capacity.clamp(1, 1 << 30);
        Self {
            entries: Vec::new(),
            index: HashTable::new(),
            hasher: RandomState::default(),
            changed: Vec::new(),
            capacity,
            brief,
            crowded_at: brief.capacity.clamp(1, capacity),
            now: 0,
            sweeps: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub fn get(&self, key: u64) -> Option<&V> {
        self.live(key).map(|slot| &self.entries[slot].value)
    }

    /// The entry, to change. It keeps its time of expiry.
    pub fn get_mut(&mut self, key: u64) -> Option<&mut V> {
        self.live(key).map(|slot| &mut self.touch(slot).value)
    }

    /// Adds or replaces an entry. In a full table, those closest to expiry make room.
    pub fn insert(&mut self, key: u64, lifetime: Seconds, value: V) -> &mut V {
        let slot = self.put(key, self.now.saturating_add(lifetime), value);
        &mut self.touch(slot).value
    }

    /// The entry, made if need be, with a new lifetime.
    pub fn renew(&mut self, key: u64, lifetime: Seconds) -> &mut V
    where
        V: Default,
    {
        let expires = self.now.saturating_add(lifetime);
        let slot = self.live(key).unwrap_or_else(|| self.put(key, expires, V::default()));
        let entry = self.touch(slot);
        entry.expires = expires;
        &mut entry.value
    }

    pub fn take(&mut self, key: u64) -> Option<V>
    where
        V: Default,
    {
        let entry = self.live(key).map(|slot| self.touch(slot))?;
        entry.expires = 0;
        Some(std::mem::take(&mut entry.value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &V)> {
        self.entries.iter().filter(|entry| entry.expires > self.now).map(|entry| (entry.key, &entry.value))
    }

    /// Changes whenever entries have gone or come without the owner's doing, so that it can
    /// rebuild what it derives from them.
    pub fn generation(&self) -> u64 {
        self.sweeps
    }

    #[inline]
    fn slot(&self, key: u64) -> Option<usize> {
        let is_it = |&slot: &u32| self.entries[slot as usize].key == key;
        self.index.find(self.hasher.hash_one(key), is_it).map(|&slot| slot as usize)
    }

    #[inline]
    fn live(&self, key: u64) -> Option<usize> {
        self.slot(key).filter(|&slot| self.entries[slot].expires > self.now)
    }

    fn touch(&mut self, slot: usize) -> &mut Entry<V> {
        let entry = &mut self.entries[slot];
        if !std::mem::replace(&mut entry.is_changed, true) {
            self.changed.push(slot as u32);
        }
        entry
    }

    fn put(&mut self, key: u64, expires: Seconds, value: V) -> usize {
        if let Some(slot) = self.slot(key) {
            let entry = &mut self.entries[slot];
            (entry.expires, entry.value) = (expires, value);
            return slot;
        }
        if self.entries.len() >= self.crowded_at {
            self.make_room();
        }
        if self.index.len() == self.index.capacity() {
            // Left to itself, the index would visit the entries in random order to grow.
            self.index = HashTable::with_capacity((self.entries.len() * 2).clamp(1, self.capacity));
            (0..self.entries.len()).for_each(|slot| self.enter(slot));
        }
        if self.entries.len() == self.entries.capacity() {
            // In long steps, since growing holds two copies, while room that is unused costs no memory.
            self.entries
                .reserve_exact((self.entries.len() * 63).max(4).min(self.capacity - self.entries.len()));
        }
        self.entries.push(Entry { key, expires, is_changed: false, value });
        self.enter(self.entries.len() - 1);
        self.entries.len() - 1
    }

    /// A quarter at a time, so that the cost for each insertion stays flat.
    fn make_room(&mut self) {
        let less_a_quarter = |len: usize| len - len.div_ceil(4);
        let (len, horizon) = (self.entries.len(), self.now.saturating_add(self.brief.lifetime));
        let lasting = self.entries.iter().filter(|entry| entry.expires > horizon).count();
        let allowed = lasting.saturating_add(less_a_quarter(self.brief.capacity));
        let allowed = allowed.min(if len < self.capacity { len } else { less_a_quarter(self.capacity) });
        if allowed < len {
            self.shrink_to(allowed);
        }
        let len = self.entries.len();
        self.crowded_at = (len + len / 3).max(self.brief.capacity).max(len + 1).min(self.capacity);
    }

    fn enter(&mut self, slot: usize) {
        let hash = |&slot: &u32| self.hasher.hash_one(self.entries[slot as usize].key);
        self.index.insert_unique(hash(&(slot as u32)), slot as u32, hash);
    }

    /// Drops what has expired, and then the soonest to expire, oldest first, down to `len`.
    fn shrink_to(&mut self, len: usize) {
        let mut order: Vec<_> =
            (0u32..).zip(&self.entries).map(|(slot, entry)| (entry.expires, slot)).collect();
        let last_to_go = order.len().checked_sub(len + 1).map(|rank| *order.select_nth_unstable(rank).1);
        let (last_to_go, mut slots) = (last_to_go.unwrap_or_default().max((self.now, u32::MAX)), 0..);
        self.entries.retain(|entry| (entry.expires, slots.next().unwrap_or_default()) > last_to_go);
        self.index.clear();
        (0..self.entries.len()).for_each(|slot| self.enter(slot));
        self.changed =
            (0..).zip(&self.entries).filter(|(_, entry)| entry.is_changed).map(|(slot, _)| slot).collect();
        self.sweeps += 1;
    }
}

/// What [`State`](crate::State) needs of a table, whatever its values are.
///
/// An entry is written as the table's number, its key, its time of expiry, and its value in
/// postcard. Eviction is not written: replay evicts by the same rule.
pub trait Table {
    fn set_clock(&mut self, now: Seconds);
    fn sweep(&mut self);
    fn write_changes(&mut self, number: u8, out: &mut Vec<u8>);
    /// Every entry, a few thousand at a time.
    fn pieces(&self, number: u8) -> Box<dyn Iterator<Item = Vec<u8>> + '_>;
    /// Applies one entry, after the table's number, and gives the bytes that follow it.
    fn restore<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]>;
}

impl<V: Serialize> Entry<V> {
    fn write(&self, number: u8, out: &mut Vec<u8>) {
        out.push(number);
        out.extend_from_slice(&self.key.to_le_bytes());
        out.extend_from_slice(&self.expires.to_le_bytes());
        // Writing plain data to a `Vec` cannot fail.
        let _ = postcard::to_io(&self.value, out);
    }
}

impl<V: Serialize + DeserializeOwned> Table for Memory<V> {
    fn set_clock(&mut self, now: Seconds) {
        self.now = now;
    }

    fn sweep(&mut self) {
        let expired = self.entries.iter().filter(|entry| entry.expires <= self.now).count();
        if expired > self.entries.len() / 8 {
            self.shrink_to(self.entries.len());
            if expired > self.entries.len() * 3 {
                self.entries.shrink_to_fit();
            }
        }
    }

    fn write_changes(&mut self, number: u8, out: &mut Vec<u8>) {
        for slot in self.changed.drain(..) {
            let entry = &mut self.entries[slot as usize];
            entry.is_changed = false;
            entry.write(number, out);
        }
    }

    fn pieces(&self, number: u8) -> Box<dyn Iterator<Item = Vec<u8>> + '_> {
        Box::new(self.entries.chunks(2048).map(move |entries| {
            let mut out = Vec::new();
            entries
                .iter()
                .filter(|entry| entry.expires > self.now)
                .for_each(|entry| entry.write(number, &mut out));
            out
        }))
    }

    fn restore<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (key, bytes) = bytes.split_first_chunk()?;
        let (expires, bytes) = bytes.split_first_chunk()?;
        let (value, rest) = postcard::take_from_bytes(bytes).ok()?;
        let (key, expires) = (u64::from_le_bytes(*key), Seconds::from_le_bytes(*expires));
        if expires > self.now || self.slot(key).is_some() {
            self.put(key, expires, value);
            self.sweeps += 1;
        }
        Some(rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brief_entries_keep_to_their_own_bound_and_never_push_out_lasting_ones() {
        let mut memory = Memory::with_brief(10_000, Brief { lifetime: 5, capacity: 100 });
        for key in 0..50_000 {
            memory.insert(key, if key % 100 == 0 { 60 } else { 5 }, ());
            assert!(memory.get(key.saturating_sub(70)).is_some());
        }
        assert!((0..50_000).step_by(100).all(|key| memory.get(key).is_some()));
        assert!(memory.iter().count() < 800);
    }
}
