//! What a backend's answers so far say about its rejections: whether they are about the data.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

/// So many chunks in a row that got nothing through mean that the backend rejects everything.
const FRUITLESS_CHUNKS: u32 = 3;
const FLAKINESS_LIFETIME: Duration = Duration::from_secs(600);

pub struct Evidence {
    /// Counts the requests that the backend took.
    successes: watch::Sender<u64>,
    fruitless_chunks: AtomicU32,
    /// The most server errors in a row that a request got before it passed unchanged, and when.
    flakiness: Mutex<(u32, Instant)>,
}

/// What a run of server errors is to prove.
#[derive(Clone, Copy)]
pub enum Burden {
    /// That a request is worth splitting.
    Split,
    /// That one span is to be set aside.
    SetAside,
}

impl Default for Evidence {
    fn default() -> Self {
        Self {
            successes: watch::Sender::new(0),
            fruitless_chunks: AtomicU32::new(0),
            flakiness: (0, Instant::now()).into(),
        }
    }
}

impl Evidence {
    pub fn successes(&self) -> u64 {
        *self.successes.borrow()
    }

    /// Ends once there have been more than `seen`.
    pub async fn success_after(&self, seen: u64) {
        let _ = self.successes.subscribe().wait_for(|count| *count > seen).await;
    }

    pub fn note_success(&self) {
        self.fruitless_chunks.store(0, Ordering::Relaxed);
        self.successes.send_modify(|count| *count += 1);
    }

    pub fn note_fruitless_chunk(&self) {
        self.fruitless_chunks.fetch_add(1, Ordering::Relaxed);
    }

    pub fn rejects_everything(&self) -> bool {
        self.fruitless_chunks.load(Ordering::Relaxed) >= FRUITLESS_CHUNKS
    }

    /// A request passed after so many server errors, which were therefore not about its data.
    pub fn note_flakiness(&self, server_errors: u32) {
        if server_errors > 0 && server_errors >= self.flakiness() {
            *self.flakiness.lock() = (server_errors, Instant::now());
        }
    }

    /// How many server errors in a row say something about the data: far more than any that did not.
    pub fn server_errors_needed(&self, burden: Burden) -> u32 {
        match burden {
            Burden::Split => 3 + 3 * self.flakiness(),
            Burden::SetAside => 10 + 4 * self.flakiness(),
        }
    }

    fn flakiness(&self) -> u32 {
        let (server_errors, when) = *self.flakiness.lock();
        if when.elapsed() < FLAKINESS_LIFETIME { server_errors } else { 0 }
    }
}
