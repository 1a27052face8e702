//! The `forestall` command: parse, call, print.

mod admin;
mod allocator;
mod daemon;
mod deploy;
mod exit;
mod filter;
mod ids;
mod lab;
mod messages;
mod serve;
mod store;
mod systemd;
mod text;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use exit::Outcome;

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
    /// Upload a folder to storage, and make it a site's live deployment
    Deploy(deploy::Deploy),
    /// Make an earlier deployment live again
    Rollback(deploy::Rollback),
    /// List and prune a site's deployments
    Deployments(deploy::Deployments),
    /// Publish a filter of a database's ids, or announce new ones
    Ids(Box<ids::Ids>),
    /// Count how much of the traffic in access logs is useless work
    Analyze(lab::analyze::Analyze),
    /// Forecast from access logs what each admission policy would save
    Simulate(lab::simulate::Simulate),
    /// Send the requests in access logs to a real cache, and measure it
    Replay(lab::replay::Replay),
    /// Build, query and inspect Bloom filter files
    #[command(subcommand)]
    Filter(filter::Command),
    /// Read and write a folder of sorted keys and values
    Store(store::Arguments),
}

fn main() -> ExitCode {
    exit::report(match Cli::parse().command {
        Command::Serve(command) => {
            allocator::start_on_small_pages();
            command.run()
        }
        Command::Check(command) => command.run(),
        Command::Explain(command) => block_on(command.run()),
        Command::Purge(command) => block_on(command.run()),
        Command::Deploy(command) => command.run(),
        Command::Rollback(command) => command.run(),
        Command::Deployments(command) => command.run(),
        Command::Ids(command) => command.run(),
        Command::Analyze(command) => command.run(),
        Command::Simulate(command) => command.run(),
        Command::Replay(command) => command.run(),
        Command::Filter(command) => filter::run(command),
        Command::Store(arguments) => store::run(arguments),
    })
}

fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}
