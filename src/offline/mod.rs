//! The commands that work on saved OTLP.

mod files;
pub mod process;
pub mod report;
pub mod send;
mod table;
