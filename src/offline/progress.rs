//! Shows how far a long command has read.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use spanway_settings::ByteSize;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// One line on a terminal, which is erased at the end.
pub struct Progress {
    shown: Instant,
    is_shown: bool,
    bytes: u64,
}

impl Progress {
    pub fn start() -> Self {
        Self { shown: Instant::now(), is_shown: false, bytes: 0 }
    }

    pub fn add(&mut self, name: &str, bytes: usize) {
        self.bytes += bytes as u64;
        if self.shown.elapsed() >= PROGRESS_INTERVAL {
            (self.shown, self.is_shown) = (Instant::now(), io::stderr().is_terminal());
            if self.is_shown {
                let _ =
                    write!(io::stderr(), "\x1b[K{} read; at {}\r", ByteSize(self.bytes), name.escape_debug());
            }
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = write!(io::stderr(), "\x1b[K");
        }
    }
}
