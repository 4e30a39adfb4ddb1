//! `strip`: only what is on the allow-list is sent, because frameworks put content under any key.

mod config;
mod detectors;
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

use anyhow::bail;
use spanway_model::{Attribute, Attributes, AttributesMut};
use xxhash_rust::xxh3::xxh3_64;

pub use self::config::{Kept, StripConfig};
use self::keep::{Keeper, Rewritten};
use self::policy::{Place, Policy, Reason, Verdict};
pub use self::prose::NameJudge;
pub use self::removed::Removed;
use self::users::UserHasher;
use crate::amend::{Source, WrittenKey};
use crate::dialect::{Role, Traits};
use crate::lexicon::Lexicon;
use crate::recognise::Identity;

pub struct Strip {
    pub config: StripConfig,
    pub users: Option<UserHasher>,
    policy: Policy,
    keeper: Option<Keeper>,
}

/// One request being stripped.
pub struct Pass<'a> {
    strip: &'a Strip,
    lexicon: &'a Lexicon,
    removed: Option<&'a mut Removed>,
    /// Keys that stay whatever the policy says.
    spared: &'a [WrittenKey],
}

impl Strip {
    pub fn new(config: &StripConfig, lexicon: &mut Lexicon) -> anyhow::Result<Self> {
        let mut keys = config.allow.iter().chain(config.deny.iter()).map(ToString::to_string);
        if let Some(joined) = keys.find(|key| key.contains(',')) {
            bail!("{joined:?} would be read as one key; write several as a list, [a, b]");
        }
        let detectors = config.mask.iter().map(|entry| mask::detector(entry)).collect::<Result<_, _>>()?;
        Ok(Self {
            config: config.clone(),
            users: config.hash_users.as_ref().map(UserHasher::new).transpose()?,
            policy: Policy::new(config, lexicon),
            keeper: (!config.keep.is_empty()).then(|| Keeper::new(config, detectors)).transpose()?,
        })
    }

    /// Differs between two policies that can differ in what they let through. Each release knows
    /// more content than the last, so the version is part of it.
    pub fn fingerprint(&self) -> u64 {
        let max_chars = self.keeper.as_ref().map(|keeper| keeper.max_chars);
        xxh3_64(format!("{:?}", (env!("CARGO_PKG_VERSION"), &self.config, max_chars)).as_bytes())
    }

    pub fn pass<'a>(&'a self, lexicon: &'a Lexicon, removed: Option<&'a mut Removed>) -> Pass<'a> {
        Pass { strip: self, lexicon, removed, spared: &[] }
    }

    pub fn spares_resource_key(&self, key: &str, lexicon: &Lexicon) -> bool {
        self.policy.spares_resource_key(key, lexicon)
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

impl<'a> Pass<'a> {
    /// For a second pass, which must not remove what the operator added after the first.
    pub fn sparing(self, spared: &'a [WrittenKey]) -> Self {
        Self { spared, ..self }
    }

    #[inline]
    fn judge(&self, attribute: Attribute, place: Place) -> Verdict {
        let is_it = |own: &WrittenKey| {
            own.key.as_bytes() == attribute.key_bytes()
                && match &own.source {
                    Source::Literal(text) => attribute.value().to_text().as_deref() == Some(text),
                    Source::Copy(_) => true,
                }
        };
        if self.spared.iter().any(is_it) {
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
