//! Backoff with jitter, and the tower stack around an exporter's single attempt.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tower::timeout::error::Elapsed;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::config::RetryConfig;
use super::{Delivery, Phase};
use crate::{ExportError, PartialSuccess};

/// The longest pause during shutdown, unless the backend asks for more.
const DRAINING_PAUSE: Duration = Duration::from_millis(250);
/// The longest `Retry-After` that is believed.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const NO_TIMEOUT: Duration = Duration::from_secs(86_400);

#[derive(Clone)]
pub struct Backoff {
    config: RetryConfig,
    phase: watch::Receiver<Phase>,
    began: Instant,
    interval: Duration,
}

impl Backoff {
    pub fn new(delivery: &Delivery) -> Self {
        let config = delivery.config.retry_on_failure.clone();
        let interval = config.initial_interval.0.max(Duration::from_millis(1));
        Self { config, phase: delivery.phase.subscribe(), began: Instant::now(), interval }
    }

    /// The pause before the next attempt, at least `asked`. `None` if the user's deadline has passed.
    pub fn next(&mut self, asked: Option<Duration>) -> Option<BoxFuture<'static, ()>> {
        let RetryConfig { enabled, max_interval, max_elapsed_time, multiplier, randomization_factor, .. } =
            self.config;
        if !enabled || max_elapsed_time.unless_zero().is_some_and(|limit| self.began.elapsed() >= limit) {
            return None;
        }
        let scale = |time: Duration, factor: f64| {
            Duration::try_from_secs_f64(time.as_secs_f64() * factor).unwrap_or(time)
        };
        let jittered =
            scale(self.interval, 1.0 + randomization_factor.clamp(0.0, 1.0) * (2.0 * fastrand::f64() - 1.0));
        self.interval = scale(self.interval, multiplier.max(1.0)).min(max_interval.0.max(self.interval));
        let (asked, mut phase) = (asked.unwrap_or_default().min(LONGEST_PAUSE), self.phase.clone());
        Some(Box::pin(async move {
            let earliest = Instant::now() + asked;
            let cut_short = async {
                let _ = phase.wait_for(|phase| *phase != Phase::Running).await;
                let pause = tokio::time::sleep_until(earliest.max(Instant::now() + DRAINING_PAUSE));
                tokio::select! {
                    () = pause => {}
                    _ = phase.wait_for(|phase| *phase == Phase::Halting) => {}
                }
            };
            tokio::select! {
                () = sleep(jittered.max(asked)) => {}
                () = cut_short => {}
            }
        }))
    }
}

#[derive(Clone)]
struct Policy {
    delivery: Arc<Delivery>,
    backoff: Backoff,
    /// Attempts left before a server error is believed.
    doubts: u32,
}

type Attempt = Result<PartialSuccess, ExportError>;

impl tower::retry::Policy<Bytes, PartialSuccess, ExportError> for Policy {
    type Future = BoxFuture<'static, ()>;

    fn retry(&mut self, _: &mut Bytes, attempt: &mut Attempt) -> Option<Self::Future> {
        let error = attempt.as_ref().err().filter(|_| *self.delivery.phase.borrow() != Phase::Halting)?;
        let asked = match error {
            ExportError::TryLater { wait, .. } => *wait,
            ExportError::Failed(_) if self.doubts > 1 => {
                self.doubts -= 1;
                None
            }
            _ => return None,
        };
        self.delivery.ledger.note_error(error);
        self.backoff.next(asked)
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
        tries: u32,
    ) -> BoxFuture<'static, Attempt> {
        let (delivery, timeout) = (self.clone(), self.config.timeout.unless_zero().unwrap_or(NO_TIMEOUT));
        let attempt = move |body| {
            let delivery = delivery.clone();
            Box::pin(async move { delivery.exporter.send(delivery.signal, body).await })
                as BoxFuture<'static, Attempt>
        };
        let classify = move |error: BoxError| match error.downcast::<ExportError>() {
            Ok(error) => *error,
            Err(error) if error.is::<Elapsed>() => {
                ExportError::try_later(format!("no answer within {timeout:?}"))
            }
            Err(error) => ExportError::try_later(error.to_string()),
        };
        let stack = ServiceBuilder::new()
            .retry(Policy { delivery: self.clone(), backoff: Backoff::new(self), doubts: tries })
            .map_err(classify)
            .timeout(timeout) // inside retry, so that each attempt gets the full time
            .service_fn(attempt);
        Box::pin(stack.oneshot(body))
    }
}
