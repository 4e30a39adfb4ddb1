//! Delivers one chunk of the log, narrowing a rejection down to the spans at fault.
//!
//! A span is set aside only if the backend rejects it alone, takes some other request, and then
//! rejects it again. A backend that rejects everything therefore costs no data.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use spanway_queue::Chunk;
use tokio::sync::OwnedSemaphorePermit;

use super::ledger::{Outcome, Pending};
use super::part::Part;
use super::retry::Backoff;
use super::{Delivery, Phase};
use crate::ExportError;

/// How often a server error must repeat before it says something about the data.
const PERSISTENCE: u32 = 3;
/// Spans rejected in a row, with nothing accepted, before the search slows down.
const PATIENCE: u32 = 3;
const SMALLEST_SIZE_LIMIT: usize = 16 << 10;

pub struct Job {
    delivery: Arc<Delivery>,
    chunk: Chunk,
    slot: OwnedSemaphorePermit,
}

impl Job {
    pub fn new(delivery: Arc<Delivery>, chunk: Chunk, slot: OwnedSemaphorePermit) -> Self {
        delivery.ledger.begin(chunk.items);
        Self { delivery, chunk, slot }
    }

    pub async fn run(self) {
        let Self { delivery, chunk: Chunk { payloads, items, lease }, slot } = self;
        let mut search = Search {
            pending: delivery.ledger.pending(items),
            backoff: Backoff::new(&delivery),
            delivery: &delivery,
            slot: Some(slot),
            parts: VecDeque::new(),
            suspects: VecDeque::new(),
            fruitless: 0,
            successes_seen: *delivery.successes.borrow(),
        };
        if items == 0 || search.deliver(payloads, items).await.is_some() {
            lease.settle();
        }
    }
}

/// A span that was rejected alone.
struct Suspect {
    part: Part,
    /// The count of successes when that first happened.
    successes: u64,
}

/// Methods give `None` when delivery is halted, which leaves the chunk in the log.
struct Search<'a> {
    delivery: &'a Arc<Delivery>,
    pending: Pending<'a>,
    slot: Option<OwnedSemaphorePermit>,
    backoff: Backoff,
    /// Each with the encoded body, if that is at hand.
    parts: VecDeque<(Part, Option<bytes::Bytes>)>,
    suspects: VecDeque<Suspect>,
    fruitless: u32,
    successes_seen: u64,
}

