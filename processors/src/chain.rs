//! A pipeline's processors, and the stages on either side of [correlation](crate::correlation).

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use spanway_model::{
    Batch, ContentPolicy, DecodeError, Item, MaxDepth, Revision, Signal, Span, items, rewrite,
};
use xxhash_rust::xxh3::xxh3_128;

use crate::labels::LabelReader;
use crate::lexicon::Lexicon;
use crate::recognise::{Identity, Recogniser};
use crate::strip::Strip;
use crate::{
    Declarations, Facts, Processor, ProcessorConfig, Reading, Removed, Stage, State, StripConfig, Verdict,
};

const MAX_ITEMS: u64 = 1_000_000;

#[derive(Clone, Debug, Default)]
pub struct ChainConfig {
    /// Each with its id, in the order of the YAML.
    pub processors: Vec<(String, Arc<dyn ProcessorConfig>)>,
    /// What else in the pipeline needs whole traces, such as an exporter.
    pub needs_whole_traces: Vec<String>,
}

impl ChainConfig {
    pub fn with(mut self, id: &str, config: impl ProcessorConfig) -> Self {
        self.processors.push((id.to_owned(), Arc::new(config)));
        self
    }

    /// The settings of its first processor of one type.
    pub fn find<C: ProcessorConfig>(&self) -> Option<&C> {
        self.processors.iter().find_map(|(_, config)| (&**config as &dyn Any).downcast_ref())
    }

    /// Whether known content can reach the pipeline's exporters.
    pub fn keeps_content(&self) -> bool {
        self.find::<StripConfig>().is_none_or(|strip| !strip.keep.is_empty())
    }

    /// What can reach the pipeline's exporters.
    pub fn describe(&self, signal: Signal) -> String {
        match self.find::<StripConfig>() {
            Some(strip) => strip.describe(signal),
            None => "EVERYTHING, prompts included (the pipeline has no strip)".to_owned(),
        }
    }
}

pub struct Chain {
    lexicon: Arc<Lexicon>,
    pub(crate) declarations: Declarations,
    /// By stage.
    pub(crate) processors: Vec<Box<dyn Processor>>,
    fingerprint: u64,
}

/// A request after the prepare stage. It holds no content that its pipeline does not keep.
#[derive(Default)]
pub struct Prepared {
    pub batch: Batch,
    /// One for each span.
    pub facts: Vec<Facts>,
    /// In place of spans: the number of log records or data points, and their finished request.
    pub other: Option<(usize, Bytes)>,
    /// What `strip` removed, if that was asked for.
    pub removed: Option<Removed>,
    pub(crate) identities: Vec<Identity>,
    digest: Option<u128>,
}

/// Spans on their way out.
pub struct Leaving {
    pub batch: Batch,
    /// One for each span. Those with none are waiting, and must be left as they are.
    pub verdicts: Vec<Option<Verdict>>,
    /// What was set after this has not been through `strip`.
    pub(crate) stripped_at: Revision,
}

impl Prepared {
    /// The number of spans, log records or data points.
    pub fn items(&self) -> usize {
        self.other.as_ref().map_or(self.batch.len(), |(items, _)| *items)
    }
}

impl Leaving {
    pub fn each(&mut self, mut write: impl FnMut(spanway_model::SpanMut, &mut Verdict)) {
        for (index, verdict) in self.verdicts.iter_mut().enumerate() {
            if let Some(verdict) = verdict {
                write(self.batch.span_mut(index), verdict);
            }
        }
    }

    /// The spans that are to be sent, as a request, and their number.
    pub fn encode(&self) -> (Bytes, usize) {
        let is_sent = |&index: &usize| self.verdicts[index].as_ref().is_some_and(|own| own.dropped.is_none());
        match (0..self.batch.len()).filter(is_sent).count() {
            count if count == self.batch.len() => (self.batch.encode(), count),
            count => (self.batch.encode_spans((0..self.batch.len()).filter(is_sent)), count),
        }
    }

    /// The model calls that count, dropped ones included.
    pub fn calls(&self) -> impl Iterator<Item = Span<'_>> {
        let spans = self.batch.spans().zip(&self.verdicts);
        spans.filter(|(_, verdict)| verdict.as_ref().is_some_and(Verdict::is_call)).map(|(span, _)| span)
    }
}

impl Chain {
    pub fn new(config: &ChainConfig) -> anyhow::Result<Self> {
        let mut declarations =
            Declarations { needs_whole_traces: config.needs_whole_traces.clone(), ..Declarations::default() };
        config.processors.iter().for_each(|(_, own)| own.declare(&mut declarations));
        let lexicon = Arc::new(Lexicon::new(&declarations)?);
        let build = |(id, own): &(String, Arc<dyn ProcessorConfig>)| {
            own.build(&declarations, &lexicon).with_context(|| format!("processors.{id}"))
        };
        let mut processors = config.processors.iter().map(build).collect::<anyhow::Result<Vec<_>>>()?;
        processors.sort_by_key(|processor| processor.stage());
        let mut chain = Self { lexicon, declarations, processors, fingerprint: 0 };
        chain.fingerprint = chain.find().map_or(0, Strip::fingerprint);
        Ok(chain)
    }

    pub(crate) fn find<P: Processor>(&self) -> Option<&P> {
        self.processors.iter().find_map(|processor| (&**processor as &dyn Any).downcast_ref())
    }

