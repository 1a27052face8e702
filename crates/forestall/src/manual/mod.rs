//! What the command line says about itself: examples, man pages and completions.

pub(crate) mod examples;
mod man;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Command, CommandFactory};
use clap_complete::Shell;

use crate::Cli;
use crate::exit::CommandResult;
pub(crate) use man::Man;

#[derive(Debug, clap::Args)]
pub(crate) struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub(crate) fn run(self) -> CommandResult {
        // The generator panics if a write fails.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "forestall", &mut script);
        io::stdout().write_all(&script)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The command line as a manual describes it: every name is whole, and `help` is no command.
pub(crate) fn documented_command() -> Command {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    root
}

/// `command`, and then all below it.
pub(crate) fn walk(command: &Command) -> Vec<&Command> {
    [command].into_iter().chain(command.get_subcommands().flat_map(walk)).collect()
}

/// Such as `forestall ids publish`.
pub(crate) fn full_name(command: &Command) -> &str {
    command.get_bin_name().unwrap_or(command.get_name())
}

/// How it is called, on one line.
pub(crate) fn usage(command: &Command) -> String {
    command.clone().render_usage().to_string().replace("Usage: ", "")
}
