//! What each released format stored opens whole. The golden files are never rewritten.

use std::fs;
use std::path::{Path, PathBuf};

use spanway_model::{Batch, Key};
use spanway_processors::{ChainConfig, DedupeConfig, LinkConfig, StripConfig, UsageConfig};
use spanway_queue::{Record, Retention, Store};

use crate::support::Host;

fn golden(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(name)
}

fn host() -> Host {
    let config =
        ChainConfig::default().with("dedupe", DedupeConfig::default()).with("link", LinkConfig::default());
    Host::new(&config.with("usage", UsageConfig::default()).with("strip", StripConfig::default()))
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
    let (folder, mut records, mut backlog) = (tempfile::tempdir().unwrap(), Vec::new(), Vec::new());
    copy_folder(&golden(format).join("storage"), folder.path());
    let log = Store::open(folder.path()).unwrap().log("traces", 1 << 30).unwrap();
    let mut reader = log.reader("otlp_http", Retention::Refuse).unwrap();
    log.replay(|record| records.push(record)).unwrap();
    records.extend(log.parked().into_iter().map(|(id, _)| log.read_parked(id).unwrap().record()));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    while reader.has_unread() {
        let chunk = runtime.block_on(reader.next(usize::MAX));
        chunk.payloads.iter().for_each(|payload| backlog.extend(&payload.request));
        chunk.lease.settle();
    }
    (records, backlog)
}

/// Each folder has what spanway stored of `first.pb` before it was killed, with its backend down:
/// a backlog, waiting spans and open runs. `later.pb` ends those runs, and repeats their calls as sums.
#[test]
fn backlog_waiting_spans_and_open_runs_carry_over() {
    let request = |name| fs::read(golden(name)).unwrap();
    for (format, restarts) in
        ["format-1", "format-2"].into_iter().flat_map(|format| [(format, 0), (format, 2)])
    {
        let ((records, backlog), mut host) = (open(format), host());
        host.log = records;
        host.restart(false);
        (0..restarts).for_each(|_| host.restart(true));
        assert!(host.send_protobuf(request("first.pb")), "{format}: dedupe has forgotten");
        (0..restarts).for_each(|round| host.restart(round > 0));
        assert!(!host.send_protobuf(request("later.pb")));
        let got = Batch::reopen([backlog, host.finish().encode().into()].concat().into()).unwrap();
        let total = |key| got.spans().filter_map(|span| span.get(key)?.as_count()).sum::<u64>();
        assert_eq!([Key::InputTokens, Key::RunInputTokens].map(total), [58_010, 57_710], "{format}");
        let sent = Batch::reopen(["first.pb", "later.pb"].map(request).concat().into()).unwrap();
        for context in sent.spans().map(|span| span.context()) {
            assert_eq!(got.spans().filter(|span| span.context() == context).count(), 1, "{format}");
        }
    }
}
