//! `usage`: each model call is counted and priced on exactly one span, so that adding up every
//! span gives the true total.

mod calls;
mod catalog;
mod config;
mod copies;
mod counts;
mod json;
mod price;
mod read;
mod write;

use std::sync::Arc;
use std::time::Duration;

use spanway_model::SpanId;
use spanway_settings::Globs;

pub use self::catalog::Catalog;
pub use self::config::UsageConfig;
pub use self::copies::Tables;
use self::counts::Counts;
use self::price::{Cost, Pricer, Tariff};

pub struct Counter {
    pricer: Pricer,
    exclusive_input: Globs,
    wait: Duration,
    /// Whether a span's name may stand in for a missing tool or agent name.
    trusts_names: bool,
}

impl Counter {
    pub fn new(config: &UsageConfig, wait: Duration, trusts_names: bool) -> anyhow::Result<Self> {
        config.validate()?;
        Ok(Self {
            pricer: Pricer::new(config),
            exclusive_input: config.exclusive_input.clone(),
            wait,
            trusts_names,
        })
    }

    pub fn catalog(&self) -> &Catalog {
        &self.pricer.catalog
    }
}

/// The usage that one span reports.
pub struct Usage {
    claim: Claim,
    verdict: Verdict,
    counts: Counts,
    cost: Option<Cost>,
    /// The emitter's own figure.
    reported: Option<Cost>,
    /// An earlier pass chose `cost`, and has applied the multiplier.
    is_priced: bool,
    tariff: Arc<Tariff>,
    tier: Option<String>,
    /// Hashes of the response id, the resource and the scope's name.
    response: Option<u64>,
    resource: u64,
    scope: u32,
}

/// How surely a span with usage is a model call.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Claim {
    /// Its dialect says so.
    Call,
    /// It has no role, but names a model.
    Likely,
    /// An agent, step or wrapper, which counts only if no call does.
    Sum,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Counted,
    CopyOf(SpanId),
    /// It repeats the usage of the calls inside it.
    Aggregate,
}

impl Usage {
    pub fn is_counted(&self) -> bool {
        self.verdict == Verdict::Counted
    }

    /// The input, output and cost that this span adds to the totals. A failed or pending call that
    /// used nothing adds none.
    pub fn counted(&self) -> Option<(u64, u64, Option<f64>)> {
        let ((input, output), cost) = (self.counts.pair(), self.cost.map(|cost| cost.total));
        let used_something = input + output > 0 || cost.is_some_and(|cost| cost > 0.0);
        (self.is_counted() && used_something).then_some((input, output, cost))
    }
}
