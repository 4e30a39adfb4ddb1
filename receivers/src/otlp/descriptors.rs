//! Shares the process's file descriptors among senders, so that they cannot take them all.

use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};

/// For the queue, the exporters and the probes.
const RESERVED: u64 = 320;
/// The last of the senders' share is lent for one request at a time.
const LENT: usize = 64;
/// What macOS allows, whatever its hard limit says.
const MODEST_LIMIT: u64 = 10_240;

static FREE: LazyLock<Semaphore> = LazyLock::new(|| {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raise = |to: Option<u64>| setrlimit(Resource::Nofile, Rlimit { current: to, maximum });
    let _ = raise(maximum).or_else(|_| raise(current.max(Some(MODEST_LIMIT))));
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 24);
    Semaphore::new((limit - RESERVED.min(limit / 2)) as usize)
});

/// The right to one connection.
pub struct Descriptor {
    _permit: Option<SemaphorePermit<'static>>,
    /// Its connection must be closed after one request, so that every sender gets a turn.
    pub is_lent: bool,
}

impl Descriptor {
    /// Raises the soft limit on open files to the hard one.
    pub fn raise_limit() {
        LazyLock::force(&FREE);
    }

    pub async fn acquire() -> Self {
        let permit = FREE.acquire().await.ok();
        let is_lent = FREE.available_permits() < LENT;
        if is_lent {
            tracing::warn!(
                "senders are near the limit on open files, and now take turns; raise it (ulimit -Hn)"
            );
        }
        Self { _permit: permit, is_lent }
    }
}