    /// Whether it can decide about spans whose facts `other` has read.
    pub fn can_take_over_from(&self, other: &Self) -> bool {
        let readers = |chain: &Self| {
            let own =
                chain.processors.iter().filter(|own| matches!(own.stage(), Stage::Count | Stage::Annotate));
            own.map(|own| (&**own as &dyn Any).type_id()).collect::<Vec<_>>()
        };
        readers(self) == readers(other)
    }

    /// The most bytes of spans that may be parked, if the user has said.
    pub fn max_waiting(&self) -> Option<usize> {
        self.declarations.limits.max_waiting
    }

    /// Why an exporter's `match` on this key would match nothing, if that is certain.
    pub fn why_unmatchable(&self, key: &str) -> Option<&'static str> {
        if self.declarations.written_keys.iter().any(|own| own.is_resource && own.key == key) {
            None
        } else if self.lexicon.is_span_key(key) {
            Some("only spans have it, and match reads resource attributes")
        } else if self.find().is_some_and(|strip: &Strip| !strip.spares_resource_key(key)) {
            Some("strip removes it first; list it in strip.allow, and not in deny")
        } else {
            None
        }
    }

    /// The first stage. `tally` is asked, with the number of spans, whether to note what is removed.
    pub fn prepare(
        &self,
        signal: Signal,
        body: Bytes,
        max_depth: MaxDepth,
        tally: impl FnOnce(usize) -> bool,
    ) -> Result<Prepared, DecodeError> {
        let digest = self.declarations.hashes_requests.then(|| xxh3_128(&body));
        if signal != Signal::Traces {
            let request = self.edit_items(signal, &body, max_depth)?;
            let other = Some((items::count(signal, &request) as usize, request));
            return Ok(Prepared { other, digest, ..Prepared::default() });
        }
        let batch = Batch::parse(body, &self.lexicon.vocabulary, max_depth)?;
        let mut prepared = Prepared {
            removed: tally(batch.len()).then(Removed::default),
            batch,
            digest,
            ..Prepared::default()
        };
        if !self.processors.is_empty() {
            self.read(&mut prepared);
            self.processors.iter().for_each(|processor| processor.redact(&mut prepared));
        }
        // Only now, so that nothing is remembered that `strip` removes.
        if !self.declarations.labels.is_empty() {
            let mut reader = LabelReader::new(&self.declarations.labels, &self.lexicon.vocabulary);
            for (span, facts) in prepared.batch.spans().zip(&mut prepared.facts) {
                facts.labels = reader.read(span.attributes());
            }
        }
        Ok(prepared)
    }

    fn read(&self, Prepared { batch, facts: all, identities, .. }: &mut Prepared) {
        let mut recogniser = Recogniser::new(&self.lexicon, batch, self.declarations.checks_names);
        let mut readers: Vec<_> =
            self.processors.iter().filter_map(|processor| processor.reader(batch)).collect();
        all.reserve_exact(batch.len());
        identities.reserve_exact(batch.len());
        for index in 0..batch.len() {
            let identity = recogniser.recognise(batch.span(index));
            let mut facts = Facts::of(batch.span(index), identity);
            let mut reading =
                Reading { batch, index, facts: &mut facts, identity, fields: &recogniser.fields };
            readers.iter_mut().for_each(|read| read(&mut reading));
            all.push(facts);
            identities.push(identity);
        }
    }

    fn edit_items(&self, signal: Signal, body: &[u8], max_depth: MaxDepth) -> Result<Bytes, DecodeError> {
        if items::count(signal, body) > MAX_ITEMS {
            return Err(DecodeError::new("a request may hold at most a million log records or data points"));
        }
        let mut editors: Vec<_> =
            self.processors.iter().filter_map(|processor| processor.item_editor()).collect();
        let mut edit = |item: &mut Item| editors.iter_mut().for_each(|edit| edit(item));
        rewrite(signal, body, &self.lexicon.vocabulary, max_depth, &mut edit)
    }

    /// Whether the whole request has been taken before. If not, it has now.
    pub fn is_repeat(&self, prepared: &Prepared, state: &mut State) -> bool {
        let is_repeat =
            |digest| self.processors.iter().any(|processor| processor.is_repeat(digest, &mut state.tables));
        prepared.digest.is_some_and(is_repeat)
    }

    pub fn tick(&self, now: Duration, is_final: bool) {
        self.processors.iter().for_each(|processor| processor.tick(now, is_final));
    }

    /// Indexes spans that were parked.
    pub fn reopen(&self, request: Bytes) -> Result<Batch, DecodeError> {
        Batch::parse(request, &self.lexicon.vocabulary, MaxDepth::HIGHEST)
    }

    /// The last stage.
    pub fn finish(&self, batch: Batch, mut verdicts: Vec<Option<Verdict>>) -> Leaving {
        verdicts.resize_with(batch.len(), || Some(Verdict::default()));
        let mut leaving = Leaving { stripped_at: batch.revision(), batch, verdicts };
        self.processors.iter().for_each(|processor| processor.finish(&mut leaving));
        leaving
    }
}

impl ContentPolicy for Chain {
    fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    fn apply_again(&self, signal: Signal, request: Bytes) -> Result<Bytes, DecodeError> {
        match self.find::<Strip>() {
            Some(strip) => strip.apply_again(signal, request),
            None => Ok(request),
        }
    }
}
