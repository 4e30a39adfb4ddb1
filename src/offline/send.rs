//! `spanway send`: saved OTLP to any endpoint, through the same delivery as a running pipeline.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use spanway_exporters::otlp::{Connection, Otlp, Protocol};
use spanway_exporters::{Delivery, DeliveryConfig, Exporter, Phase, Route};
use spanway_model::{ContentPolicy, MaxDepth, Signal, items, repair};
use spanway_processors::{Chain, ChainConfig, StripConfig};
use spanway_queue::{Kind, Record, Retention, Store};
use spanway_settings::{Duration, Secret};
use tokio::runtime::Handle;

use super::files;
use crate::config::{Config, PipelineConfig, Source};
use crate::service::{SET_ASIDE, build_exporter};

const BUFFER_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to send; /v1/traces is added unless it is there
    #[arg(long, value_name = "URL", default_value = "http://localhost:4318")]
    endpoint: String,
    /// Use OTLP/gRPC, over TLS unless the endpoint begins with http://
    #[arg(long)]
    grpc: bool,
    /// A header to send; may be repeated
    #[arg(long = "header", short = 'H', value_name = "NAME=VALUE")]
    headers: Vec<String>,
    /// Send as this exporter of the YAML does, with its endpoint and key
    #[arg(long, value_name = "ID", conflicts_with_all = ["endpoint", "grpc", "headers"])]
    exporter: Option<String>,
    /// What the files hold
    #[arg(long, default_value = "traces", value_parser = ["traces", "logs", "metrics"])]
    signal: String,
    /// How long to retry a request before giving up
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    retry_for: Duration,
    /// Saved OTLP: protobuf, JSON or JSON Lines; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub async fn run(arguments: Arguments, source: Source) -> anyhow::Result<()> {
    let signal =
        Signal::ALL.into_iter().find(|signal| signal.name() == arguments.signal).unwrap_or(Signal::Traces);
    let (exporter, config) = match &arguments.exporter {
        Some(id) => {
            let config = source.load()?;
            (configured(id, &config, &source, signal)?, Some(config))
        }
        None => {
            let has_backlog = arguments.files.iter().any(|file| set_aside_folder(file).is_some());
            let config = has_backlog.then(|| source.load()).transpose();
            (from_flags(&arguments, signal)?, config.context("set-aside files are sent under today's strip")?)
        }
    };
    let policy = |file: &PathBuf| match &config {
        Some(config) => policy_for(file, arguments.exporter.as_ref(), config, signal),
        None => Ok(None),
    };
    let policies = arguments.files.iter().map(policy).collect::<anyhow::Result<Vec<_>>>()?;
    let destination = exporter.destination();
    let mut config = DeliveryConfig::default();
    config.retry_on_failure.max_elapsed_time = arguments.retry_for;
    // In order, so that a spanway at the other end sees the spans as they were recorded.
    config.sending_queue.num_consumers = Some(1);
    let route = Route {
        pipeline: "send".into(),
        exporter: "send".into(),
        signal,
        policy: None,
        set_aside: None,
        all_matches: Vec::new(),
    };
    let (log, delivery) =
        (Store::memory().log("send", BUFFER_BYTES)?, Delivery::new(route, exporter, config));
    let running = tokio::spawn(delivery.clone().run(log.reader("send", Retention::Refuse)?));

    let (watched, runtime) = (delivery.clone(), Handle::current());
    let feed = move || {
        let mut total = 0;
        let read = files::read(&arguments.files, signal, |file, request| {
            let request = match &policies[file] {
                Some(policy) => policy.apply_again(signal, request)?,
                None => repair(signal, &request, MaxDepth::HIGHEST)?.into(),
            };
            let count = items::count(signal, &request);
            let reservation = loop {
                ensure!(
                    watched.health().dropped == 0 || watched.health().delivered > 0,
                    "stopped, since nothing gets through"
                );
                match log.reserve(request.len() * 2) {
                    Ok(reservation) if log.usage().0 < BUFFER_BYTES / 4 => break reservation,
                    _ => std::thread::sleep(std::time::Duration::from_millis(5)),
                }
            };
            let records = vec![Record { kind: Kind::Spans, bytes: request }];
            runtime.block_on(
                log.ticket(log.epoch()).commit(records, count as u32, Some(reservation)).synced(),
            )?;
            total += count;
            Ok(())
        });
        (read, total, log)
    };
    let (read, total, _log) = tokio::task::spawn_blocking(feed).await?;
    delivery.set_phase(Phase::Draining);
    running.await?;
    let (delivered, items) = (delivery.health().delivered, signal.items().replace('_', " "));
    writeln!(io::stdout(), "sent {delivered} of {total} {items} to {destination}")?;
    read?;
    ensure!(total > 0, "the input holds no {items}");
    ensure!(delivered == total, "{} {items} were not delivered", total - delivered);
    Ok(())
}

