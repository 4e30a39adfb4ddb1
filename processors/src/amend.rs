//! The `attributes` and `resource` processors. They run after `strip`, so what the operator adds
//! survives, and there is no content left for them to copy.

use anyhow::{Context, ensure};
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use spanway_model::{Attribute, AttributesMut, Batch, Value, Vocabulary};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AttributesConfig {
    actions: Vec<Action>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResourceConfig {
    attributes: Vec<Action>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AmendConfig {
    Attributes(AttributesConfig),
    Resource(ResourceConfig),
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Action {
    action: Verb,
    key: Option<String>,
    /// For `delete` and `hash`: a regular expression for keys.
    pattern: Option<String>,
    value: Option<Scalar>,
    from_attribute: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Insert,
    Update,
    Upsert,
    Delete,
    Hash,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected text, a number or a boolean")]
enum Scalar {
    Bool(bool),
    Int(i64),
    Double(f64),
    Text(String),
}

pub struct Amend {
    pub is_resource: bool,
    actions: Vec<(Action, Option<Regex>)>,
}

impl Amend {
    pub fn new(config: &AmendConfig) -> anyhow::Result<Self> {
        let (place, actions) = match config {
            AmendConfig::Attributes(config) => ("processors.attributes.actions", &config.actions),
            AmendConfig::Resource(config) => ("processors.resource.attributes", &config.attributes),
        };
        let check = |action: &Action| {
            if matches!(action.action, Verb::Delete | Verb::Hash) {
                ensure!(action.key.is_some() || action.pattern.is_some(), "set key or pattern");
            } else {
                ensure!(
                    action.key.as_ref().is_some_and(|key| !key.is_empty()) && action.pattern.is_none(),
                    "set key, and no pattern"
                );
                ensure!(
                    action.value.is_some() != action.from_attribute.is_some(),
                    "set either value or from_attribute"
                );
            }
            Ok((action.clone(), action.pattern.as_deref().map(Regex::new).transpose()?))
        };
        let actions = actions
            .iter()
            .enumerate()
            .map(|(index, action)| check(action).with_context(|| format!("{place}[{index}]")));
        Ok(Self {
            is_resource: matches!(config, AmendConfig::Resource(_)),
            actions: actions.collect::<Result<_, _>>()?,
        })
    }

    pub fn apply(&self, batch: &mut Batch, vocabulary: &Vocabulary) {
        if self.is_resource {
            let resources = batch.resources().len();
            (0..resources).for_each(|index| self.edit(&mut batch.resource_mut(index), vocabulary));
        } else {
            (0..batch.len()).for_each(|index| self.edit(&mut batch.span_mut(index).attributes(), vocabulary));
        }
    }

    pub fn edit(&self, attributes: &mut AttributesMut, vocabulary: &Vocabulary) {
        for (action, pattern) in &self.actions {
            action.apply(pattern.as_ref(), attributes, vocabulary);
        }
    }

    pub fn written_keys(&self) -> impl Iterator<Item = WrittenKey> {
        let actions = self.actions.iter().map(|(action, _)| action);
        actions.filter(|action| !matches!(action.action, Verb::Delete | Verb::Hash)).filter_map(|action| {
            let literal = || Some(Source::Literal(Value::from(action.value.as_ref()?).to_text()?.into()));
            let source = action.from_attribute.clone().map(Source::Copy).or_else(literal)?;
            Some(WrittenKey { key: action.key.clone()?, source, is_resource: self.is_resource })
        })
    }
}

/// A key that a processor writes after `strip`.
#[derive(Clone)]
pub struct WrittenKey {
    pub key: String,
    pub source: Source,
    pub is_resource: bool,
}

#[derive(Clone)]
pub enum Source {
    Literal(String),
    /// The value of this key.
    Copy(String),
}

impl Action {
    fn apply(&self, pattern: Option<&Regex>, attributes: &mut AttributesMut, vocabulary: &Vocabulary) {
        let key = self.key.as_deref().unwrap_or_default();
        let is_target = |pair: &Attribute| {
            pair.key_bytes() == key.as_bytes() || pattern.is_some_and(|keys| keys.is_match(pair.key()))
        };
        match (self.action, attributes.view().named(key).is_some()) {
            (Verb::Delete, _) => attributes.retain(|pair| !is_target(&pair)),
            (Verb::Hash, _) => {
                let targets = attributes.view().iter().enumerate().filter(|(_, pair)| is_target(pair));
                let hashes: Vec<_> = targets.map(|(position, pair)| (position, hash(pair))).collect();
                hashes.into_iter().for_each(|(position, hash)| attributes.replace(position, &*hash));
            }
            (Verb::Insert, true) | (Verb::Update, false) => {}
            _ => match (
                &self.value,
                self.from_attribute.as_deref().and_then(|source| attributes.view().named(source)),
            ) {
                (Some(value), _) => attributes.set_named(vocabulary, key, value),
                (None, Some(source)) => {
                    let (kind, payload) = (source.kind(), source.payload().to_vec());
                    attributes.set_named(vocabulary, key, Value::decode(kind, &payload));
                }
                (None, None) => {}
            },
        }
    }
}

/// SHA-256 of a string's bytes, or of an integer's eight, low byte first.
fn hash(pair: Attribute) -> String {
    const_hex::encode(match pair.value() {
        Value::Int(number) => Sha256::digest(number.to_le_bytes()),
        _ => Sha256::digest(pair.payload()),
    })
}

impl<'a> From<&'a Scalar> for Value<'a> {
    fn from(scalar: &'a Scalar) -> Self {
        match scalar {
            Scalar::Bool(value) => Self::Bool(*value),
            Scalar::Int(value) => Self::Int(*value),
            Scalar::Double(value) => Self::Double(*value),
            Scalar::Text(value) => Self::Str(value),
        }
    }
}
