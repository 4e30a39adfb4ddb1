//! The end of a correlation: from the verdicts of nodes to those of each delivery of a span.

use super::{Correlation, Decisions, Place};
use crate::traces::Presence;
use crate::{SpanRef, Verdict};

/// Where in the [`Decisions`] a verdict went, for any other delivery of the same span.
#[derive(Clone, Copy)]
enum Given {
    Fresh(usize),
    Released(usize),
}

impl Correlation<'_> {
    /// Hands out the verdicts, and parks the request's spans that have none.
    pub(super) fn conclude(&mut self, fresh: &[SpanRef], park: &mut dyn FnMut(usize) -> Place) -> Decisions {
        let mut decisions = Decisions { verdicts: Vec::with_capacity(fresh.len()), released: Vec::new() };
        let mut given: Vec<Option<Given>> = vec![None; self.verdicts.len()];
        for (at, span) in std::mem::take(&mut self.leaving).into_iter().enumerate() {
            for place in self.mark_sent(span) {
                let verdict = self.take_verdict(at, given[at], &decisions);
                given[at] = Some(Given::Released(decisions.released.len()));
                decisions.released.push((place, verdict));
            }
            if !self[span].turn.is_fresh {
                *self.trace_mut(span.trace).turn(span.node) = Default::default();
            }
        }
        for (index, &span) in fresh.iter().enumerate() {
            let verdict = self[span].turn.verdict.map(|at| at as usize).map(|at| {
                let verdict = self.take_verdict(at, given[at], &decisions);
                given[at] = Some(Given::Fresh(index));
                verdict
            });
            if let (None, Some(waiting)) = (&verdict, &mut self.edit(span).waiting) {
                waiting.places.push(park(index));
            }
            decisions.verdicts.push(verdict);
        }
        fresh.iter().for_each(|&span| *self.trace_mut(span.trace).turn(span.node) = Default::default());
        decisions
    }

    #[inline]
    fn take_verdict(&mut self, at: usize, given: Option<Given>, decisions: &Decisions) -> Verdict {
        let earlier = || match given? {
            Given::Fresh(index) => decisions.verdicts[index].as_ref(),
            Given::Released(index) => Some(&decisions.released[index].1),
        };
        self.verdicts[at].take().or_else(|| earlier().map(Verdict::repeated)).unwrap_or_default()
    }

    /// Gives the places where it was parked.
    #[inline]
    fn mark_sent(&mut self, span: SpanRef) -> Vec<Place> {
        let stored = self.edit(span);
        stored.presence = Presence::Sent;
        stored.facts.drop_details();
        let Some(waiting) = stored.waiting.take() else { return Vec::new() };
        self.memory.set_awaiting(span, waiting.awaits, None);
        let trace = self.trace_mut(span.trace);
        trace.waiting -= 1;
        if trace.waiting == 0 {
            trace.head_mut().deadline = None;
        }
        waiting.places
    }
}
