//! Runs the log against a simple model, under random commits, reads, crashes and damage.
#![cfg(test)]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use spanway_queue::{Kind, Lease, Log, OpenError, Position, Reader, Record, Retention, Store, Unavailable};

const BUDGET: u64 = 64 << 10;
const NAMES: [&str; 2] = ["first", "otlp/second"];

struct Queue {
    readers: Vec<Reader>,
    log: Log,
    _store: Store,
}

impl Queue {
    fn open(folder: &Path, retentions: &[Retention]) -> Self {
        let store = Store::open(folder).unwrap();
        let log = store.log("traces", BUDGET).unwrap();
        log.replay(drop).unwrap();
        let readers =
            NAMES.iter().zip(retentions).map(|(name, kind)| log.reader(name, *kind).unwrap()).collect();
        log.retain_readers(&NAMES[..retentions.len()]);
        Self { readers, log, _store: store }
    }

    /// Commits `id` as one span and as a change of state, whose whole is the list of ids.
    async fn commit(&self, id: u64, padding: usize) -> Result<Position, Unavailable> {
        let bytes = [&id.to_le_bytes()[..], &vec![0xf3; padding]].concat();
        let reservation = self.log.reserve(bytes.len())?;
        let records = vec![Record { kind: Kind::Spans, bytes: bytes.into() }, state(id)];
        let position =
            self.log.ticket(self.log.epoch()).commit(records, 1, Some(reservation)).synced().await?;
        if self.log.wants_checkpoint() {
            self.log.checkpoint(position, self.log.snapshot(self.replayed().into_iter().map(state))).unwrap();
        }
        Ok(position)
    }

    fn replayed(&self) -> Vec<u64> {
        let mut ids = Vec::new();
        self.log.replay(|record| ids.push(id_of(&record.bytes))).unwrap();
        ids
    }

    async fn read(&mut self, reader: usize, max_bytes: usize) -> Option<(Vec<u64>, Lease)> {
        let reader = &mut self.readers[reader];
        reader.has_unread().then_some(())?;
        let chunk = reader.next(max_bytes).await;
        assert_eq!(chunk.items, chunk.payloads.len() as u64);
        Some((chunk.payloads.iter().map(|payload| id_of(&payload.request)).collect(), chunk.lease))
    }

    async fn drain(&mut self, reader: usize) -> Vec<u64> {
        let mut all = Vec::new();
        while let Some((ids, lease)) = self.read(reader, 3000).await {
            all.extend(ids);
            lease.settle();
        }
        all
    }
}

fn state(id: u64) -> Record {
    Record { kind: Kind::State, bytes: id.to_le_bytes().to_vec().into() }
}

fn id_of(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*bytes.first_chunk().unwrap())
}

fn segments(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder.join("pipelines/traces")).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.extension().is_some_and(|ending| ending == "log"))
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

/// A log of 40 commits of about 1 kB that nobody has read.
async fn filled(folder: &Path) {
    let queue = Queue::open(folder, &[Retention::Refuse]);
    for id in 0..40 {
        queue.commit(id, 1000).await.unwrap();
    }
}

