//! The `laminar` exporter: OTLP, plus the keys that Laminar reads in place of what it ignores.

mod keys;
mod settings;

use spanway_model::Signal;
use spanway_settings::Secret;

use self::keys::Translator;
pub use self::settings::Config;
use crate::otlp::{Connection, Otlp, Protocol};

/// `None` if no key is found, which turns it off.
pub fn build(
    config: &Config,
    is_named: bool,
    mut connection: Connection,
    signals: &[Signal],
) -> anyhow::Result<Option<Otlp>> {
    anyhow::ensure!(
        !signals.contains(&Signal::Metrics),
        "Laminar takes no metrics; remove it from that pipeline"
    );
    let Some(settings) = config.resolve(is_named)? else { return Ok(None) };
    let default =
        if settings.protocol == Protocol::Grpc { "https://api.lmnr.ai:8443" } else { "https://api.lmnr.ai" };
    let endpoint = connection.endpoint.as_deref().or(settings.inherited_url.as_deref()).unwrap_or(default);
    connection.endpoint = Some(endpoint.trim_end_matches('/').trim_end_matches("/v1/traces").to_owned());
    connection
        .headers
        .0
        .push(("authorization".into(), Secret::new(format!("Bearer {}", settings.api_key.expose()))));
    let (translator, otlp) = (Translator::new(&settings), Otlp::new(settings.protocol, connection, signals)?);
    Ok(Some(otlp.for_vendor("the project key (api_key or LMNR_PROJECT_API_KEY)", move |batch| {
        translator.translate(batch)
    })))
}
