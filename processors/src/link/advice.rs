//! Notices set-up mistakes that show only in the traffic, and says so once.

use std::time::Duration;

use super::Link;
use crate::dialect::{Role, Traits};
use crate::{State, Work};

/// So many spans without a root, and a tenth of all, is more than a crash or two explains.
const MANY_ROOTLESS: u64 = 50;

#[derive(Default)]
pub struct Advice {
    first_prompt_action: Option<Duration>,
    pi_spans: u64,
    rootless: u64,
    told_of_sdk: bool,
    told_of_split: bool,
}

impl Advice {
    pub fn count_rootless(&mut self) {
        self.rootless += 1;
        metrics::counter!("spanway_link_rootless_spans_total").increment(1);
    }
}

pub fn observe(work: &Work, state: &mut State) {
    let advice = &mut state.link.advice;
    for facts in work.facts.iter().filter(|facts| facts.waited.is_zero()) {
        advice.pi_spans +=
            u64::from(facts.identity.has(Traits::DURABLE) || facts.identity.role == Role::Prompt);
        if facts.identity.has(Traits::PROMPT_ACTION) {
            advice.first_prompt_action.get_or_insert(state.now);
        }
    }
}

impl Link {
    pub fn advise(&self, state: &mut State, is_final: bool) {
        let advice = &mut state.link.advice;
        let is_due = advice
            .first_prompt_action
            .is_some_and(|first| is_final || state.now >= first + self.config.wait.0);
        if is_due && advice.pi_spans == 0 && !std::mem::replace(&mut advice.told_of_sdk, true) {
            tracing::warn!(
                "RivetKit's prompt actions are arriving, but no Pi span has followed. The endpoint variable alone \
                 exports only RivetKit's spans: start NodeSDK from @opentelemetry/sdk-node before your registry"
            );
        }
        let are_many = advice.rootless >= MANY_ROOTLESS.max(advice.pi_spans / 10);
        if are_many && !std::mem::replace(&mut advice.told_of_split, true) {
            tracing::warn!(
                "{} Pi spans have left without their run's root, so they have no run, session or totals. If traffic \
                 is split across several spanway instances, send each application's spans to one",
                advice.rootless
            );
        }
    }
}
