//! The attributes that a span passes on to those below it: its session, its user, and `link.inherit`.

use std::sync::Arc;

use spanway_model::{Attribute, Attributes, Key, Kind, Term, Value, Vocabulary};

const MAX_VALUE_LEN: usize = 256;
/// In place of a key's length, which is below these.
const SESSION: u8 = 255;
const USER: u8 = 254;
pub const MAX_KEY_LEN: usize = 253;
const KINDS: [Kind; 5] = [Kind::Str, Kind::Int, Kind::Double, Kind::Bool, Kind::Array];

/// Each label is its key after its length, a place in [`KINDS`], and its payload after its length
/// less one. A million runs may hold these, hence the packing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels(Option<Arc<[u8]>>);

#[derive(Clone, Copy)]
pub struct Label<'a> {
    packed: &'a [u8],
    key: &'a [u8],
    kind: Kind,
    payload: &'a [u8],
}

impl<'a> Label<'a> {
    /// `Err` is the name of a key that the user chose.
    pub fn key(self) -> Result<Key, &'a str> {
        match self.packed.first() {
            Some(&SESSION) => Ok(Key::SessionId),
            Some(&USER) => Ok(Key::UserId),
            _ => Err(str::from_utf8(self.key).unwrap_or_default()),
        }
    }

    pub fn value(self) -> Value<'a> {
        Value::decode(self.kind, self.payload)
    }

    fn has_key_of(self, other: Self) -> bool {
        self.packed.first() == other.packed.first() && self.key == other.key
    }
}

impl Labels {
    pub const NONE: Self = Self(None);

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self((!bytes.is_empty()).then(|| bytes.into()))
    }

    pub fn of_names(session: &str, user: &str) -> Self {
        let mut packed = Vec::new();
        pack(&mut packed, &[SESSION], Kind::Str, session.as_bytes());
        pack(&mut packed, &[USER], Kind::Str, user.as_bytes());
        Self::from_bytes(&packed)
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn iter(&self) -> impl Iterator<Item = Label<'_>> {
        let mut rest = self.bytes();
        std::iter::from_fn(move || {
            let (&key_len, after) = rest.split_first()?;
            let (key, after) = after.split_at_checked(if key_len < USER { key_len.into() } else { 0 })?;
            let (&[kind, len], after) = after.split_first_chunk()?;
            let (payload, after) = after.split_at_checked(usize::from(len) + 1)?;
            let packed = &std::mem::replace(&mut rest, after)[..key.len() + payload.len() + 3];
            Some(Label { packed, key, kind: *KINDS.get(usize::from(kind))?, payload })
        })
    }

    /// Adds the keys that only `other` has. False if there are none.
    pub fn fill_from(&mut self, other: &Self) -> bool {
        if self.is_empty() {
            self.clone_from(other);
            return !other.is_empty();
        }
        self.fill(other.iter())
    }

    /// The same, for the session and the user alone.
    pub fn fill_names_from(&mut self, other: &Self) -> bool {
        self.fill(other.iter().filter(|label| label.key().is_ok()))
    }

    fn fill<'a>(&mut self, others: impl Iterator<Item = Label<'a>>) -> bool {
        let mut new = others.filter(|&other| !self.iter().any(|own| own.has_key_of(other))).peekable();
        if new.peek().is_none() {
            return false;
        }
        let packed: Vec<_> = self.bytes().iter().chain(new.flat_map(|label| label.packed)).copied().collect();
        *self = Self::from_bytes(&packed);
        true
    }
}

fn pack(out: &mut Vec<u8>, key: &[u8], kind: Kind, payload: &[u8]) {
    let kind = KINDS.iter().position(|&known| known == kind);
    if let Some(kind) = kind.filter(|_| (1..=MAX_VALUE_LEN).contains(&payload.len())) {
        out.extend_from_slice(key);
        out.extend([kind as u8, (payload.len() - 1) as u8]);
        out.extend_from_slice(payload);
    }
}

/// Reads the labels of one request's spans. Neighbours mostly have the same, and share them.
pub struct LabelReader {
    /// Each with how its labels begin.
    terms: Vec<(Term, Vec<u8>)>,
    packed: Vec<u8>,
    last: Labels,
}

impl LabelReader {
    pub fn new(keys: &[String], vocabulary: &Vocabulary) -> Self {
        let own = |key: &String| {
            let term = vocabulary.look_up(key.as_bytes());
            let head = match () {
                () if term == Key::SessionId.into() => vec![SESSION],
                () if term == Key::UserId.into() => vec![USER],
                () => [&[key.len() as u8], key.as_bytes()].concat(),
            };
            (term, head)
        };
        Self { terms: keys.iter().map(own).collect(), packed: Vec::new(), last: Labels::default() }
    }

    #[inline]
    pub fn read(&mut self, attributes: Attributes) -> Labels {
        self.packed.clear();
        for (term, head) in &self.terms {
            if let Some(pair) = attributes.iter().find(|pair: &Attribute| pair.term() == *term) {
                pack(&mut self.packed, head, pair.kind(), pair.payload());
            }
        }
        if self.packed.is_empty() {
            return Labels::default();
        } else if self.packed != self.last.bytes() {
            self.last = Labels::from_bytes(&self.packed);
        }
        self.last.clone()
    }
}
