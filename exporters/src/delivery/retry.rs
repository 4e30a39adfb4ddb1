//! Backoff with jitter, and the tower stack around an exporter's single attempt.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tower::{ServiceBuilder, ServiceExt};

use super::config::RetryConfig;
use super::evidence::{Burden, Evidence};
use super::{Delivery, Phase};
use crate::{ExportError, PartialSuccess};

/// The longest `Retry-After` that is believed.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const NO_TIMEOUT: Duration = Duration::from_secs(86_400);

/// Shutdown cuts a pause short, and the intervals then grow again from the first.
#[derive(Clone)]
pub struct Backoff {
    config: RetryConfig,
    phase: watch::Receiver<Phase>,
    /// The phase in which `pauses` were counted.
    counted_in: Phase,
    pauses: i32,
    began: Instant,
}

impl Backoff {
    pub fn new(config: &RetryConfig, phase: &watch::Sender<Phase>) -> Self {
        let counted_in = *phase.borrow();
        Self {
            config: config.clone(),
            phase: phase.subscribe(),
            counted_in,
            pauses: 0,
            began: Instant::now(),
        }
    }

    pub fn reset(&mut self) {
        (self.pauses, self.began) = (0, Instant::now());
    }

    /// When the user wants the data given up, if ever.
    pub fn deadline(&self) -> Option<Instant> {
        let limit =
            if self.config.enabled { self.config.max_elapsed_time.unless_zero()? } else { Duration::ZERO };
        self.began.checked_add(limit)
    }

    /// The next pause, which lasts at least as long as the backend has `asked`.
    pub fn pause(&mut self, asked: Option<Duration>) -> BoxFuture<'static, ()> {
        let now_in = *self.phase.borrow();
        if std::mem::replace(&mut self.counted_in, now_in) != now_in {
            self.pauses = 0;
        }
        let RetryConfig { initial_interval, max_interval, multiplier, randomization_factor, .. } =
            self.config;
        let first = initial_interval.0.max(Duration::from_millis(1)).as_secs_f64();
        let interval =
            (first * multiplier.max(1.0).powi(self.pauses)).min(max_interval.0.as_secs_f64().max(first));
        let jitter = 1.0 + randomization_factor.clamp(0.0, 1.0) * (2.0 * fastrand::f64() - 1.0);
        let interval = Duration::try_from_secs_f64(interval * jitter).unwrap_or(NO_TIMEOUT).min(NO_TIMEOUT);
        self.pauses = self.pauses.saturating_add(1);

        let earliest = Instant::now() + asked.unwrap_or_default().min(LONGEST_PAUSE);
        let (latest, mut phase) = (earliest.max(Instant::now() + interval), self.phase.clone());
        Box::pin(async move {
            let changed = phase.wait_for(|phase| *phase != now_in || *phase == Phase::Halting);
            let _ = tokio::time::timeout_at(latest, changed).await.is_ok();
            tokio::select! {
                () = sleep_until(earliest) => {}
                _ = phase.wait_for(|phase| *phase == Phase::Halting) => {}
            }
        })
    }
}

#[derive(Clone)]
struct Policy {
    delivery: Arc<Delivery>,
    backoff: Backoff,
    burden: Burden,
    server_errors: u32,
}

pub type Attempt = Result<PartialSuccess, ExportError>;

impl tower::retry::Policy<Bytes, PartialSuccess, ExportError> for Policy {
    type Future = BoxFuture<'static, ()>;

    fn retry(&mut self, _: &mut Bytes, attempt: &mut Attempt) -> Option<Self::Future> {
        let Delivery { evidence, ledger, .. } = &*self.delivery;
        let Err(error) = attempt else {
            evidence.note_flakiness(self.server_errors);
            return None;
        };
        self.server_errors += u32::from(matches!(error, ExportError::Failed(_)));
        let asked = match error {
            _ if self.delivery.is_halting() => return None,
            ExportError::TryLater { wait, .. } => *wait,
            ExportError::Failed(_) if self.server_errors < evidence.server_errors_needed(self.burden) => None,
            _ => return None,
        };
        ledger.note_error(error);
        if self.backoff.deadline().is_some_and(|deadline| deadline <= Instant::now()) {
            *error = ExportError::try_later(error.to_string());
            return None;
        }
        Some(self.backoff.pause(asked))
    }

    fn clone_request(&mut self, body: &Bytes) -> Option<Bytes> {
        Some(body.clone())
    }
}

impl Delivery {
    /// A `TryLater` comes back only if delivery is halted or the user's deadline has passed.
    pub(super) fn send_with_retries(
        self: &Arc<Self>,
        body: Bytes,
        burden: Burden,
    ) -> BoxFuture<'static, Attempt> {
        let delivery = self.clone();
        let attempt = move |body| Box::pin(delivery.clone().attempt(body)) as BoxFuture<'static, Attempt>;
        let policy = Policy { delivery: self.clone(), backoff: self.backoff(), burden, server_errors: 0 };
        Box::pin(ServiceBuilder::new().retry(policy).service_fn(attempt).oneshot(body))
    }

    /// The time allowed begins once it has a slot.
    async fn attempt(self: Arc<Self>, body: Bytes) -> Attempt {
        let _slot = self.slots.attempts.acquire().await;
        // The policy that let this body through may have been replaced.
        if self.is_halting() {
            return Err(ExportError::try_later("delivery is halted"));
        }
        let timeout = self.config.timeout.unless_zero().unwrap_or(NO_TIMEOUT);
        let answer = tokio::time::timeout(timeout, self.exporter.send(self.signal, body, timeout)).await;
        answer.unwrap_or_else(|_| Err(ExportError::try_later(format!("no answer within {timeout:?}"))))
    }
}

/// One backoff for all who wait on a backend that takes nothing, so that their number does not
/// change how often it is asked.
pub struct Turns(tokio::sync::Mutex<(Backoff, u64)>);

impl Turns {
    pub fn new(backoff: Backoff) -> Self {
        Self((backoff, 0).into())
    }

    pub async fn next(&self, evidence: &Evidence) {
        let (backoff, successes_seen) = &mut *self.0.lock().await;
        if std::mem::replace(successes_seen, evidence.successes()) < *successes_seen {
            backoff.reset();
        }
        backoff.pause(None).await;
    }
}
