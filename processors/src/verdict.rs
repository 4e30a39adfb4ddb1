//! What correlation decides about a span, for the finish stage to write.

use spanway_model::{SpanContext, SpanId, TraceId};

use crate::dialect::Role;
use crate::labels::Labels;
use crate::link::RunTotals;
use crate::usage::Usage;
use crate::{Facts, Marks};

#[derive(Clone, Default)]
pub struct Verdict {
    pub role: Role,
    /// Those of its facts, and any that were added in correlation.
    pub marks: Marks,
    pub dropped: Option<Dropped>,
    /// The same span has been sent before, so it adds to no total.
    pub is_repeat: bool,
    pub(crate) usage: Option<Box<Usage>>,
    /// The id of its run's root.
    pub(crate) run: Option<SpanId>,
    /// Its own and those that it inherits.
    pub(crate) labels: Labels,
    pub(crate) link: Option<Box<LinkVerdict>>,
}

/// The labels under which a span that is not sent is counted.
#[derive(Clone, Copy, PartialEq)]
pub struct Dropped {
    pub processor: &'static str,
    pub reason: &'static str,
}

/// What only a few spans need.
#[derive(Clone, Default)]
pub struct LinkVerdict {
    pub totals: Option<RunTotals>,
    pub caller: Option<SpanContext>,
    pub is_inferred: bool,
    /// One more link for it.
    pub link_to: Option<SpanContext>,
    /// The trace that it moves into, and for each link, the one that its target does.
    pub moves_to: Option<TraceId>,
    pub links_move_to: Vec<Option<TraceId>>,
}

impl Verdict {
    pub(crate) fn of(facts: &Facts) -> Self {
        Self { role: facts.role, marks: facts.marks.clone(), ..Self::default() }
    }

    pub(crate) fn link(&mut self) -> &mut LinkVerdict {
        self.link.get_or_insert_default()
    }

    /// For the same span, delivered once more.
    pub(crate) fn repeated(&self) -> Self {
        let mut again = Self { is_repeat: true, ..self.clone() };
        again.link.iter_mut().for_each(|link| link.totals = None);
        again
    }

    /// Whether it is a model call that counts, for the first time.
    pub fn is_call(&self) -> bool {
        !self.is_repeat && self.usage.as_ref().map_or(self.role == Role::Call, |usage| usage.is_counted())
    }
}
