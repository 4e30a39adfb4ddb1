//! What `strip.mask` lists: the detectors `email`, `phone`, `ip` and `iban`, and regular expressions.

use std::net::IpAddr;
use std::ops::Range;

use regex::Regex;

pub const EMAIL: &str = r"(?u:[\w.+%-]+(?:@|%40)(?:[\w-]+\.)+\p{Alphabetic}{2,})";
/// With a country code, an area code in brackets, or the grouping of a national number. A bare run
/// of digits is more often an order or an amount.
const PHONE: &str = r"(?x-u)
      \+[1-9](?:[\ .()-]{0,2}\d){7,14}
    | \(\d{2,5}\)[\ .-]?\d{3,4}[\ .-]?\d{3,4}
    | (?:1[\ .-])?[2-9]\d\d[\ .-]\d{3}[\ .-]\d{4}
    | 0\d{1,4}[\ /-]\d{3,8}(?:[\ -]\d{2,4}){0,3}
    | 0\d(?:[\ .-]\d\d){4}";
const IP: &str = r"(?x-u)
      \d{1,3}(?:\.\d{1,3}){3}
    | (?:[[:xdigit:]]{1,4}|:)(?::[[:xdigit:]]{0,4}){1,7}(?:(?:\.\d{1,3}){3})?";
const IBAN: &str = r"(?i-u)[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?";

pub struct Detector {
    candidates: Regex,
    /// Gives how much of a candidate, if any, is the real thing.
    confirm: fn(&str, Range<usize>) -> Option<usize>,
}

impl Detector {
    pub fn named(name: &str) -> Option<Result<Self, regex::Error>> {
        let (pattern, confirm): (_, fn(&str, Range<usize>) -> _) = match &*name.to_lowercase() {
            "email" => (EMAIL, whole),
            "phone" => (PHONE, phone),
            "ip" => (IP, ip),
            "iban" => (IBAN, iban),
            _ => return None,
        };
        Some(Regex::new(pattern).map(|candidates| Self { candidates, confirm }))
    }

    pub fn matching(pattern: &str) -> Result<Self, regex::Error> {
        Regex::new(pattern).map(|candidates| Self { candidates, confirm: whole })
    }

    /// `None` if it finds nothing.
    pub fn replace(&self, text: &str, mask: &str) -> Option<String> {
        let (mut out, mut copied) = (String::new(), 0);
        for found in self.candidates.find_iter(text) {
            if let Some(len @ 1..) = (self.confirm)(text, found.range()) {
                out.extend([&text[copied..found.start()], mask]);
                copied = found.start() + len;
            }
        }
        (copied > 0).then(|| out + &text[copied..])
    }
}

fn whole(_: &str, found: Range<usize>) -> Option<usize> {
    Some(found.len())
}

/// Not part of a longer word or number. `\n` in JSON that is read as text counts as a space.
fn stands_alone(text: &str, found: &Range<usize>) -> bool {
    let (before, after) = (&text.as_bytes()[..found.start], &text.as_bytes()[found.end..]);
    let joins_before = match before {
        [.., b'\\', b'n' | b'r' | b't'] => false,
        [.., digit, b'.' | b'-'] => digit.is_ascii_digit(),
        _ => before.last().is_some_and(u8::is_ascii_alphanumeric),
    };
    let joins_after = match after {
        [b'.', digit, ..] => digit.is_ascii_digit(),
        _ => after.first().is_some_and(u8::is_ascii_alphanumeric),
    };
    !joins_before && !joins_after
}

fn phone(text: &str, found: Range<usize>) -> Option<usize> {
    let number = &text[found.clone()];
    let is_number = number.bytes().filter(u8::is_ascii_digit).count() >= 8 && stands_alone(text, &found);
    (is_number || number.starts_with('+')).then_some(found.len())
}

fn ip(text: &str, found: Range<usize>) -> Option<usize> {
    let candidate = &text[found.clone()];
    let is_address = |address: &&str| {
        address.parse::<IpAddr>().is_ok()
            && address.contains(|character: char| character.is_ascii_digit())
            && stands_alone(text, &(found.start..found.start + address.len()))
    };
    [candidate, candidate.trim_end_matches(':')].into_iter().find(is_address).map(str::len)
}

/// The longest beginning that passes the checksum, since a short word may follow the number.
fn iban(text: &str, found: Range<usize>) -> Option<usize> {
    let candidate = &text[found];
    let passes = |iban: &str| {
        let digits =
            iban[4..].chars().chain(iban[..4].chars()).filter_map(|character| character.to_digit(36));
        digits.fold(0, |rest, digit| (rest * if digit < 10 { 10 } else { 100 } + digit) % 97) == 1
    };
    let ends = candidate.match_indices(' ').map(|(at, _)| at).chain([candidate.len()]);
    ends.filter(|&end| end >= 15 && passes(&candidate[..end])).max()
}
