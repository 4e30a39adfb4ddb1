//! The prepare stage's first step: what a span is, and where its fields are, in any dialect.

use std::borrow::Cow;

use spanway_model::{Attribute, Attributes, Batch, Handle, Kind, Span, Value};

use crate::dialect::{Field, Role, Traits, When};
use crate::lexicon::{Dialects, Lexicon, Ranked};
use crate::strip::NameJudge;

/// Recognises the spans of one request.
pub struct Recogniser<'a> {
    lexicon: &'a Lexicon,
    scopes: Vec<Identity>,
    names: Option<NameJudge>,
    /// Those of the span that was recognised last.
    pub fields: Fields,
}

impl<'a> Recogniser<'a> {
    pub fn new(lexicon: &'a Lexicon, batch: &Batch, checks_names: bool) -> Self {
        let scopes = batch.scopes().map(|scope| Identity::of_scope(lexicon, scope.name())).collect();
        Self { lexicon, scopes, names: checks_names.then(NameJudge::default), fields: Fields::default() }
    }

    #[inline]
    pub fn recognise(&mut self, span: Span) -> Identity {
        let (scope, name, is_root) =
            (self.scopes[span.scope_index()], span.name_bytes(), span.parent().is_none());
        let mut identity = scope.narrow(self.lexicon, span.attributes(), name, is_root, &mut self.fields);
        if self.names.as_mut().is_some_and(|names| names.is_content(name, span, self.lexicon)) {
            identity.traits = identity.traits.and(Traits::NAME_IS_CONTENT);
        }
        identity
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub role: Role,
    pub traits: Traits,
    pub dialects: Dialects,
    role_rank: u16,
}

impl Default for Identity {
    fn default() -> Self {
        Self { role: Role::Other, traits: Traits::NONE, dialects: 0, role_rank: u16::MAX }
    }
}

impl Identity {
    #[inline]
    pub fn has(self, traits: Traits) -> bool {
        self.traits.has(traits)
    }

    /// What all the spans of a scope have in common.
    pub fn of_scope(lexicon: &Lexicon, scope: &str) -> Self {
        let mut identity = Self::default();
        for ranked in &lexicon.scope_rules {
            if matches!(ranked.rule.when, When::ScopeStarts(prefix) if scope.starts_with(prefix)) {
                identity.apply(ranked);
            }
        }
        identity
    }

    /// Narrows a scope's identity to that of a log record or a data point.
    pub fn of_item(self, lexicon: &Lexicon, attributes: Attributes, fields: &mut Fields) -> Self {
        self.narrow(lexicon, attributes, b"", false, fields)
    }

    #[inline]
    fn narrow(
        mut self,
        lexicon: &Lexicon,
        attributes: Attributes,
        name: &[u8],
        is_root: bool,
        fields: &mut Fields,
    ) -> Self {
        fields.present = 0;
        let mut has_bare_keys = false;
        for attribute in attributes.iter() {
            let entry = lexicon.entry(attribute.term());
            if entry.rules.is_empty() && entry.fields.is_empty() {
                continue;
            } else if entry.owners == 0 {
                self.read(lexicon, is_root, attribute, fields);
            } else {
                has_bare_keys = true;
            }
        }
        for ranked in &lexicon.name_rules {
            let holds = match ranked.rule.when {
                When::Name(text) => name == text.as_bytes(),
                When::NameStarts(text) => {
                    name.first() == text.as_bytes().first() && name.starts_with(text.as_bytes())
                }
                When::NameEnds(text) => name.ends_with(text.as_bytes()),
                _ => false,
            };
            if holds && self.has(ranked.rule.given) {
                self.apply(ranked);
            }
        }
        // Only now is it known whose bare keys they are.
        for attribute in attributes.iter().filter(|_| has_bare_keys) {
            if lexicon.entry(attribute.term()).owners & self.dialects != 0 {
                self.read(lexicon, is_root, attribute, fields);
            }
        }
        self
    }

    #[inline]
    fn read(&mut self, lexicon: &Lexicon, is_root: bool, attribute: Attribute, fields: &mut Fields) {
        let entry = lexicon.entry(attribute.term());
        for &(field, rank) in &entry.fields {
            fields.offer(field, rank, attribute);
        }
        for ranked in &entry.rules {
            let is_listed = || ranked.values.iter().any(|pattern| value_matches(pattern, attribute));
            let holds = match ranked.rule.when {
                When::Is(..) => is_listed(),
                When::RootIs(..) => is_root && is_listed(),
                _ => true,
            };
            if holds {
                self.apply(ranked);
            }
        }
    }

    fn apply(&mut self, ranked: &Ranked) {
        self.dialects |= ranked.dialect;
        self.traits = self.traits.and(ranked.rule.traits);
        if let Some(role) = ranked.rule.role.filter(|_| ranked.rank < self.role_rank) {
            (self.role, self.role_rank) = (role, ranked.rank);
        }
    }
}

#[inline]
fn value_matches(pattern: &str, attribute: Attribute) -> bool {
    let value = attribute.payload();
    match pattern.as_bytes() {
        [b'*', suffix @ ..] => value.ends_with(suffix),
        whole => value.eq_ignore_ascii_case(whole),
    }
}

/// The best spelling of each field on one span. It is reused from span to span.
pub struct Fields {
    present: u32,
    best: [(u16, Handle); Field::COUNT],
}

const _: () = assert!(Field::COUNT <= u32::BITS as usize);

impl Default for Fields {
    fn default() -> Self {
        Self { present: 0, best: [Default::default(); Field::COUNT] }
    }
}

impl Fields {
    #[inline]
    fn offer(&mut self, field: Field, rank: u16, attribute: Attribute) {
        let is_blank = attribute.kind() == Kind::Str && attribute.payload().is_empty();
        if !is_blank && (!self.has(field) || rank < self.best[field as usize].0) {
            self.present |= 1 << field as u32;
            self.best[field as usize] = (rank, attribute.handle());
        }
    }

    #[inline]
    pub fn has(&self, field: Field) -> bool {
        self.present & 1 << field as u32 != 0
    }

    /// Whether the span has any count or cost.
    #[inline]
    pub fn has_usage(&self) -> bool {
        self.present & ((2 << Field::CostJson as u32) - 1) != 0
    }

    #[inline]
    pub fn handle(&self, field: Field) -> Option<Handle> {
        self.has(field).then(|| self.best[field as usize].1)
    }

    #[inline]
    pub fn value<'a>(&self, batch: &'a Batch, field: Field) -> Option<Value<'a>> {
        Some(batch.attribute(self.handle(field)?).value())
    }

    #[inline]
    pub fn text<'a>(&self, batch: &'a Batch, field: Field) -> Option<&'a str> {
        self.value(batch, field)?.as_str()
    }

    /// An id, which emitters send as a string or an integer.
    pub fn id<'a>(&self, batch: &'a Batch, field: Field) -> Option<Cow<'a, str>> {
        match self.value(batch, field)? {
            Value::Str(text) => Some(text.into()),
            Value::Int(number) => Some(itoa::Buffer::new().format(number).to_owned().into()),
            _ => None,
        }
    }
}
