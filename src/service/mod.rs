//! Runs a configuration: opens its ports and queues, follows reloads, and drains at the end.

mod catalog;
mod pipeline;
mod plan;
mod runtime;

use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use futures_util::future::join_all;
use spanway_console::{Admin, Purpose, Wiring};
use spanway_queue::{OpenError, Store};
use spanway_receivers::kafka;
use spanway_receivers::otlp::Listener;
use spanway_settings::Endpoint;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout_at};

pub use self::catalog::build_chain;
use self::pipeline::Running;
pub use self::pipeline::SET_ASIDE;
use self::plan::PlannedPipeline;
pub use self::plan::{Plan, build_exporter};
pub use self::runtime::{Runtimes, Signal, Signals};
use crate::config::{Config, Source, Storage};

/// How often to look whether a pipeline has drained, and whether a removed one's backlog has expired.
const DRAIN_POLL: Duration = Duration::from_millis(5);
const EXPIRY_POLL: Duration = Duration::from_secs(3600);
/// The pipelines in use get this part of the budget even if removed ones have filled it.
const LEAST_SHARE: u64 = 16;

pub async fn run(source: Source, config: Config, workers: Handle) -> anyhow::Result<()> {
    // Before any port opens, so that whoever sees one open can stop us cleanly.
    let mut signals = Signals::listen()?;
    let start = async { Service::start(Plan::new(config, &workers)?) };
    let mut service = start.await.with_context(|| source.to_string())?;
    let stop_signalled = loop {
        let signal = tokio::select! {
            signal = signals.next() => signal,
            () = service.keep_up() => continue,
        };
        if signal == Signal::Stop {
            break Instant::now();
        }
        // A reload cannot be left half done, but its time counts against a stop that comes meanwhile.
        let mut reloading = pin!(reload(&mut service, &source, &workers));
        let is_stopping = tokio::select! {
            () = &mut reloading => false,
            () = signals.stop() => true,
        };
        if is_stopping {
            let signalled = Instant::now();
            reloading.await;
            break signalled;
        }
    };
    tokio::select! {
        () = service.stop(stop_signalled) => {}
        () = signals.stop() => tracing::warn!("stopping at once"),
    }
    Ok(())
}

async fn reload(service: &mut Service, source: &Source, workers: &Handle) {
    let source = source.find_again();
    match async { service.reload(Plan::new(source.load()?, workers)?).await }.await {
        Ok(()) => tracing::info!("reloaded {source}"),
        Err(error) => tracing::error!("cannot reload, so nothing has changed: {error:#}"),
    }
}

pub struct Service {
    /// By the path of the key that sets the endpoint, with that key's value.
    listeners: Vec<(String, Endpoint, Listener)>,
    readers: Vec<kafka::Running>,
    pipelines: BTreeMap<String, Running>,
    /// Pipelines that a reload has removed, each with the time until which it may go on delivering.
    retiring: Vec<(String, Running, Instant)>,
    admin: Arc<Admin>,
    /// Where an OTLP/HTTP exporter on this machine should send traces.
    pub traces_url: String,
    pub console_url: Option<String>,
    admin_endpoints: Vec<(String, Endpoint, Purpose)>,
    storage: Storage,
    drain_timeout: Duration,
    /// Last, so that the folder stays locked until the logs have closed.
    store: Store,
}

impl Service {
    pub fn start(plan: Plan) -> anyhow::Result<Self> {
        let console =
            plan.config.admin_endpoints.iter().find_map(|(.., purpose)| {
                if let Purpose::Admin(config) = purpose { Some(config) } else { None }
            });
        let (admin, mut console_url) = (Admin::install(console)?, None);
        // Ports come first: a second copy on the same machine should hear of the port, then of the folder.
        let listeners = bind_receivers(&plan, &[])?;
        for (key, endpoint, purpose) in &plan.config.admin_endpoints {
            let (sockets, bound) = endpoint.bind().map_err(|error| cannot_listen(key, endpoint, &error))?;
            spanway_console::serve(&admin, purpose, sockets)?;
            let offers = if let Purpose::Admin(_) = purpose {
                "the console, /metrics, /healthz and /readyz are"
            } else {
                "readiness is"
            };
            tracing::info!("{key}: http://{bound} is where {offers}");
            console_url.get_or_insert(format!("http://{bound}"));
        }
        let Config { storage, admin_endpoints, drain_timeout, .. } = &plan.config;
        let mut service = Self {
            store: open_store(storage)?,
            listeners: Vec::new(),
            readers: Vec::new(),
            pipelines: BTreeMap::new(),
            retiring: Vec::new(),
            admin,
            console_url,
            traces_url: String::new(),
            admin_endpoints: admin_endpoints.clone(),
            storage: storage.clone(),
            drain_timeout: *drain_timeout,
        };
        service.apply(&plan, service.open_pipelines(&plan)?, listeners);
        service.admin.set_ready(true);
        Ok(service)
    }

