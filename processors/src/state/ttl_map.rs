//! A map whose entries expire, and whose every change is written down so that it can be replayed.
//!
//! Entries stay in their slots, so a snapshot can be taken a few slots at a time while changes go
//! on. Replaying the changes since it began then gives the exact state, since each is absolute.
//!
//! A change is a tier (1 byte, or [`REMOVED`]), a key (8), an expiry in Unix seconds (4) and a value.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Since the Unix epoch, by the local clock. Spans' own times never decide expiry.
pub type Seconds = u32;

const TIERS: usize = 5;
const REMOVED: u8 = 255;
const NONE: u32 = u32::MAX;
/// Slots are allocated this many at a time, so that growing never copies them.
const CHUNK: usize = 4096;

/// Entries of one lifetime. They expire in the order of their last change, so each tier is a list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tier {
    /// Below 5. In a full table, lower tiers are forgotten first.
    pub rank: u8,
    pub lifetime: Seconds,
}

pub trait Stored: Default + Send + 'static {
    fn write(&self, out: &mut Vec<u8>);
    /// Applies what was written, and gives the bytes that follow it.
    fn read<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]>;
}

impl<V: Serialize + DeserializeOwned + Default + Send + 'static> Stored for V {
    fn write(&self, out: &mut Vec<u8>) {
        append(out, self);
    }

    fn read<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let rest;
        (*self, rest) = postcard::take_from_bytes(bytes).ok()?;
        Some(rest)
    }
}

#[inline]
pub fn append(out: &mut Vec<u8>, value: &impl Serialize) {
    // Writing plain data to a `Vec` cannot fail.
    let _ = postcard::to_io(value, out);
}

#[derive(Default)]
struct Slot<V> {
    key: u64,
    expires: Seconds,
    older: u32,
    newer: u32,
    /// `None` for a free slot.
    rank: Option<u8>,
    value: V,
}

pub struct TtlMap<V> {
    chunks: Vec<Vec<Slot<V>>>,
    free: Vec<u32>,
    index: HashTable<u32>,
    hasher: RandomState,
    /// The oldest and the newest slot of each tier.
    ends: [(u32, u32); TIERS],
    changes: Vec<u8>,
    pub(crate) now: Seconds,
}

impl<V> Default for TtlMap<V> {
    fn default() -> Self {
        Self {
            chunks: Vec::new(),
            free: Vec::new(),
            index: HashTable::new(),
            hasher: RandomState::default(),
            ends: [(NONE, NONE); TIERS],
            changes: Vec::new(),
            now: 0,
        }
    }
}

impl<V: Stored> TtlMap<V> {
    /// What one entry takes, besides what its value points to.
    pub const ENTRY_BYTES: usize = size_of::<Slot<V>>() + 10;

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    #[inline]
    pub fn get(&self, key: u64) -> Option<&V> {
        let slot = self.slot(self.find(key)?);
        (slot.expires > self.now).then_some(&slot.value)
    }

    /// Also gives an entry that has expired and is still there, with its tier's rank.
    #[inline]
    pub(crate) fn peek(&self, key: u64) -> Option<(u8, &V)> {
        let slot = self.slot(self.find(key)?);
        Some((slot.rank?, &slot.value))
    }

    pub(crate) fn expiry(&self, key: u64) -> Option<Seconds> {
        Some(self.slot(self.find(key)?).expires)
    }

    pub fn put(&mut self, key: u64, tier: Tier, value: V) {
        let (own, changes) = self.change(key, tier);
        value.write(changes);
        *own = value;
    }

    /// Renews an entry. The caller must append what [`Stored::read`] needs to the bytes.
    #[inline]
    pub(crate) fn change(&mut self, key: u64, tier: Tier) -> (&mut V, &mut Vec<u8>) {
        let expires = self.now.saturating_add(tier.lifetime);
        write_head(&mut self.changes, tier.rank, key, expires);
        let at = self.place(key, tier.rank, expires) as usize;
        (&mut self.chunks[at / CHUNK][at % CHUNK].value, &mut self.changes)
    }

    pub fn remove(&mut self, key: u64) -> Option<V> {
        let value = self.take(key)?;
        write_head(&mut self.changes, REMOVED, key, 0);
        Some(value)
    }

    /// The key that was changed longest ago in a tier, and whether it has expired.
    pub(crate) fn oldest(&self, rank: u8) -> Option<(u64, bool)> {
        let at = self.ends.get(usize::from(rank))?.0;
        (at != NONE).then(|| (self.slot(at).key, self.slot(at).expires <= self.now))
    }

    pub(crate) fn first_to_forget(&self) -> Option<u64> {
        (0..TIERS as u8).find_map(|rank| Some(self.oldest(rank)?.0))
    }

    /// Takes out one expired entry. That needs no record, since it is expired on replay too.
    pub(crate) fn pop_expired(&mut self) -> Option<(u64, u8, V)> {
        let expired =
            |rank| self.oldest(rank).filter(|(_, has_expired)| *has_expired).map(|(key, _)| (key, rank));
        let (key, rank) = (0..TIERS as u8).find_map(expired)?;
        Some((key, rank, self.take(key)?))
    }

