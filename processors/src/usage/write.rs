//! Writes each verdict to its span.

use spanway_model::{AttributesMut, Key, Value};

use super::{Counter, Usage, Verdict};
use crate::Work;
use crate::dialect::Field;
use crate::lexicon::Lexicon;

impl Counter {
    pub fn write(&self, Work { batch, facts, .. }: &mut Work, lexicon: &Lexicon) {
        for (index, facts) in facts.iter().enumerate() {
            let Some(usage) = &facts.usage else { continue };
            let mut span = batch.span_mut(index);
            let mut attributes = span.attributes();
            if usage.verdict == Verdict::Counted {
                correct_other_spellings(&mut attributes, usage, lexicon);
                write_own_keys(&mut attributes, usage);
            } else {
                attributes.retain(|pair| !lexicon.is_usage(pair.term(), pair.key_bytes()));
            }
            if let Verdict::CopyOf(counted) = usage.verdict {
                attributes.set(Key::CopyOf, counted.hex().as_str());
            }
            if facts.wait.is_none() && matches!(usage.counted(), Some((_, _, None))) {
                self.pricer.report_unpriced(&usage.tariff);
            }
        }
    }
}

fn write_own_keys(attributes: &mut AttributesMut, Usage { counts, cost, .. }: &Usage) {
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
    Usage { counts, cost, .. }: &Usage,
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
