//! Finds Laminar's settings: the YAML first, then its variables, then the files of `lmnr-cli`.

use std::path::Path;

use etcetera::BaseStrategy;
use schemars::JsonSchema;
use serde::Deserialize;
use spanway_settings::{Secret, Text, variable};

use crate::otlp::Protocol;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The project's key. Defaults to LMNR_PROJECT_API_KEY, then to the one that lmnr-cli stored.
    api_key: Option<Secret>,
    /// The user of traces that name none. `login` means the one that lmnr-cli stored.
    user_id: Option<Text>,
    protocol: Protocol,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Settings {
    pub(super) api_key: Secret,
    pub(super) protocol: Protocol,
    pub(super) user: Option<String>,
    pub(super) debug_session: Option<String>,
    /// The base URL from the environment or the file, used unless the YAML has an endpoint.
    pub(super) inherited_url: Option<String>,
}

impl Config {
    /// `None` if no key is found. A named exporter inherits none, lest one team's spans go to
    /// another's project.
    pub(super) fn resolve(&self, is_named: bool) -> anyhow::Result<Option<Settings>> {
        let stored = |file: &str, key: &str| {
            json_field(&etcetera::choose_base_strategy().ok()?.config_dir().join("lmnr").join(file), key)
        };
        let own_key = self.api_key.clone().filter(|key| !key.expose().is_empty());
        anyhow::ensure!(
            own_key.is_some() || !is_named,
            "api_key is missing; a named laminar exporter must have its own"
        );
        let inherited_key =
            || variable("LMNR_PROJECT_API_KEY").or_else(|| stored("pi-extension.json", "projectApiKey"));
        let Some(api_key) = own_key.or_else(|| inherited_key().map(Secret::new)) else { return Ok(None) };
        let user = match self.user_id.as_deref() {
            Some("login") => variable("LMNR_USER_ID")
                .or_else(|| stored("credentials.json", "userEmail"))
                .or_else(|| stored("credentials.json", "userId")),
            Some(user) => Some(user.to_owned()),
            None => variable("LMNR_USER_ID"),
        };
        let inherited_url = variable("LMNR_BASE_URL").or_else(|| stored("pi-extension.json", "baseUrl"));
        // That URL names the HTTP port, and Laminar's SDKs move to 8443 for gRPC.
        let for_protocol = |url: String| match (self.protocol, url::Url::parse(&url)) {
            (Protocol::Grpc, Ok(mut url)) if url.port().is_none() => {
                let _ = url.set_port(Some(8443));
                url.into()
            }
            _ => url,
        };
        let inherited_url = inherited_url.map(for_protocol);
        Ok(Some(Settings {
            api_key,
            protocol: self.protocol,
            user,
            debug_session: debug_session(),
            inherited_url,
        }))
    }
}

fn debug_session() -> Option<String> {
    variable("LMNR_DEBUG")
        .filter(|value| ["true", "1", "yes", "on"].contains(&value.to_lowercase().as_str()))?;
    variable("LMNR_DEBUG_SESSION_ID").or_else(|| {
        let here = std::env::current_dir().ok()?;
        here.ancestors().find_map(|folder| json_field(&folder.join(".lmnr/debug-session.json"), "session_id"))
    })
}

/// A file that is missing or malformed is ignored, as Laminar's own tools ignore it.
fn json_field(path: &Path, key: &str) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    let json: serde_json::Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    json.get(key)?.as_str().filter(|value| !value.is_empty()).map(str::to_owned)
}
