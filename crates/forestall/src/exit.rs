//! Turns a command's result into a message and an exit status.
//!
//! Scripts depend on these: 0 for success, 1 for failure, 2 for a wrong call.

use std::io;
use std::process::ExitCode;

use tracing::Level;

use crate::messages::print_at;

/// What every command returns.
pub(crate) type CommandResult = anyhow::Result<ExitCode>;

/// Prints a failure, and picks the exit status. A closed pipe ends quietly.
pub(crate) fn report(result: CommandResult) -> ExitCode {
    match result {
        Ok(code) => code,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            print_at(Level::ERROR, format_args!("error: {error:#}"));
            if error.is::<UsageError>() { ExitCode::from(2) } else { ExitCode::FAILURE }
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
}

/// Arguments that parse one by one but make no sense together.
#[derive(Debug)]
pub(crate) struct UsageError(pub(crate) String);

impl std::fmt::Display for UsageError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}
