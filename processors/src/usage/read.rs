//! The part of `usage` that needs only the span itself: names, counts and a price.

use std::sync::Arc;

use foldhash::HashMap;
use spanway_model::{Attributes, Batch, Key, Value};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::counts::{Counts, InputRule};
use super::json::{self, UsageJson};
use super::price::{Cost, Source, Tariff};
use super::{Claim, Counter, Usage, Verdict};
use crate::dialect::{Field, Role, Traits};
use crate::recognise::{Fields, Identity};

/// Reads the spans of one request.
pub struct Reader<'a> {
    counter: &'a Counter,
    scopes: Vec<Emitter>,
    tariffs: HashMap<u64, Arc<Tariff>>,
}

#[derive(Clone, Copy)]
struct Emitter {
    resource: u64,
    scope: u32,
    is_declared_exclusive: bool,
}

impl Counter {
    pub fn reader(&self, batch: &Batch) -> Reader<'_> {
        let resources: Vec<_> = batch.resources().map(resource_hash).collect();
        let emitter = |scope: spanway_model::Scope| Emitter {
            resource: resources[scope.resource_index()],
            scope: xxh3_64(scope.name().as_bytes()) as u32 | 1,
            is_declared_exclusive: self.exclusive_input.matches(scope.name()),
        };
        Reader { counter: self, scopes: batch.scopes().map(emitter).collect(), tariffs: HashMap::default() }
    }
}

/// Hashes what tells one process from another. Instrumentations in one process may order their
/// attributes differently, and `strip` may have removed some before a second pass.
fn resource_hash(resource: Attributes) -> u64 {
    let identifying = resource.iter().filter(|pair| !pair.key_bytes().starts_with(b"process.command"));
    identifying
        .fold(0, |sum, pair| sum.wrapping_add(xxh3_64_with_seed(pair.payload(), xxh3_64(pair.key_bytes()))))
}

