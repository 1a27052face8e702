//! The `forestall` command: parse, call, print.

mod exit;

use std::process::ExitCode;

use clap::Parser;

/// A caching edge server that refuses useless work.
#[derive(Debug, Parser)]
#[command(name = "forestall", version, propagate_version = true, arg_required_else_help = true)]
struct Cli {}

fn main() -> ExitCode {
    let Cli {} = Cli::parse();
    exit::report(Ok(ExitCode::SUCCESS))
}
