//! What a pipeline does between requests. No step holds its lock for long.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::MutexGuard;
use spanway_processors::Chain;
use spanway_queue::{Epoch, Position, Record};

use crate::{Engine, Pipeline, Turn};

const TICK: Duration = Duration::from_millis(100);

impl Pipeline {
    /// Releases spans whose wait is over, and frees the log, until it is dropped.
    pub async fn keep_up(self: Arc<Self>) {
        let mut is_behind = false;
        loop {
            if !is_behind {
                let _ = tokio::time::timeout(TICK, self.upkeep_is_due.notified()).await;
            }
            let (used, max) = self.log().usage();
            self.telemetry.used_bytes.set(used as f64);
            self.telemetry.max_bytes.set(max as f64);
            is_behind = false;
            if !self.log().is_failing() {
                is_behind |= self.advance(Engine::tick, Engine::has_due).await == Some(true);
                is_behind |= self.clone().move_stale_groups().await.is_some();
            }
            if self.log().wants_checkpoint() && self.clone().checkpoint().await.is_none() {
                tokio::time::sleep(TICK).await;
            }
        }
    }

    /// Releases every waiting span, for shutdown. If that fails they stay parked on disk.
    pub async fn flush(&self) {
        while self.advance(Engine::flush, Engine::has_waiting).await == Some(true) {}
    }

    /// Commits one turn, and gives whether there is more to do.
    async fn advance(
        &self,
        step: fn(&mut Engine, &Chain, Duration) -> Turn,
        has_more: fn(&Engine) -> bool,
    ) -> Option<bool> {
        let (receipt, has_more) = {
            let (mut live, chain) = (self.live().ok()?, self.chain());
            let now = live.clock.now();
            live.engine.set_max_waiting(self.max_waiting(&chain));
            let turn = Some(step(&mut live.engine, &chain, now)).filter(|turn| !turn.is_empty())?;
            let has_more = has_more(&live.engine);
            (self.append(live, turn, &chain, None), has_more)
        };
        receipt.synced().await.ok().map(|_| has_more)
    }

    /// Parked groups keep about twice their size of the log from being deleted.
    fn max_waiting(&self, chain: &Chain) -> usize {
        let budget = self.log().usage().1 as usize;
        chain.max_waiting().unwrap_or(budget / 4).min(budget / 5 * 2)
    }

    /// `None` if no group was moved.
    async fn move_stale_groups(self: Arc<Self>) -> Option<Position> {
        let stale = Some(self.log().stale_parked()).filter(|stale| !stale.is_empty())?;
        let commit_again = move || {
            let mut groups: Vec<_> =
                stale.into_iter().filter_map(|id| self.log().read_parked(id).ok()).collect();
            let mut live = self.live().ok()?;
            groups.retain(|group| live.engine.parking().contains(group.id));
            let ticket = (!groups.is_empty()).then(|| self.log().ticket(live.epoch))?;
            drop(live);
            ticket.commit(groups.iter().map(|group| group.record()).collect(), 0, None).wait().ok()
        };
        tokio::task::spawn_blocking(commit_again).await.ok()?
    }

    /// The snapshot is taken piece by piece while requests go on, so each piece is from some time
    /// after its position. Replaying from there sets every entry that changed since, whole.
    ///
    /// `None` if the disk is still failing.
    async fn checkpoint(self: Arc<Self>) -> Option<()> {
        let take_and_save = move || {
            let (log, epoch) = (self.log(), self.live().ok()?.epoch);
            let position = self.wait_for_commits(epoch)?;
            let snapshot = log.snapshot(self.snapshot_pieces());
            // It may be saved only once everything in it is known to be in the log.
            self.wait_for_commits(epoch)?;
            let was_failing = log.is_failing();
            if let (Err(error), false) = (log.checkpoint(position, snapshot), was_failing) {
                tracing::error!("cannot write the queue's snapshot: {error}; refusing requests until it can");
            }
            (!log.is_failing()).then_some(())
        };
        tokio::task::spawn_blocking(take_and_save).await.ok()?
    }

    /// `None` if a write has failed since `epoch`.
    fn wait_for_commits(&self, epoch: Epoch) -> Option<Position> {
        self.log().ticket(epoch).commit(Vec::new(), 0, None).wait().ok()
    }

    fn snapshot_pieces(&self) -> impl Iterator<Item = Record> {
        let mut cursor = None;
        let next_piece = move || {
            let mut live = self.live().ok()?;
            let piece = live.engine.snapshot_piece(&mut cursor);
            MutexGuard::unlock_fair(live);
            piece
        };
        std::iter::from_fn(next_piece).flatten()
    }
}
