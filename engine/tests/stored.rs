//! What each released format stored opens whole. The golden files are never rewritten.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use spanway_engine::{FanOut, Pipeline};
use spanway_model::{Batch, Key, Signal};
use spanway_processors::{Chain, ChainConfig, DedupeConfig, LinkConfig, StripConfig, UsageConfig};
use spanway_queue::{Reader, Record, Retention, Store};

use crate::support::{Host, RECORDED_AT};

fn golden(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(name)
}

fn config() -> ChainConfig {
    let config =
        ChainConfig::default().with("dedupe", DedupeConfig::default()).with("link", LinkConfig::default());
    config.with("usage", UsageConfig::default()).with("strip", StripConfig::default())
}

fn request(name: &str) -> Vec<u8> {
    fs::read(golden(name)).unwrap()
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().flatten() {
        let to = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &to)
        } else {
            _ = fs::copy(entry.path(), to).unwrap()
        }
    }
}

/// The records of the state, and the backlog as one request.
fn open(format: &str) -> (Vec<Record>, Vec<u8>) {
    let (folder, mut records) = (tempfile::tempdir().unwrap(), Vec::new());
    copy_folder(&golden(format).join("storage"), folder.path());
    let log = Store::open(folder.path()).unwrap().log("traces", 1 << 30).unwrap();
    let reader = log.reader("otlp_http", Retention::Refuse).unwrap();
    log.replay(|record| records.push(record)).unwrap();
    records.extend(log.parked().into_iter().map(|(id, _)| log.read_parked(id).unwrap().record()));
    (records, drain(reader))
}

fn drain(mut reader: Reader) -> Vec<u8> {
    let mut backlog = Vec::new();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    while reader.has_unread() {
        let chunk = runtime.block_on(reader.next(usize::MAX));
        chunk.payloads.iter().for_each(|payload| backlog.extend(&payload.request));
        chunk.lease.settle();
    }
    backlog
}

/// Each folder has what spanway stored of `first.pb` before it was killed, with its backend down:
/// a backlog, waiting spans and open runs. `later.pb` ends those runs, and repeats their calls as sums.
#[test]
fn backlog_waiting_spans_and_open_runs_carry_over() {
    for (format, restarts) in
        ["format-1", "format-2"].into_iter().flat_map(|format| [(format, 0), (format, 2)])
    {
        let ((records, backlog), mut host) = (open(format), Host::new(&config()));
        host.log = records;
        host.restart(false);
        (0..restarts).for_each(|_| host.restart(true));
        assert!(host.send_protobuf(request("first.pb")), "{format}: dedupe has forgotten");
        (0..restarts).for_each(|round| host.restart(round > 0));
        assert!(!host.send_protobuf(request("later.pb")));
        assert_whole([backlog, host.finish().encode().into()].concat(), format);
    }
}

/// `spanway-state-1` is a pipeline's name and its format 1 records, each after its length.
#[test]
fn a_kafka_partitions_state_carries_over() {
    let ((records, backlog), mut bytes) = (open("format-1"), Vec::new());
    records.iter().for_each(|record| record.write(&mut bytes));
    let state = [b"\x06traces", &(bytes.len() as u32).to_le_bytes()[..], &bytes].concat();

    let (log, fan_out) = (Store::memory().log("traces", 1 << 30).unwrap(), FanOut::default());
    let reader = log.reader("otlp_http", Retention::Refuse).unwrap();
    let pipeline = Pipeline::open("traces", Signal::Traces, Chain::new(&config()).unwrap().into(), log);
    fan_out.set_pipelines(vec![pipeline.unwrap().into()]);
    let [mut first, mut second] = [(); 2].map(|()| fan_out.shards()(Signal::Traces));
    first.restore(state.into());
    first.advance(RECORDED_AT);
    second.restore(first.mark(true).state.into());
    second.accept(request("later.pb").into(), RECORDED_AT).unwrap();
    second.advance(RECORDED_AT + Duration::from_secs(60));
    second.mark(false);
    assert_whole([backlog, drain(reader)].concat(), "spanway-state-1");
}

fn assert_whole(output: Vec<u8>, format: &str) {
    let got = Batch::reopen(output.into()).unwrap();
    let total = |key| got.spans().filter_map(|span| span.get(key)?.as_count()).sum::<u64>();
    assert_eq!([Key::InputTokens, Key::RunInputTokens].map(total), [58_010, 57_710], "{format}");
    let sent = Batch::reopen(["first.pb", "later.pb"].map(request).concat().into()).unwrap();
    for context in sent.spans().map(|span| span.context()) {
        assert_eq!(got.spans().filter(|span| span.context() == context).count(), 1, "{format}");
    }
}
