//! Runs a pipeline's processors in three stages, so that their order in the YAML never matters.
//!
//! Only [`Chain::derive`] needs the pipeline's state, and so its lock. The stages on either side do
//! most of the work, in parallel.

use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use spanway_model::{Batch, DecodeError, MaxDepth, Signal, items};

use crate::amend::{Amend, AmendConfig};
use crate::lexicon::Lexicon;
use crate::link::Link;
use crate::recognise::{Fields, Identity};
use crate::strip::{NameJudge, Strip};
use crate::usage::Counter;
use crate::work::{Facts, Forest};
use crate::{
    Catalog, DedupeConfig, ErrorTypeConfig, LinkConfig, Removed, State, StripConfig, UsageConfig, Work,
    dedupe, error_type,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChainConfig {
    pub dedupe: Option<DedupeConfig>,
    pub link: Option<LinkConfig>,
    pub usage: Option<UsageConfig>,
    pub error_type: Option<ErrorTypeConfig>,
    pub strip: Option<StripConfig>,
    /// These run last, in this order.
    pub amend: Vec<AmendConfig>,
}

impl ChainConfig {
    /// Whether known content can reach the pipeline's exporters.
    pub fn keeps_content(&self) -> bool {
        self.strip.as_ref().is_none_or(|strip| !strip.keep.is_empty())
    }

    /// What can reach the pipeline's exporters, in a few words.
    pub fn describe(&self, signal: Signal) -> String {
        match &self.strip {
            Some(strip) => strip.describe(signal),
            None => "EVERYTHING, prompts included (the pipeline has no strip)".to_owned(),
        }
    }
}

pub struct Chain {
    pub(crate) lexicon: Lexicon,
    pub(crate) fingerprint: u64,
    dedupe: Option<DedupeConfig>,
    link: Option<Link>,
    usage: Option<Counter>,
    names_errors: bool,
    pub(crate) strip: Option<Strip>,
    pub(crate) amend: Vec<Amend>,
}

impl Chain {
    pub fn new(config: &ChainConfig) -> anyhow::Result<Self> {
        let mut lexicon = Lexicon::new(config.usage.iter().flat_map(UsageConfig::own_fields))?;
        let wait = config.link.clone().unwrap_or_default().wait.0;
        let is_strict = config.strip.as_ref().is_some_and(|strip| strip.strict);
        let usage = config.usage.as_ref().map(|usage| Counter::new(usage, wait, !is_strict));
        let strip = config.strip.as_ref().map(|strip| Strip::new(strip, &mut lexicon));
        let strip = strip.transpose().context("processors.strip")?;
        Ok(Self {
            fingerprint: strip.as_ref().map_or(0, Strip::fingerprint),
            dedupe: config.dedupe.clone(),
            link: config.link.clone().map(Link::new),
            usage: usage.transpose().context("processors.usage")?,
            names_errors: config.error_type.is_some(),
            strip,
            amend: config.amend.iter().map(Amend::new).collect::<Result<_, _>>()?,
            lexicon,
        })
    }

    /// An empty state. `now` is the time since the Unix epoch.
    pub fn state(&self, now: Duration) -> State {
        let max_requests = self.dedupe.as_ref().map_or(0, |dedupe| dedupe.max_requests);
        State::new(max_requests, self.link.as_ref().map_or(0, |link| link.config.max_runs), now)
    }

    /// The price list that `usage` reads, for whoever keeps it fresh.
    pub fn catalog(&self) -> Option<&Catalog> {
        self.usage.as_ref().map(Counter::catalog)
    }

    /// The most bytes of spans that may be parked.
    pub fn max_waiting(&self) -> usize {
        self.link.as_ref().map_or(LinkConfig::default().max_waiting, |link| link.config.max_waiting).get()
    }

    /// Stage one: indexes a request, and does all that needs only the span itself.
    pub fn read(&self, body: Bytes, max_depth: MaxDepth) -> Result<Work, DecodeError> {
        let digest = self.dedupe.as_ref().map(|_| dedupe::digest(&body));
        let batch = Batch::parse(body, &self.lexicon.vocabulary, max_depth)?;
        let mut work = Work { batch, facts: Vec::new(), forest: Forest::default(), digest, other: None };
        let needs_forest = self.link.is_some() || self.usage.is_some();
        if needs_forest || self.names_errors || self.strip.is_some() {
            work.facts = self.read_spans(&mut work.batch);
        }
        if needs_forest {
            work.forest = Forest::new(&work.batch);
        }
        Ok(work)
    }

    /// Stage one for any signal. Logs and metrics need no other.
    pub fn read_signal(&self, signal: Signal, body: Bytes, max_depth: MaxDepth) -> Result<Work, DecodeError> {
        if signal == Signal::Traces {
            return self.read(body, max_depth);
        }
        let request = self.process_other(signal, &body, max_depth)?;
        let other = Some((items::count(signal, &request) as usize, request));
        let digest = self.dedupe.as_ref().map(|_| dedupe::digest(&body));
        Ok(Work { batch: Batch::default(), facts: Vec::new(), forest: Forest::default(), digest, other })
    }

    fn read_spans(&self, batch: &mut Batch) -> Vec<Facts> {
        let scopes: Vec<_> =
            batch.scopes().map(|scope| Identity::of_scope(&self.lexicon, scope.name())).collect();
        let mut usage = self.usage.as_ref().map(|usage| usage.reader(batch));
        let (mut fields, mut judge) = (Fields::default(), NameJudge::default());
        let indices = 0..batch.len();
        let read_span = |index| {
            // Before anything remembers the user.
            if let Some(users) = self.strip.as_ref().and_then(|strip| strip.users.as_ref()) {
                users.apply(&mut batch.span_mut(index).attributes(), &self.lexicon);
            }
            let span = batch.span(index);
            let identity = self.identify_span(scopes[span.scope_index()], span, &mut fields, &mut judge);
            if let Some(link) = &self.link {
                link.read(batch, index, identity, &fields);
            }
            if self.names_errors {
                error_type::name_failure(batch, index, identity, &fields);
            }
            let usage = usage.as_mut().and_then(|usage| usage.read(batch, index, identity, &fields));
            Facts { identity, usage, ..Facts::default() }
        };
        indices.map(read_span).collect()
    }

    pub(crate) fn identify(&self, batch: &Batch) -> Vec<Identity> {
        let (mut fields, mut judge) = (Fields::default(), NameJudge::default());
        let identify = |span: spanway_model::Span| {
            let scope = Identity::of_scope(&self.lexicon, span.scope().name());
            self.identify_span(scope, span, &mut fields, &mut judge)
        };
        batch.spans().map(identify).collect()
    }

    fn identify_span(
        &self,
        scope: Identity,
        span: spanway_model::Span,
        fields: &mut Fields,
        judge: &mut NameJudge,
    ) -> Identity {
        let identity = scope.of_span(&self.lexicon, span, fields);
        let is_content = self.strip.is_some() && judge.is_content(span.name_bytes(), span, &self.lexicon);
        if is_content { identity.with(crate::dialect::Traits::NAME_IS_CONTENT) } else { identity }
    }

    /// Why an exporter's `match` on this key would match nothing, if that is certain.
    pub fn why_unmatchable(&self, key: &str) -> Option<&'static str> {
        if self.amend.iter().any(|amend| amend.written_keys().any(|own| own.is_resource && own.key == key)) {
            None
        } else if self.lexicon.is_span_key(key) {
            Some("only spans have it, and match reads resource attributes")
        } else if self.strip.as_ref().is_some_and(|strip| !strip.spares_resource_key(key, &self.lexicon)) {
            Some("strip removes it first; list it in strip.allow, and not in deny")
        } else {
            None
        }
    }

    /// Whether `dedupe` has seen this request. If not, it has now.
    pub fn is_repeat(&self, work: &Work, state: &mut State) -> bool {
        self.dedupe
            .as_ref()
            .zip(work.digest)
            .is_some_and(|(dedupe, digest)| dedupe.is_repeat(&mut state.requests, digest))
    }

    /// Stage two: what depends on other spans. It may mark spans as waiting. A parked span comes
    /// through all three stages again, so every step gives the same result a second time.
    pub fn derive(&self, work: &mut Work, state: &mut State) {
        if let Some(usage) = &self.usage {
            usage.derive(work, state);
        }
        if let Some(link) = &self.link {
            link.derive(work, state);
        }
    }

    /// Stage three: writes the counts, and removes content, from waiting spans too.
    pub fn finish(&self, work: &mut Work, removed: Option<&mut Removed>) {
        if let Some(usage) = &self.usage {
            usage.write(work, &self.lexicon);
        }
        if let Some(strip) = &self.strip {
            let identities = work.facts.iter().map(|facts| facts.identity).enumerate();
            strip.pass(&self.lexicon, removed).spans(&mut work.batch, identities);
        }
    }

    /// The operator's own edits. They come after parking, since they must happen exactly once.
    pub fn amend(&self, work: &mut Work) {
        self.amend.iter().for_each(|amend| amend.apply(&mut work.batch, &self.lexicon.vocabulary));
    }

    /// Says what the operator should know of the traffic so far. `is_final` is for shutdown.
    pub fn advise(&self, state: &mut State, is_final: bool) {
        if let Some(link) = &self.link {
            link.advise(state, is_final);
        }
    }
}
