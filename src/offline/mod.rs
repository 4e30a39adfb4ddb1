//! The commands that work on saved OTLP.

mod files;
mod members;
pub mod process;
mod progress;
pub mod report;
pub mod send;
mod table;
