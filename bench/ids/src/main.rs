//! Measures id filters. `docs/performance/ids.md` has the method and the figures.

mod large;
mod saved;
mod servers;

/// The harness of the edge's own benchmarks.
#[path = "../../http/src"]
#[allow(dead_code, reason = "only a part of it is needed here")]
mod harness {
    pub(crate) mod client;
    pub(crate) mod load;
    pub(crate) mod pairs;
    pub(crate) mod process;
    pub(crate) mod testbed;
    pub(crate) mod verdicts;
}

use std::path::PathBuf;

use clap::Parser;

use harness::{client, load, pairs, process, testbed, verdicts};

#[derive(Parser)]
struct Cli {
    /// The binary to measure
    #[arg(long, global = true, default_value = "target/release/forestall")]
    forestall: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// The requests that never reach an API on Cassandra; run it under scripts/with-cassandra
    Saved(saved::Saved),
    /// Memory with a large set, and a refusal's CPU beside a hit's
    Large(large::Large),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    let testbed = testbed::Testbed::new(cli.forestall)?;
    match cli.command {
        Command::Saved(saved) => saved.run(&testbed).await,
        Command::Large(large) => large.run(&testbed).await,
    }
}
