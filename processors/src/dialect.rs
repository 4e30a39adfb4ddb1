//! The terms in which a dialect is written.

use serde::{Deserialize, Serialize};

pub use self::Field::*;
pub use self::When::*;

/// Keys separated by white space.
pub type Keys = &'static str;

pub struct Dialect {
    /// A span belongs to the dialect if any of these holds.
    pub rules: &'static [Rule],
    /// Its spellings of each field, best first. They are read on any span, and stay.
    pub fields: &'static [(Field, Keys)],
    /// Other keys that stay, by the shape that their values must have.
    pub metadata: &'static [(Shape, Keys)],
    /// Those of the keys above that are too common to mean anything on other emitters' spans.
    pub bare: Keys,
    /// Keys that never stay. One that ends in `*` stands for all that begin so.
    pub content: &'static [(Content, Keys)],
    /// Every key that begins with one of these is a count or a cost, which copies and parents lose.
    pub usage_prefixes: Keys,
    /// The names of its events, which stay even under `strict`.
    pub events: Keys,
}

impl Dialect {
    pub const EMPTY: Self = Self {
        rules: &[],
        fields: &[],
        metadata: &[],
        bare: "",
        content: &[],
        usage_prefixes: "",
        events: "",
    };
}

#[derive(Clone, Copy)]
pub struct Rule {
    pub when: When,
    /// Traits that the span must have from its scope or attributes, for a rule on its name.
    pub given: Traits,
    pub role: Option<Role>,
    pub traits: Traits,
}

#[derive(Clone, Copy)]
pub enum When {
    Name(&'static str),
    NameStarts(&'static str),
    NameEnds(&'static str),
    ScopeStarts(&'static str),
    Has(&'static str),
    /// The key has one of these values, in any case. One that begins with `*` is a suffix.
    Is(&'static str, Keys),
    /// The same, on a span with no parent.
    RootIs(&'static str, Keys),
}

pub const fn when(when: When) -> Rule {
    Rule { when, given: Traits::NONE, role: None, traits: Traits::NONE }
}

impl Rule {
    pub const fn then(self, role: Role) -> Self {
        Self { role: Some(role), ..self }
    }

    pub const fn with(self, traits: Traits) -> Self {
        Self { traits: self.traits.and(traits), ..self }
    }

    pub const fn given(self, given: Traits) -> Self {
        Self { given, ..self }
    }
}

/// What a span stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Other,
    /// One request to a model.
    Call,
    Tool,
    Agent,
    /// A chain, turn or wrapper. Any usage on it repeats that of the calls inside.
    Step,
    /// Pi Durable's admission of an input: the root of a run.
    Submit,
    /// Rivet's `invoke_agent pi`, which stands in the caller's trace and waits for a run.
    Prompt,
}

/// The bits are stored, so none may change its meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traits(u32);

impl Traits {
    pub const NONE: Self = Self(0);
    /// It was recorded inside a Rivet actor.
    pub const ACTOR: Self = Self(1);
    /// One of Pi Durable's own spans, whose run begins with a [`Role::Submit`].
    pub const DURABLE: Self = Self(1 << 1);
    /// RivetKit's `prompt` action, after which Pi's spans are due.
    pub const PROMPT_ACTION: Self = Self(1 << 2);
    /// An agent span that is a run of its own, whatever it is nested in.
    pub const OWN_RUN: Self = Self(1 << 3);
    /// The provider's own SDK recorded it, so its counts are the best copy.
    pub const PROVIDER_SDK: Self = Self(1 << 4);
    /// Its input count leaves out cache reads and writes.
    pub const EXCLUSIVE_INPUT: Self = Self(1 << 5);
    /// The call made embeddings, not a chat reply.
    pub const EMBEDDING: Self = Self(1 << 6);
    /// It failed, whatever its status says.
    pub const FAILED: Self = Self(1 << 7);
    /// It failed if it has an `exception` event.
    pub const FAILS_BY_EXCEPTION: Self = Self(1 << 8);
    /// Function arguments are its attributes, so a number under an unknown key may be content.
    pub const RECORDS_ARGUMENTS: Self = Self(1 << 9);
    /// Its name is a formatted log line.
    pub const LOG_LINE: Self = Self(1 << 10);
    /// Its name is one of the dialect's own, with nothing of the user's in it.
    pub const FIXED_NAME: Self = Self(1 << 11);
    /// A Pi Durable submission that waits behind a running one.
    pub const QUEUED: Self = Self(1 << 12);
    /// Its emitter names some spans after their prompt.
    pub const NAMES_BY_PROMPT: Self = Self(1 << 13);
    /// Its name holds content, so `strip` rebuilds it, and nothing may be derived from it.
    pub const NAME_IS_CONTENT: Self = Self(1 << 14);
    /// Its parent is marked remote even when it is in the same process.
    pub const ALWAYS_REMOTE: Self = Self(1 << 15);

    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

/// Something that processors read, under whichever key the emitter chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Input,
    /// Input under a key that never includes the cache.
    FreshInput,
    Output,
    CacheRead,
    CacheWrite,
    /// The part of `CacheWrite` that lives for an hour.
    CacheWriteHour,
    Reasoning,
    Total,
    Cost,
    InputCost,
    OutputCost,
    /// The provider's or the framework's usage object, as JSON.
    UsageJson,
    CostJson,
    Provider,
    RequestModel,
    ResponseModel,
    ResponseId,
    ServiceTier,
    ToolName,
    ToolCallId,
    AgentName,
    Session,
    User,
    Actor,
    Conversation,
    HttpMethod,
    HttpRoute,
    HttpStatus,
    GrpcStatus,
    ErrorMessage,
}

impl Field {
    pub const COUNT: usize = ErrorMessage as usize + 1;

    /// A count or a cost.
    pub fn is_usage(self) -> bool {
        self as u8 <= CostJson as u8
    }

    /// The shape in which it stays. JSON and messages are read, and then go.
    pub fn shape(self) -> Option<Shape> {
        match self {
            UsageJson | CostJson | ErrorMessage => None,
            field if field.is_usage() => Some(Shape::Number),
            Provider | RequestModel | ResponseModel | Session | User => Some(Shape::Name),
            ToolName | AgentName => Some(Shape::Title),
            _ => Some(Shape::Word),
        }
    }
}

/// What a metadata value must look like to stay. A number or boolean fits every shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A number, perhaps in a string.
    Number,
    /// An id or an enum's value: one word of ASCII.
    Word,
    /// A few words in any script, and no sentence.
    Name,
    /// A name that emitters may copy from a span's, and that must pass as one.
    Title,
    /// One line that a library gives, such as a user agent.
    Line,
    /// The names of a span and of its ancestors.
    Path,
    /// A URL, of which the origin stays.
    Url,
}

/// What kind of text a key holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Messages,
    Tools,
    /// A span's input or output: tool data on a tool span, and messages elsewhere.
    InputOutput,
    /// Error text under a GenAI key.
    ModelErrors,
    /// Other GenAI content, such as vectors and request options. `keep` never lets it through.
    Other,
    /// The exception text of any program. `except` lets it through.
    Errors,
    /// SQL, paths, queries and bodies. `except` lets them through.
    Service,
    /// Goes even from resources. `except` lets it through.
    CommandLine,
}

impl Content {
    pub fn is_genai(self) -> bool {
        !matches!(self, Self::Errors | Self::Service | Self::CommandLine)
    }
}
