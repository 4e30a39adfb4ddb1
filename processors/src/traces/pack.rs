//! A trace as bytes, in memory and on disk alike: a run of records, in which a later one of the
//! head or of a node replaces the earlier. A request appends only what it changed, so the cost of
//! a change does not grow with the trace.

use serde::{Deserialize, Serialize};

use super::node::{NodeId, Presence, Stored as StoredNode};
use super::tree::{Head, Trace};
use crate::dialect::{Role, Traits};
use crate::labels::Labels;
use crate::state::ttl_map::{Stored, append};

#[derive(Serialize, Deserialize)]
enum Record<H, L, N> {
    Head(H),
    Labels(L),
    Node(N),
}

type Written<'a> = Record<&'a Head, Bytes<'a>, &'a StoredNode>;

/// Written in one copy, where a slice would be written byte by byte.
struct Bytes<'a>(&'a [u8]);

impl Serialize for Bytes<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

/// A change to it is an offset, and the bytes that replace everything from there on.
#[derive(Default)]
pub struct Packed(Box<[u8]>);

impl Packed {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// With what the allocator adds.
    pub fn heap_bytes(&self) -> usize {
        self.0.len().next_multiple_of(16)
    }

    pub fn splice(&mut self, offset: usize, tail: &[u8]) {
        // The allocator mostly grows a large block in place, so a large trace is not copied each time.
        let mut bytes = std::mem::take(&mut self.0).into_vec();
        bytes.truncate(if offset <= bytes.len() { offset } else { 0 });
        bytes.reserve_exact(tail.len());
        bytes.extend_from_slice(tail);
        self.0 = bytes.into();
    }

    pub fn write_splice(out: &mut Vec<u8>, offset: usize, tail: &[u8]) {
        append(out, &(offset, Bytes(tail)));
    }
}

impl Stored for Packed {
    fn write(&self, out: &mut Vec<u8>) {
        Self::write_splice(out, 0, &self.0);
    }

    fn read<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let ((offset, tail), rest) = postcard::take_from_bytes(bytes).ok()?;
        self.splice(offset, tail);
        Some(rest)
    }
}

/// How a trace differs from its bytes.
#[derive(Default)]
pub struct Packing {
    pub is_head_dirty: bool,
    /// The deadline under which the timers have it.
    pub deadline: Option<u64>,
    len: usize,
    records: usize,
    labels: usize,
}

impl StoredNode {
    /// Pi's phases are needed only while they wait, and a missing span only for what hangs on it.
    fn is_worth_storing(&self) -> bool {
        let is_phase = self.facts.traits.has(Traits::DURABLE) && self.facts.role != Role::Tool;
        self.waiting.is_some()
            || self.elsewhere.is_some()
            || self.facts.usage.is_some()
            || (self.presence != Presence::Missing && !is_phase)
    }
}

impl Trace {
    /// Fills an empty trace. Bytes that cannot be read end it.
    pub(super) fn unpack(&mut self, mut bytes: &[u8]) {
        self.packing.len = bytes.len();
        while let Ok((record, rest)) = postcard::take_from_bytes::<Record<Head, &[u8], StoredNode>>(bytes) {
            match record {
                Record::Head(head) => self.head = head,
                Record::Labels(labels) => self.labels.push(Labels::from_bytes(labels)),
                Record::Node(node) => self.unpack_node(node),
            }
            (bytes, self.packing.records) = (rest, self.packing.records + 1);
        }
        (self.packing.labels, self.packing.deadline) = (self.labels.len(), self.head.deadline);
    }

    fn unpack_node(&mut self, node: StoredNode) {
        let id = self.node_for(node.facts.id);
        self.waiting += u32::from(node.waiting.is_some());
        let old = std::mem::replace(&mut self.nodes[id as usize].stored, node);
        self.waiting -= u32::from(old.waiting.is_some());
        // A node that was once stored must be stored again when it changes.
        self.nodes[id as usize].is_packed = true;
        if old.presence == Presence::Missing && !self[id].is_missing() {
            self.attach(id);
        }
    }

    pub(super) fn is_dirty(&self) -> bool {
        self.packing.is_head_dirty || !self.dirty.is_empty()
    }

    /// Writes what has changed, or all of it if most of the old records are outdated. Gives the
    /// offset from which those bytes replace the old.
    pub(super) fn pack(&mut self, out: &mut Vec<u8>) -> usize {
        let is_whole = self.packing.records > 2 * self.nodes.len() + self.labels.len() + 4;
        if is_whole {
            self.packing =
                Packing { is_head_dirty: true, deadline: self.packing.deadline, ..Packing::default() };
            self.dirty.clear();
            self.dirty.extend(0..self.nodes.len() as NodeId);
        }
        let mut write = |record: Written| {
            append(out, &record);
            self.packing.records += 1;
        };
        if self.packing.is_head_dirty {
            write(Record::Head(&self.head));
        }
        self.labels[self.packing.labels..]
            .iter()
            .for_each(|labels| write(Record::Labels(Bytes(labels.bytes()))));
        for id in self.dirty.drain(..) {
            let node = &mut self.nodes[id as usize];
            node.is_packed = (node.is_packed && !is_whole) || node.is_worth_storing();
            node.is_dirty = false;
            if node.is_packed {
                write(Record::Node(&node.stored));
            }
        }
        let offset = self.packing.len;
        self.packing.len += out.len();
        (self.packing.is_head_dirty, self.packing.labels) = (false, self.labels.len());
        offset
    }
}
