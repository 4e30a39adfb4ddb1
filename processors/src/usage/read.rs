//! The part of `usage` that needs only the span itself: names, counts and a price.

use std::sync::Arc;

use foldhash::HashMap;
use spanway_model::{Attributes, Batch, Key, Span, SpanId, Value};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::UsageProcessor;
use super::counts::{Counts, InputRule};
use super::facts::{Amount, Call, Claim, Counting, Details, Usage};
use super::json::{self, UsageJson};
use super::price::{Cost, Source, Tariff};
use crate::dialect::{Field, Role, Traits};
use crate::recognise::{Fields, Identity};

/// Reads the spans of one request.
pub struct UsageReader<'a> {
    processor: &'a UsageProcessor,
    scopes: Vec<Emitter>,
    tariffs: HashMap<u64, Arc<Tariff>>,
}

#[derive(Clone, Copy)]
struct Emitter {
    process: u32,
    scope: u32,
    is_declared_exclusive: bool,
}

/// Hashes what tells one process from another. Instrumentations in one process may order their
/// attributes differently, and an earlier spanway may have removed its command line.
fn process_hash(resource: Attributes) -> u64 {
    let identifying = resource.iter().filter(|pair| !pair.key_bytes().starts_with(b"process.command"));
    identifying
        .fold(0, |sum, pair| sum.wrapping_add(xxh3_64_with_seed(pair.payload(), xxh3_64(pair.key_bytes()))))
}

impl<'a> UsageReader<'a> {
    pub(super) fn new(processor: &'a UsageProcessor, batch: &Batch) -> Self {
        let processes: Vec<_> = batch.resources().map(process_hash).collect();
        let emitter = |scope: spanway_model::Scope| Emitter {
            process: processes[scope.resource_index()] as u32,
            scope: xxh3_64(scope.name().as_bytes()) as u32 | 1,
            is_declared_exclusive: processor.exclusive_input.matches(scope.name()),
        };
        Self { processor, scopes: batch.scopes().map(emitter).collect(), tariffs: HashMap::default() }
    }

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
        match fields.has_usage() {
            true => self.usage(batch, index, identity, fields, claim, &tariff),
            false => earlier_copy(batch.span(index)),
        }
    }

    fn tariff(&mut self, batch: &Batch, fields: &Fields) -> Arc<Tariff> {
        let names = [Field::Provider, Field::RequestModel, Field::ResponseModel];
        let bytes = |field| fields.handle(field).map_or(&[][..], |handle| batch.attribute(handle).payload());
        let key = names.into_iter().fold(0, |seed, field| xxh3_64_with_seed(bytes(field), seed));
        let make = || Arc::new(self.processor.pricer.tariff(names.map(|field| fields.text(batch, field))));
        self.tariffs.entry(key).or_insert_with(make).clone()
    }

    fn usage(
        &self,
        batch: &Batch,
        index: usize,
        identity: Identity,
        fields: &Fields,
        claim: Claim,
        tariff: &Tariff,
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
        // An earlier pass has chosen its cost, and applied the multiplier.
        let tier = fields.text(batch, Field::ServiceTier).or(json.service_tier.as_deref());
        let cost =
            earlier.or_else(|| self.processor.pricer.cost(tariff, &counts, reported, tier, span.start()));
        let details = Details {
            counts,
            cost,
            is_from_provider_sdk: identity.has(Traits::PROVIDER_SDK),
            unpriced: cost.is_none().then(|| (tariff.model.clone(), !tariff.has_rates())),
        };
        let response = payload(Field::ResponseId).map(|id| xxh3_64(id) as u32);
        let call = Call { model: tariff.identity, response, process: emitter.process, scope: emitter.scope };
        Some(Box::new(Usage::new(claim, call, details)))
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
        } else if self.processor.trusts_names && !identity.has(Traits::NAME_IS_CONTENT) {
            let name = span.view().name();
            let name =
                crate::pi::agent_name(name).unwrap_or(name.strip_prefix(operation).unwrap_or(name).trim());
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

/// A copy that an earlier spanway has marked, which may bring its call into a run's totals.
fn earlier_copy(span: Span) -> Option<Box<Usage>> {
    let original = SpanId::from_hex(span.text(Key::CopyOf)?)?;
    let count = |key| span.get(key).and_then(Value::as_count).unwrap_or(0);
    let cost = span.get(Key::CopyCost).and_then(Value::as_number);
    let amount = Amount { input: count(Key::CopyInput), output: count(Key::CopyOutput), cost };
    Some(Box::new(Usage::decided(Counting::CopyOf(original, None), amount)))
}
