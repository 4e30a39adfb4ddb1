//! The dialects, compiled into one table that is indexed by an attribute's term.

use aho_corasick::{AhoCorasick, AhoCorasickKind, Anchored, Input, MatchKind, StartKind};
use spanway_model::{Attribute, Term, Vocabulary};

use crate::Declarations;
use crate::dialect::{Content, Field, Keys, Rule, Shape, When};
use crate::dialects::DIALECTS;

/// A set of dialects, one bit for each.
pub type Dialects = u32;
const _: () = assert!(DIALECTS.len() <= Dialects::BITS as usize);

/// The known keys that emitters also put on resources.
const RESOURCE_KEYS: &str =
    "service. deployment. telemetry. host. os. process. container. k8s. cloud. faas. aws.
    azure. gcp.client. otel. user. enduser. session.id user_agent.original rivetkit.version logfire.version
    openinference.project.name langfuse.environment langfuse.release gen_ai.agent.id gen_ai.main_agent.";

pub struct Lexicon {
    pub vocabulary: Vocabulary,
    entries: Vec<Entry>,
    unknown: Entry,
    pub name_rules: Vec<Ranked>,
    pub scope_rules: Vec<Ranked>,
    content_prefixes: AhoCorasick,
    prefix_content: Vec<Content>,
    usage_prefixes: Vec<&'static str>,
}

#[derive(Clone, Default)]
pub struct Entry {
    pub class: Class,
    /// If not empty, the key means something only on the spans of these dialects.
    pub owners: Dialects,
    /// The fields that it spells, each with its rank. The lowest rank on a span wins.
    pub fields: Vec<(Field, u16)>,
    pub rules: Vec<Ranked>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Class {
    #[default]
    Unknown,
    Metadata(Shape),
    Content(Content),
}

#[derive(Clone)]
pub struct Ranked {
    pub rule: Rule,
    pub rank: u16,
    pub dialect: Dialects,
    /// The values of an `Is` rule.
    pub values: Vec<&'static str>,
}

impl Lexicon {
    /// The user's spellings rank last, so that a second pass reads what the first one wrote.
    pub fn new(declared: &Declarations) -> anyhow::Result<Self> {
        let own_fields = declared.spellings.iter().map(|(field, key)| (*field, key.as_str()));
        let words = |keys: Keys| keys.split_whitespace();
        let content = DIALECTS.iter().flat_map(|dialect| dialect.content);
        let content = content.flat_map(|&(content, keys)| words(keys).map(move |key| (key, content)));
        let (prefixes, prefix_content): (Vec<_>, _) =
            content.clone().filter_map(|(key, content)| Some((key.strip_suffix('*')?, content))).unzip();
        let mut lexicon = Self {
            vocabulary: Vocabulary::default(),
            entries: Vec::new(),
            unknown: Entry::default(),
            name_rules: Vec::new(),
            scope_rules: Vec::new(),
            content_prefixes: AhoCorasick::builder()
                .kind(Some(AhoCorasickKind::DFA))
                .start_kind(StartKind::Anchored)
                .match_kind(MatchKind::LeftmostLongest)
                .build(prefixes)?,
            prefix_content,
            usage_prefixes: DIALECTS.iter().flat_map(|dialect| words(dialect.usage_prefixes)).collect(),
        };
        for (key, content) in content.filter(|(key, _)| !key.ends_with('*')) {
            lexicon.add(key).class = Class::Content(content);
        }
        let fields = DIALECTS.iter().flat_map(|dialect| dialect.fields);
        let fields = fields.flat_map(|&(field, keys)| words(keys).map(move |key| (field, key)));
        for (rank, (field, key)) in (1..u16::MAX).zip(fields.chain(own_fields)) {
            let entry = lexicon.add(key);
            entry.fields.push((field, rank));
            entry.class = field.shape().map_or(entry.class, Class::Metadata);
        }
        let mut ranks = 0..;
        for (index, dialect) in DIALECTS.iter().enumerate() {
            for &(shape, keys) in dialect.metadata {
                words(keys).for_each(|key| lexicon.add(key).class = Class::Metadata(shape));
            }
            words(dialect.bare).for_each(|key| lexicon.add(key).owners |= 1 << index);
            for (&rule, rank) in dialect.rules.iter().zip(&mut ranks) {
                let mut ranked = Ranked { rule, rank, dialect: 1 << index, values: Vec::new() };
                match rule.when {
                    When::Name(_) | When::NameStarts(_) | When::NameEnds(_) => {
                        lexicon.name_rules.push(ranked)
                    }
                    When::ScopeStarts(_) => lexicon.scope_rules.push(ranked),
                    When::Has(key) => lexicon.add(key).rules.push(ranked),
                    When::Is(key, values) | When::RootIs(key, values) => {
                        ranked.values.extend(words(values));
                        lexicon.add(key).rules.push(ranked);
                    }
                }
            }
        }
        declared.keys.iter().chain(&declared.labels).for_each(|key| _ = lexicon.add(key));
        Ok(lexicon)
    }

    fn add(&mut self, key: &str) -> &mut Entry {
        let term = self.vocabulary.add(key);
        self.entries.resize_with(self.vocabulary.names().len(), Entry::default);
        self.entries.get_mut(term.index()).unwrap_or(&mut self.unknown)
    }

    #[inline]
    pub fn entry(&self, term: Term) -> &Entry {
        self.entries.get(term.index()).unwrap_or(&self.unknown)
    }

    /// The content that a key of no class of its own holds, going by how it begins.
    pub fn content_by_prefix(&self, key: &[u8]) -> Option<Content> {
        let found = self.content_prefixes.find(Input::new(key).anchored(Anchored::Yes))?;
        self.prefix_content.get(found.pattern().as_usize()).copied()
    }

    pub fn is_content(&self, key: &str) -> bool {
        match self.entry(self.vocabulary.look_up(key.as_bytes())).class {
            Class::Unknown => self.content_by_prefix(key.as_bytes()).is_some(),
            class => matches!(class, Class::Content(_)),
        }
    }

    /// Whether the key holds a count or a cost.
    pub fn is_usage(&self, term: Term, key: &[u8]) -> bool {
        self.entry(term).fields.iter().any(|(field, _)| field.is_usage())
            || self.usage_prefixes.iter().any(|prefix| key.starts_with(prefix.as_bytes()))
    }

    /// Whether the conventions or a dialect put the key on spans, and never on resources.
    pub fn is_span_key(&self, key: &str) -> bool {
        let entry = self.entry(self.vocabulary.look_up(key.as_bytes()));
        let is_known = (entry.class != Class::Unknown && entry.owners == 0 && key.contains('.'))
            || ["gen_ai.", "spanway."].iter().any(|prefix| key.starts_with(prefix));
        is_known && !RESOURCE_KEYS.split_whitespace().any(|prefix| key.starts_with(prefix))
    }

    pub fn field_of(&self, attribute: Attribute) -> Option<Field> {
        self.entry(attribute.term()).fields.first().map(|&(field, _)| field)
    }
}
