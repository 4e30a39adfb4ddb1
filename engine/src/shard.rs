//! Engines for one partition of a stream. Their spans go to the pipelines' logs as any others do,
//! and their other records go back to the receiver.
//!
//! A stored state is a run of entries: a pipeline's name after its length (1 byte), then that
//! pipeline's records after theirs (4 bytes).

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use spanway_model::{Accepted, DecodeError, Mark, MaxDepth, Shard};
use spanway_processors::Chain;
use spanway_queue::{Kind, Receipt, Record};

use crate::fan_out::summary;
use crate::{Commit, Engine, Pipeline, Turn};

/// About as much as a receiver hands over between two questions about room.
const ROOM: usize = 1 << 20;
/// For each partition, by default. Its waiting spans are in memory, and part of its stored state.
const MAX_WAITING: usize = 32 << 20;

pub struct Lanes(Vec<Lane>);

/// One pipeline's part of a shard.
struct Lane {
    pipeline: Arc<Pipeline>,
    chain: Arc<Chain>,
    engine: Engine,
    /// Spans that are not in the log yet.
    leaving: Commit,
    /// The other records since the last mark, encoded.
    changes: Vec<u8>,
    has_news: bool,
    /// Its share of the pipeline's gauge.
    waiting: u64,
}

impl Lanes {
    pub fn new<'a>(pipelines: impl Iterator<Item = &'a Arc<Pipeline>>) -> Self {
        let lane = |pipeline: &Arc<Pipeline>| {
            let chain = pipeline.chain();
            let mut engine = Engine::new(&chain);
            engine.set_max_waiting(chain.max_waiting().unwrap_or(MAX_WAITING));
            let (leaving, changes) = Default::default();
            Lane { pipeline: pipeline.clone(), chain, engine, leaving, changes, has_news: false, waiting: 0 }
        };
        Self(pipelines.map(lane).collect())
    }
}

impl Shard for Lanes {
    fn restore(&mut self, mut state: Bytes) {
        let entries: Vec<_> = std::iter::from_fn(|| next_entry(&mut state)).collect();
        let names: BTreeSet<_> = entries.iter().map(|(name, _)| name).collect();
        let lane_of = |name: &Bytes| self.0.iter().position(|lane| lane.pipeline.name == *name);
        // A pipeline that has been renamed takes over what its old name left.
        let mut new_lanes =
            (0..self.0.len()).filter(|&lane| names.iter().all(|name| lane_of(name) != Some(lane)));
        let lanes: Vec<_> =
            names.iter().map(|&name| (name, lane_of(name).or_else(|| new_lanes.next()))).collect();
        for (name, lane) in lanes {
            let Some(lane) = lane else {
                let name = String::from_utf8_lossy(name);
                tracing::warn!("the pipeline {name:?} is gone, and with it its runs and waiting spans");
                continue;
            };
            let records = entries.iter().filter(|entry| entry.0 == *name).flat_map(|entry| &entry.1);
            records.for_each(|record| self.0[lane].engine.restore(record));
            self.0[lane].engine.finish_restoring(Vec::new());
        }
    }

    fn has_room(&self) -> bool {
        self.0.iter().all(|lane| lane.pipeline.log().reserve(ROOM).is_ok())
    }

    fn accept(&mut self, request: Bytes, now: Duration) -> Result<Accepted, DecodeError> {
        let mut accepted = Accepted::default();
        // An invalid request fails in the first lane, before any has changed.
        for lane in &mut self.0 {
            let prepared = lane.pipeline.prepare(&lane.chain, request.clone(), MaxDepth::HIGHEST)?;
            accepted = summary(&prepared);
            let turn = lane.engine.accept(&lane.chain, prepared, now);
            lane.pipeline.telemetry.count_request(turn.is_repeat, accepted.items);
            lane.keep(turn);
        }
        Ok(accepted)
    }

    fn advance(&mut self, now: Duration) -> bool {
        self.0.iter_mut().fold(false, |has_news, lane| lane.advance(now) | has_news)
    }

    fn mark(&mut self, is_whole: bool) -> Mark {
        let (mut state, mut ends) = (Vec::new(), Vec::new());
        for lane in &mut self.0 {
            let mut records = std::mem::take(&mut lane.changes);
            if is_whole {
                records.clear();
                lane.engine.snapshot().iter().for_each(|record| record.write(&mut records));
            }
            if !records.is_empty() {
                state.put_u8(lane.pipeline.name.len() as u8);
                state.put_slice(lane.pipeline.name.as_bytes());
                state.put_u32_le(records.len() as u32);
                state.put_slice(&records);
            }
            ends.push((lane.pipeline.clone(), lane.commit().wait().ok()));
        }
        let is_delivered =
            move || ends.iter().all(|(pipeline, end)| end.is_some_and(|end| pipeline.log().settled() >= end));
        Mark { state, is_delivered: Box::new(is_delivered) }
    }
}

fn next_entry(state: &mut Bytes) -> Option<(Bytes, Vec<Record>)> {
    let take = |state: &mut Bytes, len: usize| (len <= state.len()).then(|| state.split_to(len));
    let name = state.try_get_u8().ok().and_then(|len| take(state, len.into()))?;
    let records = state.try_get_u32_le().ok().and_then(|len| take(state, len as usize))?;
    Some((name, Record::read_all(records)?))
}

impl Lane {
    fn keep(&mut self, turn: Turn) {
        let Commit { records, items, .. } = self.pipeline.finish(turn, &self.chain);
        self.has_news |= !records.is_empty();
        self.leaving.items += items;
        for record in records {
            match record.kind {
                Kind::Spans | Kind::Policy => self.leaving.records.push(record),
                _ => record.write(&mut self.changes),
            }
        }
    }

    fn advance(&mut self, now: Duration) -> bool {
        loop {
            let turn = self.engine.tick(&self.chain, now);
            self.keep(turn);
            if !self.engine.has_due() {
                break;
            }
        }
        if self.leaving.items > 0 {
            self.commit();
        }
        self.set_waiting(self.engine.waiting_spans());
        std::mem::take(&mut self.has_news)
    }

    fn commit(&mut self) -> Receipt {
        let (Commit { records, items, .. }, log) = (std::mem::take(&mut self.leaving), self.pipeline.log());
        log.ticket(log.epoch()).commit(records, items, None)
    }

    fn set_waiting(&mut self, waiting: u64) {
        self.pipeline
            .telemetry
            .waiting
            .increment(waiting as f64 - std::mem::replace(&mut self.waiting, waiting) as f64);
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.set_waiting(0);
    }
}
