//! How many requests one exporter may have in flight, and whose turn it is.

use std::sync::Arc;

use tokio::sync::Semaphore;

const USUAL: usize = 4;
const MOST: usize = 16;

pub struct Slots {
    /// Held by a chunk from its first attempt until it is delivered or is being narrowed down.
    pub fresh: Arc<Semaphore>,
    /// Held by a part of a rejected chunk through its retries. It is narrower than `attempts`, so
    /// that new chunks never queue behind those parts.
    pub narrowing: Semaphore,
    /// Held for one attempt.
    pub attempts: Semaphore,
}

impl Slots {
    pub const MOST_NARROWING: usize = MOST - 1;

    pub fn new(limit: Option<usize>) -> Self {
        let limit = limit.map(|limit| limit.clamp(1, MOST));
        Self {
            fresh: Arc::new(Semaphore::new(limit.unwrap_or(USUAL))),
            narrowing: Semaphore::new(limit.map_or(Self::MOST_NARROWING, |limit| (limit - 1).max(1))),
            attempts: Semaphore::new(limit.unwrap_or(MOST)),
        }
    }
}