    async fn reload(&mut self, plan: Plan) -> anyhow::Result<()> {
        ensure!(
            plan.config.storage.directory == self.storage.directory,
            "service.storage: moving it needs a restart"
        );
        ensure!(
            plan.config.admin_endpoints == self.admin_endpoints,
            "service.admin and health_check: changing them needs a restart"
        );
        let is_on = |id: &&String| self.pipelines.values().any(|running| running.has_exporter(id));
        if let Some(id) = plan.keyless.iter().find(is_on) {
            bail!(
                "exporters.{id}: its key is gone, so it would miss spans; to turn it off, take it out of the pipeline"
            );
        }
        let listeners = bind_receivers(&plan, &self.listeners)?;
        let opened = self.open_pipelines(&plan)?;
        (self.storage, self.drain_timeout) = (plan.config.storage.clone(), plan.config.drain_timeout);
        self.stop_readers().await;
        self.apply(&plan, opened, listeners);
        join_all(self.retiring.iter().map(|(_, running, _)| running.begin_draining())).await;
        Ok(())
    }

    /// Closes the retiring pipelines that are done, and passes on their room. Safe to cancel.
    async fn keep_up(&mut self) {
        tokio::time::sleep(if self.retiring.is_empty() { EXPIRY_POLL } else { DRAIN_POLL }).await;
        let is_done = |(_, running, deadline): &mut (_, Running, _)| {
            running.is_drained() || *deadline <= Instant::now()
        };
        let closed =
            self.retiring.extract_if(.., is_done).inspect(|(_, running, _)| running.report_backlog()).count();
        if closed > 0 || self.retiring.is_empty() {
            self.share_budget();
        }
    }

    /// What removed pipelines have left on disk counts against the budget, until it expires.
    fn share_budget(&self) {
        let on_disk =
            self.pipelines.iter().filter(|(_, own)| !own.reads_kafka).map(|(name, _)| name.as_str());
        let in_use: Vec<_> = on_disk.collect();
        let open: Vec<_> =
            in_use.iter().copied().chain(self.retiring.iter().map(|(name, ..)| name.as_str())).collect();
        if let Err(error) = self.store.retain_pipelines(&open) {
            tracing::warn!("cannot look for the queues of removed pipelines: {error}");
        }
        let budget = self.storage.max_size.0;
        let free = budget.saturating_sub(self.store.size_of_others(&in_use)).max(budget / LEAST_SHARE);
        self.pipelines.values().for_each(|own| own.set_budget(free / self.pipelines.len() as u64));
    }

    /// Opens the plan's pipelines that cannot go on from a running one. One that reads Kafka always
    /// starts afresh, from the last commit.
    fn open_pipelines(&self, plan: &Plan) -> anyhow::Result<BTreeMap<String, Running>> {
        let is_new = |planned: &&PlannedPipeline| {
            let mut open =
                self.pipelines.iter().chain(self.retiring.iter().map(|(name, own, _)| (name, own)));
            planned.reads_kafka || !open.any(|(name, own)| *name == planned.name && !own.reads_kafka)
        };
        let open = |planned: &PlannedPipeline| {
            let opened = Running::open(planned, &self.store);
            Ok((planned.name.clone(), opened.map_err(|error| cannot_store(&self.storage, error.into()))?))
        };
        plan.pipelines.iter().filter(is_new).map(open).collect()
    }

    /// Puts a plan in force, and retires the pipelines that it has no place for.
    fn apply(
        &mut self,
        plan: &Plan,
        mut next: BTreeMap<String, Running>,
        mut listeners: Vec<(String, Endpoint, Listener)>,
    ) {
        for planned in &plan.pipelines {
            if !next.contains_key(&planned.name) {
                let is_it = |name: &String, own: &Running| *name == planned.name && !own.reads_kafka;
                next.extend(self.pipelines.extract_if(.., |name, own| is_it(name, own)));
                let returning = self.retiring.extract_if(.., |(name, own, _)| is_it(name, own));
                next.extend(returning.map(|(name, own, _)| (name, own)));
            }
            if let Some(running) = next.get_mut(&planned.name) {
                running.update(planned, &self.store);
            }
        }
        let removed = std::mem::replace(&mut self.pipelines, next).into_iter();
        self.retiring.extend(removed.map(|(name, own)| (name, own, Instant::now() + self.drain_timeout)));
        self.retiring.iter_mut().for_each(|(_, own, _)| own.retire(plan, &self.store));
        self.watch(plan);
        self.admin.forget_removed();
        self.share_budget();

        listeners.append(&mut self.listeners);
        for receiver in &plan.receivers {
            let own = plan.pipelines.iter().filter(|planned| planned.receivers.contains(&receiver.id));
            receiver.fan_out.set_pipelines(
                own.filter_map(|planned| Some(self.pipelines.get(&planned.name)?.pipeline())).collect(),
            );
            for (key, config) in receiver.listeners() {
                let Some(position) =
                    listeners.iter().position(|(_, endpoint, _)| *endpoint == config.endpoint)
                else {
                    continue;
                };
                let (_, endpoint, mut listener) = listeners.remove(position);
                listener.start(config);
                if self.listeners.is_empty() || config.protocol == "http" {
                    self.traces_url = plan::base_url(config, listener.endpoint()) + "/v1/traces";
                }
                self.listeners.push((key, endpoint, listener));
            }
        }
        let deliveries = self.pipelines.values().flat_map(Running::deliveries).collect();
        let refusing = self.pipelines.values().filter(|own| !own.reads_kafka);
        let pipelines = refusing.map(|own| Arc::downgrade(&own.pipeline())).collect();
        self.admin.set_wiring(Wiring { traces_url: self.traces_url.clone(), deliveries, pipelines });
        let mut bound = self.listeners.iter().map(|(.., listener)| listener.endpoint().clone());
        plan.describe(|endpoint| bound.next().unwrap_or_else(|| endpoint.clone()))
            .iter()
            .for_each(|line| tracing::info!("{line}"));
        plan.config.notes.iter().for_each(|note| tracing::warn!("{note}"));
        self.readers = plan.receivers.iter().filter_map(|own| Some(own.kafka()?.start())).collect();
    }

