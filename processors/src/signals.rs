//! Logs and metrics, and a second pass of `strip` over any signal.

use bytes::Bytes;
use spanway_model::{Batch, ContentPolicy, DecodeError, Holder, Item, MaxDepth, Signal, items, rewrite};

use crate::Chain;
use crate::amend::{Source, WrittenKey};
use crate::lexicon::Class;

const MAX_ITEMS: u64 = 1_000_000;

impl Chain {
    pub(crate) fn process_other(
        &self,
        signal: Signal,
        body: &[u8],
        max_depth: MaxDepth,
    ) -> Result<Bytes, DecodeError> {
        if items::count(signal, body) > MAX_ITEMS {
            return Err(DecodeError::new("a request may hold at most a million log records or data points"));
        }
        let mut strip = self.strip.as_ref().map(|strip| strip.pass(&self.lexicon, None).items());
        let vocabulary = &self.lexicon.vocabulary;
        rewrite(signal, body, vocabulary, max_depth, &mut |item: &mut Item| {
            strip.iter_mut().for_each(|strip| strip(item));
            let edits = |is_resource| if is_resource { Holder::Resource } else { Holder::LogRecord };
            for amend in self.amend.iter().filter(|amend| edits(amend.is_resource) == item.holder) {
                amend.edit(&mut item.attributes, vocabulary);
            }
        })
    }

    /// The keys that the operator's edits write, unless they copy what `strip` would remove.
    pub(crate) fn added_keys(&self) -> Vec<WrittenKey> {
        let Some(strip) = &self.strip else { return Vec::new() };
        let is_sent = |source: &str| {
            let class = self.lexicon.entry(self.lexicon.vocabulary.look_up(source.as_bytes())).class;
            let is_allowed = strip.config.allow.matches(source) && class == Class::Unknown;
            !strip.config.deny.matches(source)
                && (strip.config.allow.names(source) || is_allowed || matches!(class, Class::Metadata(_)))
        };
        let written = self.amend.iter().flat_map(|amend| amend.written_keys());
        let is_safe = |own: &WrittenKey| match &own.source {
            Source::Literal(_) => true,
            Source::Copy(source) => is_sent(source) && !self.lexicon.is_content(&own.key),
        };
        written.filter(is_safe).collect()
    }
}

impl ContentPolicy for Chain {
    fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    fn apply_again(&self, signal: Signal, request: Bytes) -> Result<Bytes, DecodeError> {
        let Some(strip) = &self.strip else { return Ok(request) };
        let (spared, vocabulary) = (self.added_keys(), &self.lexicon.vocabulary);
        let mut pass = strip.pass(&self.lexicon, None).sparing(&spared);
        if signal != Signal::Traces {
            return rewrite(signal, &request, vocabulary, MaxDepth::HIGHEST, &mut pass.items());
        }
        let mut batch = Batch::parse(request, vocabulary, MaxDepth::HIGHEST)?;
        let identities = self.identify(&batch);
        pass.spans(&mut batch, identities.into_iter().enumerate());
        Ok(batch.encode())
    }
}
