//! Whether a value under a metadata key looks like metadata: short, and neither a map nor prose.

use spanway_model::{Attribute, Kind, Value};

use super::prose;
use crate::dialect::Shape;

const MAX_ITEMS: usize = 128;
pub const MAX_BYTES: usize = 256;
pub const MAX_NAME_WORDS: usize = 5;
/// In scripts without spaces, length is the only sign of a sentence.
const MAX_WIDE_NAME_CHARS: usize = 32;

const CONTROL: u8 = 1;
const SPACE: u8 = 2;
const WIDE: u8 = 4;
/// Punctuation that names do not have.
const SENTENCE: u8 = 8;

static CLASSES: [u8; 256] = {
    let (mut classes, mut byte) = ([0; 256], 0);
    while byte < 256 {
        classes[byte] = match byte as u8 {
            0..0x20 | 0x7f => CONTROL,
            b' ' => SPACE,
            b'"' | b'?' | b'!' => SENTENCE,
            0x80.. => WIDE,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

impl Shape {
    /// A list fits if each of its items does.
    #[inline]
    pub fn fits(self, attribute: Attribute) -> bool {
        match attribute.kind() {
            Kind::Str => self.fits_text(attribute.payload()) || self.fits_json_list(attribute.payload()),
            Kind::Array => self.fits_list(attribute.value()),
            Kind::Map | Kind::Bytes => false,
            Kind::Empty | Kind::Bool | Kind::Int | Kind::Double => true,
        }
    }

    /// Some emitters write a list of words, such as finish reasons, as JSON in a string.
    fn fits_json_list(self, text: &[u8]) -> bool {
        let items = || serde_json::from_slice::<Vec<&str>>(text);
        self == Self::Word
            && text.len() <= MAX_BYTES
            && items().is_ok_and(|items| items.iter().all(|item| self.fits_text(item.as_bytes())))
    }

    fn fits_list(self, list: Value) -> bool {
        let Value::Array(items) = list else { return false };
        let fits = |item: Value| item.as_str().is_some_and(|text| self.fits_text(text.as_bytes()));
        self != Self::Number
            && items.iter().enumerate().all(|(position, item)| position < MAX_ITEMS && fits(item))
    }

    #[inline]
    pub fn fits_text(self, text: &[u8]) -> bool {
        if text.len() > MAX_BYTES
            || matches!(text, [b'{' | b'[', b'"' | b'\'' | b'{' | b'[' | b'0'..=b'9', ..])
        {
            return false;
        }
        let classes = || text.iter().fold(0, |found, &byte| found | CLASSES[usize::from(byte)]);
        let found = if is_long_word(text) { 0 } else { classes() };
        match self {
            Self::Word => found == 0,
            Self::Name => found == 0 || (found & (CONTROL | SENTENCE) == 0 && is_few_words(text, found)),
            Self::Title => Self::Name.fits_text(text) && Self::Path.fits_text(text),
            Self::Line => found & CONTROL == 0,
            Self::Path => str::from_utf8(text).is_ok_and(prose::looks_like_ancestor_name),
            Self::Number => str::from_utf8(text).is_ok_and(|text| text.trim().parse::<f64>().is_ok()),
            Self::Url => false,
        }
    }
}

/// True only if no byte has a class. Ids and names mostly take this way, 16 bytes at a time.
#[inline]
fn is_long_word(text: &[u8]) -> bool {
    let is_plain = |bytes: &[u8; 16]| {
        bytes.iter().fold(true, |all, &byte| all & (b'#'..=b'~').contains(&byte) & (byte != b'?'))
    };
    text.last_chunk().is_some_and(is_plain) && text.as_chunks().0.iter().all(is_plain)
}

fn is_few_words(text: &[u8], found: u8) -> bool {
    let text = str::from_utf8(text).unwrap_or_default();
    text.len() <= MAX_BYTES / 2
        && text.split_whitespace().count() <= MAX_NAME_WORDS
        && !(found & SPACE != 0 && text.ends_with('.'))
        && !(found & WIDE != 0 && is_wide_sentence(text))
}

pub fn is_wide_sentence(text: &str) -> bool {
    text.chars().filter(|c| !c.is_ascii()).count() > MAX_WIDE_NAME_CHARS
        || text.contains(['。', '、', '，', '？', '！'])
}

/// The scheme, host and port of a URL, without credentials. `None` if it has no host.
pub fn origin(url: &str) -> Option<String> {
    let url = url::Url::parse(url).ok()?;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    // Under other schemes, such as a tool's own, the "host" is whatever the tool put there.
    let names_a_server = matches!(url.scheme(), "http" | "https" | "ws" | "wss" | "ftp") || !port.is_empty();
    Some(format!("{}://{}{port}", url.scheme(), url.host_str().filter(|_| names_a_server)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_way_agrees_with_the_table_for_any_byte_in_any_place() {
        for (byte, place) in (0..=255).flat_map(|byte| (0..37).map(move |place| (byte, place))) {
            let mut text = [b'a'; 37];
            text[place] = byte;
            assert_eq!(is_long_word(&text), CLASSES[usize::from(byte)] == 0, "{byte} at {place}");
        }
    }
}
