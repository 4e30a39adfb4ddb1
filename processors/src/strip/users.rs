//! `strip.hash_users`: one keyed hash in place of the user, in every spelling.

use hmac::{Hmac, KeyInit, Mac};
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::Sha256;
use spanway_model::{Attribute, AttributesMut};
use spanway_settings::Secret;

use crate::dialect::Field;
use crate::lexicon::Lexicon;

const PREFIX: &str = "user-hash-";
const HASH_BYTES: usize = 16;
/// These name the user too, though they are not read as the user's id.
const OTHER_KEYS: [&str; 12] = [
    "user",
    "userId",
    "end_user",
    "lmnr.event.user_id",
    "user.email",
    "user.name",
    "user.full_name",
    "user.account_id",
    "user.account_uuid",
    "user_id",
    "user_email",
    "enduser.email",
];

pub fn names_user(pair: Attribute, lexicon: &Lexicon) -> bool {
    lexicon.field_of(pair) == Some(Field::User)
        || OTHER_KEYS.iter().any(|key| key.as_bytes() == pair.key_bytes())
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected {secret: ...}; is its variable empty?")]
pub enum HashUsers {
    Block { secret: Secret },
    Bare(Secret),
}

pub struct UserHasher(Hmac<Sha256>);

impl UserHasher {
    pub fn new(config: &HashUsers) -> anyhow::Result<Self> {
        let (HashUsers::Block { secret } | HashUsers::Bare(secret)) = config;
        // `hash_users: true` is not a secret, and known users could be tried against a weak one.
        anyhow::ensure!(
            secret.expose().len() >= 6,
            "hash_users needs a secret: give {{secret: ...}} a long random text"
        );
        Ok(Self(Hmac::new_from_slice(secret.expose().as_bytes())?))
    }

    /// A value that is a hash already stays, so that spans can pass twice.
    pub fn apply(&self, attributes: &mut AttributesMut, lexicon: &Lexicon) {
        let hash = |(position, pair): (usize, Attribute)| {
            let user = pair.value().to_text().map_or_else(|| pair.value().to_json().to_string(), Into::into);
            let is_hash = user
                .strip_prefix(PREFIX)
                .is_some_and(|hex| hex.len() == HASH_BYTES * 2 && const_hex::check(hex).is_ok());
            let digest = self.0.clone().chain_update(&user).finalize().into_bytes();
            (!is_hash && !user.is_empty())
                .then(|| (position, format!("{PREFIX}{}", const_hex::encode(&digest[..HASH_BYTES]))))
        };
        let hashes: Vec<_> = attributes
            .view()
            .iter()
            .enumerate()
            .filter(|(_, pair)| names_user(*pair, lexicon))
            .filter_map(hash)
            .collect();
        hashes.into_iter().for_each(|(position, hash)| attributes.replace(position, &*hash));
    }
}
