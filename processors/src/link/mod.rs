//! `link`: ties each run to its caller and its session, and puts its totals on exactly one span.

mod config;
mod inherit;
mod read;
mod runs;
mod totals;
mod write;

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use spanway_model::{Batch, Key};

pub use self::config::{LinkConfig, Mode};
pub use self::inherit::labels_from;
pub use self::read::LinkFacts;
pub use self::totals::{RunTotals, Status, Totals, add_to_caller, take_totals};
use crate::labels::MAX_KEY_LEN;
use crate::traces::Limits;
use crate::{
    Chain, Correlation, Declarations, Leaving, Lexicon, Processor, ProcessorConfig, SpanReader, SpanRef,
    Tables, Wait, pi,
};

struct Link {
    lexicon: Arc<Lexicon>,
    mode: Mode,
    wait: Duration,
    hold: Duration,
    why_it_holds: String,
    inherit: Vec<String>,
    /// There is no `usage` to say what each call used.
    reads_usage: bool,
    pi: pi::Linker,
}

impl ProcessorConfig for LinkConfig {
    fn declare(&self, pipeline: &mut Declarations) {
        (pipeline.remembers_traces, pipeline.wait) = (true, Some(self.wait.0));
        pipeline.needs_whole_traces.extend((!self.inherit.is_empty()).then(|| "link.inherit".to_owned()));
        for key in [Key::SessionId.name(), Key::UserId.name()]
            .into_iter()
            .chain(self.inherit.iter().map(String::as_str))
        {
            pipeline.labels.extend((!pipeline.labels.iter().any(|own| own == key)).then(|| key.to_owned()));
        }
        pipeline.limits = Limits {
            max_memory: self.max_memory.get(),
            max_traces: self.max_runs.map_or(usize::MAX, |runs| runs.max(1)),
            max_waiting: self.max_waiting.map(|size| size.get()),
        };
    }

    fn build(&self, pipeline: &Declarations, lexicon: &Arc<Lexicon>) -> anyhow::Result<Box<dyn Processor>> {
        ensure!(self.max_memory.0 >= 64 << 10, "max_memory: at least 64KiB; is its unit missing?");
        for key in &self.inherit {
            let is_key = (1..=MAX_KEY_LEN).contains(&key.len()) && !key.contains(['*', '?', ',']);
            ensure!(is_key, "inherit: {key:?} is not one key; list each in full, as [team, customer.id]");
            ensure!(
                !lexicon.is_content(key),
                "inherit: {key} holds content, which is not copied to other spans"
            );
            let is_usage = lexicon.is_usage(lexicon.vocabulary.look_up(key.as_bytes()), key.as_bytes());
            ensure!(
                !is_usage && !key.starts_with("spanway."),
                "inherit: {key} would be counted again on each span"
            );
        }
        let (hold, why_it_holds) = self.hold_for(&pipeline.needs_whole_traces);
        Ok(Box::new(Link {
            lexicon: lexicon.clone(),
            mode: self.mode,
            wait: self.wait.0,
            hold: hold.0,
            why_it_holds,
            inherit: self.inherit.clone(),
            reads_usage: !pipeline.counts_usage,
            pi: pi::Linker::new(self.wait.0, self.mode, self.max_memory.get()),
        }))
    }
}

impl Chain {
    /// Whether spans wait for their ancestors, and why. `None` without `link`.
    pub fn describe_hold(&self) -> Option<String> {
        let Link { hold, why_it_holds, .. } = self.find()?;
        Some(match hold.is_zero() {
            true => format!("hold is 0, so spans are sent as they arrive: {why_it_holds}"),
            false => format!(
                "hold is {}, so GenAI spans wait up to that long for their trace's root: {why_it_holds}",
                spanway_settings::Duration(*hold)
            ),
        })
    }
}

impl Link {
    /// A run's calls may be held for longer than `wait`, and it must not be sent before them. It is
    /// asked again every `wait`, since a span that settles them need not be near it.
    fn wait_for_evidence(&self, correlation: &Correlation, span: SpanRef) -> Wait {
        let wait = correlation.wait(span, self.wait);
        if self.hold <= self.wait || !runs::is_run(correlation.trace(span.trace), span) {
            return wait;
        }
        let (step, overdue) =
            ((self.wait.as_millis() as u64).max(1000), correlation.now.checked_sub(wait.until));
        let next = overdue.map_or(wait.until, |overdue| wait.until + (overdue / step + 1) * step);
        Wait { until: next.min(correlation.wait(span, self.hold).until), ..wait }
    }
}

impl Processor for Link {
    fn add_tables(&self, tables: &mut Tables) {
        self.pi.add_tables(tables);
    }

    fn reader<'a>(&'a self, _: &Batch) -> Option<SpanReader<'a>> {
        Some(Box::new(|span| self.read(span)))
    }

    fn observe(&self, correlation: &mut Correlation, arrived: &[SpanRef]) {
        self.pi.observe(correlation, arrived);
        if !self.inherit.is_empty() {
            inherit::wake_runs_below(correlation, arrived);
        }
    }

    fn wait(&self, correlation: &mut Correlation, span: SpanRef) -> Option<Wait> {
        let for_pi = self.pi.wait(correlation, span);
        if pi::is_member(correlation, span) {
            return for_pi.or_else(|| {
                inherit::hold_for_caller(correlation, span, &self.inherit, self.hold, self.wait)
            });
        } else if !correlation.facts(span).is_genai() {
            return for_pi;
        }
        let for_run =
            runs::lacks_evidence(correlation, span).then(|| self.wait_for_evidence(correlation, span));
        [for_pi, for_run, inherit::hold(correlation, span, self.hold, self.wait)]
            .into_iter()
            .flatten()
            .reduce(Wait::or_longer)
    }

    fn correlate(&self, correlation: &mut Correlation, leaving: &[SpanRef]) {
        // First, since what a Pi run cost is part of the total of an agent that called it.
        self.pi.correlate(correlation, leaving);
        runs::end_runs(correlation, leaving);
        leaving.iter().for_each(|&span| inherit::inherit(correlation, span));
    }

    fn tick(&self, now: Duration, is_final: bool) {
        self.pi.advise(now, is_final);
    }

    fn finish(&self, leaving: &mut Leaving) {
        leaving.each(|mut span, verdict| self.write(&mut span, verdict));
    }
}
