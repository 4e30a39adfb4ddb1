//! Reads the log, and starts a job for each chunk.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use spanway_queue::{MAX_LEASES, Reader};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::job::{Job, Unfinished};
use super::retry::Turns;
use super::{Delivery, Phase};

/// Bounds the memory of the chunks that jobs hold, in KiB.
const HELD_KIB: u32 = 48 << 10;
/// This much for each chunk keeps their number to what the cursor file can tell apart.
const LEAST_KIB_HELD: u32 = HELD_KIB.div_ceil(MAX_LEASES as u32 - 1);
/// A backlog this large is worth a request at once. A smaller one waits a moment for more.
const WORTHWHILE_BYTES: u64 = 1 << 20;
const LINGER: Duration = Duration::from_millis(10);

pub struct Dispatcher<'a> {
    delivery: &'a Arc<Delivery>,
    reader: &'a mut Reader,
    /// Paces new chunks while the backend rejects everything.
    turns: Turns,
}

impl<'a> Dispatcher<'a> {
    pub fn new(delivery: &'a Arc<Delivery>, reader: &'a mut Reader) -> Self {
        Self { delivery, reader, turns: Turns::new(delivery.backoff()) }
    }

    /// Ends when the phase says so, and every job has.
    pub async fn run(mut self) {
        let (memory, mut jobs) = (Arc::new(Semaphore::new(HELD_KIB as usize)), JoinSet::new());
        while let Some((job, kib)) = self.next_job().await {
            tokio::select! {
                biased;
                Ok(held) = memory.clone().acquire_many_owned(kib) => {
                    jobs.spawn(async move {
                        let _ = job.run(false).await;
                        drop(held);
                    });
                }
                () = self.delivery.turns.next(&self.delivery.evidence) => self.scout(job).await,
            }
            while jobs.try_join_next().is_some() {}
        }
        jobs.join_all().await;
    }

    /// Memory is full of chunks that wait for evidence, which only a later chunk can give. So later
    /// ones are probed, one at a time, and those that are fruitless are read again afterwards.
    async fn scout(&mut self, first: Job) {
        let (mut next, mut skipped) = (Some(first), Vec::new());
        while let Some(job) = next.take() {
            let successes = self.delivery.evidence.successes();
            if let Err(Unfinished::Fruitless(lease, items)) = job.run(true).await {
                skipped.push((lease, items));
                self.delivery.evidence.note_fruitless_chunk();
                next = tokio::select! {
                    biased;
                    () = self.delivery.evidence.success_after(successes) => None,
                    job = self.next_job() => job.map(|(job, _)| job),
                };
            }
        }
        let items = skipped.iter().map(|(_, items)| items).sum();
        // While draining, nothing more will come that could change the answer.
        let is_over =
            *self.delivery.phase.borrow() != Phase::Running && self.delivery.evidence.rejects_everything();
        if let Some((lease, _)) = skipped.into_iter().next().filter(|_| !is_over) {
            self.reader.return_to(lease);
            self.delivery.ledger.give_back(items);
        }
    }

    /// Waits for something to send and a free slot, and gives a job with its size in KiB. `None`
    /// once there will be nothing more. Safe to cancel.
    async fn next_job(&mut self) -> Option<(Job, u32)> {
        let Delivery { config, evidence, slots, size_limit, .. } = &**self.delivery;
        let linger = config.sending_queue.batch.as_ref().map_or(LINGER, |batch| batch.flush_timeout.0);
        let gather = async {
            self.reader.readable().await;
            if self.reader.unread_bytes() < WORTHWHILE_BYTES {
                tokio::time::sleep(linger).await;
            }
        };
        let mut phase = self.delivery.phase.subscribe();
        tokio::select! {
            () = gather => {}
            _ = phase.wait_for(|phase| *phase != Phase::Running) => {}
        }
        let slot = slots.fresh.clone().acquire_owned().await.ok()?;
        let successes = evidence.successes();
        if evidence.rejects_everything() && self.reader.has_unread() {
            tokio::select! {
                () = evidence.success_after(successes) => {}
                () = self.turns.next(evidence) => {}
            }
        }
        if self.delivery.is_halting() || !self.reader.has_unread() {
            return None;
        }
        let chunk = self.reader.next(size_limit.load(Ordering::Relaxed)).await;
        let kib = chunk.payloads.iter().map(|payload| payload.request.len()).sum::<usize>() >> 10;
        Some((Job::new(self.delivery.clone(), chunk, slot), (kib as u32).clamp(LEAST_KIB_HELD, HELD_KIB)))
    }
}
