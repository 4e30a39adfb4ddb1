//! Any bytes give an error, or go through every processor and come out as valid OTLP.
#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use spanway_engine::Engine;
use spanway_model::MaxDepth;
use spanway_processors::{Chain, ChainConfig, LinkConfig, Mode};
use spanway_queue::Kind;

static CHAIN: LazyLock<Chain> = LazyLock::new(|| {
    let config = ChainConfig {
        link: Some(LinkConfig { mode: Mode::Merge, ..LinkConfig::default() }),
        usage: Some(Default::default()),
        error_type: Some(Default::default()),
        strip: Some(Default::default()),
        ..ChainConfig::default()
    };
    Chain::new(&config).unwrap()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(work) = CHAIN.read(bytes.to_vec().into(), MaxDepth::HIGHEST) else { return };
    let (now, spans) = (Duration::from_secs(1 << 30), work.batch.len());
    let mut engine = Engine::new(&CHAIN, now);
    let commits = [engine.accept(&CHAIN, work, now, None), engine.flush(&CHAIN, now)].map(|turn| turn.finish(&CHAIN, None));
    assert_eq!(commits.iter().map(|commit| commit.items as usize).sum::<usize>(), spans);
    for record in commits.into_iter().flat_map(|commit| commit.records).filter(|record| record.kind == Kind::Spans) {
        ExportTraceServiceRequest::decode(record.bytes).unwrap();
    }
});
