//! The processors' own tables, each under a name and a version.

use std::any::Any;
use std::marker::PhantomData;

use super::ttl_map::{Seconds, Stored, TtlMap};

/// Expiry is spread over ticks, so that none takes long.
pub const EXPIRED_EACH_TICK: usize = 20_000;

/// Names a table of values of type `V`. If `V` changes, so must the version.
pub struct Table<V> {
    name: &'static str,
    version: u8,
    /// The setting that gives it more room.
    limited_by: &'static str,
    values: PhantomData<fn() -> V>,
}

impl<V> Table<V> {
    pub const fn new(name: &'static str, version: u8, limited_by: &'static str) -> Self {
        Self { name, version, limited_by, values: PhantomData }
    }
}

#[derive(Default)]
pub struct Tables {
    pub(super) all: Vec<Registered>,
    now: Seconds,
}

pub(super) struct Registered {
    pub name: &'static str,
    pub version: u8,
    limited_by: &'static str,
    capacity: usize,
    pub map: Box<dyn AnyMap>,
}

/// What is needed of a map, whatever its values are.
pub(super) trait AnyMap: Any + Send {
    fn set_clock(&mut self, now: Seconds);
    fn bytes(&self) -> usize;
    fn expire(&mut self);
    /// Gives the number of entries that it forgot.
    fn shrink_to(&mut self, capacity: usize) -> u64;
    fn changes(&mut self) -> &mut Vec<u8>;
    fn write_piece(&self, piece: usize, out: &mut Vec<u8>) -> bool;
    fn restore(&mut self, bytes: &[u8]) -> Option<()>;
    fn sort(&mut self);
}

impl<V: Stored> AnyMap for TtlMap<V> {
    fn set_clock(&mut self, now: Seconds) {
        self.now = now;
    }

    fn bytes(&self) -> usize {
        self.len() * Self::ENTRY_BYTES
    }

    fn expire(&mut self) {
        std::iter::from_fn(|| self.pop_expired()).take(EXPIRED_EACH_TICK).for_each(drop);
    }

    fn shrink_to(&mut self, capacity: usize) -> u64 {
        let mut forgotten = 0;
        while self.len() > capacity {
            if self.pop_expired().is_none() {
                self.first_to_forget().and_then(|key| self.remove(key));
                forgotten += 1;
            }
        }
        forgotten
    }

    fn changes(&mut self) -> &mut Vec<u8> {
        Self::changes(self)
    }

    fn write_piece(&self, piece: usize, out: &mut Vec<u8>) -> bool {
        Self::write_piece(self, piece, out)
    }

    fn restore(&mut self, bytes: &[u8]) -> Option<()> {
        Self::restore(self, bytes)
    }

    fn sort(&mut self) {
        Self::sort(self);
    }
}

impl Tables {
    /// Adds a table unless it is there, and sets the most entries that it may have.
    pub fn add<V: Stored>(&mut self, table: &Table<V>, capacity: usize) {
        match self.all.iter_mut().find(|own| own.name == table.name) {
            Some(own) => own.capacity = capacity,
            None => {
                let Table { name, version, limited_by, .. } = *table;
                let mut map = Box::new(TtlMap::<V>::default());
                map.now = self.now;
                self.all.push(Registered { name, version, limited_by, capacity, map });
            }
        }
    }

    /// `None` unless it has been added.
    #[inline]
    pub fn get<V: Stored>(&mut self, table: &Table<V>) -> Option<&mut TtlMap<V>> {
        let map: &mut dyn Any = &mut *self.all.iter_mut().find(|own| own.name == table.name)?.map;
        map.downcast_mut()
    }

    pub(super) fn set_clock(&mut self, now: Seconds) {
        self.now = now;
        self.all.iter_mut().for_each(|own| own.map.set_clock(now));
    }

    /// What the tables under one limit take.
    pub(super) fn bytes_limited_by(&self, setting: &str) -> usize {
        self.all.iter().filter(|own| own.limited_by == setting).map(|own| own.map.bytes()).sum()
    }

    pub(super) fn enforce_limits(&mut self) {
        for own in &mut self.all {
            report_forgotten(own.name, own.limited_by, own.map.shrink_to(own.capacity));
        }
    }
}

/// Every limit that makes spanway forget something is reported here.
pub fn report_forgotten(what: &'static str, limit: &str, count: u64) {
    if count > 0 {
        metrics::counter!("spanway_forgotten_total", "what" => what).increment(count);
        tracing::warn!(
            "{limit} is reached, so the oldest {} are being forgotten",
            what.replace(['_', '.'], " ")
        );
    }
}
