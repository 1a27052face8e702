//! The `forestall` command: parse, call, print.

mod admin;
mod allocator;
mod check;
mod choices;
mod daemon;
mod deploy;
mod exit;
mod filter;
mod ids;
mod import;
mod lab;
mod logging;
mod manual;
mod messages;
#[cfg(test)]
mod reference;
mod reload;
mod schema;
mod serve;
mod sign;
mod store;
mod systemd;
mod tail;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use exit::CommandResult;

/// A caching edge server that refuses useless work.
#[derive(Debug, Parser)]
#[command(name = "forestall", version, propagate_version = true, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Serve a folder or a deployed site, cache an origin, or do as a configuration file says
    Serve(Box<serve::Serve>),
    /// Check a configuration file
    Check(check::Check),
    /// Print the configuration file's JSON Schema, for editors
    Schema(schema::Schema),
    /// Make the running edge read its configuration again, and report the result
    Reload(reload::Reload),
    /// Turn another server's configuration into Forestall's
    #[command(subcommand)]
    Import(import::Command),
    /// Say what the running edge would do with a URL, and why
    Explain(admin::Explain),
    /// Print the running edge's requests as they end
    Tail(tail::Tail),
    /// Remove responses from the running edge's cache
    Purge(admin::Purge),
    /// Sign URLs, which then work until they expire
    Sign(sign::Sign),
    /// Upload a folder to storage, and make it a site's live deployment
    Deploy(deploy::Deploy),
    /// Make a preview live, or another site's deployment
    Promote(deploy::Promote),
    /// Make an earlier deployment live again
    Rollback(deploy::Rollback),
    /// List and prune a site's deployments
    Deployments(deploy::Deployments),
    /// List and remove the sites of a store
    #[command(subcommand)]
    Sites(deploy::Sites),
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
    Store(store::StoreArgs),
    /// Print the script with which a shell completes these commands
    Completions(manual::Completions),
    /// Write a man page for each command
    Man(manual::Man),
}

fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&command_line().get_matches());
    exit::report(match cli.unwrap_or_else(|error| error.exit()).command {
        Command::Serve(command) => {
            allocator::disable_huge_pages();
            command.run()
        }
        Command::Check(command) => block_on(command.run()),
        Command::Schema(command) => command.run(),
        Command::Reload(command) => command.run(),
        Command::Import(command) => import::run(command),
        Command::Explain(command) => block_on(command.run()),
        Command::Tail(command) => block_on(command.run()),
        Command::Purge(command) => block_on(command.run()),
        Command::Sign(command) => command.run(),
        Command::Deploy(command) => command.run(),
        Command::Promote(command) => command.run(),
        Command::Rollback(command) => command.run(),
        Command::Deployments(command) => command.run(),
        Command::Sites(command) => command.run(),
        Command::Ids(command) => command.run(),
        Command::Analyze(command) => command.run(),
        Command::Simulate(command) => command.run(),
        Command::Replay(command) => command.run(),
        Command::Filter(command) => filter::run(command),
        Command::Store(arguments) => store::run(arguments),
        Command::Completions(command) => command.run(),
        Command::Man(command) => command.run(),
    })
}

/// Every command, with its flags and its examples.
fn command_line() -> clap::Command {
    let command = Cli::command().mut_subcommand("serve", serve::with_hints);
    manual::examples::add_to_help("forestall", command)
}

fn block_on(command: impl Future<Output = CommandResult>) -> CommandResult {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}
