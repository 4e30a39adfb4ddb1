//! `strip`: only what is on the allow-list is sent, because frameworks put content under any key.

mod config;
mod detectors;
mod errors;
mod items;
mod keep;
mod mask;
mod names;
mod policy;
mod prose;
mod removed;
mod shape;
mod spans;
mod users;

use std::sync::Arc;

use anyhow::bail;
use bytes::Bytes;
use spanway_model::{
    Attribute, Attributes, AttributesMut, Batch, DecodeError, MaxDepth, Revision, Signal, rewrite,
};
use xxhash_rust::xxh3::xxh3_64;

pub use self::config::{Kept, StripConfig};
use self::keep::{Keeper, Rewritten};
use self::policy::{Place, Policy, Reason, Verdict};
pub use self::prose::NameJudge;
pub use self::removed::Removed;
use self::users::UserHasher;
use crate::attributes::{Source, WrittenKey};
use crate::dialect::{Role, Traits};
use crate::lexicon::{Class, Lexicon};
use crate::recognise::{Identity, Recogniser};
use crate::{
    Correlation, Declarations, ItemEditor, Leaving, Prepared, Processor, ProcessorConfig, SpanReader,
    SpanRef, Stage,
};

pub struct Strip {
    config: StripConfig,
    lexicon: Arc<Lexicon>,
    users: Option<UserHasher>,
    policy: Policy,
    keeper: Option<Keeper>,
    /// What later processors write, and a second pass must therefore spare.
    added_later: Vec<WrittenKey>,
    fingerprint: u64,
}

/// One request being stripped.
struct Pass<'a> {
    strip: &'a Strip,
    lexicon: &'a Lexicon,
    removed: Option<&'a mut Removed>,
    /// Keys that stay whatever the policy says.
    spared: &'a [WrittenKey],
    /// If set, older attributes have been through the policy, and stay.
    since: Option<Revision>,
}

impl ProcessorConfig for StripConfig {
    fn takes(&self, _: Signal) -> anyhow::Result<bool> {
        Ok(true)
    }

    fn declare(&self, pipeline: &mut Declarations) {
        (pipeline.checks_names, pipeline.rebuilds_names) = (true, self.strict);
        pipeline.remembers_traces |= !self.except.is_empty();
        let listed = self.allow.iter().chain(self.deny.iter());
        pipeline.keys.extend(listed.filter_map(|glob| Some(glob.exact()?.to_owned())));
    }

    fn build(&self, pipeline: &Declarations, lexicon: &Arc<Lexicon>) -> anyhow::Result<Box<dyn Processor>> {
        let mut keys = self.allow.iter().chain(self.deny.iter()).map(ToString::to_string);
        if let Some(joined) = keys.find(|key| key.contains(',')) {
            bail!("{joined:?} would be read as one key; write several as a list, [a, b]");
        }
        let detectors = self.mask.iter().map(|entry| mask::detector(entry)).collect::<Result<_, _>>()?;
        let keeper = (!self.keep.is_empty()).then(|| Keeper::new(self, detectors)).transpose()?;
        let is_sent = |key: &str| {
            let class = lexicon.entry(lexicon.vocabulary.look_up(key.as_bytes())).class;
            let is_listed = self.allow.matches(key) || pipeline.labels.iter().any(|own| own == key);
            let is_allowed = self.allow.names(key) || (is_listed && !lexicon.is_content(key));
            !self.deny.matches(key) && (is_allowed || matches!(class, Class::Metadata(_)))
        };
        let is_safe = |own: &&WrittenKey| match &own.source {
            Source::Literal(_) => true,
            Source::Copy(source) => is_sent(source) && !lexicon.is_content(&own.key),
        };
        // Each release knows more content than the last, so its version is part of the policy.
        let max_chars = keeper.as_ref().map(|keeper| keeper.max_chars);
        let policy = format!("{:?}", (env!("CARGO_PKG_VERSION"), self, max_chars, &pipeline.labels));
        Ok(Box::new(Strip {
            config: self.clone(),
            lexicon: lexicon.clone(),
            users: self.hash_users.as_ref().map(UserHasher::new).transpose()?,
            policy: Policy::new(self, &pipeline.labels, lexicon),
            keeper,
            added_later: pipeline.written_keys.iter().filter(is_safe).cloned().collect(),
            fingerprint: xxh3_64(policy.as_bytes()),
        }))
    }
}

impl Processor for Strip {
    fn stage(&self) -> Stage {
        Stage::Strip
    }

