//! The policy, applied to logs and metrics.

use sha2::{Digest, Sha256};
use spanway_model::{Attribute, AttributesMut, Holder, Item, Kind, Value};

use super::policy::{Place, Reason, Verdict};
use super::prose::looks_like_name;
use super::{Pass, names, shape, users};
use crate::dialect::{Content, Shape};
use crate::recognise::{Fields, Identity};

/// The keys that stand for a log record's body in `allow` and `deny`.
const GENAI_BODY: &str = "gen_ai.event.body";
const BODY: &str = "log.body";
const HASH_PREFIX: &str = "hash-";
const HASH_BYTES: usize = 8;
/// Scripts from here on, Thai first, may be written without spaces.
const UNSPACED_SCRIPTS: char = '\u{e00}';

impl<'a> Pass<'a> {
    /// Strips one request's items, given in their order.
    pub fn items(mut self) -> impl FnMut(&mut Item) + use<'a> {
        let (mut is_exempt, mut scope, mut fields) = (false, Identity::default(), Fields::default());
        move |item| {
            if item.holder == Holder::Resource {
                is_exempt = self.strip.is_exempt(item.attributes.view());
            }
            let outer = Place { is_exempt, is_resource: item.holder == Holder::Resource, ..Place::default() };
            let mut own =
                || Place::of(scope.of_item(self.lexicon, item.attributes.view(), &mut fields), is_exempt);
            match item.holder {
                Holder::Resource => self.attributes(&mut item.attributes, outer),
                Holder::Scope => {
                    scope = Identity::of_scope(self.lexicon, item.scope);
                    self.attributes(&mut item.attributes, outer);
                }
                Holder::Exemplar => {
                    let place = own();
                    self.attributes(&mut item.attributes, place);
                }
                Holder::LogRecord => {
                    let place = own();
                    self.log_record(item, place);
                }
                Holder::Metric | Holder::DataPoint => {
                    let place = own();
                    self.labels(&mut item.attributes, place);
                }
            }
        }
    }

    fn log_record(&mut self, Item { attributes, record, .. }: &mut Item, place: Place) {
        let is_genai = record.event_name.starts_with("gen_ai.")
            || attributes.view().iter().any(|pair| pair.key_bytes().starts_with(b"gen_ai."));
        self.attributes(attributes, place);
        let (key, content) =
            if is_genai { (GENAI_BODY, Content::Messages) } else { (BODY, Content::Service) };
        match (self.strip.policy.judge_body(key, content, place), &self.strip.keeper) {
            (Verdict::Stays, _) => {}
            (Verdict::Cleaned, Some(keeper)) => {
                let cleaned = record.body().map(|body| keeper.clean(body));
                record.set_body(cleaned.as_ref().map(|body| body.value()));
            }
            _ => record.set_body(None),
        }
        if !place.is_exempt || is_genai {
            if !looks_like_name(record.event_name) {
                record.event_name = names::EVENT;
            }
            if record.severity_text.contains(' ') || !looks_like_name(record.severity_text) {
                record.severity_text = "";
            }
        }
    }

    /// Removing a label would merge series, so one that cannot be sent is hashed.
    fn labels(&self, attributes: &mut AttributesMut, place: Place) {
        let place = Place { wants_reason: true, holds_arguments: false, ..place };
        attributes.retain(|pair| {
            self.judge(pair, place) != Verdict::Removed(Reason::Denied)
                && (pair.term().is_known() || looks_like_name(pair.key()))
        });
        self.hash_users(attributes);
        let can_be_sent = |pair: Attribute| match self.judge(pair, place) {
            Verdict::Stays => true,
            Verdict::Origin => {
                pair.value().as_str().is_some_and(|url| shape::origin(url).as_deref() == Some(url))
            }
            Verdict::Removed(Reason::Unknown) if users::names_user(pair, self.lexicon) => {
                Shape::Word.fits(pair)
            }
            Verdict::Removed(Reason::Unknown) => is_one_word(pair.value()),
            Verdict::Removed(_) | Verdict::Cleaned => false,
        };
        let hashed = attributes.view().iter().enumerate().filter(|&(_, pair)| !can_be_sent(pair));
        let hashes: Vec<_> = hashed.filter_map(|(position, pair)| Some((position, hash(pair)?))).collect();
        hashes.into_iter().for_each(|(position, hash)| attributes.replace(position, &*hash));
    }
}

fn is_one_word(value: Value) -> bool {
    match value {
        Value::Str(text) => {
            text.len() <= shape::MAX_BYTES
                && !text
                    .contains(|character: char| character.is_whitespace() || character >= UNSPACED_SCRIPTS)
                && looks_like_name(text)
        }
        Value::Array(items) => items.iter().take(2).count() < 2 && items.iter().all(is_one_word),
        Value::Map(_) | Value::Bytes(_) => false,
        Value::Empty | Value::Bool(_) | Value::Int(_) | Value::Double(_) => true,
    }
}

/// `None` if the value is empty or a hash already, so that a second pass keeps the series.
fn hash(pair: Attribute) -> Option<String> {
    let digits = pair.payload().strip_prefix(HASH_PREFIX.as_bytes()).filter(|_| pair.kind() == Kind::Str);
    let is_hash =
        digits.is_some_and(|digits| digits.len() == HASH_BYTES * 2 && const_hex::check(digits).is_ok());
    (!is_hash && !pair.payload().is_empty())
        .then(|| format!("{HASH_PREFIX}{}", const_hex::encode(&Sha256::digest(pair.payload())[..HASH_BYTES])))
}
