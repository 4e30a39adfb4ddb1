//! The calls that were seen lately, searchable by response id and by counts and time.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use spanway_model::SpanId;

use crate::memory::{Memory, Seconds};

const LIFETIME: Seconds = 600;
const CAPACITY: usize = 100_000;
/// Some servers draw response ids from a small range, so an id alone proves nothing across time.
const ID_SLACK_NANOS: u64 = 2_000_000_000;
/// How many calls with equal counts are tried on each side of a span's end, in each group.
const NEIGHBOURS: usize = 8;
const MAX_GROUPS: usize = 8;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Seen {
    Counted(Call),
    CopyOf(SpanId),
    Aggregate,
}

/// What tells whether two spans record the same call.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Call {
    pub span: SpanId,
    #[serde(with = "postcard::fixint::le")]
    pub trace: u32,
    pub input: u32,
    /// A hash of the resource and the counts.
    #[serde(with = "postcard::fixint::le")]
    pub print: u64,
    /// A hash of the response id, or 0.
    pub response: u64,
    #[serde(with = "postcard::fixint::le")]
    pub start: u64,
    #[serde(with = "postcard::fixint::le")]
    pub end: u64,
    /// The scopes that have recorded it; 0 marks a free place. One scope records a call only once.
    pub scopes: [u32; 4],
    /// No dialect vouches that it is a call, so it may be the sum of calls still to come.
    pub may_be_sum: bool,
}

impl Call {
    fn overlaps(&self, other: &Self, slack: u64) -> bool {
        self.start <= other.end.saturating_add(slack) && other.start <= self.end.saturating_add(slack)
    }

    pub fn has_other_response(&self, response: u64) -> bool {
        self.response != 0 && response != 0 && self.response != response
    }

    fn place(&self, key: u64) -> Place {
        (self.print, self.scopes.iter().fold(0, |sum, scope| sum.wrapping_add(*scope)), self.end, key)
    }
}

/// Print, set of scopes, end, key. Calls move to another group as they meet their copies, so a
/// search never wades through those that are taken, however many have equal counts.
type Place = (u64, u32, u64, u64);

#[derive(Clone, Copy, PartialEq)]
enum Scopes {
    None,
    One(u32),
    Several,
}

impl Scopes {
    fn with(self, call: &Call) -> Self {
        match (self, call.scopes) {
            (Self::None, [scope, 0, ..]) => Self::One(scope),
            (Self::One(only), [scope, 0, ..]) if only == scope => self,
            _ => Self::Several,
        }
    }
}

pub struct Calls {
    pub seen: Memory<Seen>,
    by_response: HashMap<u64, u64>,
    /// Empty while one scope has recorded every call, since it could then find nothing.
    by_print: BTreeMap<Place, ()>,
    scopes: Scopes,
    indexed_generation: u64,
}

impl Default for Calls {
    fn default() -> Self {
        Self {
            seen: Memory::new(CAPACITY),
            by_response: HashMap::default(),
            by_print: BTreeMap::new(),
            scopes: Scopes::None,
            indexed_generation: 0,
        }
    }
}

impl Calls {
    pub fn counted(&self, key: u64) -> Option<&Call> {
        match self.seen.get(key)? {
            Seen::Counted(call) => Some(call),
            _ => None,
        }
    }

    pub fn record(&mut self, key: u64, seen: Seen) {
        if let Seen::Counted(call) = &seen {
            self.note_scopes(call);
        }
        let has_prints = self.scopes == Scopes::Several;
        if has_prints && let Some(place) = self.counted(key).map(|old| old.place(key)) {
            self.by_print.remove(&place);
        }
        if let Seen::Counted(call) = self.seen.insert(key, LIFETIME, seen) {
            if has_prints {
                self.by_print.insert(call.place(key), ());
            }
            self.by_response.extend((call.response != 0).then_some((call.response, key)));
        }
    }

    /// The key of the counted call that `copy` repeats.
    pub fn original_of(&mut self, copy: &Call) -> Option<u64> {
        self.refresh_indexes();
        self.note_scopes(copy);
        let by_response = self.by_response.get(&copy.response).copied().filter(|&key| {
            self.counted(key).is_some_and(|call| {
                call.overlaps(copy, ID_SLACK_NANOS) || (call.trace == copy.trace && call.input == copy.input)
            })
        });
        by_response.or_else(|| self.with_equal_counts(copy))
    }

    /// Notes that the call under `key` was also recorded as `copy`.
    pub fn absorb(&mut self, key: u64, copy: &Call) {
        let Some(mut call) = self.counted(key).copied() else { return };
        if let Some(place) = call.scopes.iter_mut().find(|scope| [0, copy.scopes[0]].contains(scope)) {
            *place = copy.scopes[0];
        }
        call.response = if call.response == 0 { copy.response } else { call.response };
        self.record(key, Seen::Counted(call));
    }

    fn with_equal_counts(&self, copy: &Call) -> Option<u64> {
        let (print, mut best, mut next_group) = (copy.print, None, Some(0));
        for _ in 0..MAX_GROUPS {
            let Some(from) = next_group else { break };
            let rest = (print, from, 0, 0)..=(print, u32::MAX, u64::MAX, u64::MAX);
            let Some((&(_, group, _, member), ())) = self.by_print.range(rest).next() else { break };
            next_group = group.checked_add(1);
            if self.counted(member).is_some_and(|call| call.scopes.contains(&copy.scopes[0])) {
                continue;
            }
            let (first, middle) = ((print, group, copy.start.min(copy.end), 0), (print, group, copy.end, 0));
            let earlier = self.by_print.range(first..middle).rev().take(NEIGHBOURS);
            let later = self.by_print.range(middle..=(print, group, u64::MAX, u64::MAX)).take(NEIGHBOURS);
            let fits = |call: &Call| call.overlaps(copy, 0) && !call.has_other_response(copy.response);
            let candidates =
                earlier.chain(later).filter(|((.., key), ())| self.counted(*key).is_some_and(fits));
            best = candidates.map(|(&(.., end, key), ())| (end.abs_diff(copy.end), key)).chain(best).min();
        }
        best.map(|(_, key)| key)
    }

    fn note_scopes(&mut self, call: &Call) {
        let before = self.scopes;
        self.scopes = before.with(call);
        if self.scopes != before {
            self.index_prints();
        }
    }

    fn refresh_indexes(&mut self) {
        if std::mem::replace(&mut self.indexed_generation, self.seen.generation()) != self.seen.generation() {
            self.by_response.clear();
            for (key, call) in counted_calls(&self.seen) {
                self.scopes = self.scopes.with(call);
                self.by_response.extend((call.response != 0).then_some((call.response, key)));
            }
            self.index_prints();
        }
    }

    fn index_prints(&mut self) {
        self.by_print.clear();
        if self.scopes == Scopes::Several {
            self.by_print = counted_calls(&self.seen).map(|(key, call)| (call.place(key), ())).collect();
        }
    }
}

fn counted_calls(seen: &Memory<Seen>) -> impl Iterator<Item = (u64, &Call)> {
    seen.iter()
        .filter_map(|(key, seen)| if let Seen::Counted(call) = seen { Some((key, call)) } else { None })
}
