//! A model's or a tool's error can quote a prompt. In a service under `except`, the spans above it
//! keep their error text, unless that repeats it.
//!
//! The text itself is never remembered, only hashes of three short pieces of it. So `400: cannot
//! answer 'x'` is still found in `AgentError: 400: cannot answer 'x'`, and in a stack trace.

use spanway_model::{Key, Span};
use xxhash_rust::xxh3::xxh3_64;

use crate::dialect::{Content, Role, Traits};
use crate::lexicon::{Class, Lexicon};
use crate::{Correlation, Mark, Reading, SpanRef, Verdict};

/// On a GenAI span, for each of its messages; and on the verdict of any span that may repeat one.
const MESSAGE: Mark = Mark::named("strip.error_message");
const MAY_REPEAT: Mark = Mark::named("strip.may_repeat_error");
const PIECE_LEN: usize = 15;
const PIECE_BITS: u32 = 20;
const REMEMBERED_MESSAGES: usize = 32;

/// `exempt` says which resources are.
pub fn read(span: &mut Reading, exempt: &[bool]) {
    let view = span.batch.span(span.index);
    let lists = || [view.attributes()].into_iter().chain(view.events().map(|event| event.attributes()));
    if span.facts.role != Role::Other || span.facts.traits.has(Traits::DURABLE) {
        let messages =
            lists().filter_map(|list| list.text(Key::ExceptionMessage)).chain([view.status_message()]);
        let messages = messages.filter(|message| !message.is_empty()).take(4);
        messages.for_each(|message| span.facts.marks.add(MESSAGE, fingerprint(message.as_bytes())));
    } else if exempt[view.scope().resource_index()]
        && (view.failed() || view.events().len() > 0 || lists().any(|list| list.has(Key::ExceptionMessage)))
    {
        span.facts.marks.add(MAY_REPEAT, 0);
    }
}

/// The whole trace remembers them, since the spans in between may come later.
pub fn observe(correlation: &mut Correlation, arrived: &[SpanRef]) {
    for &span in arrived {
        for message in correlation.facts(span).marks.values(MESSAGE).collect::<Vec<_>>() {
            let marks = &mut correlation.trace_mut(span.trace).head_mut().marks;
            if marks.values(MESSAGE).all(|known| known != message) {
                marks.add(MESSAGE, message);
                marks.keep_latest(REMEMBERED_MESSAGES);
            }
        }
    }
}

pub fn correlate(correlation: &mut Correlation, leaving: &[SpanRef]) {
    for &span in leaving {
        if correlation.facts(span).marks.has(MAY_REPEAT) {
            let trace = correlation.trace(span.trace);
            let below = trace.descendants(span.node).flat_map(|node| trace[node].facts.marks.values(MESSAGE));
            let messages: Vec<_> = trace.head().marks.values(MESSAGE).chain(below).collect();
            if let Some(verdict) = correlation.verdict(span) {
                messages.into_iter().for_each(|message| verdict.marks.add(MESSAGE, message));
            }
        }
    }
}

#[inline]
pub fn is_repeated(span: Span, verdict: &Verdict, lexicon: &Lexicon) -> bool {
    if !verdict.marks.has(MAY_REPEAT) || !verdict.marks.has(MESSAGE) {
        return false;
    }
    let pieces: foldhash::HashSet<_> = verdict.marks.values(MESSAGE).flat_map(pieces).collect();
    let lengths: foldhash::HashSet<_> = pieces.iter().map(|&(len, _)| len).collect();
    let lists = [span.attributes()].into_iter().chain(span.events().map(|event| event.attributes()));
    let errors = lists
        .flat_map(|list| list.iter())
        .filter(|pair| lexicon.entry(pair.term()).class == Class::Content(Content::Errors));
    errors.map(|pair| pair.payload()).chain([span.status_message().as_bytes()]).any(|text| {
        lengths.iter().any(|&len| text.windows(len).any(|piece| pieces.contains(&(len, hash(piece)))))
    })
}

/// The length of a piece, and the hashes of the first, the middle and the last.
fn fingerprint(message: &[u8]) -> u64 {
    let len = message.len().min(PIECE_LEN);
    let starts = [0, (message.len() - len) / 2, message.len() - len];
    starts
        .into_iter()
        .fold(len as u64, |packed, start| packed << PIECE_BITS | hash(&message[start..start + len]))
}

fn pieces(fingerprint: u64) -> [(usize, u64); 3] {
    let len = (fingerprint >> (3 * PIECE_BITS)).max(1) as usize;
    [0, 1, 2].map(|place| (len, (fingerprint >> (place * PIECE_BITS)) % (1 << PIECE_BITS)))
}

fn hash(piece: &[u8]) -> u64 {
    xxh3_64(piece) % (1 << PIECE_BITS)
}
