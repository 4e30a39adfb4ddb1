//! `spanway demo`: sample runs go over OTLP through a real pipeline, on free ports and in memory.

mod samples;

use std::io::{self, Write};

use anyhow::anyhow;
use prost::Message;
use spanway_exporters::Exporter;
use spanway_exporters::otlp::{Connection, Otlp, Protocol};
use spanway_model::Signal;
use tokio::runtime::Handle;

use crate::config::Config;
use crate::service::{Plan, Service, Signals};

const PIPELINE: &str = "
receivers: {otlp: {protocols: {http: {endpoint: '127.0.0.1:0'}}}}
exporters: {debug: {}}
service:
  storage: memory
  admin: {endpoint: '127.0.0.1:0'}
  pipelines: {traces: {receivers: [otlp], exporters: [debug]}}
";

pub async fn run(stay: bool, workers: Handle) -> anyhow::Result<()> {
    let mut signals = Signals::listen()?;
    let service = Service::start(Plan::new(Config::parse(PIPELINE, &Default::default())?, &workers)?)?;
    let url = service.traces_url.trim_end_matches("/v1/traces").to_owned();
    writeln!(
        io::stdout(),
        "Sending sample agent runs to a spanway at {url}.\nThey hold prompts, tool data and error text. This is what comes out:\n"
    )?;
    let mut connection = Connection::to(&url);
    connection.ignores_proxies = true;
    let sender = Otlp::new(Protocol::Http, connection, &[Signal::Traces])?;
    for request in samples::requests() {
        let body = sender.encode(Signal::Traces, request.encode_to_vec().into())?;
        sender
            .send(Signal::Traces, body, std::time::Duration::from_secs(30))
            .await
            .map_err(|error| anyhow!("the demo's receiver refused a run: {error}"))?;
    }
    if stay {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        let console = service.console_url.as_deref().unwrap_or_default();
        writeln!(io::stdout(), "The console is at {console}\nSend more to {url}/v1/traces. Ctrl-C stops.")?;
        signals.stop().await;
    }
    service.stop(tokio::time::Instant::now()).await;
    Ok(writeln!(
        io::stdout(),
        "To see your own agents, run `spanway` and set\n  OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://localhost:4318/v1/traces"
    )?)
}