fn configured(
    id: &str,
    config: &Config,
    source: &Source,
    signal: Signal,
) -> anyhow::Result<Arc<dyn Exporter>> {
    let own =
        config.exporters.get(id).with_context(|| format!("no pipeline of {source} has the exporter {id}"))?;
    build_exporter(id, own, &[signal])?.with_context(|| format!("the exporter {id} is off: it found no key"))
}

/// The policy for one file. A configured exporter gets no more than its pipeline would let through.
/// What was set aside is a backlog, so today's policy applies wherever it is sent.
fn policy_for(
    file: &Path,
    exporter: Option<&String>,
    config: &Config,
    signal: Signal,
) -> anyhow::Result<Option<Chain>> {
    let folder = set_aside_folder(file);
    let storage = config.storage.directory.as_ref().and_then(|storage| storage.canonicalize().ok());
    let is_ours = folder.as_ref().zip(storage).is_some_and(|(folder, storage)| folder.starts_with(storage));
    let route =
        folder.as_deref().and_then(Path::file_name).unwrap_or_default().to_string_lossy().replace('+', "/");

    let pipelines = config.pipelines.iter().filter(|own| own.signal == signal);
    let candidates: Vec<_> = match exporter {
        Some(id) => pipelines.filter(|own| own.exporters.contains(id)).collect(),
        None if is_ours => pipelines.collect(),
        None => return Ok(None),
    };
    // The pipeline that set it aside, or else one that sends no content.
    let rank =
        |own: &&PipelineConfig| (!route.ends_with(&format!("@{}", own.name)), own.chain.keeps_content());
    let pipeline = candidates.into_iter().min_by_key(rank);
    let chain = &pipeline.with_context(|| format!("no {signal} pipeline sends there"))?.chain;
    // The keys that the operator's edits write are spared, but only where those edits wrote them.
    let strip_alone = chain
        .find::<StripConfig>()
        .map(|strip| ChainConfig::default().with("strip", strip.clone()))
        .unwrap_or_default();
    Chain::new(if folder.is_some() { chain } else { &strip_alone }).map(Some)
}

fn set_aside_folder(file: &Path) -> Option<PathBuf> {
    let folder = file.canonicalize().ok()?.parent()?.to_owned();
    folder.parent()?.ends_with(SET_ASIDE).then_some(folder)
}

fn from_flags(arguments: &Arguments, signal: Signal) -> anyhow::Result<Arc<dyn Exporter>> {
    let mut connection =
        Connection::to(arguments.endpoint.trim_end_matches('/').trim_end_matches(signal.http_path()));
    for header in &arguments.headers {
        let (name, value) = header.split_once(['=', ':']).context("--header: expected NAME=VALUE")?;
        connection.headers.0.push((name.trim().to_owned(), Secret::new(value)));
    }
    Ok(Arc::new(Otlp::new(
        if arguments.grpc { Protocol::Grpc } else { Protocol::Http },
        connection,
        &[signal],
    )?))
}
