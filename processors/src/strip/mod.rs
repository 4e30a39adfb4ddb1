//! `strip`: only what is on the allow-list leaves, because frameworks put content under any key.

mod keep;
mod names;
mod policy;
mod removed;
mod shape;
mod users;

use schemars::JsonSchema;
use serde::Deserialize;
use spanway_model::{Attributes, AttributesMut, Key, SpanMut};
use spanway_settings::{Globs, ResourceMatch};

use self::keep::{Keeper, Rewritten};
use self::policy::{Place, Policy, Verdict};
pub use self::removed::Removed;
use self::users::{HashUsers, UserHasher};
use crate::Work;
use crate::dialect::{Role, Traits};
use crate::lexicon::Lexicon;
use crate::recognise::Identity;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StripConfig {
    /// More keys to let through. A glob never lets known content through; an exact key does.
    pub allow: Globs,
    /// Keys to remove whatever else is said of them.
    pub deny: Globs,
    /// Ordinary services, by resource attribute, that lose only known GenAI content.
    pub except: ResourceMatch,
    /// Keep known metadata only: no unknown numbers, no trace state, and rebuilt names.
    pub strict: bool,
    /// Classes of content to let through, masked and cut, to a trusted backend.
    pub keep: Vec<Kept>,
    /// The length that kept values are cut to. Defaults to LMNR_MAX_CHARS, else 20000.
    pub max_chars: Option<usize>,
    /// Regular expressions for more secrets to mask in kept content.
    pub mask: Vec<String>,
    /// Replaces every user id by a hash under this secret.
    pub hash_users: Option<HashUsers>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kept {
    Messages,
    Tools,
    Errors,
}

impl StripConfig {
    /// What can get past it, in a few words, for the start-up summary.
    pub fn describe(&self) -> String {
        let kept: Vec<_> = self.keep.iter().map(|kept| format!("{kept:?}").to_uppercase()).collect();
        let mut parts = vec![match (kept.is_empty(), self.strict) {
            (false, _) => format!("metadata and {}, with secrets masked", kept.join(", ")),
            (true, true) => "known metadata only, no content".to_owned(),
            (true, false) => "metadata only, no content".to_owned(),
        }];
        if !self.allow.is_empty() {
            let keys: Vec<_> = self.allow.iter().map(ToString::to_string).collect();
            parts.push(format!("also whatever is under {}", keys.join(", ")));
        }
        if !self.except.is_empty() {
            parts.push(format!("all but GenAI content where {}", self.except));
        }
        parts.join("; ")
    }
}

pub struct Strip {
    pub config: StripConfig,
    pub users: Option<UserHasher>,
    policy: Policy,
    keeper: Option<Keeper>,
}

/// One request being stripped.
struct Pass<'a> {
    strip: &'a Strip,
    lexicon: &'a Lexicon,
    removed: Option<&'a mut Removed>,
}

impl Strip {
    pub fn new(config: &StripConfig, lexicon: &mut Lexicon) -> anyhow::Result<Self> {
        if let Some(joined) =
            config.allow.iter().chain(config.deny.iter()).find(|key| key.to_string().contains(','))
        {
            anyhow::bail!(
                "{:?} would be read as one key; write several as a list, [a, b]",
                joined.to_string()
            );
        }
        Ok(Self {
            config: config.clone(),
            users: config.hash_users.as_ref().map(UserHasher::new).transpose()?,
            policy: Policy::new(config, lexicon),
            keeper: (!config.keep.is_empty()).then(|| Keeper::new(config)).transpose()?,
        })
    }

