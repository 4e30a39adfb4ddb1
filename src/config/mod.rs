//! The YAML file, read into what each pipeline needs. Every mistake is named with its place.

mod components;
mod expand;
mod node;
mod pipelines;
mod schema;
mod service;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use spanway_console::Door;
use spanway_settings::Endpoint;

use self::components::Components;
pub use self::components::{ExporterConfig, ExporterKind, ReceiverConfig};
use self::node::Node;
pub use self::pipelines::PipelineConfig;
pub use self::schema::schema;
pub use self::service::Storage;
use crate::logging::LogConfig;

pub const DEFAULT_PATH: &str = "pipeline.yaml";
pub const BUILT_IN: &str = include_str!("../../pipeline.yaml");

/// Only the components that some pipeline uses are here.
pub struct Config {
    pub receivers: BTreeMap<String, ReceiverConfig>,
    pub exporters: BTreeMap<String, ExporterConfig>,
    pub pipelines: Vec<PipelineConfig>,
    pub storage: Storage,
    /// The admin and health endpoints, each with the key that sets it.
    pub doors: Vec<(String, Endpoint, Door)>,
    pub logs: LogConfig,
    pub drain_timeout: Duration,
    /// What the operator should hear once, such as keys that have no effect.
    pub notes: Vec<String>,
}

#[derive(Clone)]
pub enum Source {
    File(PathBuf),
    BuiltIn,
}

impl Source {
    pub fn find(named: Option<PathBuf>) -> Self {
        let beside = || Path::new(DEFAULT_PATH).symlink_metadata().is_ok().then(|| DEFAULT_PATH.into());
        // The Collector's spelling.
        let plain = |path: PathBuf| {
            path.to_str().and_then(|text| text.strip_prefix("file:")).map_or(path.clone(), PathBuf::from)
        };
        named.map(plain).or_else(beside).map_or(Self::BuiltIn, Self::File)
    }

    pub fn load(&self) -> anyhow::Result<Config> {
        let text = match self {
            Self::File(path) => {
                std::fs::read_to_string(path).with_context(|| format!("cannot read {self}"))?
            }
            Self::BuiltIn => BUILT_IN.to_owned(),
        };
        Config::parse(&text).with_context(|| self.to_string())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::BuiltIn => f.write_str("the built-in pipeline.yaml (`spanway init` writes it out)"),
        }
    }
}

impl Config {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let mut value: serde_yaml::Value = serde_yaml::from_str(text.trim_start_matches('\u{feff}'))?;
        ensure!(!value.is_null(), "it is empty; `spanway init` writes one to start from");
        value.apply_merge()?;
        let mut root = Node::root(value);
        root.expand()?;
        let sections = ["receivers", "processors", "exporters", "extensions", "service"];
        let [receivers, processors, exporters, extensions, service] = root.fields(sections)?;
        service::resolve(service, Components::read(receivers, processors, exporters, extensions)?)
    }
}
