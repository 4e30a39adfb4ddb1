//! Microbenchmarks, in spans a second: `cargo bench`. Each processor's figure includes the index,
//! which `no_processors` gives alone, and the encoding.
#![expect(clippy::unwrap_used, reason = "a benchmark has nobody to report to")]

use std::fs;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use divan::Bencher;
use divan::counter::ItemsCount;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest as Request;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use prost::Message;
use spanway_engine::Engine;
use spanway_model::{Batch, MaxDepth, Signal, items, json};
use spanway_processors::{Chain, ChainConfig};
use spanway_queue::{Kind, Record, Retention, Store};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RECORDINGS: [&str; 3] = ["pi-durable-failures", "pydantic-ai", "laminar-pi-extension"];

fn main() {
    divan::Divan::default().min_time(Duration::from_millis(500)).config_with_args().main();
}

/// Copies of a recording, each under ids of its own.
struct Traffic(Request);

impl Traffic {
    fn of(recording: &str) -> Self {
        let folder = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus").join(recording));
        let mut files: Vec<_> = folder.unwrap().flatten().filter(|file| file.file_name() < *"1").collect();
        files.sort_by_key(fs::DirEntry::file_name);
        let joined: Vec<_> = files.iter().flat_map(|file| fs::read(file.path()).unwrap()).collect();
        Self(Request::decode(&joined[..]).unwrap())
    }

    fn request(&self) -> Bytes {
        (0..8).flat_map(|_| self.copy().encode_to_vec()).collect()
    }

    fn copy(&self) -> Request {
        let (mut copy, salt) = (self.0.clone(), fastrand::u64(..));
        let renumber =
            |id: &mut Vec<u8>| id.iter_mut().zip(salt.to_le_bytes()).for_each(|(byte, salt)| *byte ^= salt);
        let scopes = copy.resource_spans.iter_mut().flat_map(|group| &mut group.scope_spans);
        for span in scopes.flat_map(|scope| &mut scope.spans) {
            let links = span.links.iter_mut().flat_map(|link| [&mut link.trace_id, &mut link.span_id]);
            links.chain([&mut span.trace_id, &mut span.span_id, &mut span.parent_span_id]).for_each(renumber);
            for pair in span.attributes.iter_mut().filter(|pair| pair.key.ends_with(".id")) {
                if let Some(Value::StringValue(id)) = pair.value.as_mut().and_then(|any| any.value.as_mut()) {
                    *id += &format!("{:x}", salt as u32);
                }
            }
        }
        copy
    }

    fn bench<T>(&self, bencher: Bencher, work: impl FnMut(Bytes) -> T) {
        let spans = ItemsCount::new(items::count(Signal::Traces, &self.request()));
        bencher.counter(spans).with_inputs(|| self.request()).bench_local_values(work);
    }
}

#[divan::bench(args = RECORDINGS)]
fn index(bencher: Bencher, recording: &str) {
    Traffic::of(recording).bench(bencher, |request| Batch::reopen(request).unwrap());
}

#[divan::bench(args = RECORDINGS)]
fn json_in(bencher: Bencher, recording: &str) {
    let (traffic, mut text) = (Traffic::of(recording), Vec::new());
    json::from_protobuf(Signal::Traces, &traffic.request(), &mut text).unwrap();
    traffic.bench(bencher, |_| json::to_protobuf(Signal::Traces, &text, MaxDepth::HIGHEST).unwrap());
}

macro_rules! chains {
    ($($name:ident: $($processor:ident)*;)*) => {$(
        #[divan::bench(args = RECORDINGS)]
        fn $name(bencher: Bencher, recording: &str) {
            let config = ChainConfig::default()$(.with(stringify!($processor), spanway_processors::$processor::default()))*;
            process(bencher, recording, &config);
        }
    )*};
}

chains! {
    no_processors: ;
    dedupe: DedupeConfig;
    link: LinkConfig;
    usage: UsageConfig;
    error_type: ErrorTypeConfig;
    strip: StripConfig;
    all_processors: DedupeConfig LinkConfig UsageConfig ErrorTypeConfig StripConfig;
}

fn process(bencher: Bencher, recording: &str, config: &ChainConfig) {
    let (chain, now) = (Chain::new(config).unwrap(), spanway_engine::now());
    let mut engine = Engine::new(&chain);
    Traffic::of(recording).bench(bencher, |request| {
        let prepared = chain.prepare(Signal::Traces, request, MaxDepth::HIGHEST, |_| false).unwrap();
        engine.accept(&chain, prepared, now).finish(&chain, None, None)
    });
}

/// One synced commit, read and settled. This is elapsed time, most of it the disk's.
#[divan::bench(args = ["disk", "memory"])]
fn queue(bencher: Bencher, storage: &str) {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let store = if storage == "disk" { Store::open(folder.path()).unwrap() } else { Store::memory() };
    let log = store.log("traces", 4 << 30).unwrap();
    let mut reader = log.reader("exporter", Retention::Refuse).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    Traffic::of(RECORDINGS[0]).bench(bencher, |bytes| {
        log.ticket(log.epoch()).commit(vec![Record { kind: Kind::Spans, bytes }], 1, None).wait().unwrap();
        runtime.block_on(reader.next(usize::MAX)).lease.settle();
    });
}
