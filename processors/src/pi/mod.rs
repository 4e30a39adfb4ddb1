//! What is particular to Pi. A Pi Durable run is one trace, whose root ends before any of its
//! phases begins, and whose caller is in another:
//!
//! ```text
//! agent/prompt           <-- link --  pi.durable.submit       opens the run
//!  invoke_agent pi       the prompt    pi.durable.phase
//!                                       chat
//!                                      pi.durable.phase       settles it
//! ```
//!
//! The totals are written on the prompt or on the settling phase, whichever is sent first.

mod advice;
mod claims;
mod infer;
mod merge;
mod read;
mod run;

use std::time::Duration;

use parking_lot::Mutex;

use self::advice::Advice;
pub use self::claims::CLAIMS;
pub use self::infer::UNLINKED;
pub use self::merge::Home;
pub use self::read::{SpanFacts, agent_name, error_type, read, session, session_hash};
pub use self::run::{Run, first_caller, inherit_from_caller};
use crate::dialect::{Role, Traits};
use crate::link::Mode;
use crate::traces::Trace;
use crate::{Correlation, SpanRef, Tables, Wait};

pub struct Linker {
    wait: Duration,
    merges: bool,
    max_memory: usize,
    advice: Mutex<Advice>,
}

/// Whether the span is in a Pi Durable run, whose root may not have come.
#[inline]
pub fn is_member(correlation: &Correlation, span: SpanRef) -> bool {
    correlation.trace(span.trace).head().durable.is_some() && correlation.facts(span).role != Role::Prompt
}

#[inline]
pub fn run_of(trace: &Trace) -> Option<&Run> {
    trace.head().durable.as_ref().filter(|run| run.has_root())
}

impl Correlation<'_> {
    #[inline]
    fn pi(&self, span: SpanRef) -> Option<&SpanFacts> {
        self.facts(span).link.as_ref()?.pi.as_ref()
    }

    /// One of Pi's own spans, which belongs to a run. A write has none, unless a tool made it inside one.
    #[inline]
    fn needs_root(&self, span: SpanRef) -> bool {
        self.facts(span).traits.has(Traits::DURABLE) && self.pi(span) != Some(&SpanFacts::Write)
    }
}

impl Linker {
    pub fn new(wait: Duration, mode: Mode, max_memory: usize) -> Self {
        Self { wait, merges: mode == Mode::Merge, max_memory, advice: Mutex::default() }
    }

    pub fn add_tables(&self, tables: &mut Tables) {
        tables.add(&CLAIMS, self.max_memory / 160);
        tables.add(&UNLINKED, self.max_memory / 2048);
    }

    pub fn observe(&self, correlation: &mut Correlation, arrived: &[SpanRef]) {
        self.advice.lock().observe(correlation, arrived);
        let (mut roots, mut prompts) = (Vec::new(), Vec::new());
        for &span in arrived {
            match correlation.pi(span) {
                Some(SpanFacts::Root(_)) => roots.push(span),
                Some(SpanFacts::Prompt(_)) => prompts.push(span),
                _ if correlation.needs_root(span) && !is_member(correlation, span) => {
                    correlation.trace_mut(span.trace).head_mut().durable = Some(Run::default());
                }
                _ => {}
            }
        }
        // By start, so that a run is known before one that steers it.
        roots.sort_by_key(|&root| correlation.facts(root).start);
        roots.iter().for_each(|&root| run::open(correlation, root, self.merges));
        infer::pair(correlation, &roots, &prompts, self.merges);
        if self.merges {
            merge::observe(correlation, arrived);
        }
    }

    #[inline]
    pub fn wait(&self, correlation: &mut Correlation, span: SpanRef) -> Option<Wait> {
        let own = match correlation.pi(span) {
            Some(SpanFacts::Prompt(_)) => claims::awaited_by(correlation, span)
                .map(|key| Wait { awaits: Some(key), ..correlation.wait(span, self.wait) }),
            _ if correlation.needs_root(span) && run_of(correlation.trace(span.trace)).is_none() => {
                Some(correlation.wait(span, self.wait))
            }
            _ => None,
        };
        own.filter(|own| own.until > correlation.now)
            .or_else(|| self.merges.then(|| merge::wait(correlation, span, self.wait))?)
    }

    pub fn correlate(&self, correlation: &mut Correlation, leaving: &[SpanRef]) {
        let (mut endings, mut rootless, mut last) = (Vec::new(), 0, None);
        for &span in leaving {
            if is_member(correlation, span) && last.replace(span.trace) != Some(span.trace) {
                run::inherit_from_caller(correlation, span.trace);
            }
            match correlation.pi(span) {
                Some(&SpanFacts::Prompt(prompt)) => match claims::join(correlation, span) {
                    Some(run) => endings.extend(prompt.status.map(|status| (run, span, status))),
                    None => rootless += u64::from(!prompt.has_run),
                },
                Some(SpanFacts::Root(_)) => run::name_caller(correlation, span),
                _ => {}
            }
            match run_of(correlation.trace(span.trace)) {
                Some(run) => endings.extend(
                    correlation
                        .pi(span)
                        .and_then(|own| run.ending(own))
                        .map(|status| (span.trace, span, status)),
                ),
                None => rootless += u64::from(correlation.needs_root(span)),
            }
        }
        // A subagent's run ends before its caller's. The totals belong on the prompt if both ends are at hand.
        endings.sort_by_key(|&(run, span, _)| {
            (run, correlation.facts(span).role != Role::Prompt, correlation.facts(span).end())
        });
        endings.dedup_by_key(|(run, ..)| *run);
        endings.sort_by_key(|&(_, span, _)| correlation.facts(span).end());
        endings.into_iter().for_each(|(run, span, status)| run::settle(correlation, run, span, status));
        if self.merges {
            leaving.iter().for_each(|&span| merge::correlate(correlation, span));
        }
        if rootless > 0 {
            self.advice.lock().count_rootless(rootless);
        }
    }

    pub fn advise(&self, now: Duration, is_final: bool) {
        self.advice.lock().advise(if is_final { Duration::MAX } else { now.saturating_sub(self.wait) });
    }
}
