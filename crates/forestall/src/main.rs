//! The `forestall` command: parse, call, print.

mod admin;
mod exit;
mod filter;
mod messages;
mod serve;
mod store;
mod text;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use exit::Outcome;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A caching edge server that refuses useless work.
#[derive(Debug, Parser)]
#[command(name = "forestall", version, propagate_version = true, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Serve a folder, cache an origin, or do as a configuration file says
    Serve(Box<serve::Serve>),
    /// Check a configuration file
    Check(serve::Check),
    /// Say what the running edge would do with a URL, and why
    Explain(admin::Explain),
    /// Remove responses from the running edge's cache
    Purge(admin::Purge),
    /// Build, query and inspect Bloom filter files
    #[command(subcommand)]
    Filter(filter::Command),
    /// Read and write a folder of sorted keys and values
    Store(store::Arguments),
}

fn main() -> ExitCode {
    exit::report(match Cli::parse().command {
        Command::Serve(command) => block_on(command.run()),
        Command::Check(command) => command.run(),
        Command::Explain(command) => block_on(command.run()),
        Command::Purge(command) => block_on(command.run()),
        Command::Filter(command) => filter::run(command),
        Command::Store(arguments) => store::run(arguments),
    })
}

fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}
