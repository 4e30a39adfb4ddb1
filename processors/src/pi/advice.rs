//! Notices set-up mistakes that show only in the traffic, and says so once.

use std::time::Duration;

use crate::dialect::{Role, Traits};
use crate::{Correlation, SpanRef};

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
    pub fn observe(&mut self, correlation: &Correlation, arrived: &[SpanRef]) {
        for facts in arrived.iter().map(|&span| correlation.facts(span)) {
            self.pi_spans += u64::from(facts.traits.has(Traits::DURABLE) || facts.role == Role::Prompt);
            if facts.traits.has(Traits::PROMPT_ACTION) {
                self.first_prompt_action.get_or_insert(Duration::from_millis(correlation.now));
            }
        }
    }

    pub fn count_rootless(&mut self, spans: u64) {
        self.rootless += spans;
        metrics::counter!("spanway_link_rootless_spans_total").increment(spans);
    }

    /// Pi's spans are overdue for a prompt action that came by `long_ago`.
    pub fn advise(&mut self, long_ago: Duration) {
        let is_overdue = self.first_prompt_action.is_some_and(|first| first <= long_ago);
        if is_overdue && self.pi_spans == 0 && !std::mem::replace(&mut self.told_of_sdk, true) {
            tracing::warn!(
                "RivetKit's prompt actions are arriving, but no Pi span has followed. The endpoint variable alone \
                 exports only RivetKit's spans: start NodeSDK from @opentelemetry/sdk-node before your registry"
            );
        }
        let are_many = self.rootless >= MANY_ROOTLESS.max(self.pi_spans / 10);
        if are_many && !std::mem::replace(&mut self.told_of_split, true) {
            tracing::warn!(
                "{} Pi spans were sent without their run's root, so they have no run, session or totals. If traffic \
                 is split across several spanway instances, send each application's spans to one",
                self.rootless
            );
        }
    }
}
