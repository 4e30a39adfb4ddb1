//! The usage that one span reports, and whether it counts.

use serde::{Deserialize, Serialize};
use spanway_model::SpanId;

use super::counts::Counts;
use super::price::{Cost, Source};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Usage {
    pub claim: Claim,
    pub counting: Counting,
    pub share: Share,
    pub amount: Amount,
    pub call: Call,
    /// The scopes of its copies. One scope records a call only once.
    pub copy_scopes: Vec<u32>,
    /// What is to be written on the span. It is dropped once the span is sent.
    pub details: Option<Box<Details>>,
}

/// How surely a span with usage is a model call.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord, Serialize, Deserialize)]
pub enum Claim {
    /// Its dialect says so.
    Call,
    /// It has no role, but names a model.
    Likely,
    /// An agent, step or wrapper, which counts only if no call does.
    Sum,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Counting {
    Undecided,
    Counted,
    /// The span that counts, and its trace's key if that is another.
    CopyOf(SpanId, Option<u64>),
    /// It repeats usage that is counted on other spans.
    Repeats,
}

/// A call is in one run's totals, through either the span that counts or one of its copies.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Share {
    None,
    Open,
    Taken,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Amount {
    pub input: u64,
    pub output: u64,
    pub cost: Option<f64>,
}

/// Hashes that tell whether two spans record one call.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Call {
    pub model: Model,
    pub response: Option<u32>,
    #[serde(with = "postcard::fixint::le")]
    pub process: u32,
    #[serde(with = "postcard::fixint::le")]
    pub scope: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Model {
    #[default]
    Unnamed,
    /// By its id in the catalog, whichever name the span gives.
    Listed(u32),
    /// Perhaps a deployment's name for a listed one.
    Unlisted(u32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Details {
    pub counts: Counts,
    pub cost: Option<Cost>,
    pub is_from_provider_sdk: bool,
    /// The model, if the call has no cost, and whether that is for lack of rates.
    pub unpriced: Option<(Option<String>, bool)>,
}

impl Amount {
    /// A failed or pending call reports zeros.
    pub fn is_something(self) -> bool {
        self.input > 0 || self.output > 0 || self.cost.is_some_and(|cost| cost > 0.0)
    }
}

impl Model {
    /// `is_related` says that more than the counts ties the two spans together.
    pub fn agrees_with(self, other: Self, is_related: bool) -> bool {
        match (self, other) {
            (Self::Unnamed, _) | (_, Self::Unnamed) => true,
            (Self::Unlisted(_), _) | (_, Self::Unlisted(_)) if is_related => true,
            _ => self == other,
        }
    }
}

impl Usage {
    pub fn new(claim: Claim, call: Call, details: Details) -> Self {
        let mut usage = Self { claim, call, ..Self::decided(Counting::Undecided, Amount::default()) };
        usage.set_details(details);
        if !usage.amount.is_something() && claim != Claim::Sum {
            usage.set_counting(Counting::Counted);
        } else if !usage.amount.is_something() {
            usage.set_counting(Counting::Repeats);
        }
        usage
    }

    /// Usage that an earlier pass has decided about, and written.
    pub fn decided(counting: Counting, amount: Amount) -> Self {
        let share = if amount.is_something() { Share::Open } else { Share::None };
        Self {
            claim: Claim::Call,
            counting,
            share,
            amount,
            call: Call::default(),
            copy_scopes: Vec::new(),
            details: None,
        }
    }

    pub fn set_counting(&mut self, counting: Counting) {
        let counts = counting == Counting::Counted && self.amount.is_something();
        (self.counting, self.share) = (counting, if counts { Share::Open } else { Share::None });
    }

    /// For the span's verdict. Its trace has no more need of the details.
    pub fn take_for_writing(&mut self) -> Box<Self> {
        let details = self.details.take();
        Box::new(Self { details, copy_scopes: Vec::new(), ..*self })
    }

    pub fn is_counted(&self) -> bool {
        self.counting == Counting::Counted
    }

    pub fn may_be_sum(&self) -> bool {
        self.claim != Claim::Call
    }

    pub fn may_be_call(&self) -> bool {
        self.claim != Claim::Sum && self.amount.is_something()
    }

    /// Takes what a copy knows better, unless this span has been sent.
    pub fn learn_from(&mut self, copy: &Details) {
        let Some(own) = self.details.take() else { return };
        let quality = |details: &Details| {
            let Counts { cache_read, cache_write, cache_write_hour, .. } = details.counts;
            let cached = [cache_read, cache_write, cache_write_hour]
                .iter()
                .filter(|count| count.is_some_and(|count| count > 0))
                .count();
            (
                cached,
                details.counts.says_what_was_cached(),
                details.cost.is_some(),
                details.is_from_provider_sdk,
            )
        };
        let (best, other) = if quality(copy) > quality(&own) { (copy, &*own) } else { (&*own, copy) };
        let costs = [best.cost, other.cost].into_iter().flatten();
        let cost = costs.min_by_key(|cost| {
            [Source::Override, Source::Reported].iter().position(|own| *own == cost.source).unwrap_or(2)
        });
        let counts = Counts { reasoning: best.counts.reasoning.or(other.counts.reasoning), ..best.counts };
        self.set_details(Details { counts, cost, ..best.clone() });
    }

    fn set_details(&mut self, details: Details) {
        let (input, output) = details.counts.pair();
        self.amount = Amount { input, output, cost: details.cost.map(|cost| cost.total) };
        self.details = Some(details.into());
    }
}
