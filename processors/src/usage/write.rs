//! Writes each verdict to its span.

use spanway_model::{AttributesMut, Key, Value};

use super::UsageProcessor;
use super::facts::{Counting, Details, Share, Usage};
use crate::dialect::Field;
use crate::lexicon::Lexicon;

impl UsageProcessor {
    pub(super) fn write(&self, attributes: &mut AttributesMut, usage: &Usage, is_repeat: bool) {
        let Some(details) = &usage.details else { return };
        if usage.is_counted() {
            correct_other_spellings(attributes, details, &self.lexicon);
            write_own_keys(attributes, details);
            if let (Some((model, lacks_rates)), None) = (&details.unpriced, details.cost)
                && usage.amount.is_something()
                && !is_repeat
            {
                self.pricer.report_unpriced(model.as_deref(), *lacks_rates);
            }
            return;
        }
        attributes.retain(|pair| !self.lexicon.is_usage(pair.term(), pair.key_bytes()));
        if let Counting::CopyOf(counted, _) = usage.counting {
            attributes.set(Key::CopyOf, counted.hex().as_str());
        }
        // For a later spanway, which may never see the span that counts.
        if usage.share == Share::Open {
            attributes.set(Key::CopyInput, usage.amount.input);
            attributes.set(Key::CopyOutput, usage.amount.output);
            usage.amount.cost.into_iter().for_each(|cost| attributes.set(Key::CopyCost, cost));
        }
    }
}

fn write_own_keys(attributes: &mut AttributesMut, Details { counts, cost, .. }: &Details) {
    let counted = [
        (Key::InputTokens, counts.input),
        (Key::OutputTokens, counts.output),
        (Key::CacheReadTokens, counts.cache_read),
        (Key::CacheWriteTokens, counts.cache_write),
        (Key::ReasoningTokens, counts.reasoning),
    ];
    for (key, count) in counted {
        count.into_iter().for_each(|count| attributes.set(key, count));
    }
    if counts.is_adjusted {
        attributes.set(Key::InputAdjusted, true);
    }
    let Some(cost) = cost else { return };
    attributes.set(Key::CostSource, cost.source.name());
    for (key, amount) in
        [(Key::Cost, Some(cost.total)), (Key::InputCost, cost.input), (Key::OutputCost, cost.output)]
    {
        amount.into_iter().for_each(|amount| attributes.set(key, amount));
    }
}

/// Backends read the emitter's own keys too, so none may disagree with ours or hold nonsense.
fn correct_other_spellings(
    attributes: &mut AttributesMut,
    Details { counts, cost, .. }: &Details,
    lexicon: &Lexicon,
) {
    let (mut corrections, mut kept) = (Vec::new(), 0);
    attributes.retain(|pair| {
        let truth: Option<Value> = match lexicon.field_of(pair) {
            Some(Field::Input) => counts.input.map(Value::from),
            Some(Field::Output) => counts.output.map(Value::from),
            Some(Field::CacheRead) => counts.cache_read.map(Value::from),
            Some(Field::CacheWrite) => counts.cache_write.map(Value::from),
            Some(Field::Reasoning) => counts.reasoning.map(Value::from),
            Some(Field::Total) => (!counts.is_damaged).then(|| (counts.pair().0 + counts.pair().1).into()),
            Some(Field::Cost) => cost.map(|cost| cost.total.into()),
            Some(Field::InputCost) => cost.and_then(|cost| cost.input).map(Value::from),
            Some(Field::OutputCost) => cost.and_then(|cost| cost.output).map(Value::from),
            _ => {
                kept += 1;
                return true;
            }
        };
        corrections.extend(truth.filter(|truth| *truth != pair.value()).map(|truth| (kept, truth)));
        kept += usize::from(truth.is_some());
        truth.is_some()
    });
    corrections.into_iter().for_each(|(position, truth)| attributes.replace(position, truth));
}
