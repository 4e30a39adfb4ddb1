//! Tells a name from content that stands in a name's place.
//!
//! | Text | Verdict |
//! |---|---|
//! | `GET /orders/{id}`, `LLM call (turn 0)`, `Support Agent.run` | A name |
//! | `where is my order`, `Refund it.` | A sentence |
//! | `ToolCall: shell {"command":["ls"]}` | Holds JSON |
//! | `mail jo@example.com`, `GET /login?token=1` | Holds an address or a query |
//! | `refund everything now`, on a span whose prompt has those words | Repeats content |

use foldhash::HashMap;
use memchr::memmem::Finder;
use spanway_model::{Attribute, Kind, Span};

use super::mask::holds_secret_or_address;
use super::shape::{MAX_NAME_WORDS, is_wide_sentence};
use crate::dialect::{Content, Shape, When};
use crate::lexicon::{Class, Lexicon};

/// Words of speech that programmers leave out of names.
const SPOKEN_WORDS: [&str; 12] =
    ["i", "i'm", "me", "my", "you", "your", "we", "our", "please", "what", "why", "how"];
/// No secret or address is shorter.
const SHORTEST_SECRET: usize = 6;
const REPEATED_WORDS: usize = 3;

/// Remembers its verdicts, since a request's names repeat.
#[derive(Default)]
pub struct NameJudge {
    verdicts: HashMap<Box<[u8]>, Verdict>,
}

#[derive(Clone, Copy)]
enum Verdict {
    Name,
    /// A name, unless it repeats content.
    Phrase,
    Content,
}

impl NameJudge {
    const REMEMBERED: usize = 256;

    /// Whether the name of `span`, or of one of its events, must not be sent.
    #[inline]
    pub fn is_content(&mut self, name: &[u8], span: Span, lexicon: &Lexicon) -> bool {
        match self.verdicts.get(name).copied().unwrap_or_else(|| self.judge(name)) {
            Verdict::Name => false,
            Verdict::Phrase => repeats_content(str::from_utf8(name).unwrap_or_default(), span, lexicon),
            Verdict::Content => true,
        }
    }

    fn judge(&mut self, name: &[u8]) -> Verdict {
        let text = str::from_utf8(name).unwrap_or_default();
        let verdict = match () {
            () if !looks_like_name(text) => Verdict::Content,
            () if text.split_whitespace().count() >= REPEATED_WORDS => Verdict::Phrase,
            () => Verdict::Name,
        };
        if self.verdicts.len() < Self::REMEMBERED && name.len() <= 256 {
            self.verdicts.insert(name.into(), verdict);
        }
        verdict
    }
}

pub fn looks_like_name(text: &str) -> bool {
    // Most names are a few lower-case words joined by dots, and too short to hide a key.
    let is_plain = |byte: u8| byte.is_ascii_alphabetic() || matches!(byte, b'.' | b'_');
    text.bytes().all(is_plain) && text.len() < 23
        || !(is_sentence(text)
            || holds_data(text)
            || (text.len() >= SHORTEST_SECRET && holds_secret_or_address(text)))
}

/// A name in a path, where the span that has it cannot be asked what it is.
pub fn looks_like_ancestor_name(text: &str) -> bool {
    let rules = crate::dialects::DIALECTS.iter().flat_map(|dialect| dialect.rules);
    let mut suffixes = rules.filter_map(|rule| match rule.when {
        When::NameEnds(suffix) if rule.traits.has(crate::dialect::Traits::NAME_IS_CONTENT) => Some(suffix),
        _ => None,
    });
    looks_like_name(text) && !(text.contains(' ') && suffixes.any(|suffix| text.contains(suffix)))
}

fn is_sentence(text: &str) -> bool {
    // A template's `{placeholder}` is code.
    let words = || text.split_whitespace().filter(|word| !(word.starts_with('{') && word.contains('}')));
    let ends_sentence = |word: &str| word.ends_with(['.', '?', '!']) && !word.ends_with("...");
    let is_spoken = |word: &str| SPOKEN_WORDS.iter().any(|spoken| spoken.eq_ignore_ascii_case(word));
    let count = words().take(MAX_NAME_WORDS + 1).count();
    count > MAX_NAME_WORDS
        || (count > 1 && words().any(ends_sentence))
        || (count >= REPEATED_WORDS && words().any(is_spoken))
        || text.trim().contains(char::is_control)
        || (!text.is_ascii() && is_wide_sentence(text))
}

/// JSON, a Python or Rust value, a quotation, or a URL's query.
fn holds_data(text: &str) -> bool {
    let opens_value = |(at, _): (usize, &str)| text[at + 1..].trim_start().starts_with(['"', '\'', '\\']);
    text.contains('"')
        || text.match_indices(['{', '=']).any(opens_value)
        || text.split_whitespace().any(|word| word.starts_with("['") || word.starts_with('\''))
        || text.split_once('?').is_some_and(|(_, query)| query.contains('='))
}

fn repeats_content(name: &str, span: Span, lexicon: &Lexicon) -> bool {
    let words: Vec<_> = name.split_whitespace().collect();
    let is_break = |character: char| !character.is_alphanumeric();
    // `refund everything now.task` is looked for as `refund everything now`.
    let phrase = |words: &[&str]| {
        let first = words[0].rsplit(is_break).next().filter(|part| !part.is_empty()).unwrap_or(words[0]);
        let last = words[2].split(is_break).next().filter(|part| !part.is_empty()).unwrap_or(words[2]);
        let phrase = format!("{first} {} {last}", words[1]);
        [phrase.to_lowercase(), phrase].map(|phrase| Finder::new(&phrase).into_owned())
    };
    let phrases: Vec<_> = words.windows(REPEATED_WORDS).take(MAX_NAME_WORDS).flat_map(phrase).collect();
    let has_phrase = |text: &[u8]| phrases.iter().any(|phrase| phrase.find(text).is_some());
    let is_content = |pair: &Attribute| match lexicon.entry(pair.term()).class {
        Class::Metadata(_) => false,
        // Log templates and request options, which repeat the name rather than the other way round.
        Class::Content(Content::Other) => false,
        Class::Content(_) => true,
        Class::Unknown => {
            lexicon.content_by_prefix(pair.key_bytes()).is_some()
                || (pair.kind() == Kind::Str && !Shape::Name.fits(*pair) && pair.payload() != name.as_bytes())
        }
    };
    let lists = [span.attributes()].into_iter().chain(span.events().map(|event| event.attributes()));
    has_phrase(span.status_message().as_bytes())
        || lists.flat_map(|list| list.iter()).filter(is_content).any(|pair| has_phrase(pair.payload()))
}
