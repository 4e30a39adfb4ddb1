//! The command line.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};

use crate::config::{self, Registry, Source};
use crate::offline::{process, report, send};
use crate::service::{self, Plan, Runtimes};
use crate::{demo, logging};

/// A pipeline for AI-agent traces: links runs, prices model calls, strips content and fans out.
///
/// With no command it runs, until SIGTERM or Ctrl-C.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    /// The pipeline's YAML [default: ./pipeline.yaml, or else the built-in copy]
    #[arg(short, long, global = true, value_name = "FILE", env = "SPANWAY_CONFIG")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Send sample runs through a real pipeline, and print them
    Demo {
        /// Keep running afterwards, with the console
        #[arg(long)]
        stay: bool,
    },
    /// Write the built-in pipeline.yaml, to edit
    Init,
    /// Check the YAML, and say what each exporter can receive
    Validate,
    /// Run the processors over saved OTLP, and print the result
    Process(process::Arguments),
    /// Add up calls, tokens and cost in processed files
    Report(report::Arguments),
    /// Send saved OTLP to any endpoint
    Send(send::Arguments),
    /// Print a JSON Schema of the YAML, for editors
    Schema,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

impl Cli {
    pub fn run(self, registry: Registry) -> anyhow::Result<()> {
        let source = Source::find(self.config.clone(), registry.into());
        if matches!(self.command, Some(Command::Process(_) | Command::Report(_) | Command::Send(_))) {
            logging::init(Default::default());
        }
        match self.command {
            None => {
                let config = source.load()?;
                logging::init(config.logs);
                Runtimes::new()?.run(|workers| service::run(source, config, workers))
            }
            Some(Command::Demo { stay }) => Runtimes::new()?.run(|workers| demo::run(stay, workers)),
            Some(Command::Process(arguments)) => process::run(&arguments, &source.load()?),
            Some(Command::Report(arguments)) => report::run(&arguments),
            Some(Command::Send(arguments)) => Runtimes::new()?.run(|_| send::run(arguments, source)),
            Some(Command::Schema) => Ok(writeln!(io::stdout(), "{:#}", config::schema(&source.registry))?),
            Some(Command::Completions { shell }) => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "spanway", &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
            Some(Command::Init) => init(self.config),
            Some(Command::Validate) => Runtimes::new()?.run(|workers| async move {
                let plan = Plan::new(source.load()?, &workers).with_context(|| source.to_string())?;
                let lines = [plan.describe(Clone::clone), plan.config.notes.clone()].concat();
                Ok(writeln!(io::stdout(), "{source} is valid\n{}", lines.join("\n"))?)
            }),
        }
    }
}

fn init(path: Option<PathBuf>) -> anyhow::Result<()> {
    let path = path.unwrap_or_else(|| config::DEFAULT_PATH.into());
    let mut file =
        OpenOptions::new().write(true).create_new(true).open(&path).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => {
                anyhow::anyhow!("{} exists; move it, or name another with --config", path.display())
            }
            _ => anyhow::Error::from(error).context(format!("cannot write {}", path.display())),
        })?;
    file.write_all(config::BUILT_IN.as_bytes())?;
    Ok(writeln!(io::stdout(), "wrote {}", path.display())?)
}
