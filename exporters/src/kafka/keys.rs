//! Groups spans by record key: the actor of the span or of its trace, or else the trace id.

use std::num::NonZeroUsize;
use std::sync::LazyLock;

use bytes::Bytes;
use foldhash::HashMap;
use lru::LruCache;
use parking_lot::Mutex;
use spanway_model::{Batch, Key, Span, TraceId};

use super::message::Message;

const REMEMBERED_TRACES: NonZeroUsize = NonZeroUsize::MIN.saturating_add(50_000);
const MAX_KEY_LEN: usize = 256;

/// The key of each recent trace's spans that name no actor. It is the process's, and so outlives a reload.
static KEYS: LazyLock<Mutex<Keys>> = LazyLock::new(|| Keys(LruCache::new(REMEMBERED_TRACES)).into());

struct Keys(LruCache<TraceId, Bytes>);

/// One message for each key, in the order of their first spans.
pub fn group(batch: &Batch, by_trace_alone: bool) -> Vec<Message> {
    let groups = if by_trace_alone {
        Keys(LruCache::new(NonZeroUsize::MIN)).group(batch, |_| None)
    } else {
        KEYS.lock().group(batch, actor)
    };
    groups.into_iter().map(|(key, spans)| Message { key, value: batch.encode_spans(spans) }).collect()
}

impl Keys {
    fn group(&mut self, batch: &Batch, actor: fn(Span<'_>) -> Option<&[u8]>) -> Vec<(Bytes, Vec<usize>)> {
        let actors: Vec<_> = batch.spans().map(actor).collect();
        let mut traces = HashMap::default();
        for (span, actor) in batch.spans().zip(&actors).filter_map(|(span, actor)| Some((span, (*actor)?))) {
            // A trace keeps the key that its first spans got, or another framework's run inside an
            // action would be split. A Pi run is its actor's whatever came first.
            let is_run = span.is_durable();
            let first = traces.entry(span.context().trace).or_insert((actor, is_run));
            first.1 |= is_run;
        }
        for (trace, (actor, is_run)) in traces {
            if is_run || !self.0.contains(&trace) {
                self.0.put(trace, Bytes::copy_from_slice(actor));
            }
        }
        let mut of_trace = |trace: TraceId| {
            self.0.get_or_insert(trace, || Bytes::copy_from_slice(trace.hex().as_bytes())).clone()
        };
        let (mut places, mut groups) =
            (HashMap::<Bytes, usize>::default(), Vec::<(Bytes, Vec<usize>)>::new());
        for (index, (span, actor)) in batch.spans().zip(actors).enumerate() {
            let place = actor.and_then(|actor| places.get(actor).copied()).unwrap_or_else(|| {
                let key = actor.map_or_else(|| of_trace(span.context().trace), Bytes::copy_from_slice);
                *places.entry(key).or_insert_with_key(|key| {
                    groups.push((key.clone(), Vec::new()));
                    groups.len() - 1
                })
            });
            groups[place].1.push(index);
        }
        groups
    }
}

fn actor(span: Span<'_>) -> Option<&[u8]> {
    span.text(Key::ActorId).map(str::as_bytes).filter(|id| (1..=MAX_KEY_LEN).contains(&id.len()))
}
