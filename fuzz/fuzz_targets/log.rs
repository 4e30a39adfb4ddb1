//! However a log's files are damaged, it opens, and gives only records that were committed.
#![no_main]

use std::fs;

use spanway_queue::{Kind, Record, Retention, Store};

const PAYLOAD: [u8; 90] = [0xf3; 90];

/// Which file, where in it, whether to cut it there, and what to write.
type Damage = (u8, u16, bool, Vec<u8>);

libfuzzer_sys::fuzz_target!(|damages: Vec<Damage>| {
    let folder = tempfile::tempdir().unwrap();
    let open = || {
        let store = Store::open(folder.path()).unwrap();
        let log = store.log("traces", 4096).unwrap();
        (log.reader("reader", Retention::Refuse).unwrap(), log, store)
    };
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
        let (reader, log, store) = open();
        for number in 0..6 {
            let records = [Kind::Spans, Kind::State].map(|kind| Record { kind, bytes: PAYLOAD.to_vec().into() });
            let position = log.ticket(log.epoch()).commit(records.to_vec(), 1, None).synced().await.unwrap();
            if number == 2 {
                log.checkpoint(position, log.snapshot(records[1..].iter().cloned())).unwrap();
            }
        }
        drop((reader, log, store));

        let mut files: Vec<_> = fs::read_dir(folder.path().join("pipelines/traces")).unwrap().flatten().map(|entry| entry.path()).collect();
        files.sort();
        for (file, at, cuts, bytes) in damages {
            let path = &files[usize::from(file) % files.len()];
            let old = fs::read(path).unwrap_or_default();
            let at = usize::from(at) % (old.len() + 1);
            let rest = old.get(at + bytes.len()..).filter(|_| !cuts).unwrap_or_default();
            let new = [&old[..at], &bytes, rest].concat();
            let _ = if new.is_empty() { fs::remove_file(path) } else { fs::write(path, new) };
        }

        let (mut reader, log, _store) = open();
        log.replay(|record| assert_eq!(record.bytes[..], PAYLOAD)).unwrap();
        while reader.has_unread() {
            let chunk = reader.next(200).await;
            assert!(chunk.payloads.iter().all(|payload| payload.request[..] == PAYLOAD));
            chunk.lease.settle();
        }
    });
});
