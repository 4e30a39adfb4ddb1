//! The settings of `usage`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use spanway_settings::{Duration, Glob, Globs, Text};

use crate::dialect::Field;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UsageConfig {
    /// Your own rates, which come before the catalog's. The first that matches is used.
    pub prices: Vec<Rates>,
    /// Every cost is multiplied by this: 0.8 for a discount of 20%.
    pub multiplier: f64,
    /// Deployment names, each with the model that it stands for.
    pub aliases: BTreeMap<Text, Text>,
    /// A genai-prices data file or URL to use in place of the built-in one.
    pub catalog: Option<String>,
    /// How often `catalog` is read again.
    pub catalog_refresh: Duration,
    /// More keys under which your emitters put usage.
    pub keys: Keys,
    /// Emitters, by instrumentation scope, whose input count leaves out cached tokens.
    pub exclusive_input: Globs,
}

impl Default for UsageConfig {
    fn default() -> Self {
        Self {
            prices: Vec::new(),
            multiplier: 1.0,
            aliases: BTreeMap::new(),
            catalog: None,
            catalog_refresh: Duration::seconds(3600),
            keys: Keys::default(),
            exclusive_input: Globs::default(),
        }
    }
}

/// US dollars for each million tokens.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rates {
    pub model: Glob,
    pub provider: Option<Glob>,
    pub input: f64,
    #[serde(default)]
    pub output: f64,
    /// Defaults to `input`.
    pub cache_read: Option<f64>,
    /// Defaults to `input`.
    pub cache_write: Option<f64>,
    /// Defaults to `cache_write`.
    pub cache_write_1h: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Keys {
    input: Globs,
    output: Globs,
    cache_read: Globs,
    cache_write: Globs,
    reasoning: Globs,
    cost: Globs,
    model: Globs,
    provider: Globs,
}

impl Keys {
    fn each(&self) -> impl Iterator<Item = (Field, &Glob)> {
        let lists = [
            (Field::Input, &self.input),
            (Field::Output, &self.output),
            (Field::CacheRead, &self.cache_read),
            (Field::CacheWrite, &self.cache_write),
            (Field::Reasoning, &self.reasoning),
            (Field::Cost, &self.cost),
            (Field::RequestModel, &self.model),
            (Field::Provider, &self.provider),
        ];
        lists.into_iter().flat_map(|(field, keys)| keys.iter().map(move |key| (field, key)))
    }
}

impl UsageConfig {
    pub(crate) fn own_fields(&self) -> impl Iterator<Item = (Field, &str)> {
        self.keys.each().filter_map(|(field, key)| Some((field, key.exact()?)))
    }

    pub(super) fn validate(&self) -> anyhow::Result<()> {
        let is_amount = |amount: f64| amount.is_finite() && amount >= 0.0;
        anyhow::ensure!(is_amount(self.multiplier), "multiplier must be 0 or more, such as 0.8 for 20% off");
        for rates in &self.prices {
            let all = [
                Some(rates.input),
                Some(rates.output),
                rates.cache_read,
                rates.cache_write,
                rates.cache_write_1h,
            ];
            anyhow::ensure!(
                all.into_iter().flatten().all(is_amount),
                "prices: the rates of {} must be 0 or more",
                rates.model
            );
        }
        match self.keys.each().find(|(_, key)| key.exact().is_none()) {
            Some((_, key)) => anyhow::bail!("keys: {key} is a pattern; list each key in full"),
            None => Ok(()),
        }
    }
}
