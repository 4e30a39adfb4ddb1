//! Delivers one chunk of the log, narrowing a rejection down to the spans at fault.
//!
//! Take 16 spans, of which the backend will not have number 6:
//!
//! ```text
//! 0..16   rejected: split in four
//! 12..16  accepted, so the fault is in the data. The other parts are now sent in parallel.
//! 0..4    accepted    8..12  accepted    4..8  rejected: split in four
//! 4, 5, 7 accepted    6      rejected alone: a suspect
//! 6       rejected again after some other request has passed: set aside
//! ```
//!
//! Until some request passes, a job sends one part at a time, and after a few it waits for its turn
//! to try again. So a backend that rejects everything costs no data, and gets few requests.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use spanway_queue::{Chunk, Lease};
use tokio::sync::OwnedSemaphorePermit;

use super::Delivery;
use super::evidence::Burden;
use super::ledger::{Outcome, Pending};
use super::part::{self, Outgoing, Part};
use super::request::Sent;
use super::slots::Slots;
use crate::ExportError;

/// Rejections in a row, with no request passing, after which a job waits for its turn.
const PROBES: u32 = 8;
/// The same for a job that has seen a request pass.
const NARROWING_STEPS: u32 = 64;
const PIECES: usize = 4;

pub struct Job {
    delivery: Arc<Delivery>,
    chunk: Chunk,
    slot: OwnedSemaphorePermit,
}

/// Why a job left its chunk in the log.
pub enum Unfinished {
    Halted,
    /// It was only to probe, and nothing passed. It has this many items.
    Fruitless(Lease, u64),
}

enum Stop {
    Halted,
    Fruitless,
}

impl Job {
    pub fn new(delivery: Arc<Delivery>, chunk: Chunk, slot: OwnedSemaphorePermit) -> Self {
        delivery.ledger.begin(chunk.items);
        Self { delivery, chunk, slot }
    }

    /// A job that `only_probes` gives up where another would wait for its turn.
    pub async fn run(self, only_probes: bool) -> Result<(), Unfinished> {
        let Self { delivery, chunk: Chunk { payloads, items, lease }, slot } = self;
        let (mut pending, successes) = (delivery.ledger.pending(items), delivery.evidence.successes());
        let prepared = delivery.blocking(move |delivery| delivery.prepare(payloads, items)).await;
        let (outgoing, matched) = prepared.ok_or(Unfinished::Halted)?;
        let mut search = Search {
            delivery: &delivery,
            parts: VecDeque::from_iter((matched > 0).then(|| outgoing.whole.clone())),
            outgoing: Arc::new(outgoing),
            pending: &mut pending,
            slot: Some(slot),
            suspects: VecDeque::new(),
            successes_seen: successes,
            rejections_left: PROBES,
            has_evidence: false,
            is_singled_out: false,
            is_narrowing: false,
            has_waited: false,
        };
        match search.run(only_probes).await {
            Ok(()) => {
                pending.settle(items - matched.min(items), Outcome::NotMatched);
                lease.settle();
                Ok(())
            }
            Err(Stop::Halted) => Err(Unfinished::Halted),
            Err(Stop::Fruitless) => Err(Unfinished::Fruitless(lease, items)),
        }
    }
}

/// A span that was rejected alone.
struct Suspect {
    part: Part,
    /// The count of successes then. Once there are more, its next rejection is final.
    successes: u64,
}

struct Search<'a, 'l> {
    delivery: &'a Arc<Delivery>,
    outgoing: Arc<Outgoing>,
    pending: &'a mut Pending<'l>,
    slot: Option<OwnedSemaphorePermit>,
    parts: VecDeque<Part>,
    suspects: VecDeque<Suspect>,
    successes_seen: u64,
    rejections_left: u32,
    /// Some request has passed since the job began.
    has_evidence: bool,
    /// Some request has passed since this chunk was rejected.
    is_singled_out: bool,
    /// The backend has rejected something other than a size.
    is_narrowing: bool,
    has_waited: bool,
}

impl Search<'_, '_> {
    async fn run(&mut self, only_probes: bool) -> Result<(), Stop> {
        let (mut attempts, mut backoff) = (FuturesUnordered::new(), self.delivery.backoff());
        loop {
            let successes = self.delivery.evidence.successes();
            if std::mem::replace(&mut self.successes_seen, successes) < successes {
                (self.has_evidence, self.rejections_left) = (true, NARROWING_STEPS);
                self.is_singled_out |= self.is_narrowing;
                backoff.reset();
            }
            if self.is_parallel() {
                self.slot = None;
            }
            let width = if self.is_parallel() { Slots::MOST_NARROWING } else { 1 };
            while attempts.len() < width
                && let Some((part, burden)) = self.next_part()
            {
                attempts.push(self.delivery.send_part(
                    self.outgoing.clone(),
                    part,
                    burden,
                    self.slot.is_none(),
                ));
            }
            match attempts.next().await {
                Some(sent) => self.conclude(sent).await,
                None if self.parts.is_empty() && self.suspects.is_empty() => return Ok(()),
                None if self.delivery.is_halting() => return Err(Stop::Halted),
                None if only_probes && !self.pending.has_settled_any() => return Err(Stop::Fruitless),
                None => self.wait(backoff.deadline()).await,
            }
        }
    }

