//! The log, on standard error. A warning that repeats is said once a minute, with its count.

mod stderr;

use std::collections::HashMap;
use std::fmt::Debug;
use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

pub use self::stderr::{Queued, flush};

const FOLD_INTERVAL: Duration = Duration::from_secs(60);
/// Different messages from one place in the code, in one interval.
const MAX_VARIANTS: usize = 50;
const SUMMARY_TARGET: &str = "spanway::repeated";

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogConfig {
    pub level: LogLevel,
    pub encoding: LogEncoding,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    #[serde(alias = "DEBUG")]
    Debug,
    #[default]
    #[serde(alias = "INFO")]
    Info,
    #[serde(alias = "WARN")]
    Warn,
    #[serde(alias = "ERROR")]
    Error,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogEncoding {
    #[default]
    Console,
    Json,
}

pub fn init(config: LogConfig) {
    let level = match config.level {
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Info => Level::INFO,
        LogLevel::Warn => Level::WARN,
        LogLevel::Error => Level::ERROR,
    };
    let lines = fmt::layer().with_writer(|| Queued).with_target(false).log_internal_errors(false);
    let lines = match config.encoding {
        LogEncoding::Console => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogEncoding::Json => lines.json().flatten_event(true).boxed(),
    };
    let fold = Fold::default();
    // Libraries stay silent at any level: their messages can hold headers and payloads.
    let _ = tracing_subscriber::registry()
        .with(lines)
        .with(fold.clone())
        .with(Targets::new().with_target("spanway", level))
        .try_init();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(FOLD_INTERVAL);
            fold.report();
        }
    });
}

/// For each place in the code, its messages of this interval and how often each was held back.
#[derive(Clone, Default)]
struct Fold(Arc<Mutex<HashMap<Identifier, Variants>>>);

type Variants = Vec<(String, u64)>;

impl Fold {
    fn report(&self) {
        let messages = std::mem::take(&mut *self.0.lock());
        for (message, count) in messages.into_values().flatten().filter(|(_, count)| *count > 0) {
            tracing::warn!(target: SUMMARY_TARGET, "{count} more times in the last minute: {message}");
        }
    }
}

impl<S: Subscriber> Layer<S> for Fold {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        if *event.metadata().level() > Level::WARN || event.metadata().target() == SUMMARY_TARGET {
            return true;
        }
        let mut message = String::new();
        event.record(&mut |_: &Field, value: &dyn Debug| message += &format!("{value:?}"));
        let mut places = self.0.lock();
        let variants = places.entry(event.metadata().callsite()).or_default();
        let known = variants.iter().position(|(known, _)| *known == message);
        match known.or((variants.len() >= MAX_VARIANTS).then_some(0)) {
            Some(position) => variants[position].1 += 1,
            None => variants.push((message, 0)),
        }
        known.is_none() && variants.len() < MAX_VARIANTS
    }
}
