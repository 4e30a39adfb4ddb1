//! spanway with one more processor, which drops spans by their name:
//!
//! ```yaml
//! processors:
//!   drop_by_name: {names: [GET /healthz]}
//! ```
//!
//! Run it as you would spanway: `cargo run --example drop_health_checks -- validate`.

use std::process::ExitCode;
use std::sync::Arc;

use spanway::Registry;
use spanway::processors::{Declarations, Dropped, Leaving, Lexicon, Processor, ProcessorConfig, Stage};

#[derive(Clone, Debug, Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct DropByName {
    /// Spans with one of these names are not sent.
    names: Vec<String>,
}

impl ProcessorConfig for DropByName {
    fn build(&self, _: &Declarations, _: &Arc<Lexicon>) -> anyhow::Result<Box<dyn Processor>> {
        anyhow::ensure!(!self.names.is_empty(), "names: list at least one");
        Ok(Box::new(self.clone()))
    }
}

impl Processor for DropByName {
    fn stage(&self) -> Stage {
        Stage::Edit
    }

    fn finish(&self, leaving: &mut Leaving) {
        leaving.each(|span, verdict| {
            if self.names.iter().any(|name| name == span.view().name()) {
                verdict.dropped = Some(Dropped { processor: "drop_by_name", reason: "name" });
            }
        });
    }
}

fn main() -> ExitCode {
    spanway::main(Registry::default().with_processor::<DropByName>("drop_by_name"))
}
