//! The [`Processor`] trait, spanway's own processors, and the [`Chain`] that runs them.
//!
//! ```text
//! prepare             correlate                    finish
//! each span alone,    under the pipeline's lock:   in parallel:
//! once, in parallel   facts + trace memory         write, encode
//!                     -> pass, wait or drop
//! ```
//!
//! A processor does no I/O and holds no span. What it must remember is in a [`State`], whose
//! changes the engine stores.

mod attributes;
mod chain;
mod correlation;
mod dedupe;
mod dialect;
mod dialects;
mod error_type;
mod facts;
mod labels;
mod lexicon;
mod link;
mod pi;
mod processor;
mod recognise;
mod state;
mod strip;
mod traces;
mod usage;
mod verdict;

pub use self::attributes::{AttributesConfig, ResourceConfig};
pub use self::chain::{Chain, ChainConfig, Leaving, Prepared};
pub use self::correlation::{Correlation, Decisions, Due, Place, Wait};
pub use self::dedupe::DedupeConfig;
pub use self::dialect::{Role, Traits};
pub use self::error_type::ErrorTypeConfig;
pub use self::facts::{Facts, Mark, Marks};
pub use self::lexicon::Lexicon;
pub use self::link::{LinkConfig, Mode};
pub use self::processor::{Declarations, ItemEditor, Processor, ProcessorConfig, Reading, SpanReader, Stage};
pub use self::state::{Millis, SnapshotCursor, State, Table, Tables, Tier, TtlMap};
pub use self::strip::{Removed, StripConfig};
pub use self::traces::SpanRef;
pub use self::usage::{Catalog, UsageConfig};
pub use self::verdict::{Dropped, Verdict};
