//! `forestall filter`: builds, queries and inspects filter files.
//!
//! A key that is lost or changed on its way into a filter becomes a wrong "absent" later. So input
//! that could be read in two ways stops the command, or draws a warning that names its line.

mod build;
mod distinct;
mod file;
mod inspect;
pub(crate) mod keys;
mod output;
mod query;
mod spelling;

use std::process::ExitCode;

use clap::Subcommand;

use crate::exit::CommandResult;
use build::BuildArgs;
use inspect::InspectArgs;
use query::QueryArgs;
pub(crate) use spelling::Key;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Make a filter from a file of keys
    Build(BuildArgs),
    /// Print "maybe" or "absent" for each key
    Query(QueryArgs),
    /// Check a filter, and show its size, fill and true false-positive rate
    Inspect(InspectArgs),
}

pub(crate) fn run(command: Command) -> CommandResult {
    match command {
        Command::Build(arguments) => build::run(&arguments)?,
        Command::Query(arguments) => query::run(&arguments)?,
        Command::Inspect(arguments) => inspect::run(&arguments)?,
    }
    Ok(ExitCode::SUCCESS)
}
