//! The `service` section, which ties the components together.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use etcetera::BaseStrategy;
use schemars::JsonSchema;
use serde::Deserialize;
use spanway_console::{AdminConfig, Purpose};
use spanway_receivers::otlp;
use spanway_settings::{Auth, ByteSize, Duration, Endpoint, NoEffect, no_effect, present};

use super::components::{Components, Extension};
use super::node::Node;
use super::pipelines::defined;
use super::{Config, PipelineConfig};
use crate::logging::LogConfig;

const SMALLEST_STORAGE: ByteSize = ByteSize(64 << 10);

#[derive(Clone, Debug, PartialEq)]
pub struct Storage {
    /// `None` keeps the queue in memory.
    pub directory: Option<PathBuf>,
    pub max_size: ByteSize,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Service {
    extensions: Vec<String>,
    /// Health probes, metrics and the console. Off unless listed.
    #[serde(deserialize_with = "present")]
    admin: Option<AdminConfig>,
    telemetry: Telemetry,
    /// How long to go on delivering after SIGTERM. Defaults to 8s.
    drain_timeout: Option<Duration>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Telemetry {
    logs: LogConfig,
    metrics: NoEffect,
    resource: NoEffect,
    traces: NoEffect,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Disk {
    /// Defaults to spanway/ in the XDG state folder.
    directory: Option<PathBuf>,
    /// The most that the queue may hold, shared evenly among the pipelines. Defaults to 4GiB.
    max_size: Option<ByteSize>,
}

/// The keys that are read by hand, so that their errors keep their paths.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Nested {
    #[schemars(with = "serde_json::Value")]
    storage: serde_yaml::Value,
    #[schemars(with = "serde_json::Value")]
    pipelines: serde_yaml::Value,
}

pub fn resolve(
    mut node: Node,
    mut components: Components,
    registry: &super::Registry,
) -> anyhow::Result<Config> {
    let (service, nested): (Service, Nested) = (node.take()?, node.take()?);
    let (storage, mut pipelines) =
        (node.child("storage", nested.storage), node.child("pipelines", nested.pipelines));
    node.finish()?;
    let read = |(name, node)| PipelineConfig::read(name, node, &mut components, registry);
    let pipelines = pipelines.entries()?.into_iter().map(read).collect::<anyhow::Result<Vec<_>>>()?;
    ensure!(
        !pipelines.is_empty(),
        "service.pipelines: add one, such as `traces: {{receivers: [otlp], exporters: [debug]}}`"
    );

    let mut notes = unused(&mut components, &pipelines);
    notes.extend(without_effect(&components, &service.telemetry));
    defined("service", "extensions", &service.extensions, &components.extensions)?;
    authenticate(&mut components)?;

    let admin = service
        .admin
        .map(|admin| ("service.admin.endpoint".to_owned(), admin.endpoint.clone(), Purpose::Admin(admin)));
    let health_check = |id: &String| {
        let Extension::HealthCheck(check) = components.extensions.get(id)? else { return None };
        let endpoint = check.endpoint.clone().unwrap_or_else(|| Endpoint::new("localhost", 13133));
        Some((
            format!("extensions.{id}.endpoint"),
            endpoint,
            Purpose::HealthCheck(check.path.clone().unwrap_or("/".into())),
        ))
    };
    Ok(Config {
        admin_endpoints: admin
            .into_iter()
            .chain(service.extensions.iter().filter_map(health_check))
            .collect(),
        storage: read_storage(storage, &service.extensions, &components)?,
        logs: service.telemetry.logs,
        drain_timeout: service.drain_timeout.unwrap_or(Duration::seconds(8)).0,
        receivers: components.receivers,
        exporters: components.exporters,
        pipelines,
        notes,
    })
}

/// Drops the components that no pipeline lists, with a note for each.
fn unused(components: &mut Components, pipelines: &[PipelineConfig]) -> Vec<String> {
    let receivers =
        components.receivers.extract_if(.., |id, _| !pipelines.iter().any(|own| own.receivers.contains(id)));
    let exporters =
        components.exporters.extract_if(.., |id, _| !pipelines.iter().any(|own| own.exporters.contains(id)));
    let processors = components
        .processors
        .extract_if(.., |id, _| !pipelines.iter().any(|own| own.processor_ids.contains(id)));
    let ids = receivers
        .map(|(id, _)| format!("receivers.{id}"))
        .chain(processors.map(|(id, _)| format!("processors.{id}")))
        .chain(exporters.map(|(id, _)| format!("exporters.{id}")));
    ids.map(|path| format!("{path} is in no pipeline, so it is off")).collect()
}

fn without_effect(components: &Components, telemetry: &Telemetry) -> Vec<String> {
    fn note(section: &str, id: &str, keys: &[impl AsRef<str>]) -> Option<String> {
        let paths: Vec<_> = keys.iter().map(|key| format!("{section}.{id}.{}", key.as_ref())).collect();
        (!paths.is_empty()).then(|| format!("no effect in spanway: {}", paths.join(", ")))
    }
    let Components { receivers, processors, exporters, extensions } = components;
    let notes = (receivers.iter().map(|(id, own)| note("receivers", id, &own.keys_with_no_effect())))
        .chain(processors.iter().map(|(id, own)| note("processors", id, &own.keys_with_no_effect())))
        .chain(exporters.iter().map(|(id, own)| note("exporters", id, &own.keys_with_no_effect())))
        .chain(extensions.iter().map(|(id, own)| note("extensions", id, &own.keys_with_no_effect())))
        .chain([note("service", "telemetry", &no_effect!(telemetry; metrics, resource, traces))]);
    notes.flatten().collect()
}

/// Fills each `auth` block from the extension that it names.
fn authenticate(Components { receivers, exporters, extensions, .. }: &mut Components) -> anyhow::Result<()> {
    let fill = |owner: String, auth: &mut Auth| match extensions.get(&auth.authenticator) {
        Some(Extension::BearerToken(credential)) => {
            auth.credential = credential.clone();
            Ok(())
        }
        _ => bail!(
            "{owner}: auth.authenticator names {}, which is not a bearertokenauth under extensions",
            auth.authenticator
        ),
    };
    for (id, receiver) in receivers {
        receiver
            .otlp_mut()
            .into_iter()
            .flat_map(otlp::Config::auth_mut)
            .try_for_each(|auth| fill(format!("receivers.{id}"), auth))?;
    }
    for (id, exporter) in exporters {
        let auth = exporter.connection_mut().and_then(|connection| connection.auth.as_mut());
        auth.into_iter().try_for_each(|auth| fill(format!("exporters.{id}"), auth))?;
    }
    Ok(())
}

fn read_storage(node: Node, enabled: &[String], components: &Components) -> anyhow::Result<Storage> {
    match node.value.as_str() {
        Some("memory") => return Ok(Storage { directory: None, max_size: ByteSize::mib(256) }),
        Some(_) => bail!("service.storage: expected `memory`, or `{{directory: PATH, max_size: 4GiB}}`"),
        None => {}
    }
    let Disk { directory, max_size } = node.parse()?;
    let max_size = max_size.unwrap_or(ByteSize::mib(4096));
    ensure!(
        max_size.0 >= SMALLEST_STORAGE.0,
        "service.storage.max_size: at least {SMALLEST_STORAGE}; is its unit missing?"
    );
    let mut named: Vec<_> = enabled.iter().collect();
    for (id, exporter) in &components.exporters {
        let Some(storage) = &exporter.delivery.sending_queue.storage else { continue };
        let is_defined = matches!(components.extensions.get(storage), Some(Extension::FileStorage(_)));
        ensure!(
            is_defined,
            "exporters.{id}.sending_queue.storage: {storage} is not a file_storage under extensions"
        );
        named.push(storage);
    }
    let of_extension = |id: &String| match components.extensions.get(id)? {
        Extension::FileStorage(storage) => storage.directory.clone(),
        _ => None,
    };
    let default = || Some(etcetera::base_strategy::Xdg::new().ok()?.state_dir()?.join("spanway"));
    let directory = directory.or_else(|| named.into_iter().find_map(of_extension)).or_else(default);
    let directory = directory
        .context("service.storage: there is no home folder; set its directory, or `storage: memory`")?;
    Ok(Storage { directory: Some(spanway_settings::in_home(directory)), max_size })
}
