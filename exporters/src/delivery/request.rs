//! From the log's payloads to the requests that an exporter sends.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use spanway_model::items;
use spanway_queue::Payload;

use super::Delivery;
use super::config::Sizer;
use super::evidence::Burden;
use super::part::{self, Outgoing, Part};
use super::retry::Attempt;
use crate::ExportError;

pub struct Sent {
    pub part: Part,
    pub burden: Burden,
    pub items: u64,
    /// Before compression.
    pub bytes: usize,
    /// `None` if it is past our own limits, and was not sent.
    pub answer: Option<Attempt>,
}

impl Delivery {
    /// Strips, routes and adapts a chunk, and gives the number of its items that match. It may block.
    pub(super) fn prepare(&self, payloads: Vec<Payload>, mut items: u64) -> (Outgoing, u64) {
        let mut requests: Vec<_> = payloads.into_iter().map(|payload| self.under_policy(payload)).collect();
        // Protobuf messages that are joined end to end merge into one.
        let mut request = if requests.len() == 1 { requests.remove(0) } else { requests.concat().into() };
        if !self.all_matches.is_empty() {
            let (_, routed) = part::matching(self.signal, &request, &self.all_matches);
            self.ledger.note_unrouted(items.saturating_sub(routed));
        }
        if !self.config.only.is_empty() {
            (request, items) = part::matching(self.signal, &request, std::slice::from_ref(&self.config.only));
        }
        (Outgoing::new(request.clone(), self.exporter.adapt(self.signal, request)), items)
    }

    fn under_policy(&self, Payload { request, policy: queued_under }: Payload) -> Bytes {
        let Some(policy) = self.policy.as_ref().filter(|policy| Some(policy.fingerprint()) != queued_under)
        else {
            return request;
        };
        policy.apply_again(self.signal, request).unwrap_or_else(|error| {
            tracing::error!(
                "exporter {}: lost a queued request that cannot be read: {error}",
                self.ledger.exporter()
            );
            Bytes::new()
        })
    }

    pub(super) fn count(&self, outgoing: &Outgoing, part: &Part) -> u64 {
        items::count(self.signal, &outgoing.request(part))
    }

    pub(super) async fn send_part(
        self: &Arc<Self>,
        outgoing: Arc<Outgoing>,
        part: Part,
        burden: Burden,
        is_narrowing: bool,
    ) -> Sent {
        let _slot = if is_narrowing { self.slots.narrowing.acquire().await.ok() } else { None };
        let own = part.clone();
        let encode = move |delivery: &Self| {
            let request = outgoing.request(&own);
            let (items, bytes) = (items::count(delivery.signal, &request), request.len());
            let fits = own.len() == 1 || delivery.pieces_for(items, bytes) == 1;
            (items, bytes, fits.then(|| delivery.exporter.encode(delivery.signal, request)))
        };
        let Some((items, bytes, body)) = self.blocking(encode).await else {
            return std::future::pending().await;
        };
        let answer = match body {
            None => None,
            Some(Ok(body)) => Some(self.send_with_retries(body, burden).await),
            Some(Err(error)) => {
                Some(Err(ExportError::Rejected(format!("cannot encode a request: {error:#}"))))
            }
        };
        Sent { part, burden, items, bytes, answer }
    }

    /// How many requests it takes to stay within the limits.
    pub(super) fn pieces_for(&self, items: u64, bytes: usize) -> usize {
        let by_items = items.div_ceil(self.config.batch_limit(Sizer::Items)) as usize;
        bytes.div_ceil(self.size_limit.load(Ordering::Relaxed)).max(by_items).max(1)
    }

    /// `None` if the process is ending.
    pub(super) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Option<T> {
        let delivery = self.clone();
        tokio::task::spawn_blocking(move || work(&delivery)).await.ok()
    }
}
