//! The processors, and the [`Chain`] that runs them by stage.
//!
//! A processor does no I/O and never holds a span: it marks the span as waiting, and keeps what it
//! must remember in a [`State`], whose changes the engine stores.

mod amend;
mod chain;
mod dedupe;
mod dialect;
mod dialects;
mod error_type;
mod lexicon;
mod link;
mod memory;
mod recognise;
mod signals;
mod state;
mod strip;
mod usage;
mod work;

pub use self::amend::{AmendConfig, AttributesConfig, ResourceConfig};
pub use self::chain::{Chain, ChainConfig};
pub use self::dedupe::DedupeConfig;
pub use self::error_type::ErrorTypeConfig;
pub use self::link::{LinkConfig, Mode};
pub use self::state::State;
pub use self::strip::{Removed, StripConfig};
pub use self::usage::{Catalog, UsageConfig};
pub use self::work::{Token, Wait, Work};
