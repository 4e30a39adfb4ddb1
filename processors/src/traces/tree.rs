//! One trace: a tree of its spans' facts, which grows in whatever order they arrive.
//!
//! A span that is named as a parent before it comes gets a node too. If a call `c` under a wrapper
//! `w` arrives first, and their agent `a` second:
//!
//! ```text
//! (w)        (w)   a        a
//!  c          c             w      once w has come
//!                           c
//! ```
//!
//! The tree has no cycle, and is at most [`MAX_DEPTH`] deep, so no walk needs a guard.

use std::iter::successors;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use spanway_model::SpanId;

use super::forgetting::Forgotten;
use super::node::{Node, NodeId, Presence, Stored};
use crate::dialect::{Role, Traits};
use crate::facts::Entry;
use crate::labels::Labels;
use crate::{Facts, Marks, Millis, pi};

/// A span that would be deeper is taken to have no ancestors.
pub const MAX_DEPTH: u16 = 1024;
/// Up to this many nodes, searching is quicker than hashing.
const SEARCHED: usize = 32;
const RECENT: usize = 4096;

/// What is known of a trace as a whole.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Head {
    /// When the first of its waiting spans is due, or earlier.
    pub deadline: Option<Millis>,
    pub durable: Option<pi::Run>,
    pub home: Option<pi::Home>,
    /// Something that must not be forgotten soon, other than an open run or an open end.
    pub is_pinned: bool,
    pub forgotten: Option<Forgotten>,
    pub marks: Marks,
}

#[derive(Default)]
pub struct Trace {
    pub key: u64,
    pub(super) head: Head,
    pub(super) nodes: Vec<Node>,
    ids: Vec<SpanId>,
    by_id: HashMap<SpanId, NodeId>,
    pub(super) labels: Vec<Labels>,
    /// The nodes that have usage, and the tools.
    with_usage: Vec<NodeId>,
    tools: Vec<NodeId>,
    /// The number of missing spans with work below them.
    open_ends: u32,
    /// The number of nodes that are not missing.
    arrived: u32,
    /// The number of nodes that wait.
    pub waiting: u32,
    pub(super) dirty: Vec<NodeId>,
    pub(super) packing: super::pack::Packing,
}

impl std::ops::Index<NodeId> for Trace {
    type Output = Node;

    #[inline]
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }
}

impl Trace {
    /// Empties it, and keeps its allocations.
    pub(super) fn reset(&mut self, key: u64) {
        self.nodes.clear();
        self.ids.clear();
        self.labels.clear();
        self.with_usage.clear();
        self.tools.clear();
        self.dirty.clear();
        if !self.by_id.is_empty() {
            self.by_id = HashMap::default();
        }
        (self.key, self.head, self.open_ends, self.waiting) = (key, Head::default(), 0, 0);
        (self.arrived, self.packing) = Default::default();
    }

    pub fn len(&self) -> u32 {
        self.nodes.len() as u32
    }

    pub fn head(&self) -> &Head {
        &self.head
    }

    pub fn head_mut(&mut self) -> &mut Head {
        self.packing.is_head_dirty = true;
        &mut self.head
    }

    #[inline]
    pub fn edit(&mut self, id: NodeId) -> &mut Stored {
        let node = &mut self.nodes[id as usize];
        if !std::mem::replace(&mut node.is_dirty, true) {
            self.dirty.push(id);
        }
        &mut node.stored
    }

    #[inline]
    pub fn turn(&mut self, id: NodeId) -> &mut super::node::Turn {
        &mut self.nodes[id as usize].turn
    }

    #[inline]
    pub fn find(&self, span: SpanId) -> Option<NodeId> {
        if self.by_id.is_empty() {
            self.ids.iter().rposition(|&own| own == span).map(|at| at as NodeId)
        } else {
            self.by_id.get(&span).copied()
        }
    }

    /// The span's node, which is made if need be.
    pub fn node_for(&mut self, span: SpanId) -> NodeId {
        self.find(span).unwrap_or_else(|| {
            let id = self.len();
            self.nodes.push(Node::default());
            self.nodes[id as usize].stored.facts.id = span;
            self.ids.push(span);
            if self.ids.len() > SEARCHED {
                let indexed = self.by_id.len();
                self.by_id.extend(self.ids.iter().copied().zip(0..).skip(indexed));
            }
            id
        })
    }

    /// Gives a missing node its facts, and its place under its parent.
    pub fn arrive(&mut self, id: NodeId, mut facts: Facts) {
        let labels = self.intern(std::mem::take(&mut facts.labels));
        let stored = self.edit(id);
        (stored.facts, stored.labels, stored.presence) = (facts, labels, Presence::Arrived);
        self.attach(id);
    }

