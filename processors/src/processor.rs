//! What a processor is.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use spanway_model::{Batch, Item, Signal};

use crate::attributes::WrittenKey;
use crate::dialect::Field;
use crate::lexicon::Lexicon;
use crate::recognise::{Fields, Identity};
use crate::traces::Limits;
use crate::{Correlation, Facts, Leaving, Prepared, SpanRef, Tables, Wait};

/// A processor's settings, as read from the YAML.
pub trait ProcessorConfig: Any + Debug + Send + Sync {
    /// False leaves it out of that signal's pipelines. An error refuses such a pipeline.
    fn takes(&self, signal: Signal) -> anyhow::Result<bool> {
        Ok(signal == Signal::Traces)
    }

    /// Whether a pipeline may list several of its type.
    fn may_repeat(&self) -> bool {
        false
    }

    /// Says what it needs of the pipeline, and what the other processors must know of it.
    fn declare(&self, _: &mut Declarations) {}

    /// Called once every processor of the pipeline has declared.
    fn build(&self, pipeline: &Declarations, lexicon: &Arc<Lexicon>) -> anyhow::Result<Box<dyn Processor>>;
}

/// All that processors know of each other.
#[derive(Clone, Default)]
pub struct Declarations {
    /// Some processor correlates, so spans are entered in the trace memory.
    pub remembers_traces: bool,
    /// Who needs spans to wait for their ancestors, which turns `link.hold` on.
    pub needs_whole_traces: Vec<String>,
    /// Keys whose values are remembered of each span, and which `strip` lets through.
    pub labels: Vec<String>,
    /// How long a span waits for something that it lacks, if not [`Self::DEFAULT_WAIT`].
    pub wait: Option<Duration>,
    pub(crate) limits: Limits,
    pub(crate) hashes_requests: bool,
    pub(crate) counts_usage: bool,
    /// Names that hold content are replaced, or all names are.
    pub(crate) checks_names: bool,
    pub(crate) rebuilds_names: bool,
    pub(crate) written_keys: Vec<WrittenKey>,
    pub(crate) spellings: Vec<(Field, String)>,
    /// More keys that are worth a place in the vocabulary.
    pub(crate) keys: Vec<String>,
}

impl Declarations {
    pub const DEFAULT_WAIT: Duration = Duration::from_secs(10);

    pub fn wait(&self) -> Duration {
        self.wait.unwrap_or(Self::DEFAULT_WAIT)
    }
}

/// Processors run by stage, and within one in the order of the YAML.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Says what a span is, such as whether it failed.
    Classify,
    /// Decides whether its usage counts.
    Count,
    /// What is written here is still subject to `strip`.
    Annotate,
    Strip,
    /// What is written here is sent as it is.
    Edit,
}

/// Every method is optional.
pub trait Processor: Any + Send + Sync {
    fn stage(&self) -> Stage {
        Stage::Annotate
    }

    /// Its own tables, if they are not in `tables` yet, and their limits.
    fn add_tables(&self, _: &mut Tables) {}

    // Prepare: once for each request, in parallel.

    /// Reads each span of `batch` as it came, content included, and turns it into facts.
    fn reader<'a>(&'a self, _batch: &Batch) -> Option<SpanReader<'a>> {
        None
    }

    /// Runs when all spans are read. What it leaves of them may be written to disk.
    fn redact(&self, _: &mut Prepared) {}

    /// Edits one request of logs or metrics, which need no other stage.
    fn item_editor<'a>(&'a self) -> Option<ItemEditor<'a>> {
        None
    }

    // Correlate: under the pipeline's lock, with facts and no bytes.

    /// Whether the whole request has been taken before.
    fn is_repeat(&self, _digest: u128, _: &mut Tables) -> bool {
        false
    }

    /// Sees spans as they arrive, before any is asked to wait.
    fn observe(&self, _: &mut Correlation, _arrived: &[SpanRef]) {}

    /// Asked again whenever a span arrives above or below this one, or what it awaits is woken.
    fn wait(&self, _: &mut Correlation, _: SpanRef) -> Option<Wait> {
        None
    }

    /// Fills in the verdicts of the spans that are about to be sent.
    fn correlate(&self, _: &mut Correlation, _leaving: &[SpanRef]) {}

    /// Called a few times a second, and at shutdown.
    fn tick(&self, _now: Duration, _is_final: bool) {}

    // Finish: in parallel.

    /// Writes the verdicts to the spans.
    fn finish(&self, _: &mut Leaving) {}
}

pub type ItemEditor<'a> = Box<dyn FnMut(&mut Item) + 'a>;
pub type SpanReader<'a> = Box<dyn FnMut(&mut Reading) + 'a>;

/// One span being read.
pub struct Reading<'a> {
    pub batch: &'a mut Batch,
    pub index: usize,
    pub facts: &'a mut Facts,
    pub(crate) identity: Identity,
    pub(crate) fields: &'a Fields,
}