impl Reader<'_> {
    #[inline]
    pub fn read(
        &mut self,
        batch: &mut Batch,
        index: usize,
        identity: Identity,
        fields: &Fields,
    ) -> Option<Box<Usage>> {
        let has_model = fields.has(Field::RequestModel) || fields.has(Field::ResponseModel);
        let claim = match identity.role {
            Role::Call => Claim::Call,
            Role::Other if has_model && fields.has_usage() => Claim::Likely,
            _ => {
                self.name_tool_or_agent(batch, index, identity, fields);
                fields.has_usage().then_some(Claim::Sum)?
            }
        };
        let tariff = self.tariff(batch, fields);
        if claim != Claim::Sum {
            name_call(batch, index, identity, fields, &tariff);
        }
        fields.has_usage().then(|| self.usage(batch, index, identity, fields, claim, tariff))?
    }

    fn tariff(&mut self, batch: &Batch, fields: &Fields) -> Arc<Tariff> {
        let names = [Field::Provider, Field::RequestModel, Field::ResponseModel];
        let bytes = |field| fields.handle(field).map_or(&[][..], |handle| batch.attribute(handle).payload());
        let key = names.into_iter().fold(0, |seed, field| xxh3_64_with_seed(bytes(field), seed));
        let make = || Arc::new(self.counter.pricer.tariff(names.map(|field| fields.text(batch, field))));
        self.tariffs.entry(key).or_insert_with(make).clone()
    }

    fn usage(
        &self,
        batch: &Batch,
        index: usize,
        identity: Identity,
        fields: &Fields,
        claim: Claim,
        tariff: Arc<Tariff>,
    ) -> Option<Box<Usage>> {
        let span = batch.span(index);
        let emitter = self.scopes[span.scope_index()];
        let payload = |field| fields.handle(field).map(|handle| batch.attribute(handle).payload());
        let json = payload(Field::UsageJson).map(UsageJson::parse).unwrap_or_default();
        let rule = match () {
            () if span.attributes().has(Key::InputAdjusted) => InputRule::Adjusted,
            () if emitter.is_declared_exclusive => InputRule::Declared,
            () if identity.has(Traits::EXCLUSIVE_INPUT) => InputRule::Usual,
            () => InputRule::Unknown,
        };
        let counts = Counts::read(batch, fields, &json, rule);

        let amount = |field| fields.value(batch, field).and_then(Value::as_number);
        let parts = [Field::Cost, Field::InputCost, Field::OutputCost].map(amount);
        let earlier = span
            .text(Key::CostSource)
            .and_then(Source::named)
            .and_then(|source| Cost::from_parts(parts, source));
        let positive = |parts| Cost::from_parts(parts, Source::Reported).filter(|cost| cost.total > 0.0);
        let in_dollars = span.text(Key::Currency).is_none_or(|name| name == "USD");
        let reported = positive(parts)
            .filter(|_| in_dollars)
            .or_else(|| positive(json::costs(payload(Field::CostJson)?)));
        let has_own_keys = fields.has(Field::Cost) || counts.is_damaged;
        if counts.is_absent() && reported.is_none() && !has_own_keys {
            return None;
        }
        let mut usage = Box::new(Usage {
            claim,
            verdict: Verdict::Counted,
            counts,
            cost: earlier,
            reported: reported.filter(|_| earlier.is_none()),
            is_priced: earlier.is_some(),
            tariff,
            tier: fields.text(batch, Field::ServiceTier).map(str::to_owned).or(json.service_tier),
            response: payload(Field::ResponseId).map(xxh3_64),
            resource: emitter.resource,
            scope: emitter.scope,
        });
        // A sum is nearly always dropped, so it is priced only if it turns out to count.
        if claim != Claim::Sum {
            self.counter.price(&mut usage, span.start());
        }
        Some(usage)
    }

    fn name_tool_or_agent(&self, batch: &mut Batch, index: usize, identity: Identity, fields: &Fields) {
        let role = identity.role;
        let (operation, key, field) = match role {
            Role::Tool => ("execute_tool", Key::ToolName, Field::ToolName),
            Role::Agent | Role::Prompt => ("invoke_agent", Key::AgentName, Field::AgentName),
            _ => return,
        };
        let mut span = batch.span_mut(index);
        if span.view().text(Key::Operation) != Some("invoke_workflow") {
            span.set(Key::Operation, operation);
        }
        if let Some(name) = fields.handle(field) {
            span.attributes().fill_from(key, name);
        } else if self.counter.trusts_names && !identity.has(Traits::NAME_IS_CONTENT) {
            let name = span.view().name();
            let name = if name == "pi agent run" {
                "pi"
            } else {
                name.strip_prefix(operation).unwrap_or(name).trim()
            };
            if !name.is_empty() {
                span.set(key, &*name.to_owned());
            }
        }
        if let (Role::Tool, Some(id)) = (role, fields.handle(Field::ToolCallId)) {
            span.attributes().fill_from(Key::ToolCallId, id);
        }
    }
}

fn name_call(batch: &mut Batch, index: usize, identity: Identity, fields: &Fields, tariff: &Tariff) {
    let is_embedding =
        identity.has(Traits::EMBEDDING) || tariff.model.as_ref().is_some_and(|name| name.contains("embed"));
    let mut span = batch.span_mut(index);
    let mut attributes = span.attributes();
    attributes.fill(Key::Operation, if is_embedding { "embeddings" } else { "chat" });
    if let Some(provider) = &tariff.provider {
        attributes.fill(Key::Provider, provider.as_str());
    }
    let answered = fields.handle(Field::ResponseModel);
    if let Some(model) = fields.handle(Field::RequestModel).or(answered) {
        attributes.fill_from(Key::RequestModel, model);
    }
    if let Some(model) = answered {
        attributes.fill_from(Key::ResponseModel, model);
    }
}

impl Counter {
    pub(super) fn price(&self, usage: &mut Usage, time: u64) {
        if !usage.is_priced {
            usage.cost =
                self.pricer.cost(&usage.tariff, &usage.counts, usage.reported, usage.tier.as_deref(), time);
        }
    }
}
