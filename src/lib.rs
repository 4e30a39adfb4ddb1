//! All of spanway as one call: command line, configuration file, wiring and signals.
//!
//! `examples/drop_health_checks.rs` is a program that adds a processor of its own.

mod cli;
mod config;
mod demo;
mod logging;
mod offline;
mod service;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
pub use {spanway_model as model, spanway_processors as processors};

pub use self::config::Registry;

/// Runs what the command line says, with the component types in `registry`.
pub fn main(registry: Registry) -> ExitCode {
    std::panic::set_hook(Box::new(abort));
    let outcome = cli::Cli::parse().run(registry);
    logging::flush();
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    let is_closed_pipe = |error: &std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe;
    if error.downcast_ref().is_some_and(is_closed_pipe) {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(std::io::stderr(), "spanway: {error:#}");
    ExitCode::FAILURE
}

/// After a panic, memory may say that a request was taken when the log does not have it, and its
/// retry would be dropped as a repeat. A restart replays the log, which is right.
fn abort(panic: &std::panic::PanicHookInfo) {
    let message = format!("spanway {panic}\n");
    let _ = logging::Queued.write_all(message.as_bytes());
    logging::flush();
    std::process::abort();
}
