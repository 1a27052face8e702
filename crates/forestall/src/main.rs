//! The `forestall` command: parse, call, print.

mod exit;
mod filter;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A caching edge server that refuses useless work.
#[derive(Debug, Parser)]
#[command(name = "forestall", version, propagate_version = true, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Build, query and inspect Bloom filter files
    #[command(subcommand)]
    Filter(filter::Command),
}

fn main() -> ExitCode {
    exit::report(match Cli::parse().command {
        Command::Filter(command) => filter::run(command),
    })
}
