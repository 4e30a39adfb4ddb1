//! Which groups of waiting spans there are, and where their bytes can be found.
//!
//! The spans of one request that wait are stored together, already stripped. They are released one
//! by one, by their position, and the group is forgotten with its last span:
//!
//! ```text
//! turn   correlation says      group 7    records
//! 1      a, b and c wait       3 left     Parked 7 [a b c]
//! 2      release (7, 1)        2 left     Spans [b]
//! 3      release (7, 0), (7, 2)           Spans [a c], Release 7
//! ```

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use spanway_model::Batch;
use spanway_processors::Place;
use spanway_queue::{Parked, Record};

/// Small, since a whole group is read to release one span of it.
const GROUP_BYTES: usize = 64 << 10;
/// What the indexes cost for each group, roughly.
const GROUP_OVERHEAD: usize = 100;

/// Filled outside the lock by the turn that parks the group. A later turn that needs it waits.
pub type Contents = Arc<OnceLock<Parked>>;

#[derive(Default)]
struct Group {
    waiting: u32,
    bytes: usize,
}

#[derive(Default)]
pub struct Parking {
    groups: BTreeMap<u64, Group>,
    /// The groups that are in memory. Any other is in the log.
    cached: BTreeMap<u64, Contents>,
    cached_bytes: usize,
    next_id: u64,
    bytes: usize,
    spans: u64,
}

/// A group that is being made, of some spans of one request.
pub struct NewGroup {
    pub id: u64,
    pub indices: Vec<usize>,
    pub contents: Contents,
    span_bytes: usize,
    /// Of the resources and scopes.
    head_bytes: usize,
}

impl Parking {
    pub fn spans(&self) -> u64 {
        self.spans
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn contains(&self, id: u64) -> bool {
        self.groups.contains_key(&id)
    }

    /// Adds a span to the last of `groups`, or to a new one.
    pub fn place(&mut self, batch: &Batch, index: usize, groups: &mut Vec<NewGroup>) -> Place {
        let span = batch.span(index);
        // Each group repeats its resources, so it takes at least as many bytes of spans.
        let is_full = |group: &NewGroup| group.span_bytes >= group.head_bytes.max(GROUP_BYTES);
        let mut group = groups.pop_if(|last| !is_full(last)).unwrap_or_else(|| {
            self.next_id += 1;
            NewGroup {
                id: self.next_id,
                indices: Vec::new(),
                contents: Contents::default(),
                span_bytes: 0,
                head_bytes: 0,
            }
        });
        if group.indices.last().is_none_or(|&last| batch.span(last).scope_index() != span.scope_index()) {
            group.head_bytes += span.scope().encoded_len();
        }
        group.span_bytes += span.encoded_len();
        let place = Place { group: group.id, position: group.indices.len() as u32 };
        group.indices.push(index);
        groups.push(group);
        place
    }

    pub fn add(&mut self, group: &NewGroup) {
        self.insert(group.id, group.span_bytes + group.head_bytes, Some(group.contents.clone()));
        self.add_waiting(group.id, group.indices.len() as u32);
    }

    /// Takes spans out of a group. Gives its contents if they are in memory, and whether it is now empty.
    pub fn release(&mut self, id: u64, spans: u32) -> (Option<Contents>, bool) {
        let contents = self.cached.get(&id).cloned();
        let Some(group) = self.groups.get_mut(&id) else { return (None, false) };
        let spans = spans.min(group.waiting);
        group.waiting -= spans;
        self.spans -= u64::from(spans);
        let is_empty = group.waiting == 0;
        if is_empty {
            self.remove(id);
        }
        (contents, is_empty)
    }

    /// Drops the oldest groups from memory, as far as the log has them, until the rest fit.
    pub fn shrink_cache(&mut self, max_bytes: usize, is_in_log: impl Fn(u64) -> bool) {
        while self.cached_bytes > max_bytes
            && let Some(id) = self.cached.keys().next().copied().filter(|&id| is_in_log(id))
        {
            self.uncache(id);
        }
    }

    /// The groups that are in memory.
    pub fn snapshot(&self) -> impl Iterator<Item = Record> {
        self.cached.values().map(|contents| contents.wait().record())
    }

    /// A group with no waiting spans yet.
    pub fn insert(&mut self, id: u64, len: usize, contents: Option<Contents>) {
        self.remove(id);
        let bytes = len + GROUP_OVERHEAD;
        self.groups.insert(id, Group { waiting: 0, bytes });
        self.bytes += bytes;
        self.next_id = self.next_id.max(id);
        if let Some(contents) = contents {
            self.cached.insert(id, contents);
            self.cached_bytes += bytes;
        }
    }

    /// If the group's record was lost, releasing them reports that.
    pub fn add_waiting(&mut self, id: u64, spans: u32) {
        self.groups.entry(id).or_default().waiting += spans;
        self.spans += u64::from(spans);
        self.next_id = self.next_id.max(id);
    }

    pub fn remove(&mut self, id: u64) {
        self.uncache(id);
        self.bytes -= self.groups.remove(&id).map_or(0, |group| group.bytes);
    }

    /// The groups in which no span is known to wait, because the state that named them was lost.
    pub fn unclaimed(&self) -> Vec<u64> {
        self.groups.iter().filter(|(_, group)| group.waiting == 0).map(|(&id, _)| id).collect()
    }

    fn uncache(&mut self, id: u64) {
        if self.cached.remove(&id).is_some() {
            self.cached_bytes -= self.groups.get(&id).map_or(0, |group| group.bytes);
        }
    }
}