    /// Each key with its tier's rank, its expiry and its value.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, u8, Seconds, &V)> {
        self.chunks
            .iter()
            .flatten()
            .filter_map(|slot| Some((slot.key, slot.rank?, slot.expires, &slot.value)))
    }

    pub(crate) fn changes(&mut self) -> &mut Vec<u8> {
        &mut self.changes
    }

    /// Writes one piece of a snapshot. False if there is no such piece.
    pub(crate) fn write_piece(&self, piece: usize, out: &mut Vec<u8>) -> bool {
        for slot in self.chunks.get(piece).into_iter().flatten() {
            if let Some(rank) = slot.rank {
                write_head(out, rank, slot.key, slot.expires);
                slot.value.write(out);
            }
        }
        piece < self.chunks.len()
    }

    /// Applies changes or a piece of a snapshot. `None` if the bytes are neither.
    pub(crate) fn restore(&mut self, mut bytes: &[u8]) -> Option<()> {
        while let Some((&rank, rest)) = bytes.split_first() {
            let (key, rest) = rest.split_first_chunk()?;
            let (expires, rest) = rest.split_first_chunk()?;
            let (key, expires) = (u64::from_le_bytes(*key), Seconds::from_le_bytes(*expires));
            bytes = match rank {
                REMOVED => (self.take(key), rest).1,
                _ => self.restored(key, rank, expires).read(rest)?,
            };
        }
        Some(())
    }

    /// An entry to fill with what was stored. No change is recorded.
    pub(crate) fn restored(&mut self, key: u64, rank: u8, expires: Seconds) -> &mut V {
        let at = self.place(key, rank, expires);
        &mut self.slot_mut(at).value
    }

    /// Puts each tier back in the order of expiry, which a snapshot does not keep.
    pub(crate) fn sort(&mut self) {
        let mut order = Vec::with_capacity(self.len());
        for (oldest, _) in std::mem::replace(&mut self.ends, [(NONE, NONE); TIERS]) {
            let next = |&at: &u32| Some(self.slot(at).newer).filter(|&newer| newer != NONE);
            order.extend(std::iter::successors((oldest != NONE).then_some(oldest), next));
        }
        order.sort_by_cached_key(|&at| self.slot(at).expires);
        order.into_iter().for_each(|at| self.link(at));
    }

    #[inline]
    fn slot(&self, at: u32) -> &Slot<V> {
        &self.chunks[at as usize / CHUNK][at as usize % CHUNK]
    }

    #[inline]
    fn slot_mut(&mut self, at: u32) -> &mut Slot<V> {
        &mut self.chunks[at as usize / CHUNK][at as usize % CHUNK]
    }

    #[inline]
    fn find(&self, key: u64) -> Option<u32> {
        self.index.find(self.hasher.hash_one(key), |&at| self.slot(at).key == key).copied()
    }

    /// Finds or makes the key's slot, and makes it the newest of its tier.
    fn place(&mut self, key: u64, rank: u8, expires: Seconds) -> u32 {
        let found = self.find(key);
        // Within one second it would not move far, and its neighbours are slow to reach.
        if let Some(at) =
            found.filter(|&at| (self.slot(at).rank, self.slot(at).expires) == (Some(rank), expires))
        {
            return at;
        }
        found.into_iter().for_each(|at| self.unlink(at));
        let at = found.unwrap_or_else(|| self.allocate(key));
        let slot = self.slot_mut(at);
        (slot.rank, slot.expires) = (Some(rank.min(TIERS as u8 - 1)), expires);
        self.link(at);
        at
    }

    fn allocate(&mut self, key: u64) -> u32 {
        if self.index.len() == self.index.capacity() {
            self.rebuild_index();
        }
        let at = self.free.pop().unwrap_or_else(|| {
            if self.chunks.last().is_none_or(|chunk| chunk.len() == CHUNK) {
                self.chunks.push(Vec::with_capacity(if self.chunks.is_empty() { 0 } else { CHUNK }));
            }
            let last = self.chunks.len() - 1;
            self.chunks[last].push(Slot::default());
            (last * CHUNK + self.chunks[last].len() - 1) as u32
        });
        self.slot_mut(at).key = key;
        self.enter(at);
        at
    }

    /// Left to itself, the index would visit the slots in random order to grow.
    fn rebuild_index(&mut self) {
        self.index = HashTable::with_capacity(self.len() + self.len() / 2 + 4);
        for at in 0..self.chunks.iter().map(Vec::len).sum::<usize>() as u32 {
            if self.slot(at).rank.is_some() {
                self.enter(at);
            }
        }
    }

    fn enter(&mut self, at: u32) {
        let hash =
            |&at: &u32| self.hasher.hash_one(self.chunks[at as usize / CHUNK][at as usize % CHUNK].key);
        self.index.insert_unique(hash(&at), at, hash);
    }

    fn take(&mut self, key: u64) -> Option<V> {
        let is_it = |&at: &u32| self.chunks[at as usize / CHUNK][at as usize % CHUNK].key == key;
        let (at, _) = self.index.find_entry(self.hasher.hash_one(key), is_it).ok()?.remove();
        self.unlink(at);
        self.free.push(at);
        Some(std::mem::take(self.slot_mut(at)).value)
    }

    fn link(&mut self, at: u32) {
        let rank = usize::from(self.slot(at).rank.unwrap_or_default());
        let older = std::mem::replace(&mut self.ends[rank].1, at);
        *if older == NONE { &mut self.ends[rank].0 } else { &mut self.slot_mut(older).newer } = at;
        let slot = self.slot_mut(at);
        (slot.older, slot.newer) = (older, NONE);
    }

    fn unlink(&mut self, at: u32) {
        let Slot { older, newer, rank, .. } = *self.slot(at);
        let rank = usize::from(rank.unwrap_or_default());
        *if older == NONE { &mut self.ends[rank].0 } else { &mut self.slot_mut(older).newer } = newer;
        *if newer == NONE { &mut self.ends[rank].1 } else { &mut self.slot_mut(newer).older } = older;
    }
}

#[inline]
fn write_head(out: &mut Vec<u8>, rank: u8, key: u64, expires: Seconds) {
    out.push(rank);
    out.extend_from_slice(&key.to_le_bytes());
    out.extend_from_slice(&expires.to_le_bytes());
}
