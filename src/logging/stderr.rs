//! Standard error behind a queue, so that a reader who stops reading stops nothing else.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

const MAX_QUEUED_BYTES: usize = 1 << 20;
const FLUSH_PATIENCE: Duration = Duration::from_millis(500);

static QUEUE: Mutex<Queue> = Mutex::new(Queue { text: Vec::new(), dropped_lines: 0, is_writing: false });
static CHANGED: Condvar = Condvar::new();
static WRITER: LazyLock<()> =
    LazyLock::new(|| drop(std::thread::Builder::new().name("log".into()).spawn(write_out)));

struct Queue {
    text: Vec<u8>,
    dropped_lines: u64,
    is_writing: bool,
}

/// Each write is one line, which is dropped and counted if the queue is full.
pub struct Queued;

impl Write for Queued {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        LazyLock::force(&WRITER);
        let mut queue = QUEUE.lock();
        if queue.text.len() < MAX_QUEUED_BYTES {
            queue.text.extend_from_slice(line);
        } else {
            queue.dropped_lines += 1;
        }
        CHANGED.notify_all();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Waits a moment for the queue to be written, before the process ends.
pub fn flush() {
    CHANGED.wait_while_for(
        &mut QUEUE.lock(),
        |queue| queue.is_writing || !queue.text.is_empty(),
        FLUSH_PATIENCE,
    );
}

fn write_out() {
    loop {
        let mut queue = QUEUE.lock();
        queue.is_writing = false;
        CHANGED.notify_all();
        CHANGED.wait_while(&mut queue, |queue| queue.text.is_empty());
        queue.is_writing = true;
        let (text, dropped) = (std::mem::take(&mut queue.text), std::mem::take(&mut queue.dropped_lines));
        drop(queue);
        let _ = io::stderr().write_all(&text);
        if dropped > 0 {
            tracing::warn!("dropped {dropped} lines of this log, because nothing was reading standard error");
        }
    }
}
