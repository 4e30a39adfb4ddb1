//! Reading and editing one list of attributes.

use super::rows::AttributeRow;
use super::table::{Extent, List, Store, Table};
use crate::value::put_pair_header;
use crate::{Key, Kind, Term, Value, Vocabulary};

/// Names an attribute without borrowing the batch; see [`Batch::attribute`](crate::Batch::attribute).
#[derive(Clone, Copy, Debug, Default)]
pub struct Handle(pub(super) AttributeRow);

/// A moment in the editing of a batch.
#[derive(Clone, Copy)]
pub struct Revision(pub(super) u32);

#[derive(Clone, Copy)]
pub struct Attribute<'a> {
    pub(super) store: &'a Store,
    pub(super) row: AttributeRow,
}

impl<'a> Attribute<'a> {
    #[inline]
    pub fn term(self) -> Term {
        self.row.term
    }

    #[inline]
    pub fn is(self, key: Key) -> bool {
        self.row.term == key.into()
    }

    #[inline]
    pub fn key(self) -> &'a str {
        self.store.text(self.row.key())
    }

    #[inline]
    pub fn key_bytes(self) -> &'a [u8] {
        self.store.bytes(self.row.key())
    }

    #[inline]
    pub fn kind(self) -> Kind {
        self.row.kind
    }

    #[inline]
    pub fn value(self) -> Value<'a> {
        Value::decode(self.row.kind, self.payload())
    }

    /// A string's UTF-8, or another value's encoding. Unlike [`Self::value`] it never reads the bytes.
    #[inline]
    pub fn payload(self) -> &'a [u8] {
        self.store.bytes(self.row.payload())
    }

    /// Whether it was set after `revision`.
    #[inline]
    pub fn is_newer_than(self, revision: Revision) -> bool {
        self.row.field.start >= revision.0
    }

    #[inline]
    pub fn handle(self) -> Handle {
        Handle(self.row)
    }
}

#[derive(Clone, Copy)]
pub struct Attributes<'a> {
    store: &'a Store,
    rows: &'a [AttributeRow],
}

impl<'a> Attributes<'a> {
    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = Attribute<'a>> {
        self.rows.iter().map(move |&row| Attribute { store: self.store, row })
    }

    #[inline]
    pub fn find(self, key: Key) -> Option<Attribute<'a>> {
        self.iter().find(|attribute| attribute.is(key))
    }

    #[inline]
    pub fn has(self, key: Key) -> bool {
        self.find(key).is_some()
    }

    #[inline]
    pub fn get(self, key: Key) -> Option<Value<'a>> {
        self.find(key).map(Attribute::value)
    }

    #[inline]
    pub fn text(self, key: Key) -> Option<&'a str> {
        self.get(key)?.as_str()
    }

    /// Looks for any key by comparing names, for keys that users choose.
    pub fn named(self, name: &str) -> Option<Attribute<'a>> {
        self.iter().find(|attribute| attribute.key_bytes() == name.as_bytes())
    }
}

/// Removing raises the list's dropped count.
pub struct AttributesMut<'a> {
    store: &'a mut Store,
    list: &'a mut List,
    tag: u32,
}

