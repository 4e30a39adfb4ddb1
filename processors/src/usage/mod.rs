//! `usage`: each model call is counted and priced on exactly one span, so that adding up every
//! span gives the true total.

mod catalog;
mod config;
mod copies;
mod counts;
mod facts;
mod json;
mod price;
mod read;
mod sums;
mod write;

use std::sync::Arc;
use std::time::Duration;

use spanway_model::Batch;
use spanway_settings::Globs;

pub use self::catalog::Catalog;
pub use self::config::UsageConfig;
pub use self::facts::{Amount, Call, Claim, Counting, Share, Usage};
use self::price::Pricer;
use crate::traces::Peer;
use crate::{
    Chain, Correlation, Declarations, Leaving, Lexicon, Processor, ProcessorConfig, SpanReader, SpanRef,
    Stage, Wait,
};

struct UsageProcessor {
    lexicon: Arc<Lexicon>,
    pricer: Pricer,
    exclusive_input: Globs,
    wait: Duration,
    /// Whether a span's name may stand in for a missing tool or agent name.
    trusts_names: bool,
}

impl ProcessorConfig for UsageConfig {
    fn declare(&self, pipeline: &mut Declarations) {
        (pipeline.remembers_traces, pipeline.counts_usage) = (true, true);
        pipeline.spellings.extend(self.own_fields().map(|(field, key)| (field, key.to_owned())));
    }

    fn build(&self, pipeline: &Declarations, lexicon: &Arc<Lexicon>) -> anyhow::Result<Box<dyn Processor>> {
        self.validate()?;
        Ok(Box::new(UsageProcessor {
            lexicon: lexicon.clone(),
            pricer: Pricer::new(self),
            exclusive_input: self.exclusive_input.clone(),
            wait: pipeline.wait(),
            trusts_names: !pipeline.rebuilds_names,
        }))
    }
}

impl Chain {
    /// The price list that `usage` reads, for whoever keeps it fresh.
    pub fn catalog(&self) -> Option<&Catalog> {
        self.find().map(|usage: &UsageProcessor| &usage.pricer.catalog)
    }
}

impl Processor for UsageProcessor {
    fn stage(&self) -> Stage {
        Stage::Count
    }

    fn reader<'a>(&'a self, batch: &Batch) -> Option<SpanReader<'a>> {
        let mut reader = read::UsageReader::new(self, batch);
        Some(Box::new(move |span| {
            span.facts.usage = reader.read(span.batch, span.index, span.identity, span.fields)
        }))
    }

    fn observe(&self, correlation: &mut Correlation, arrived: &[SpanRef]) {
        for &span in arrived {
            if let Some(peer) = Peer::of(correlation.trace_key(span), correlation.facts(span)) {
                correlation.memory.peers.add(peer);
            }
        }
    }

    fn wait(&self, correlation: &mut Correlation, span: SpanRef) -> Option<Wait> {
        let lacks_evidence = match correlation.undecided(span)?.claim {
            Claim::Sum => sums::lacks_calls(correlation, span),
            Claim::Call | Claim::Likely => copies::may_prove_related(correlation, span),
        };
        lacks_evidence.then(|| correlation.wait(span, self.wait))
    }

    fn correlate(&self, correlation: &mut Correlation, leaving: &[SpanRef]) {
        let mut spans: Vec<_> =
            leaving.iter().copied().filter(|&span| correlation.usage(span).is_some()).collect();
        // Calls before sums, and from the leaves up. Never by arrival, which batching changes.
        spans.sort_by_cached_key(|&span| {
            let (node, is_sum) =
                (&correlation[span], correlation.usage(span).is_some_and(|own| own.claim == Claim::Sum));
            (is_sum, node.height(), node.facts.start, node.facts.id)
        });
        for &span in &spans {
            match correlation.undecided(span).map(|usage| usage.claim) {
                Some(Claim::Sum) => sums::decide(correlation, span),
                Some(Claim::Call | Claim::Likely) => copies::decide(correlation, span),
                None => {}
            }
        }
        for span in spans {
            let usage = correlation.usage_mut(span).map(Usage::take_for_writing);
            if let Some(verdict) = correlation.verdict(span) {
                verdict.usage = usage;
            }
        }
    }

    fn finish(&self, leaving: &mut Leaving) {
        leaving.each(|mut span, verdict| {
            if let Some(usage) = &verdict.usage {
                self.write(&mut span.attributes(), usage, verdict.is_repeat);
            }
        });
    }
}

impl Correlation<'_> {
    #[inline]
    pub(crate) fn usage(&self, span: SpanRef) -> Option<&Usage> {
        self.facts(span).usage.as_deref()
    }

    pub(crate) fn usage_mut(&mut self, span: SpanRef) -> Option<&mut Usage> {
        self.edit(span).facts.usage.as_deref_mut()
    }

    #[inline]
    fn undecided(&self, span: SpanRef) -> Option<&Usage> {
        self.usage(span).filter(|usage| usage.counting == Counting::Undecided)
    }

    fn set_counting(&mut self, span: SpanRef, counting: Counting) {
        self.usage_mut(span).into_iter().for_each(|usage| usage.set_counting(counting));
    }
}