    /// Most of the time is for delivery, and the rest for leaving the group.
    async fn stop_readers(&mut self) {
        let deadline = (Instant::now() + self.drain_timeout * 3 / 4).into_std();
        let stopping = join_all(self.readers.drain(..).map(|reader| reader.stop(deadline)));
        let _ = tokio::time::timeout(self.drain_timeout, stopping).await;
    }

    /// Shows the console one pipeline of each receiver, so that no call counts twice, and by choice
    /// one without content.
    fn watch(&self, plan: &Plan) {
        let mut traces: Vec<_> =
            plan.pipelines.iter().filter(|planned| planned.signal == spanway_model::Signal::Traces).collect();
        traces.sort_by_key(|planned| (planned.chain.catalog().is_none(), planned.config.keeps_content()));
        let mut watched: Vec<&String> = Vec::new();
        for planned in traces {
            let is_new = planned.receivers.iter().all(|id| !watched.contains(&id));
            watched.extend(planned.receivers.iter().filter(|_| is_new));
            let observer = self.admin.observer(planned.config.keeps_content()).filter(|_| is_new);
            self.pipelines
                .get(&planned.name)
                .into_iter()
                .for_each(|running| running.pipeline().set_observer(observer.clone()));
        }
    }

    /// Stops accepting, releases waiting spans, and delivers what it can in time.
    pub async fn stop(mut self, signalled: Instant) {
        let deadline = signalled + self.drain_timeout;
        self.admin.set_ready(false);
        // Slow senders get a part of the time, so that most is left for delivery.
        let closing = join_all(self.listeners.drain(..).map(|(.., listener)| listener.close()));
        let _ = tokio::join!(tokio::time::timeout(self.drain_timeout / 4, closing), self.stop_readers());
        let pipelines: Vec<_> =
            self.pipelines.values().chain(self.retiring.iter().map(|(_, own, _)| own)).collect();
        let drained = async {
            join_all(pipelines.iter().map(|own| own.begin_draining())).await;
            while !pipelines.iter().all(|own| own.is_drained()) {
                tokio::time::sleep(DRAIN_POLL).await;
            }
        };
        let _ = timeout_at(deadline, drained).await;
        pipelines.into_iter().for_each(Running::report_backlog);
    }
}

/// Binds the plan's receiver ports, but for those that are `open` already.
fn bind_receivers(
    plan: &Plan,
    open: &[(String, Endpoint, Listener)],
) -> anyhow::Result<Vec<(String, Endpoint, Listener)>> {
    let mut open: Vec<_> = open.iter().map(|(_, endpoint, _)| endpoint).collect();
    let mut bound = Vec::new();
    for (key, config) in plan.receivers.iter().flat_map(plan::PlannedReceiver::listeners) {
        if let Some(position) = open.iter().position(|endpoint| **endpoint == config.endpoint) {
            open.swap_remove(position);
            continue;
        }
        let listener =
            Listener::bind(config).map_err(|error| cannot_listen(&key, &config.endpoint, &error))?;
        bound.push((key, config.endpoint.clone(), listener));
    }
    Ok(bound)
}

fn cannot_listen(key: &str, endpoint: &Endpoint, error: &io::Error) -> anyhow::Error {
    if error.kind() != io::ErrorKind::AddrInUse {
        return anyhow!("{key}: cannot listen on {endpoint}: {error}");
    }
    let variable =
        ["grpc", "http"].into_iter().find(|name| key.contains(name)).unwrap_or("admin").to_uppercase();
    anyhow!(
        "{key}: {endpoint} is already in use, perhaps by a Collector or another spanway; choose another port \
         there, or with the shipped pipeline.yaml set SPANWAY_{variable}=localhost:{}",
        endpoint.port().saturating_add(10)
    )
}

fn open_store(storage: &Storage) -> anyhow::Result<Store> {
    let Some(directory) = &storage.directory else { return Ok(Store::memory()) };
    Store::open(directory).map_err(|error| cannot_store(storage, error))
}

fn cannot_store(storage: &Storage, error: OpenError) -> anyhow::Error {
    anyhow!(
        "service.storage: cannot keep the queue in {}: {error}; set service.storage.directory to a folder of its \
         own that it can write, or `storage: memory` to do without a disk",
        storage.directory.clone().unwrap_or_default().display()
    )
}