impl AttributesMut<'_> {
    #[inline]
    pub fn view(&self) -> Attributes<'_> {
        self.store.attributes(*self.list)
    }

    #[inline]
    pub fn set<'v>(&mut self, key: Key, value: impl Into<Value<'v>>) {
        let slot = self.view().iter().position(|attribute| attribute.is(key));
        self.put(slot, key.name().as_bytes(), key.into(), value.into());
    }

    /// Sets `key` unless it is there.
    pub fn fill<'v>(&mut self, key: Key, value: impl Into<Value<'v>>) {
        if !self.view().has(key) {
            self.put(None, key.name().as_bytes(), key.into(), value.into());
        }
    }

    /// Sets `key` to the value of another attribute of the batch, unless it is there.
    pub fn fill_from(&mut self, key: Key, source: Handle) {
        if !self.view().has(key) {
            let (payload, store) = (source.0.payload(), &mut *self.store);
            let row =
                store.begin_pair(self.tag, key.name().as_bytes(), key.into(), source.0.kind, payload.len);
            let (start, len) = (payload.start as usize, payload.len as usize);
            match start.checked_sub(store.source.len()) {
                None => store.arena.extend_from_slice(&store.source[start..start + len]),
                Some(start) => store.arena.extend_from_within(start..start + len),
            }
            store.rows.push(self.list, row);
        }
    }

    /// Sets any key. `vocabulary` must be the one that the batch was indexed with.
    pub fn set_named<'v>(&mut self, vocabulary: &Vocabulary, name: &str, value: impl Into<Value<'v>>) {
        let slot = self.view().iter().position(|attribute| attribute.key_bytes() == name.as_bytes());
        self.put(slot, name.as_bytes(), vocabulary.look_up(name.as_bytes()), value.into());
    }

    /// Gives a new value to the attribute at `position` of [`Attributes::iter`].
    pub fn replace<'v>(&mut self, position: usize, value: impl Into<Value<'v>>) {
        let row = self.store.rows.get(*self.list)[position];
        let key = self.store.bytes(row.key()).to_vec();
        self.put(Some(position), &key, row.term, value.into());
    }

    pub fn remove(&mut self, key: Key) {
        self.retain(|attribute| !attribute.is(key));
    }

    #[inline]
    pub fn retain(&mut self, mut keep: impl FnMut(Attribute<'_>) -> bool) {
        let mut kept = 0;
        for position in 0..self.list.len() {
            let row = self.store.rows.get(*self.list)[position];
            if keep(Attribute { store: self.store, row }) {
                if kept < position {
                    self.store.rows.get_mut(*self.list)[kept] = row;
                }
                kept += 1;
            }
        }
        Table::<AttributeRow>::truncate(self.list, kept);
    }

    fn put(&mut self, slot: Option<usize>, key: &[u8], term: Term, value: Value<'_>) {
        let mut scratch = [0; 10];
        let (kind, payload) = value.parts(&mut scratch);
        let old = slot.map(|slot| self.store.rows.get(*self.list)[slot]);
        if old.is_some_and(|old| old.kind == kind && self.store.bytes(old.payload()) == payload) {
            return;
        }
        let row = self.store.begin_pair(self.tag, key, term, kind, payload.len() as u32);
        self.store.arena.extend_from_slice(payload);
        match slot {
            Some(slot) => self.store.rows.get_mut(*self.list)[slot] = row,
            None => self.store.rows.push(self.list, row),
        }
    }
}

impl Store {
    #[inline]
    pub(super) fn attributes(&self, list: List) -> Attributes<'_> {
        Attributes { store: self, rows: self.rows.get(list) }
    }

    #[inline]
    pub(super) fn attributes_mut<'a>(&'a mut self, list: &'a mut List, tag: u32) -> AttributesMut<'a> {
        AttributesMut { store: self, list, tag }
    }

    /// Appends a `KeyValue` up to its payload, which the caller must append next.
    #[inline(always)]
    fn begin_pair(&mut self, tag: u32, key: &[u8], term: Term, kind: Kind, payload_len: u32) -> AttributeRow {
        if self.arena.capacity() == 0 {
            self.arena.reserve(self.source.len().clamp(1 << 10, 1 << 17));
        }
        let (start, before) = (self.end(), self.arena.len());
        let key_at = put_pair_header(&mut self.arena, tag, key, kind, payload_len as usize);
        let field = Extent { start, len: (self.arena.len() - before) as u32 + payload_len };
        AttributeRow {
            field,
            key_len: key.len() as u32,
            payload_len,
            term,
            key_offset: (key_at - before) as u8,
            kind,
        }
    }
}
