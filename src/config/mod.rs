//! The YAML file, read into what each pipeline needs. Every mistake is named with its place.

mod components;
mod expand;
mod node;
mod pipelines;
mod registry;
mod schema;
mod service;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use spanway_console::Purpose;
use spanway_settings::Endpoint;

use self::components::Components;
pub use self::components::{ExporterConfig, ExporterKind, ReceiverConfig};
use self::node::Node;
pub use self::pipelines::PipelineConfig;
pub use self::registry::Registry;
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
    pub admin_endpoints: Vec<(String, Endpoint, Purpose)>,
    pub logs: LogConfig,
    pub drain_timeout: Duration,
    /// What the operator should hear once, such as keys that have no effect.
    pub notes: Vec<String>,
}

/// Where the YAML comes from, and the types of component that it may name.
#[derive(Clone)]
pub struct Source {
    /// `None` for the built-in one.
    path: Option<PathBuf>,
    pub registry: Arc<Registry>,
}

impl Source {
    pub fn find(named: Option<PathBuf>, registry: Arc<Registry>) -> Self {
        let beside = || Path::new(DEFAULT_PATH).symlink_metadata().is_ok().then(|| DEFAULT_PATH.into());
        // The Collector's spelling.
        let plain = |path: PathBuf| {
            path.to_str().and_then(|text| text.strip_prefix("file:")).map_or(path.clone(), PathBuf::from)
        };
        Self { path: named.map(plain).or_else(beside), registry }
    }

    /// The user may have written the file since the start.
    pub fn find_again(&self) -> Self {
        Self::find(self.path.clone(), self.registry.clone())
    }

    pub fn load(&self) -> anyhow::Result<Config> {
        let text = match &self.path {
            Some(path) => std::fs::read_to_string(path).with_context(|| format!("cannot read {self}"))?,
            None => BUILT_IN.to_owned(),
        };
        Config::parse(&text, &self.registry).with_context(|| self.to_string())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.path {
            Some(path) => path.display().fmt(f),
            None => f.write_str("the built-in pipeline.yaml (`spanway init` writes it out)"),
        }
    }
}

impl Config {
    pub fn parse(text: &str, registry: &Registry) -> anyhow::Result<Self> {
        let mut value: serde_yaml::Value = serde_yaml::from_str(text.trim_start_matches('\u{feff}'))?;
        ensure!(!value.is_null(), "it is empty; `spanway init` writes one to start from");
        value.apply_merge()?;
        let mut root = Node::root(value);
        root.expand()?;
        let sections = ["receivers", "processors", "exporters", "extensions", "service"];
        let [receivers, processors, exporters, extensions, service] = root.fields(sections)?;
        let components = Components::read([receivers, processors, exporters, extensions], registry)?;
        service::resolve(service, components, registry)
    }
}