    fn is_parallel(&self) -> bool {
        self.is_narrowing && self.has_evidence && !self.delivery.exporter.is_sequential()
    }

    fn next_part(&mut self) -> Option<(Part, Burden)> {
        if self.delivery.is_halting() {
            return None;
        }
        let proven = self.suspects.pop_front_if(|suspect| suspect.successes < self.successes_seen);
        let untried =
            || self.parts.pop_front_if(|_| self.rejections_left > 0).map(|part| (part, Burden::Split));
        proven.map(|suspect| (suspect.part, Burden::SetAside)).or_else(untried)
    }

    async fn conclude(&mut self, Sent { part, burden, items, bytes, answer }: Sent) {
        let error = match answer {
            None => return self.put_first(part::split(part, self.delivery.pieces_for(items, bytes))),
            Some(Ok(partial)) => {
                let rejected = partial.rejected.min(items);
                self.pending.settle(rejected, Outcome::Dropped("rejected"));
                self.pending.settle(items - rejected, Outcome::Delivered);
                self.delivery.note_success(&partial);
                return;
            }
            Some(Err(_)) if self.delivery.is_halting() => return self.parts.push_front(part),
            Some(Err(ExportError::TryLater { .. })) => {
                return self.pending.settle(items, Outcome::Dropped("retry_deadline"));
            }
            Some(Err(error)) => error,
        };
        if let Burden::SetAside = burden {
            let request = part::select(&self.outgoing.original, &part);
            let keep = move |delivery: &Delivery| delivery.set_aside.keep(&delivery.ledger, &request, &error);
            match self.delivery.blocking(keep).await {
                Some(outcome) => self.pending.settle(items, outcome),
                None => self.parts.push_front(part),
            }
            return;
        }
        self.rejections_left = self.rejections_left.saturating_sub(1);
        if matches!(error, ExportError::TooLarge(_)) && part.len() > 1 {
            self.delivery.note_too_large(bytes);
            return self.put_first(part::split(part, 2));
        }
        self.delivery.ledger.note_error(&error);
        self.narrow(part);
    }

    fn narrow(&mut self, part: Part) {
        self.is_narrowing = true;
        if part.len() == 1 {
            self.suspects.push_back(Suspect { part, successes: self.delivery.evidence.successes() });
            // Faults come in runs, so the next probe is the part furthest from this one.
            self.parts.rotate_right(usize::from(!self.has_evidence).min(self.parts.len()));
        } else if self.delivery.exporter.is_sequential() {
            self.put_first(part::split(part, PIECES));
        } else if self.has_evidence {
            // The largest parts first, which deliver the most.
            self.parts.extend(part::split(part, PIECES));
        } else {
            // The newest first: what came after a run of bad requests is the likeliest to pass.
            self.put_first(part::split(part, PIECES).rev());
        }
    }

    fn put_first(&mut self, parts: impl DoubleEndedIterator<Item = Part>) {
        parts.rev().for_each(|part| self.parts.push_front(part));
    }

    /// Waits for another request to pass, or else for a turn to try again.
    async fn wait(&mut self, deadline: Option<tokio::time::Instant>) {
        let Delivery { evidence, turns, .. } = &**self.delivery;
        if !std::mem::replace(&mut self.has_waited, true) && !self.has_evidence {
            evidence.note_fruitless_chunk();
        }
        // Only later spans can show whether these are at fault, so they must not be held up.
        self.slot = None;
        let expiry = async {
            match deadline {
                Some(deadline) => tokio::time::sleep_until(deadline).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = evidence.success_after(self.successes_seen) => {}
            () = expiry => {
                let parts = self.parts.drain(..).chain(self.suspects.drain(..).map(|suspect| suspect.part));
                let items = parts.map(|part| self.delivery.count(&self.outgoing, &part)).sum();
                self.pending.settle(items, Outcome::Dropped("retry_deadline"));
            }
            () = turns.next(evidence) => self.try_again(),
        }
    }

    fn try_again(&mut self) {
        self.rejections_left = PROBES / 2;
        if !self.parts.is_empty() {
            return;
        }
        if self.is_singled_out
            && !self.delivery.evidence.rejects_everything()
            && self.suspects.len() <= NARROWING_STEPS as usize
        {
            // That is evidence enough when no other request is coming.
            self.suspects.iter_mut().for_each(|suspect| suspect.successes = 0);
        } else {
            self.parts.extend(self.suspects.pop_front().map(|suspect| suspect.part));
        }
    }
}
