//! The `debug` exporter: prints each run as a tree, with its times, tokens, cost and failures.

mod line;
mod traces;
mod tree;

use std::io::Write;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use spanway_model::{Batch, Signal};
use spanway_settings::{NoEffect, no_effect};

pub use self::line::{dollars, printable, thousands};
pub use self::traces::Traces;
use crate::{ExportError, Exporter, PartialSuccess};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub verbosity: Verbosity,
    sampling_initial: NoEffect,
    sampling_thereafter: NoEffect,
    use_internal_logger: NoEffect,
}

impl Config {
    pub fn keys_with_no_effect(&self) -> Vec<String> {
        no_effect!(self; sampling_initial, sampling_thereafter, use_internal_logger)
            .into_iter()
            .map(str::to_owned)
            .collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verbosity {
    /// One line for each trace.
    Basic,
    /// A tree for each trace that has a run or a model call, and one line for the others.
    #[default]
    Normal,
    /// Every span, with its attributes.
    Detailed,
}

pub struct Debug(Mutex<Traces>);

impl Debug {
    pub fn new(config: &Config) -> Self {
        Self(Traces::new(config.verbosity).into())
    }
}

/// A closed standard output is no reason to hold spans back.
fn print(text: &str) {
    let _ = std::io::stdout().lock().write_all(text.as_bytes());
}

impl Exporter for Debug {
    fn destination(&self) -> String {
        "standard output".into()
    }

    /// All its work is here, where it may block.
    fn encode(&self, signal: Signal, request: Bytes) -> anyhow::Result<Bytes> {
        if signal == Signal::Traces {
            let (batch, mut traces) = (Batch::reopen(request)?, self.0.lock());
            traces.add(&batch, Instant::now());
            print(&traces.take_overflow());
        } else {
            print(&format!("{signal}: {} bytes\n", request.len()));
        }
        Ok(Bytes::new())
    }

    fn send(&self, _: Signal, _: Bytes, _: Duration) -> BoxFuture<'_, Result<PartialSuccess, ExportError>> {
        Box::pin(std::future::ready(Ok(PartialSuccess::default())))
    }

    fn is_sequential(&self) -> bool {
        true
    }

    fn tick(&self, is_final: bool) {
        print(&self.0.lock().take_ready((!is_final).then(Instant::now)));
    }
}
