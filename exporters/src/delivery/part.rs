//! An OTLP request on its way out, which can be filtered and halved.

use bytes::Bytes;
use spanway_model::{Batch, Signal};
use spanway_settings::ResourceMatch;

#[derive(Clone, Default)]
pub struct Part {
    pub request: Bytes,
    pub items: u64,
}

impl Part {
    /// Protobuf messages that are joined end to end merge into one.
    pub fn join(mut payloads: Vec<Bytes>, items: u64) -> Self {
        let request = if payloads.len() == 1 { payloads.remove(0) } else { payloads.concat().into() };
        Self { request, items }
    }

    /// The items whose resource passes any of `matches`.
    pub fn matching(&self, _: Signal, matches: &[ResourceMatch]) -> Self {
        let Ok(batch) = Batch::reopen(self.request.clone()) else { return self.clone() };
        let passes = |resource: spanway_model::Attributes| {
            matches.iter().any(|only| only.matches(|key| resource.named(key)?.value().to_text()))
        };
        let passing: Vec<_> = batch.resources().map(passes).collect();
        Self::of(
            &batch,
            (0..batch.len()).filter(|&index| passing[batch.span(index).scope().resource_index()]),
        )
    }

    /// Cuts it into `count` parts of about equal numbers of items. `None` if it has only one.
    pub fn split(&self, _: Signal, count: usize) -> Option<Vec<Self>> {
        let batch = Batch::reopen(self.request.clone()).ok().filter(|batch| batch.len() > 1)?;
        let each = batch.len().div_ceil(count.max(2));
        Some(
            (0..batch.len())
                .step_by(each)
                .map(|start| Self::of(&batch, start..batch.len().min(start + each)))
                .collect(),
        )
    }

    fn of(batch: &Batch, indices: impl Iterator<Item = usize> + Clone) -> Self {
        Self { items: indices.clone().count() as u64, request: batch.encode_spans(indices) }
    }
}
