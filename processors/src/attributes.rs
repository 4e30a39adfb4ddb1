//! The `attributes` and `resource` processors. They run after `strip`, so what the operator adds
//! survives, and there is no content left for them to copy.

use std::sync::Arc;

use anyhow::{Context, ensure};
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use spanway_model::{Attribute, AttributesMut, Holder, Signal, Value, Vocabulary};

use crate::{Declarations, ItemEditor, Leaving, Lexicon, Processor, ProcessorConfig, Stage};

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

impl ProcessorConfig for AttributesConfig {
    fn takes(&self, signal: Signal) -> anyhow::Result<bool> {
        ensure!(
            signal != Signal::Metrics,
            "attributes does not work on metrics; use resource, or strip.deny"
        );
        Ok(true)
    }

    fn may_repeat(&self) -> bool {
        true
    }

    fn declare(&self, pipeline: &mut Declarations) {
        pipeline.written_keys.extend(written_keys(&self.actions, false));
    }

    fn build(&self, _: &Declarations, lexicon: &Arc<Lexicon>) -> anyhow::Result<Box<dyn Processor>> {
        Ok(Box::new(AttributesProcessor::new(&self.actions, false, lexicon)?))
    }
}

impl ProcessorConfig for ResourceConfig {
    fn takes(&self, _: Signal) -> anyhow::Result<bool> {
        Ok(true)
    }

    fn may_repeat(&self) -> bool {
        true
    }

    fn declare(&self, pipeline: &mut Declarations) {
        pipeline.written_keys.extend(written_keys(&self.attributes, true));
    }

    fn build(&self, _: &Declarations, lexicon: &Arc<Lexicon>) -> anyhow::Result<Box<dyn Processor>> {
        Ok(Box::new(AttributesProcessor::new(&self.attributes, true, lexicon)?))
    }
}

struct AttributesProcessor {
    is_resource: bool,
    actions: Vec<(Action, Option<Regex>)>,
    lexicon: Arc<Lexicon>,
}

impl AttributesProcessor {
    fn new(actions: &[Action], is_resource: bool, lexicon: &Arc<Lexicon>) -> anyhow::Result<Self> {
        let place = if is_resource { "attributes" } else { "actions" };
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
        Ok(Self { is_resource, actions: actions.collect::<Result<_, _>>()?, lexicon: lexicon.clone() })
    }

    fn edit(&self, attributes: &mut AttributesMut) {
        for (action, pattern) in &self.actions {
            action.apply(pattern.as_ref(), attributes, &self.lexicon.vocabulary);
        }
    }
}

impl Processor for AttributesProcessor {
    fn stage(&self) -> Stage {
        Stage::Edit
    }

    fn item_editor<'a>(&'a self) -> Option<ItemEditor<'a>> {
        let holder = if self.is_resource { Holder::Resource } else { Holder::LogRecord };
        Some(Box::new(move |item| {
            if item.holder == holder {
                self.edit(&mut item.attributes);
            }
        }))
    }

    fn finish(&self, leaving: &mut Leaving) {
        if self.is_resource {
            let resources = leaving.batch.resources().len();
            (0..resources).for_each(|index| self.edit(&mut leaving.batch.resource_mut(index)));
        } else {
            leaving.each(|mut span, _| self.edit(&mut span.attributes()));
        }
    }
}

fn written_keys(actions: &[Action], is_resource: bool) -> impl Iterator<Item = WrittenKey> {
    let setters = actions.iter().filter(|action| !matches!(action.action, Verb::Delete | Verb::Hash));
    setters.filter_map(move |action| {
        let literal = || Some(Source::Literal(Value::from(action.value.as_ref()?).to_text()?.into()));
        let source = action.from_attribute.clone().map(Source::Copy).or_else(literal)?;
        Some(WrittenKey { key: action.key.clone()?, source, is_resource })
    })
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
