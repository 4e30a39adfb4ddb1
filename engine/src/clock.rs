//! The time, as a duration since the Unix epoch.

use std::time::{Duration, Instant, SystemTime};

/// By the system's clock.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Reads the system's clock once, so that a step in it neither lengthens nor ends a wait.
#[derive(Clone, Copy)]
pub struct Clock {
    origin: Duration,
    started: Instant,
}

impl Clock {
    /// `latest` is the last time that was stored, which the system's clock may now be behind.
    pub fn resuming(latest: Duration) -> Self {
        Self { origin: now().max(latest), started: Instant::now() }
    }

    pub fn now(self) -> Duration {
        self.origin + self.started.elapsed()
    }
}
