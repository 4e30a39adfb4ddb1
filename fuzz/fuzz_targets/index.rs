//! Any bytes give an error, or go through every processor and come out as valid OTLP.
#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use spanway_engine::Engine;
use spanway_model::{MaxDepth, Signal};
use spanway_processors::{Chain, ChainConfig, ErrorTypeConfig, LinkConfig, Mode, StripConfig, UsageConfig};
use spanway_queue::Kind;

static CHAIN: LazyLock<Chain> = LazyLock::new(|| {
    let config = ChainConfig::default()
        .with("link", LinkConfig { mode: Mode::Merge, ..LinkConfig::default() })
        .with("usage", UsageConfig::default())
        .with("error_type", ErrorTypeConfig::default())
        .with("strip", StripConfig::default());
    Chain::new(&config).unwrap()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(prepared) = CHAIN.prepare(Signal::Traces, bytes.to_vec().into(), MaxDepth::HIGHEST, |_| false) else { return };
    let (now, spans) = (Duration::from_secs(1 << 30), prepared.items());
    let mut engine = Engine::new(&CHAIN);
    let mut commits = vec![engine.accept(&CHAIN, prepared, now).finish(&CHAIN, None, None)];
    while engine.has_waiting() {
        commits.push(engine.flush(&CHAIN, now).finish(&CHAIN, None, None));
    }
    assert_eq!(commits.iter().map(|commit| commit.items as usize).sum::<usize>(), spans);
    for record in commits.into_iter().flat_map(|commit| commit.records).filter(|record| record.kind == Kind::Spans) {
        ExportTraceServiceRequest::decode(record.bytes).unwrap();
    }
});
