//! The settings of `link`.

use schemars::JsonSchema;
use serde::Deserialize;
use spanway_settings::{ByteSize, Duration};

const USUAL_HOLD: Duration = Duration::seconds(300);

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LinkConfig {
    pub mode: Mode,
    /// How long a span that lacks something waits for it.
    pub wait: Duration,
    /// How long a GenAI span waits for its ancestors. Defaults to 5m if the pipeline needs whole
    /// traces, and else to 0.
    pub hold: Option<Duration>,
    /// More attributes that a GenAI span takes from its ancestors, besides its session and user.
    pub inherit: Vec<String>,
    /// The most memory for all that is remembered of traces.
    pub max_memory: ByteSize,
    /// The most traces to remember, if fewer than `max_memory` allows.
    pub max_runs: Option<usize>,
    /// The most that waiting spans may take on disk. Past it, the oldest are sent early. Defaults
    /// to a quarter of the pipeline's queue.
    pub max_waiting: Option<ByteSize>,
}

impl Default for LinkConfig {
    fn default() -> Self {
        Self {
            mode: Mode::Link,
            wait: Duration(crate::Declarations::DEFAULT_WAIT),
            hold: None,
            inherit: Vec::new(),
            max_memory: ByteSize::mib(256),
            max_runs: None,
            max_waiting: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// A run keeps its own trace, and names its caller.
    Link,
    /// A run moves into its caller's trace.
    Merge,
}

impl LinkConfig {
    /// The hold in force, and why.
    pub(super) fn hold_for(&self, needs_whole_traces: &[String]) -> (Duration, String) {
        match (self.hold, needs_whole_traces) {
            (Some(hold), _) => (hold, "link.hold says so".to_owned()),
            (None, []) => (Duration::seconds(0), "nothing here needs whole traces".to_owned()),
            (None, [one]) => (USUAL_HOLD, format!("{one} needs whole traces")),
            (None, several) => (USUAL_HOLD, format!("{} need whole traces", several.join(" and "))),
        }
    }
}
