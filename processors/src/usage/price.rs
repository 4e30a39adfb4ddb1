//! Chooses a call's cost: the user's rates, else what the emitter reported, else the list price.

use foldhash::HashSet;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::catalog::{self, Catalog, Listing};
use super::config::{Rates, UsageConfig};
use super::counts::Counts;
use super::facts::Model;
use crate::dialect::Shape;

const MAX_REPORTED_MODELS: usize = 200;
/// No single call costs this much, and sums of such amounts stay finite.
const MAX_COST: f64 = 1e12;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub total: f64,
    pub input: Option<f64>,
    pub output: Option<f64>,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    Override,
    Reported,
    Catalog,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Override => "override",
            Self::Reported => "reported",
            Self::Catalog => "catalog",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Override, Self::Reported, Self::Catalog].into_iter().find(|source| source.name() == name)
    }
}

impl Cost {
    /// From a total and its two parts, of which any may be missing or unusable.
    pub fn from_parts(parts: [Option<f64>; 3], source: Source) -> Option<Self> {
        let [total, input, output] = parts.map(|part| part.filter(|amount| (0.0..MAX_COST).contains(amount)));
        let sum = (input.is_some() || output.is_some()).then(|| input.unwrap_or(0.0) + output.unwrap_or(0.0));
        Some(Self { total: total.filter(|total| *total > 0.0).or(sum).or(total)?, input, output, source })
    }

    fn times(self, factor: f64) -> Self {
        let part = |amount: Option<f64>| amount.map(|amount| amount * factor);
        Self { total: self.total * factor, input: part(self.input), output: part(self.output), ..self }
    }
}

/// How one provider's model is priced. Calls of the same names share it.
pub struct Tariff {
    /// The conventions' name for the provider, or for the model's maker if none is named.
    pub provider: Option<String>,
    pub model: Option<String>,
    rates: Option<Rates>,
    listing: Option<Listing>,
    pub identity: Model,
}

impl Tariff {
    pub fn has_rates(&self) -> bool {
        self.listing.is_some() || self.rates.is_some()
    }
}

pub struct Pricer {
    config: UsageConfig,
    pub catalog: Catalog,
    unpriced: Mutex<HashSet<String>>,
}

impl Pricer {
    pub fn new(config: &UsageConfig) -> Self {
        Self { config: config.clone(), catalog: Catalog::default(), unpriced: Mutex::default() }
    }

    /// An alias of the requested name beats the answering model, which beats the requested one.
    pub fn tariff(&self, [provider, requested, answered]: [Option<&str>; 3]) -> Tariff {
        let alias =
            |name: &str| self.config.aliases.iter().find(|(from, _)| ***from == *name).map(|(_, to)| &**to);
        let aliased = requested.and_then(alias).or_else(|| answered.and_then(alias));
        let names = if aliased.is_some() { [aliased, None] } else { [answered, requested] };
        let names = names.into_iter().flatten().filter(|name| Shape::Name.fits_text(name.as_bytes()));
        let provider = provider.filter(|name| Shape::Name.fits_text(name.as_bytes()));
        let listing =
            names.clone().find_map(|model| self.catalog.listing(provider.unwrap_or_default(), model));
        let conventional = provider.map(catalog::conventional_name).filter(|name| name != "langchain");
        let conventional = conventional.or_else(|| Some(listing.as_ref()?.provider().to_owned()));
        let applies = |rates: &&Rates| {
            let providers = [provider, conventional.as_deref()];
            names.clone().chain(requested).any(|model| rates.model.matches(model))
                && rates
                    .provider
                    .as_ref()
                    .is_none_or(|glob| providers.into_iter().flatten().any(|name| glob.matches(name)))
        };
        let rates = self.config.prices.iter().find(applies).cloned();
        let (model, hash) = (names.clone().next(), |name: &str| xxh3_64(name.as_bytes()) as u32);
        let identity = match (&listing, model) {
            (Some(listing), _) => Model::Listed(hash(listing.family())),
            (None, Some(model)) => Model::Unlisted(hash(model)),
            (None, None) => Model::Unnamed,
        };
        Tariff { provider: conventional, model: model.map(str::to_owned), rates, listing, identity }
    }

    pub fn cost(
        &self,
        tariff: &Tariff,
        counts: &Counts,
        reported: Option<Cost>,
        tier: Option<&str>,
        time: u64,
    ) -> Option<Cost> {
        let can_price = !counts.is_absent() && !counts.is_damaged;
        // Pricing cached tokens as fresh ones would be several times too high.
        let may_replace = reported.is_none() || counts.says_what_was_cached();
        let own = tariff
            .rates
            .as_ref()
            .filter(|_| can_price && may_replace)
            .map(|rates| (rates.price(counts), Source::Override));
        let listed = || {
            Some((tariff.listing.as_ref().filter(|_| can_price)?.price(counts, tier, time)?, Source::Catalog))
        };
        let computed = |(parts, source): ([f64; 3], Source)| Cost::from_parts(parts.map(Some), source);
        let cost = own.and_then(computed).or(reported).or_else(|| listed().and_then(computed));
        cost.map(|cost| cost.times(self.config.multiplier))
    }

    /// Counts a call that has no price, and says once for each model how to give it one.
    pub fn report_unpriced(&self, named: Option<&str>, lacks_rates: bool) {
        let (mut known, model) = (self.unpriced.lock(), named.unwrap_or("(none)"));
        let is_new = known.len() < MAX_REPORTED_MODELS && known.insert(model.to_owned());
        let label = if known.contains(model) { model } else { "(other)" };
        metrics::counter!("spanway_unpriced_calls_total", "model" => label.to_owned()).increment(1);
        if is_new && named.is_some() && lacks_rates {
            tracing::warn!(
                "no price is known for the model {model:?}, so its calls carry no cost; give its dollars per million \
                 tokens as processors: {{usage: {{prices: [{{model: {model:?}, input: 0.0, output: 0.0}}]}}}}"
            );
        }
    }
}

impl Rates {
    fn price(&self, counts: &Counts) -> [f64; 3] {
        let (input, output) = counts.pair();
        let (read, written) = (counts.cache_read.unwrap_or(0), counts.cache_write.unwrap_or(0));
        let hour = counts.cache_write_hour.unwrap_or(0).min(written);
        let write_rate = self.cache_write.unwrap_or(self.input);
        let input_parts = [
            (input.saturating_sub(counts.cached()), self.input),
            (read, self.cache_read.unwrap_or(self.input)),
            (written - hour, write_rate),
            (hour, self.cache_write_1h.unwrap_or(write_rate)),
        ];
        let dollars = |(tokens, rate): (u64, f64)| tokens as f64 * rate / 1e6;
        let (input, output) = (input_parts.map(dollars).iter().sum::<f64>(), dollars((output, self.output)));
        [input + output, input, output]
    }
}
