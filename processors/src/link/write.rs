//! Writes what `link` has decided to a span.

use spanway_model::{Key, SpanContext, SpanMut, TraceId};

use super::Link;
use super::read::linked_caller;
use crate::Verdict;
use crate::dialect::Role;

impl Link {
    #[inline]
    pub(super) fn write(&self, span: &mut SpanMut, verdict: &Verdict) {
        if let Some(run) = verdict.run {
            span.set(Key::RunId, run.hex().as_str());
        }
        // What the span names itself stays.
        for label in verdict.labels.iter() {
            match label.key() {
                Ok(key) => span.attributes().fill(key, label.value()),
                Err(key)
                    if self.inherit.iter().any(|own| own == key)
                        && span.view().attributes().named(key).is_none() =>
                {
                    span.attributes().set_named(&self.lexicon.vocabulary, key, label.value());
                }
                Err(_) => {}
            }
        }
        let view = span.view();
        let is_agent_run = verdict.role == Role::Agent && verdict.run == Some(view.context().span);
        let above = is_agent_run.then(|| view.parent().or_else(|| linked_caller(view))).flatten();
        if let Some(caller) = verdict.link.as_ref().and_then(|link| link.caller).or(above) {
            set_caller(span, caller);
        }
        let Some(link) = &verdict.link else { return };
        let links = span.view().links().len();
        for (position, home) in link.links_move_to.iter().enumerate().take(links) {
            home.iter().for_each(|&home| span.set_link_trace(position, home));
        }
        link.link_to.into_iter().for_each(|target| span.add_link(target));
        if link.is_inferred {
            span.set(Key::CallerInferred, true);
        }
        link.totals.into_iter().for_each(|totals| totals.write(span));
        link.moves_to.into_iter().for_each(|home| move_into(span, home, link.caller));
    }
}

fn set_caller(span: &mut SpanMut, caller: SpanContext) {
    span.set(Key::CallerTraceId, caller.trace.hex().as_str());
    span.set(Key::CallerSpanId, caller.span.hex().as_str());
}

fn move_into(span: &mut SpanMut, home: TraceId, caller: Option<SpanContext>) {
    let own = span.view().context().trace;
    span.set_trace(home);
    span.set(Key::RunTraceId, own.hex().as_str());
    let Some(caller) = caller.or(span.view().caller()) else { return };
    set_caller(span, SpanContext { trace: home, span: caller.span });
    if span.view().parent().is_none() {
        span.set_parent(caller.span);
        // Laminar would take the old paths to mean that this is still a root.
        span.attributes().retain(|pair| !pair.is(Key::LaminarPath) && !pair.is(Key::LaminarIdsPath));
    }
}