    /// Links a node that has just stopped being missing.
    pub(super) fn attach(&mut self, id: NodeId) {
        let node = &mut self.nodes[id as usize];
        let Facts { parent, role, traits, usage, .. } = &node.stored.facts;
        // Pi's phases nest deeper with every turn, and a run needs no more than its trace.
        let parent = parent.filter(|_| !traits.has(Traits::DURABLE));
        self.arrived += 1;
        self.open_ends -= u32::from(node.holds_work);
        node.holds_work |= usage.is_some() || *role == Role::Tool;
        self.with_usage.extend(usage.is_some().then_some(id));
        self.tools.extend((*role == Role::Tool).then_some(id));
        let Some(parent) = parent.map(|parent| self.node_for(parent)) else { return };
        let fits = |(levels, above): (u16, NodeId)| above != id && self[id].height + levels <= MAX_DEPTH;
        if !(1..).zip(self.upwards(parent)).all(fits) {
            return;
        }
        self.nodes[id as usize].next_sibling = self.nodes[parent as usize].first_child.replace(id);
        self.nodes[id as usize].parent = Some(parent);
        let mut below = id;
        while let Some(above) = self[below].parent {
            let holds_work = self[below].holds_work && self[below].facts.entry == Entry::Local;
            let (height, node) = (self[below].height + 1, &mut self.nodes[above as usize]);
            let gains_work = holds_work && !node.holds_work;
            if node.height >= height && !gains_work {
                break;
            }
            self.open_ends += u32::from(gains_work && node.is_missing());
            (node.height, node.holds_work, below) =
                (node.height.max(height), node.holds_work || holds_work, above);
        }
    }

    /// The node and its ancestors, of which the last may be missing.
    #[inline]
    pub fn upwards(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        successors(Some(id), |&id| self[id].parent)
    }

    #[inline]
    pub fn ancestors(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        successors(self[id].parent, |&id| self[id].parent)
    }

    pub fn parent(&self, id: NodeId) -> Option<NodeId> {
        self[id].parent
    }

    /// The nodes below `top`, each before its children. It goes below a node only if `enters` it.
    pub fn below(&self, top: NodeId, enters: impl Fn(&Node) -> bool) -> impl Iterator<Item = NodeId> {
        successors(self[top].first_child, move |&id| {
            let after =
                || self.upwards(id).take_while(|&own| own != top).find_map(|own| self[own].next_sibling);
            self[id].first_child.filter(|_| enters(&self[id])).or_else(after)
        })
    }

    pub fn descendants(&self, top: NodeId) -> impl Iterator<Item = NodeId> {
        self.below(top, |_| true)
    }

    /// Whether some call or tool is below a span that has not come.
    pub fn has_open_ends(&self) -> bool {
        self.open_ends > 0
    }

    pub fn may_have_usage_below_a_gap(&self) -> bool {
        self.arrived < self.len() && !self.with_usage.is_empty()
    }

    /// The node's highest ancestor, or itself.
    pub fn top(&self, id: NodeId) -> NodeId {
        self.upwards(id).last().unwrap_or(id)
    }

    /// Whether `lower` began during `upper`, and a span that has not come may yet join the two.
    pub fn may_be_below(&self, lower: NodeId, upper: NodeId) -> bool {
        self[upper].facts.is_spanning(&self[lower].facts) && {
            let top = self.top(lower);
            self[top].is_missing() && top != self.top(upper)
        }
    }

    /// The latest nodes that have usage. The bound keeps a huge trace from taking quadratic time.
    pub fn recent_usage(&self) -> impl Iterator<Item = NodeId> + Clone {
        self.with_usage.iter().rev().take(RECENT).copied()
    }

    /// The same, and the latest tools.
    pub fn recent_work(&self) -> impl Iterator<Item = NodeId> {
        self.recent_usage().chain(self.tools.iter().rev().take(RECENT).copied())
    }

    pub fn labels(&self, place: Option<u32>) -> &Labels {
        static NONE: Labels = Labels::NONE;
        place.and_then(|place| self.labels.get(place as usize)).unwrap_or(&NONE)
    }

    /// The place of a set of labels, which is added unless it is among the latest.
    pub fn intern(&mut self, labels: Labels) -> Option<u32> {
        if labels.is_empty() {
            return None;
        }
        let known =
            self.labels.iter().enumerate().rev().take(8).find(|(_, own)| **own == labels).map(|(at, _)| at);
        Some(known.unwrap_or_else(|| {
            self.labels.push(labels);
            self.labels.len() - 1
        }) as u32)
    }
}
