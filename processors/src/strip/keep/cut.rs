//! Cuts text between characters, and JSON so that it stays valid.

use std::borrow::Cow;

use serde_json::Value;

const MARK: char = '…';
/// Strings are not shortened below this before whole items are dropped.
const LEAST_STRING: usize = 64;

pub fn text(text: &str, max_chars: usize) -> Cow<'_, str> {
    if text.len() <= max_chars || text.chars().nth(max_chars).is_none() {
        return text.into();
    }
    text.chars().take(max_chars.saturating_sub(1)).chain([MARK]).collect()
}

/// Shortens the longest strings first. If that is not enough, a conversation loses its oldest
/// messages, and anything else its end.
pub fn json(value: &mut Value, max_chars: usize) {
    if size(value, usize::MAX) <= max_chars {
        return;
    }
    if let Some(messages) =
        value.as_array_mut().filter(|items| items.iter().all(|item| item["role"].is_string()))
    {
        let mut used = 1;
        let fits = |message: &&Value| {
            used += size(message, LEAST_STRING) + 1;
            used <= max_chars
        };
        let newest = messages.iter().rev().take_while(fits).count().max(1);
        messages.drain(..messages.len().saturating_sub(newest));
    }
    prune(value, max_chars);
    let (mut fits, mut too_long) = (1, max_chars);
    while too_long - fits > 1 {
        let middle = fits.midpoint(too_long);
        *if size(value, middle) <= max_chars { &mut fits } else { &mut too_long } = middle;
    }
    shorten(value, fits);
}

/// The characters that `value` takes as JSON once its strings are cut to `cap`.
pub fn size(value: &Value, cap: usize) -> usize {
    match value {
        Value::String(string) => quoted_size(&text(string, cap)),
        Value::Array(items) => 1 + items.iter().map(|item| size(item, cap) + 1).sum::<usize>().max(1),
        Value::Object(fields) => {
            1 + fields
                .iter()
                .map(|(key, field)| quoted_size(key) + size(field, cap) + 2)
                .sum::<usize>()
                .max(1)
        }
        scalar => scalar.to_string().len(),
    }
}

fn quoted_size(text: &str) -> usize {
    // Without branches, and in runs whose sum fits a byte, so that it is vectorised.
    let escaped = |&byte: &u8| {
        let is_short_escape = matches!(byte, b'"' | b'\\' | b'\n' | b'\r' | b'\t' | 8 | 12);
        u8::from(byte & 0xc0 != 0x80)
            + u8::from(is_short_escape)
            + 5 * u8::from((byte < 0x20) & !is_short_escape)
    };
    let run = |bytes: &[u8]| usize::from(bytes.iter().map(escaped).sum::<u8>());
    let (runs, rest) = text.as_bytes().as_chunks::<32>();
    2 + runs.iter().map(|bytes| run(bytes)).sum::<usize>() + run(rest)
}

/// Keeps the items and fields that fit in `room` when strings are at their shortest.
fn prune(value: &mut Value, room: usize) {
    let mut left = room.saturating_sub(1);
    let mut keep = |overhead: usize, child: &mut Value| {
        let room = left.saturating_sub(overhead);
        if size(child, LEAST_STRING) > room {
            prune(child, room);
            left = 0;
            return size(child, 1) <= room;
        }
        left = room - size(child, LEAST_STRING);
        true
    };
    match value {
        Value::Array(items) => items.retain_mut(|item| keep(1, item)),
        Value::Object(fields) => fields.retain(|key, field| keep(quoted_size(key) + 2, field)),
        _ => {}
    }
}

fn shorten(value: &mut Value, cap: usize) {
    match value {
        Value::String(string) => *string = text(string, cap).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(|item| shorten(item, cap)),
        Value::Object(fields) => fields.values_mut().for_each(|field| shorten(field, cap)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn generate(rng: &mut Rng, depth: u8) -> Value {
        let string = |rng: &mut Rng| {
            (0..rng.usize(..200)).map(|_| ['a', '"', '\n', '\u{1}', '😀'][rng.usize(..5)]).collect::<String>()
        };
        match rng.u8(..if depth == 0 { 2 } else { 4 }) {
            0 => string(rng).into(),
            1 => rng.u32(..).into(),
            2 => (0..rng.usize(..6)).map(|_| generate(rng, depth - 1)).collect(),
            _ => (0..rng.usize(..6)).map(|_| (rng.u16(..).to_string(), generate(rng, depth - 1))).collect(),
        }
    }

    #[test]
    fn any_json_is_cut_to_its_budget() {
        for seed in 0..1000 {
            let rng = &mut Rng::with_seed(seed);
            let (mut value, budget) = (generate(rng, 3), rng.usize(12..1500));
            assert_eq!(size(&value, usize::MAX), value.to_string().chars().count(), "seed {seed}");
            json(&mut value, budget);
            assert!(value.to_string().chars().count() <= budget, "seed {seed}");
        }
    }
}