#[tokio::test]
async fn every_commit_is_settled_exactly_once_across_crashes() {
    for seed in 0..12 {
        let (rng, folder) = (&mut Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let mut queue = Queue::open(folder.path(), &[Retention::Refuse; 2]);
        let (mut committed, mut settled) = (Vec::new(), [Vec::new(), Vec::new()]);
        let mut leased: Vec<(usize, Vec<u64>, Lease)> = Vec::new();
        for id in 0..300 {
            match rng.u8(..20) {
                0..8 => committed.extend(queue.commit(id, rng.usize(..3000)).await.map(|_| id)),
                8..13 => {
                    let reader = rng.usize(..2);
                    leased.extend(
                        queue.read(reader, rng.usize(..4000)).await.map(|(ids, lease)| (reader, ids, lease)),
                    );
                }
                13..19 if !leased.is_empty() => {
                    let (reader, ids, lease) = leased.swap_remove(rng.usize(..leased.len()));
                    settled[reader].extend(ids);
                    lease.settle();
                }
                19 => {
                    // Forgetting skips what a clean stop would save.
                    std::mem::forget((std::mem::take(&mut leased), std::mem::take(&mut queue.readers)));
                    drop(queue);
                    let newest = segments(folder.path()).pop().unwrap();
                    let torn: Vec<_> = (0..rng.usize(..60)).map(|_| rng.u8(0xf0..)).collect();
                    fs::write(&newest, [fs::read(&newest).unwrap(), torn].concat()).unwrap();
                    queue = Queue::open(folder.path(), &[Retention::Refuse; 2]);
                    assert_eq!(queue.replayed(), committed, "seed {seed}");
                }
                _ => {}
            }
            assert!(queue.log.usage().0 <= BUDGET + 100, "seed {seed}");
        }
        for (reader, ids, lease) in leased {
            settled[reader].extend(ids);
            lease.settle();
        }
        for (reader, mut settled) in settled.into_iter().enumerate() {
            settled.extend(queue.drain(reader).await);
            settled.sort();
            assert_eq!(settled, committed, "seed {seed}");
        }
        assert!(queue.log.usage().0 < BUDGET / 2, "seed {seed}: settled segments stay");
    }
}

#[tokio::test]
async fn a_flipped_bit_costs_one_commit() {
    for seed in 0..20 {
        let (rng, folder) = (&mut Rng::with_seed(seed), tempfile::tempdir().unwrap());
        filled(folder.path()).await;
        let path = segments(folder.path()).swap_remove(rng.usize(..8));
        let mut bytes = fs::read(&path).unwrap();
        let at = if rng.bool() { rng.usize(..28) } else { rng.usize(..bytes.len()) };
        bytes[at] ^= 1 << rng.u8(..8);
        fs::write(path, bytes).unwrap();
        let mut queue = Queue::open(folder.path(), &[Retention::Refuse]);
        assert_eq!(
            (queue.drain(0).await.len(), queue.readers[0].watcher().backlog().damaged),
            (39, 1),
            "seed {seed}"
        );
    }
}

#[tokio::test]
async fn a_deleted_segment_costs_its_own_commits() {
    for which in [0, 3] {
        let folder = tempfile::tempdir().unwrap();
        filled(folder.path()).await;
        fs::remove_file(&segments(folder.path())[which]).unwrap();
        let mut queue = Queue::open(folder.path(), &[Retention::Refuse]);
        let expected: Vec<_> = (0..40).filter(|id| id / 4 != which as u64).collect();
        assert_eq!((queue.drain(0).await, queue.readers[0].watcher().backlog().damaged), (expected, 4));
    }
}

#[tokio::test]
async fn a_reader_whose_cursor_was_deleted_starts_over_and_a_new_one_starts_at_the_head() {
    let folder = tempfile::tempdir().unwrap();
    filled(folder.path()).await;
    fs::remove_file(folder.path().join("pipelines/traces/first.cursor")).unwrap();
    let mut queue = Queue::open(folder.path(), &[Retention::Refuse; 2]);
    assert_eq!((queue.drain(0).await.len(), queue.drain(1).await.len()), (40, 0));
}

#[tokio::test]
async fn a_removed_reader_finds_its_backlog_when_it_comes_back() {
    let folder = tempfile::tempdir().unwrap();
    filled(folder.path()).await;
    drop(Queue::open(folder.path(), &[]));
    assert_eq!(Queue::open(folder.path(), &[Retention::Refuse]).drain(0).await.len(), 40);
}

#[tokio::test]
async fn a_removed_readers_backlog_goes_after_seven_days() {
    let folder = tempfile::tempdir().unwrap();
    filled(folder.path()).await;
    drop(Queue::open(folder.path(), &[]));
    let orphan =
        fs::File::options().write(true).open(folder.path().join("pipelines/traces/first.orphan")).unwrap();
    orphan.set_modified(std::time::SystemTime::now() - std::time::Duration::from_secs(8 * 86_400)).unwrap();
    assert!(Queue::open(folder.path(), &[]).log.usage().0 < 10_000);
}

#[tokio::test]
async fn drop_oldest_gives_up_only_that_readers_backlog() {
    let folder = tempfile::tempdir().unwrap();
    let mut queue = Queue::open(folder.path(), &[Retention::Refuse, Retention::DropOldest]);
    for id in 0..200 {
        queue.commit(id, 1000).await.unwrap();
        assert_eq!(queue.drain(0).await, [id]);
    }
    let (kept, given_up) = (queue.drain(1).await, queue.readers[1].watcher().backlog().given_up);
    assert!(given_up > 100);
    assert_eq!(kept, (given_up..200).collect::<Vec<_>>());
}

#[test]
fn a_folder_has_one_owner_and_a_known_format() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    assert!(matches!(Store::open(folder.path()), Err(OpenError::Locked)));
    drop(store);
    fs::write(folder.path().join("format"), "spanway queue format 3 3\n").unwrap();
    assert!(matches!(Store::open(folder.path()), Err(OpenError::Newer(3))));
}
