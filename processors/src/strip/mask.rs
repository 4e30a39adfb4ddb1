//! Finds secrets in kept content and in names. This is best effort; the allow-list is the guarantee.

use std::borrow::Cow;

use std::sync::LazyLock;

use anyhow::{Context, bail};
use regex::{Captures, Regex};
use serde_json::Value;

use super::detectors::{self, Detector};

const MASK: &str = "[masked]";

/// What precedes a token: a word's edge, or an escape in JSON that is being read as text.
const EDGE: &str = r"(?:\b|\\[nrt])";
const SECRET_NAME: &str = r"(?i:api[_-]?key|secret(?:[_-]?access)?(?:[_-]?key)?|(?:account|private)[_-]?key|passw(?:or)?d|(?:access|auth|refresh|session|api)[_-]?token)";
const TOKENS: &str = r"sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{10,}|(?:AKIA|ASIA)[0-9A-Z]{16}|AIza[\w-]{30,}|ya29\.[\w.-]{20,}|(?:gh[pousr]|github_pat|hf|gsk|npm|r8|lsv2)_\w{20,}|(?:glpat|xox[abeprs]|xai|pplx|pypi)-[\w-]{10,}|eyJ[\w-]{6,}\.[\w-]{2,}\.[\w-]*";
const CARD: &str = r"([2-6]\d{3}(?:[ -]?\d{4}){3}|3\d{3}[ -]?\d{6}[ -]?\d{4,5})\b";
const IMAGE: &str = r"data:(image/[\w.+-]+);base64,[\w+/=-]*";

pub struct Masker {
    /// Of each match, the first group is the secret, or the whole match if it has no group.
    secrets: Vec<Regex>,
    /// What the user lists under `mask`.
    own: Vec<Detector>,
    /// All the built-in patterns as one, since most text has no match and needs only that pass.
    any: Regex,
    secret_name: Regex,
    card: Regex,
    image: Regex,
}

fn secret_patterns() -> [String; 6] {
    [
        r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?su:.*?)(?:-----END [A-Z ]*PRIVATE KEY[A-Z ]*-----|$)"
            .into(),
        format!("{EDGE}({TOKENS})"),
        r"(?i:bearer) +([\w.~+/=-]{8,})".into(),
        r"(?i:authorization)[[:punct:] ]{1,6}(?i:basic) +([\w+/=]{8,})".into(),
        r#"://((?u:[^\s/:@"]*:[^\s/"]+)|[\w-]{20,})@"#.into(),
        format!(r#"{SECRET_NAME}\\?["']? *[:=] *\\?["']?((?u:[^\s"'\\,;&]{{6,}}))"#),
    ]
}

fn ascii(pattern: &str) -> Result<Regex, regex::Error> {
    Regex::new(&format!("(?-u){pattern}"))
}

/// Whether a name or a label holds a key, a password, a card number or an email address.
pub fn holds_secret_or_address(text: &str) -> bool {
    static PATTERNS: LazyLock<Option<[Regex; 2]>> = LazyLock::new(|| {
        let any = ascii(&format!("{}|{}", secret_patterns().join("|"), detectors::EMAIL));
        Some([any.ok()?, ascii(&format!("{EDGE}{CARD}")).ok()?])
    });
    PATTERNS.as_ref().is_none_or(|[any, card]| {
        any.is_match(text)
            || (card.is_match(text) && card.captures_iter(text).any(|found| passes_luhn(&found[1])))
    })
}

/// A detector by its name, or else a regular expression.
pub fn detector(entry: &str) -> anyhow::Result<Detector> {
    let is_bare_word = entry.chars().all(|character| character.is_alphabetic() || "_-, ".contains(character))
        && (entry.contains(',') || !entry.trim().contains(' '));
    match Detector::named(entry.trim()) {
        Some(detector) => Ok(detector?),
        None if is_bare_word => bail!(
            "mask: {entry:?} is not a detector; list any of email, phone, ip and iban, or write \
             '(?:{entry})' to mask that very text"
        ),
        None => {
            Detector::matching(entry).with_context(|| format!("mask: {entry:?} is not a regular expression"))
        }
    }
}

impl Masker {
    pub fn new(own: Vec<Detector>) -> anyhow::Result<Self> {
        let (secrets, card) = (secret_patterns(), format!("{EDGE}{CARD}"));
        Ok(Self {
            secrets: secrets.iter().map(|pattern| ascii(pattern)).collect::<Result<_, _>>()?,
            own,
            secret_name: ascii(&format!("{SECRET_NAME}$"))?,
            any: ascii(&format!("{}|{card}|{IMAGE}", secrets.join("|")))?,
            card: ascii(&card)?,
            image: ascii(IMAGE)?,
        })
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        for detector in &self.own {
            text = detector.replace(&text, MASK).map_or(text, Cow::Owned);
        }
        if !self.any.is_match(&text) {
            return text;
        }
        text = self.image.replace_all(&text, "[image $1]").into_owned().into();
        let mut apply = |pattern: &Regex, replace: fn(&Captures) -> String| {
            if pattern.is_match(&text) {
                text = pattern.replace_all(&text, replace).into_owned().into();
            }
        };
        self.secrets.iter().for_each(|pattern| apply(pattern, mask_group));
        apply(
            &self.card,
            |found| if passes_luhn(&found[1]) { mask_group(found) } else { found[0].to_owned() },
        );
        text
    }

    pub fn mask_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                if let Cow::Owned(masked) = self.mask(text) {
                    *text = masked;
                }
            }
            Value::Number(number) if self.mask(&number.to_string()).contains(MASK) && !number.is_f64() => {
                *value = MASK.into()
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_json(item)),
            Value::Object(fields) => {
                let mut has_secret_key = false;
                for (key, field) in fields.iter_mut() {
                    if (field.is_string() || field.is_number()) && self.secret_name.is_match(key) {
                        *field = MASK.into();
                    }
                    self.mask_json(field);
                    has_secret_key |= matches!(self.mask(key), Cow::Owned(_));
                }
                if has_secret_key {
                    let mask_key = |(key, field): (String, Value)| (self.mask(&key).into_owned(), field);
                    *fields = std::mem::take(fields).into_iter().map(mask_key).collect();
                }
            }
            _ => {}
        }
    }
}

fn mask_group(found: &Captures) -> String {
    let whole = found.get_match();
    let secret = found.get(1).unwrap_or(whole);
    [&whole.as_str()[..secret.start() - whole.start()], MASK, &whole.as_str()[secret.end() - whole.start()..]]
        .concat()
}

fn passes_luhn(number: &str) -> bool {
    let digits = number.chars().rev().filter_map(|digit| digit.to_digit(10)).enumerate();
    digits.map(|(place, digit)| if place % 2 == 1 { digit * 2 % 10 + digit / 5 } else { digit }).sum::<u32>()
        % 10
        == 0
}
