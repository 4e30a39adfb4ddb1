//! `spanway process`: the processors, over saved OTLP.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Context;
use bytes::Bytes;
use parking_lot::Mutex;
use spanway_engine::{Engine, Observer, Turn, now};
use spanway_exporters::debug::{Traces, Verbosity, thousands};
use spanway_model::{Batch, MaxDepth, Signal, Span, json};
use spanway_processors::Removed;
use spanway_queue::Kind;

use super::{files, table};
use crate::config::Config;
use crate::service::build_chain;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print runs for people, in place of OTLP/JSON Lines
    #[arg(long)]
    tree: bool,
    /// List the keys that were stripped, in place of OTLP/JSON Lines
    #[arg(long)]
    removed: bool,
    /// Whose processors to run [default: the first traces pipeline]
    #[arg(long, value_name = "NAME")]
    pipeline: Option<String>,
    /// Saved OTLP traces: protobuf, JSON or JSON Lines; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(arguments: &Arguments, config: &Config) -> anyhow::Result<()> {
    let mut pipelines = config.pipelines.iter().filter(|pipeline| pipeline.signal == Signal::Traces);
    let pipeline =
        pipelines.find(|pipeline| arguments.pipeline.as_ref().is_none_or(|name| *name == pipeline.name));
    let chain = build_chain(&pipeline.context("the configuration has no such traces pipeline")?.chain)?;
    // The clock stands still, so that the result does not depend on how long reading takes.
    let (now, tally) = (now(), Tally::default());
    let (mut engine, mut out) = (Engine::new(&chain), BufWriter::with_capacity(1 << 16, io::stdout()));
    let (mut traces, mut spans) = (Traces::new(Verbosity::Normal), 0);
    let mut released_early = 0;
    let mut emit = |turn: Turn| {
        released_early += turn.released_early;
        for record in turn
            .finish(&chain, None, Some(&tally))
            .records
            .into_iter()
            .filter(|record| record.kind == Kind::Spans)
        {
            if arguments.tree {
                traces.add(&Batch::reopen(record.bytes)?, Instant::now());
                out.write_all(traces.take_overflow().as_bytes())?;
            } else if !arguments.removed {
                let mut line = Vec::with_capacity(record.bytes.len() * 3);
                json::from_protobuf(Signal::Traces, &record.bytes, &mut line)?;
                line.push(b'\n');
                out.write_all(&line)?;
                out.flush()?;
            }
        }
        anyhow::Ok(())
    };
    let read = files::read(&arguments.files, Signal::Traces, |_, request| {
        let prepared = chain.prepare(Signal::Traces, request, MaxDepth::HIGHEST, |_| arguments.removed)?;
        if prepared.batch.rejected().spans > 0 {
            tracing::warn!("{}", prepared.batch.rejected());
        }
        spans += prepared.items();
        let turn = engine.accept(&chain, prepared, now);
        if turn.is_repeat {
            tracing::warn!("dedupe skipped a request that repeats an earlier one");
        }
        emit(turn)
    });
    // What was read before a fault still comes out.
    emit(engine.flush(&chain, now))?;
    while engine.has_waiting() {
        emit(engine.flush(&chain, now))?;
    }
    if released_early > 0 {
        tracing::warn!(
            "{released_early} spans could not wait, and may lack their run or totals; raise link.max_memory"
        );
    }
    out.write_all(traces.take_ready(None).as_bytes())?;
    if arguments.removed {
        let removed = tally.0.lock();
        let rows =
            removed.iter().map(|(key, reason, count)| vec![key.into(), reason.into(), thousands(count)]);
        let heading = ["key", "why", "times"].map(String::from).into();
        table::write_table(&mut out, &[heading].into_iter().chain(rows).collect::<Vec<_>>(), 2)?;
    }
    out.flush()?;
    if read.is_ok() && spans == 0 {
        tracing::warn!("the input holds no spans");
    }
    read
}

#[derive(Default)]
struct Tally(Mutex<Removed>);

impl Observer for Tally {
    fn wants_removed(&self, _: usize) -> bool {
        true
    }

    fn removed(&self, removed: Removed) {
        self.0.lock().merge(removed, 1);
    }

    fn left(&self, _: &Bytes, _: &mut dyn Iterator<Item = Span>) {}
}
