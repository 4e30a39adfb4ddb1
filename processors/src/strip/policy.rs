//! The allow-list: what happens to one attribute, given where it stands.

use spanway_model::{Attribute, Key, Kind};

use super::{Kept, StripConfig};
use crate::dialect::{Content, Shape};
use crate::lexicon::{Class, Dialects, Lexicon};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Stays,
    /// Only the URL's origin stays.
    Origin,
    /// It is kept content, and stays once masked and cut.
    Cleaned,
    Removed(Reason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    /// The key is known to hold content.
    Content,
    /// The key is not on the allow-list.
    Unknown,
    /// The key is metadata, but the value does not look like it.
    Shape,
    Denied,
}

/// What holds the attribute.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub dialects: Dialects,
    pub is_resource: bool,
    /// Its resource is listed under `except`.
    pub is_exempt: bool,
    /// An exception here can repeat a prompt, even in an exempt service.
    pub is_genai: bool,
    pub is_tool: bool,
    /// Even a number under an unknown key may be an argument.
    pub holds_arguments: bool,
    pub wants_reason: bool,
}

/// What the user's lists say of a key.
#[derive(Clone, Copy, Default, PartialEq)]
enum Listed {
    #[default]
    No,
    Denied,
    /// Allowed by its exact name, whatever it holds.
    Named,
    /// Allowed by a glob, which never reaches known content.
    Matched,
}

#[derive(Clone, Copy, Default)]
struct Known {
    class: Class,
    owners: Dialects,
    listed: Listed,
}

pub struct Policy {
    config: StripConfig,
    labels: Vec<String>,
    /// By term, so that a known key costs no matching.
    known: Vec<Known>,
}

impl Policy {
    /// `labels` are allowed, as a pattern would allow them.
    pub fn new(config: &StripConfig, labels: &[String], lexicon: &Lexicon) -> Self {
        let mut policy = Self { config: config.clone(), labels: labels.to_vec(), known: Vec::new() };
        let known = |key: &str| {
            let term = lexicon.vocabulary.look_up(key.as_bytes());
            let entry = lexicon.entry(term);
            let by_prefix =
                lexicon.content_by_prefix(key.as_bytes()).filter(|_| entry.class == Class::Unknown);
            // Paths repeat span names, which `strict` does not trust.
            let is_path = matches!(entry.class, Class::Metadata(Shape::Line | Shape::Path))
                || key == Key::LaminarIdsPath.name();
            let class = if config.strict && is_path {
                Class::Unknown
            } else {
                by_prefix.map_or(entry.class, Class::Content)
            };
            let is_count = class == Class::Metadata(Shape::Number) && lexicon.is_usage(term, key.as_bytes());
            let listed = if is_count && !config.deny.names(key) { Listed::No } else { policy.listed(key) };
            Known { class, owners: entry.owners, listed }
        };
        policy.known = lexicon.vocabulary.names().map(known).collect();
        policy
    }

    fn listed(&self, key: &str) -> Listed {
        match () {
            () if self.config.deny.matches(key) => Listed::Denied,
            () if self.config.allow.names(key) => Listed::Named,
            () if self.config.allow.matches(key) || self.labels.iter().any(|own| own == key) => {
                Listed::Matched
            }
            () => Listed::No,
        }
    }

    #[inline]
    pub fn judge(&self, attribute: Attribute, place: Place, lexicon: &Lexicon) -> Verdict {
        let Some(known) = self.known.get(attribute.term().index()) else {
            let has_lists = !self.config.allow.is_empty() || !self.config.deny.is_empty();
            let listed = if has_lists { self.listed(attribute.key()) } else { Listed::No };
            return self.judge_unknown(attribute, listed, place, lexicon);
        };
        match (known.listed, known.class) {
            (Listed::Denied, _) => Verdict::Removed(Reason::Denied),
            (Listed::Named, _) => Verdict::Stays,
            (_, Class::Metadata(shape)) if known.owners == 0 || known.owners & place.dialects != 0 => {
                match shape {
                    _ if place.is_exempt
                        || (place.is_resource && !self.config.strict)
                        || shape.fits(attribute) =>
                    {
                        Verdict::Stays
                    }
                    Shape::Url => Verdict::Origin,
                    _ => Verdict::Removed(Reason::Shape),
                }
            }
            (_, Class::Content(content)) => self.judge_content(content, place),
            (listed, _) => self.judge_unknown(attribute, listed, place, lexicon),
        }
    }

    /// A log record's body, by the key that stands for it in `allow` and `deny`.
    pub fn judge_body(&self, key: &str, content: Content, place: Place) -> Verdict {
        match self.listed(key) {
            Listed::Denied => Verdict::Removed(Reason::Denied),
            Listed::Named => Verdict::Stays,
            Listed::Matched | Listed::No => self.judge_content(content, place),
        }
    }

    /// Whether a resource can still have this key.
    pub fn spares_resource_key(&self, key: &str, lexicon: &Lexicon) -> bool {
        let known = self.known.get(lexicon.vocabulary.look_up(key.as_bytes()).index());
        let is_metadata = known.is_some_and(|known| matches!(known.class, Class::Metadata(_)));
        match self.listed(key) {
            Listed::Denied => false,
            Listed::Named | Listed::Matched => true,
            Listed::No => is_metadata || !self.config.strict || !self.config.except.is_empty(),
        }
    }

    fn judge_content(&self, content: Content, place: Place) -> Verdict {
        let is_exempt =
            place.is_exempt && !content.is_genai() && !(place.is_genai && content == Content::Errors);
        let class = match content {
            Content::Tools => Some(Kept::Tools),
            Content::InputOutput if place.is_tool => Some(Kept::Tools),
            Content::Messages | Content::InputOutput => Some(Kept::Messages),
            Content::Errors | Content::ModelErrors => Some(Kept::Errors),
            Content::Other | Content::Service | Content::CommandLine => None,
        };
        match class.is_some_and(|class| self.config.keep.contains(&class)) {
            _ if is_exempt => Verdict::Stays,
            true => Verdict::Cleaned,
            false => Verdict::Removed(Reason::Content),
        }
    }

    fn judge_unknown(
        &self,
        attribute: Attribute,
        listed: Listed,
        place: Place,
        lexicon: &Lexicon,
    ) -> Verdict {
        let key = attribute.key_bytes();
        let is_plain_number = || {
            let is_scalar = attribute.kind().is_scalar() || attribute.kind() == Kind::Empty;
            is_scalar
                && Shape::Word.fits_text(key)
                && (!place.holds_arguments || lexicon.is_usage(attribute.term(), key))
        };
        let is_trusted = place.is_exempt || listed == Listed::Matched;
        let may_stay = is_trusted || (!self.config.strict && (place.is_resource || is_plain_number()));
        // What goes anyway needs no search, unless the reason is wanted.
        match (may_stay || place.wants_reason || !self.config.keep.is_empty())
            .then(|| lexicon.content_by_prefix(key))
            .flatten()
        {
            _ if listed == Listed::Denied => Verdict::Removed(Reason::Denied),
            Some(content) => self.judge_content(content, place),
            None if may_stay => Verdict::Stays,
            None => Verdict::Removed(Reason::Unknown),
        }
    }
}
