//! Everything that a pipeline's processors remember.

use std::time::Duration;

use crate::memory::{Memory, Seconds, Table};
use crate::{Token, link, usage};

pub struct State {
    pub(crate) requests: Memory<u64>,
    pub(crate) usage: usage::Tables,
    pub(crate) link: link::Tables,
    /// What has arrived that parked spans may be waiting for.
    pub(crate) woken: Vec<Token>,
    /// Since the Unix epoch, by the local clock.
    pub(crate) now: Duration,
    next_sweep: Duration,
}

impl State {
    const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

    pub(crate) fn new(max_requests: usize, max_runs: usize, now: Duration) -> Self {
        let mut state = Self {
            requests: Memory::new(max_requests),
            usage: usage::Tables::default(),
            link: link::Tables::new(max_runs),
            woken: Vec::new(),
            now,
            next_sweep: now,
        };
        state.set_clock(now);
        state
    }

    /// A table's position here is its number in the stored format: only ever append.
    fn tables(&mut self) -> [&mut dyn Table; 11] {
        let Self { requests, usage, link, .. } = self;
        [
            requests,
            &mut usage.calls.seen,
            &mut usage.covered,
            &mut usage.traces_with_calls,
            &mut link.runs,
            &mut link.claims,
            &mut link.unlinked,
            &mut link.counted,
            &mut link.nodes,
            &mut link.below,
            &mut link.homes,
        ]
    }

    pub fn set_clock(&mut self, now: Duration) {
        self.now = now;
        let seconds = Seconds::try_from(now.as_secs()).unwrap_or(Seconds::MAX);
        self.tables().into_iter().for_each(|table| table.set_clock(seconds));
    }

    /// Frees what has expired, now and then.
    pub fn sweep(&mut self) {
        if self.now >= self.next_sweep {
            self.next_sweep = self.now + Self::SWEEP_INTERVAL;
            self.tables().into_iter().for_each(Table::sweep);
        }
    }

    pub fn take_woken(&mut self) -> Vec<Token> {
        std::mem::take(&mut self.woken)
    }

    /// What changed since this was last called, for [`Self::restore`].
    pub fn take_changes(&mut self) -> Vec<u8> {
        let mut out = Vec::new();
        (0..).zip(self.tables()).for_each(|(number, table)| table.write_changes(number, &mut out));
        out
    }

    /// The whole state in small pieces, each for [`Self::restore`].
    pub fn snapshot(&mut self) -> impl Iterator<Item = Vec<u8>> {
        (0..).zip(self.tables()).flat_map(|(number, table)| table.pieces(number))
    }

    /// Applies changes or a snapshot. `None` if the bytes are not either.
    pub fn restore(&mut self, mut bytes: &[u8]) -> Option<()> {
        let mut tables = self.tables();
        while let Some((&number, rest)) = bytes.split_first() {
            bytes = tables.get_mut(usize::from(number))?.restore(rest)?;
        }
        Some(())
    }
}
