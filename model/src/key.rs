//! Attribute keys. Each is looked up once, while indexing, and is a small number from then on.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

macro_rules! keys {
    ($($variant:ident = $name:literal,)*) => {
        /// The keys that spanway's own code writes or asks for. Other spellings belong to dialects.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Key { $($variant),* }

        impl Key {
            pub const ALL: &[Key] = &[$(Key::$variant),*];

            pub const fn name(self) -> &'static str {
                match self { $(Key::$variant => $name),* }
            }
        }
    };
}

keys! {
    ActorId = "rivet.actor.id",
    ServiceName = "service.name",
    SessionId = "session.id",
    UserId = "user.id",
    ErrorType = "error.type",
    ExceptionType = "exception.type",
    ExceptionMessage = "exception.message",

    Operation = "gen_ai.operation.name",
    Provider = "gen_ai.provider.name",
    System = "gen_ai.system",
    RequestModel = "gen_ai.request.model",
    ResponseModel = "gen_ai.response.model",
    AgentName = "gen_ai.agent.name",
    ToolName = "gen_ai.tool.name",
    ToolCallId = "gen_ai.tool.call.id",
    InputTokens = "gen_ai.usage.input_tokens",
    OutputTokens = "gen_ai.usage.output_tokens",
    CacheReadTokens = "gen_ai.usage.cache_read.input_tokens",
    CacheWriteTokens = "gen_ai.usage.cache_creation.input_tokens",
    ReasoningTokens = "gen_ai.usage.reasoning.output_tokens",
    Cost = "gen_ai.usage.cost_usd",
    Currency = "gen_ai.usage.cost.currency",

    CostSource = "spanway.cost.source",
    InputCost = "spanway.cost.input_usd",
    OutputCost = "spanway.cost.output_usd",
    CopyOf = "spanway.usage.copy_of",
    CopyCost = "spanway.copy.cost_usd",
    CopyInput = "spanway.copy.input_tokens",
    CopyOutput = "spanway.copy.output_tokens",
    InputAdjusted = "spanway.usage.input_adjusted",
    ErrorKind = "spanway.error.kind",
    CallerTraceId = "spanway.caller.trace_id",
    CallerSpanId = "spanway.caller.span_id",
    CallerInferred = "spanway.caller.inferred",
    RunId = "spanway.run.id",
    RunTraceId = "spanway.run.trace_id",
    RunCost = "spanway.run.cost_usd",
    RunTotalCost = "spanway.run.total_cost_usd",
    RunInputTokens = "spanway.run.input_tokens",
    RunOutputTokens = "spanway.run.output_tokens",
    RunModelCalls = "spanway.run.model_calls",
    RunUnpricedCalls = "spanway.run.unpriced_calls",
    RunToolCalls = "spanway.run.tool_calls",
    RunDuration = "spanway.run.duration_ms",
    RunStatus = "spanway.run.status",

    PiTask = "task.name",
    PiPhase = "phase",
    PiSubmissionId = "submission.id",
    PiSubmissionStatus = "status",
    PiReportType = "type",

    LangfuseType = "langfuse.observation.type",
    LangfuseUsage = "langfuse.observation.usage_details",
    LangfuseCost = "langfuse.observation.cost_details",

    LaminarType = "lmnr.span.type",
    LaminarPath = "lmnr.span.path",
    LaminarIdsPath = "lmnr.span.ids_path",
    LaminarSession = "lmnr.association.properties.session_id",
    LaminarUser = "lmnr.association.properties.user_id",
    LaminarCallerTrace = "lmnr.association.properties.metadata.caller_trace_id",
    LaminarCallerSpan = "lmnr.association.properties.metadata.caller_span_id",
    LaminarService = "lmnr.association.properties.metadata.service_name",
    LaminarDebugSession = "lmnr.association.properties.metadata.rollout.session_id",
    LaminarCost = "gen_ai.usage.cost",
    LaminarInputCost = "gen_ai.usage.input_cost",
    LaminarOutputCost = "gen_ai.usage.output_cost",
    LaminarReasoningTokens = "gen_ai.usage.reasoning_tokens",
}

/// A key's place in a [`Vocabulary`]. A key that is not in it gets 15 bits of its hash instead,
/// which is enough to make the search for repeated keys cheap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Term(pub(crate) u16);

impl Term {
    const UNKNOWN: u16 = 0x8000;

    /// The position among the vocabulary's names. An unknown key's is past the last.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }

    #[inline]
    pub fn is_known(self) -> bool {
        self.0 < Self::UNKNOWN
    }
}

impl From<Key> for Term {
    #[inline]
    fn from(key: Key) -> Self {
        Self(key as u16)
    }
}

/// The keys that a pipeline knows: every [`Key`], then whatever dialects and settings add.
pub struct Vocabulary {
    names: Vec<Box<str>>,
    terms: HashTable<Term>,
    hasher: RandomState,
}

impl Default for Vocabulary {
    fn default() -> Self {
        // A sparse table makes most misses end at the first probe.
        let mut vocabulary =
            Self { names: Vec::new(), terms: HashTable::with_capacity(2048), hasher: RandomState::default() };
        for key in Key::ALL {
            vocabulary.add(key.name());
        }
        vocabulary
    }
}

impl Vocabulary {
    /// The vocabulary of [`Key`] alone.
    pub fn core() -> &'static Self {
        static CORE: LazyLock<Vocabulary> = LazyLock::new(Vocabulary::default);
        &CORE
    }

    /// Adds `name` unless it is there. The term is unknown only if the vocabulary is full.
    pub fn add(&mut self, name: &str) -> Term {
        let found = self.look_up(name.as_bytes());
        if found.is_known() || self.names.len() >= Term::UNKNOWN.into() {
            return found;
        }
        let term = Term(self.names.len() as u16);
        self.names.push(name.into());
        let hash = |term: &Term| self.hasher.hash_one(self.names[term.index()].as_bytes());
        self.terms.insert_unique(hash(&term), term, hash);
        term
    }

    #[inline(always)]
    pub fn look_up(&self, name: &[u8]) -> Term {
        let hash = self.hasher.hash_one(name);
        let found = self.terms.find(hash, |term| self.names[term.index()].as_bytes() == name);
        found.copied().unwrap_or(Term(hash as u16 | Term::UNKNOWN))
    }

    /// Every name, in the order of [`Term::index`].
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.names.iter().map(AsRef::as_ref)
    }
}
