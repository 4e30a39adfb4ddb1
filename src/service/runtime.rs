//! Threads and signals.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::signal::unix::{self, SignalKind};

/// Sockets are served by one runtime, and heavy requests by another, so that neither delays the other.
pub struct Runtimes {
    sockets: Runtime,
    workers: Runtime,
}

impl Runtimes {
    pub fn new() -> io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let build = |name, threads| {
            Builder::new_multi_thread()
                .thread_name(name)
                .worker_threads(threads)
                .max_blocking_threads(64)
                .enable_all()
                .build()
        };
        // Compressing and syncing take the other half, and idle threads cost wake-ups.
        Ok(Self { sockets: build("sockets", cores.div_ceil(2))?, workers: build("workers", cores)? })
    }

    pub fn run<F: Future>(self, main: impl FnOnce(Handle) -> F) -> F::Output {
        let output = self.sockets.block_on(main(self.workers.handle().clone()));
        // A write to a blocked standard output must not hold up the exit.
        self.workers.shutdown_background();
        self.sockets.shutdown_timeout(Duration::from_millis(500));
        output
    }
}

#[derive(PartialEq)]
pub enum Signal {
    Stop,
    Reload,
}

pub struct Signals {
    terminate: unix::Signal,
    interrupt: unix::Signal,
    hangup: unix::Signal,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            terminate: unix::signal(SignalKind::terminate())?,
            interrupt: unix::signal(SignalKind::interrupt())?,
            hangup: unix::signal(SignalKind::hangup())?,
        })
    }

    pub async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.terminate.recv() => Signal::Stop,
            _ = self.interrupt.recv() => Signal::Stop,
            _ = self.hangup.recv() => Signal::Reload,
        }
    }

    pub async fn stop(&mut self) {
        while self.next().await != Signal::Stop {}
    }
}