impl Search<'_> {
    async fn deliver(&mut self, payloads: Vec<bytes::Bytes>, items: u64) -> Option<()> {
        let (part, body) =
            self.blocking(move |delivery| prepare(delivery, Part::join(payloads, items))).await?;
        self.pending.settle(items.saturating_sub(part.items), Outcome::NotMatched);
        self.parts.extend((part.items > 0).then_some((part, body)));
        let mut is_first = true;
        loop {
            if let Some((part, body)) = self.parts.pop_front() {
                self.try_part(part, body, std::mem::take(&mut is_first)).await?;
            } else if let Some(suspect) = self.suspects.pop_front() {
                self.try_suspect(suspect).await?;
            } else {
                return Some(());
            }
        }
    }

    async fn try_part(&mut self, part: Part, body: Option<bytes::Bytes>, is_first: bool) -> Option<()> {
        if self.delivery.is_too_large(&part)
            && self.split(&part, part.request.len() / self.size_limit() + 1).await?
        {
            return Some(());
        }
        let Err(error) = self.send(&part, body, if is_first { PERSISTENCE } else { 1 }).await? else {
            return Some(());
        };
        if matches!(error, ExportError::TooLarge(_)) && part.items > 1 {
            self.delivery
                .size_limit
                .fetch_min((part.request.len() / 2).max(SMALLEST_SIZE_LIMIT), Ordering::Relaxed);
        } else {
            self.delivery.ledger.note_error(&error);
        }
        if !self.split(&part, 2).await? {
            self.suspects.push_back(Suspect { part, successes: *self.delivery.successes.borrow() });
            // Try the largest part next, far from this one: faults tend to come in runs.
            self.parts.rotate_right(self.parts.len().min(1));
            self.pace().await?;
        }
        Some(())
    }

    async fn try_suspect(&mut self, suspect: Suspect) -> Option<()> {
        let others_passed = *self.delivery.successes.borrow() > suspect.successes;
        let tries = if others_passed { PERSISTENCE } else { 1 };
        let Err(error) = self.send(&suspect.part, None, tries).await? else { return Some(()) };
        if others_passed {
            let Suspect { part, .. } = suspect;
            let items = part.items;
            let outcome = self
                .blocking(move |delivery| delivery.set_aside.keep(&delivery.ledger, &part, &error))
                .await?;
            self.pending.settle(items, outcome);
            return Some(());
        }
        self.delivery.ledger.note_error(&error);
        self.suspects.push_back(suspect);
        self.pace().await
    }

    /// Sends with retries. An error is the backend's answer about the data; a server error is
    /// believed after `tries`.
    async fn send(
        &mut self,
        part: &Part,
        body: Option<bytes::Bytes>,
        tries: u32,
    ) -> Option<Result<(), ExportError>> {
        let request = part.request.clone();
        let body = match body {
            Some(body) => Ok(body),
            None => self.blocking(move |delivery| delivery.exporter.encode(delivery.signal, request)).await?,
        };
        let outcome = match body {
            Ok(body) => self.delivery.send_with_retries(body, tries).await,
            Err(error) => Err(ExportError::Rejected(format!("cannot encode a request: {error:#}"))),
        };
        match outcome {
            Ok(partial) => {
                let rejected = partial.rejected.min(part.items);
                self.delivery.ledger.note_success(&partial);
                self.pending.settle(rejected, Outcome::Dropped("rejected"));
                self.pending.settle(part.items - rejected, Outcome::Delivered);
                self.delivery.note_success();
            }
            Err(_) if *self.delivery.phase.borrow() == Phase::Halting => return None,
            Err(ExportError::TryLater { .. }) => {
                self.pending.settle(part.items, Outcome::Dropped("retry_deadline"))
            }
            Err(error) => return Some(Err(error)),
        }
        Some(Ok(()))
    }

    /// Slows the search while the backend takes nothing, until it does.
    async fn pace(&mut self) -> Option<()> {
        let mut successes = self.delivery.successes.subscribe();
        let count = *successes.borrow_and_update();
        if std::mem::replace(&mut self.successes_seen, count) < count {
            (self.fruitless, self.backoff) = (0, Backoff::new(self.delivery));
        }
        self.fruitless += 1;
        if self.fruitless < PATIENCE {
            return Some(());
        }
        let Some(pause) = self.backoff.next(None) else {
            let parts = self
                .parts
                .drain(..)
                .map(|(part, _)| part)
                .chain(self.suspects.drain(..).map(|suspect| suspect.part));
            self.pending.settle(parts.map(|part| part.items).sum(), Outcome::Dropped("retry_deadline"));
            return Some(());
        };
        tokio::select! {
            () = pause => {}
            _ = successes.changed() => {}
        }
        // Only later spans can show whether these are at fault, so they must not be held up.
        self.slot = None;
        (*self.delivery.phase.borrow() != Phase::Halting).then_some(())
    }

    /// False if the part is one item.
    async fn split(&mut self, part: &Part, count: usize) -> Option<bool> {
        let part = part.clone();
        let pieces = self.blocking(move |delivery| part.split(delivery.signal, count)).await?;
        let is_split = pieces.is_some();
        pieces.into_iter().flatten().rev().for_each(|piece| self.parts.push_front((piece, None)));
        Some(is_split)
    }

    fn size_limit(&self) -> usize {
        self.delivery.size_limit.load(Ordering::Relaxed)
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Delivery) -> T + Send + 'static,
    ) -> Option<T> {
        let delivery = self.delivery.clone();
        tokio::task::spawn_blocking(move || work(&delivery)).await.ok()
    }
}

/// Routes and adapts a chunk and, in the usual case that it fits one request, encodes it too.
fn prepare(delivery: &Delivery, mut part: Part) -> (Part, Option<bytes::Bytes>) {
    let signal = delivery.signal;
    if !delivery.all_matches.is_empty() {
        delivery
            .ledger
            .note_unrouted(part.items.saturating_sub(part.matching(signal, &delivery.all_matches).items));
    }
    if !delivery.config.only.is_empty() {
        part = part.matching(signal, std::slice::from_ref(&delivery.config.only));
    }
    part.request = delivery.exporter.adapt(signal, part.request);
    let fits = part.items > 0 && !delivery.is_too_large(&part);
    let body = fits.then(|| delivery.exporter.encode(signal, part.request.clone()).ok()).flatten();
    (part, body)
}