    fn reader<'a>(&'a self, batch: &Batch) -> Option<SpanReader<'a>> {
        let exempt: Vec<_> = batch.resources().map(|resource| self.is_exempt(resource)).collect();
        (!self.config.except.is_empty())
            .then(|| Box::new(move |span: &mut crate::Reading| errors::read(span, &exempt)) as _)
    }

    fn redact(&self, Prepared { batch, identities, removed, .. }: &mut Prepared) {
        Pass { removed: removed.as_mut(), ..self.pass() }.spans(batch, identities);
    }

    fn item_editor<'a>(&'a self) -> Option<ItemEditor<'a>> {
        Some(Box::new(self.pass().items()))
    }

    fn observe(&self, correlation: &mut Correlation, arrived: &[SpanRef]) {
        if !self.config.except.is_empty() {
            errors::observe(correlation, arrived);
        }
    }

    fn correlate(&self, correlation: &mut Correlation, leaving: &[SpanRef]) {
        if !self.config.except.is_empty() {
            errors::correlate(correlation, leaving);
        }
    }

    /// Judges what the earlier stages have written since.
    fn finish(&self, leaving: &mut Leaving) {
        let mut pass = Pass { since: Some(leaving.stripped_at), ..self.pass() };
        leaving.each(|mut span, verdict| {
            pass.attributes(&mut span.attributes(), Place::default());
            if errors::is_repeated(span.view(), verdict, &self.lexicon) {
                self.pass().remove_error_text(&mut span);
            }
        });
    }
}

impl Strip {
    /// Differs between two policies that can differ in what they let through.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    pub fn spares_resource_key(&self, key: &str) -> bool {
        self.policy.spares_resource_key(key, &self.lexicon)
    }

    pub fn apply_again(&self, signal: Signal, request: Bytes) -> Result<Bytes, DecodeError> {
        let (mut pass, vocabulary) =
            (Pass { spared: &self.added_later, ..self.pass() }, &self.lexicon.vocabulary);
        if signal != Signal::Traces {
            return rewrite(signal, &request, vocabulary, MaxDepth::HIGHEST, &mut pass.items());
        }
        let mut batch = Batch::parse(request, vocabulary, MaxDepth::HIGHEST)?;
        let mut recogniser = Recogniser::new(&self.lexicon, &batch, true);
        let identities: Vec<_> = batch.spans().map(|span| recogniser.recognise(span)).collect();
        pass.spans(&mut batch, &identities);
        Ok(batch.encode())
    }

    fn pass(&self) -> Pass<'_> {
        Pass { strip: self, lexicon: &self.lexicon, removed: None, spared: &[], since: None }
    }

    fn is_exempt(&self, resource: Attributes) -> bool {
        self.config.except.matches(|key| resource.named(key)?.value().to_text())
    }
}

impl Place {
    /// Whether names and error text are checked here.
    fn guards_text(self) -> bool {
        !self.is_exempt || self.is_genai
    }

    fn of(identity: Identity, is_exempt: bool) -> Self {
        Self {
            dialects: identity.dialects,
            is_exempt,
            is_genai: identity.role != Role::Other || identity.has(Traits::DURABLE),
            is_tool: identity.role == Role::Tool,
            holds_arguments: identity.role == Role::Tool || identity.has(Traits::RECORDS_ARGUMENTS),
            ..Self::default()
        }
    }
}

impl Pass<'_> {
    #[inline]
    fn judge(&self, attribute: Attribute, place: Place) -> Verdict {
        let is_it = |own: &WrittenKey| {
            own.key.as_bytes() == attribute.key_bytes()
                && match &own.source {
                    Source::Literal(text) => attribute.value().to_text().as_deref() == Some(text),
                    Source::Copy(_) => true,
                }
        };
        if self.since.is_some_and(|since| !attribute.is_newer_than(since)) || self.spared.iter().any(is_it) {
            return Verdict::Stays;
        }
        self.strip.policy.judge(attribute, place, self.lexicon)
    }

    #[inline]
    fn attributes(&mut self, attributes: &mut AttributesMut, place: Place) {
        if attributes.view().iter().len() == 0 {
            return;
        }
        let place = Place { wants_reason: self.removed.is_some(), ..place };
        let (mut rewritten, mut kept) = (Vec::new(), 0);
        attributes.retain(|attribute| {
            let reason = match self.judge(attribute, place) {
                Verdict::Stays => None,
                Verdict::Removed(reason) => Some(reason),
                Verdict::Origin => match attribute.value().as_str().and_then(shape::origin) {
                    Some(origin) => {
                        rewritten.push((kept, Rewritten::Text(origin)));
                        None
                    }
                    None => Some(Reason::Shape),
                },
                Verdict::Cleaned => {
                    let keeper = self.strip.keeper.as_ref();
                    rewritten.extend(keeper.map(|keeper| (kept, keeper.clean(attribute.value()))));
                    None
                }
            };
            if let (Some(reason), Some(removed)) = (reason, &mut self.removed) {
                removed.count(attribute, reason);
            }
            kept += usize::from(reason.is_none());
            reason.is_none()
        });
        for (position, value) in rewritten {
            attributes.replace(position, value.value());
        }
        self.hash_users(attributes);
    }

    #[inline]
    fn hash_users(&self, attributes: &mut AttributesMut) {
        if let Some(users) = &self.strip.users {
            users.apply(attributes, self.lexicon);
        }
    }
}
