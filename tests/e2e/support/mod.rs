//! The process under test, a mock backend, and builders for spans.

mod backend;
mod process;
mod spans;

use std::time::{Duration, Instant};

pub use serde_json::{Value, json};

pub use self::backend::*;
pub use self::process::*;
pub use self::spans::*;

/// Polls until `condition` holds. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_close(got: f64, want: f64) {
    assert!((got - want).abs() <= want.abs() * 1e-6 + 1e-12, "{got} is not {want}");
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}

pub fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

/// The parts of a configuration with one pipeline, each as the inside of a YAML flow mapping.
#[derive(Clone, Default)]
pub struct Yaml {
    pub port: String,
    pub limits: String,
    pub processors: String,
    pub exporters: Vec<(String, String)>,
    pub pipeline: String,
    pub service: String,
    pub extensions: String,
}

impl Yaml {
    pub fn to(backend: &Backend) -> Self {
        Self::default().and("otlp_http", backend, "")
    }

    /// Adds an exporter that retries quickly.
    pub fn and(mut self, id: &str, backend: &Backend, more: &str) -> Self {
        let retry = if more.contains("retry_on_failure") {
            ""
        } else {
            "retry_on_failure: {initial_interval: 10ms, max_interval: 100ms},"
        };
        self.exporters.push((id.into(), format!("endpoint: '{}', {retry} {more}", backend.url)));
        self
    }
}

impl std::fmt::Display for Yaml {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { port, limits, processors, exporters, pipeline, service, extensions } = self;
        let ids: Vec<_> = exporters.iter().map(|(id, _)| id.as_str()).collect();
        let exporters: Vec<_> = exporters.iter().map(|(id, body)| format!("{id}: {{{body}}}")).collect();
        writeln!(
            f,
            "receivers: {{otlp: {{protocols: {{http: {{endpoint: 'localhost:0', {port}}}}}, limits: {{{limits}}}}}}}"
        )?;
        writeln!(
            f,
            "processors: {{{processors}}}\nexporters: {{{}}}\nextensions: {{{extensions}}}",
            exporters.join(", ")
        )?;
        let traces = format!("receivers: [otlp], exporters: [{}], {pipeline}", ids.join(", "));
        writeln!(
            f,
            "service: {{admin: {{endpoint: '127.0.0.1:0'}}, pipelines: {{traces: {{{traces}}}}}, {service}}}"
        )
    }
}

/// What a backend gets when these requests go through the five processors with these settings.
pub fn through(processors: &str, requests: &[Request]) -> Spans {
    let backend = Backend::start();
    let mut spanway = Spanway::start(Yaml {
        processors: processors.into(),
        service: "storage: memory".into(),
        ..Yaml::to(&backend)
    });
    requests.iter().for_each(|request| spanway.send(request));
    spanway.stop();
    backend.spans()
}
