//! What every librdkafka client of ours starts from.

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};

use super::Cluster;

impl Cluster {
    /// The cluster's properties with a client's `own`, checked without connecting.
    pub fn client(&self, own: &[(&'static str, String)]) -> anyhow::Result<ClientConfig> {
        let mut config = ClientConfig::new();
        for (key, value) in self.properties()?.iter().chain(own) {
            config.set(*key, value);
        }
        match config.set_log_level(RDKafkaLogLevel::Emerg).create_native_config() {
            // Its own message quotes the value, which may be a secret.
            Err(KafkaError::ClientConfig(_, cause, ..)) => anyhow::bail!(cause),
            checked => Ok(checked.map(|_| config)?),
        }
    }
}

/// Logs a client's troubles under the path of its component.
#[derive(Clone)]
pub struct Reporter(pub String);

impl ClientContext for Reporter {
    fn error(&self, error: KafkaError, reason: &str) {
        // The first only sums up errors that have been reported, and the second is no error.
        let quiet = [RDKafkaErrorCode::AllBrokersDown, RDKafkaErrorCode::PartitionEOF];
        if error.rdkafka_error_code().is_none_or(|code| !quiet.contains(&code)) {
            // Without its timings, so that repeats can be folded.
            tracing::warn!("{}: {}", self.0, reason.split(" (after ").next().unwrap_or(reason));
        }
    }
}

impl ConsumerContext for Reporter {}