    pub fn apply(
        &self,
        Work { batch, facts, .. }: &mut Work,
        lexicon: &Lexicon,
        removed: Option<&mut Removed>,
    ) {
        let mut pass = Pass { strip: self, lexicon, removed };
        let exempt: Vec<_> = batch.resources().map(|resource| self.is_exempt(resource)).collect();
        for (index, &is_exempt) in exempt.iter().enumerate() {
            pass.attributes(
                batch.resource_mut(index),
                Place { is_resource: true, is_exempt, ..Place::default() },
            );
        }
        let exempt: Vec<_> = batch.scopes().map(|scope| exempt[scope.resource_index()]).collect();
        for (index, &is_exempt) in exempt.iter().enumerate() {
            pass.attributes(batch.scope_attributes_mut(index), Place { is_exempt, ..Place::default() });
        }
        for (index, facts) in facts.iter().enumerate() {
            let is_exempt = exempt[batch.span(index).scope_index()];
            pass.span(batch.span_mut(index), facts.identity, is_exempt);
        }
    }

    fn is_exempt(&self, resource: Attributes) -> bool {
        self.config.except.matches(|key| resource.named(key)?.value().to_text())
    }
}

impl Pass<'_> {
    fn span(&mut self, mut span: SpanMut, identity: Identity, is_exempt: bool) {
        let place = Place {
            dialects: identity.dialects,
            is_exempt,
            is_genai: identity.role != Role::Other || identity.has(Traits::DURABLE),
            is_tool: identity.role == Role::Tool,
            holds_arguments: identity.role == Role::Tool || identity.has(Traits::RECORDS_ARGUMENTS),
            ..Place::default()
        };
        let had_path = span.view().attributes().has(Key::LaminarPath);
        self.attributes(span.attributes(), place);
        if had_path && !span.view().attributes().has(Key::LaminarPath) {
            // Laminar cuts the ids to the length of the path, and would pick a wrong parent.
            span.attributes().remove(Key::LaminarIdsPath);
        }
        let (events, links) = (span.view().events().len(), span.view().links().len());
        for position in 0..events {
            self.attributes(span.event_attributes(position), place);
        }
        for position in 0..links {
            self.attributes(span.link_attributes(position), place);
        }
        if !is_exempt || place.is_genai {
            let keeper =
                self.strip.keeper.as_ref().filter(|_| self.strip.config.keep.contains(&Kept::Errors));
            span.set_status_message(
                &keeper.map(|keeper| keeper.clean_text(span.view().status_message())).unwrap_or_default(),
            );
        }
        if !is_exempt {
            self.names(span, identity);
        }
    }

    fn names(&self, mut span: SpanMut, identity: Identity) {
        if identity.has(Traits::LOG_LINE) {
            span.set_name("log");
        } else if self.strip.config.strict
            && let Some(name) = names::for_span(span.view(), identity, self.lexicon)
        {
            span.set_name(&name);
        }
        if self.strip.config.strict {
            span.clear_trace_state();
            let unknown =
                span.view().events().enumerate().filter(|(_, event)| !names::is_known_event(event.name()));
            let unknown: Vec<_> = unknown.map(|(position, _)| position).collect();
            unknown.into_iter().for_each(|position| span.set_event_name(position, "event"));
        }
    }

    #[inline]
    fn attributes(&mut self, mut attributes: AttributesMut, place: Place) {
        if attributes.view().iter().len() == 0 {
            return;
        }
        let place = Place { wants_reason: self.removed.is_some(), ..place };
        let (mut rewritten, mut kept) = (Vec::new(), 0);
        attributes.retain(|attribute| {
            let reason = match self.strip.policy.judge(attribute, place, self.lexicon) {
                Verdict::Stays => None,
                Verdict::Goes(reason) => Some(reason),
                Verdict::Origin => match attribute.value().as_str().and_then(shape::origin) {
                    Some(origin) => {
                        rewritten.push((kept, Rewritten::Text(origin)));
                        None
                    }
                    None => Some(policy::Reason::Shape),
                },
                Verdict::Cleaned => {
                    rewritten.extend(
                        self.strip.keeper.as_ref().map(|keeper| (kept, keeper.clean(attribute.value()))),
                    );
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
        if let Some(users) = &self.strip.users {
            users.apply(&mut attributes, self.lexicon);
        }
    }
}
