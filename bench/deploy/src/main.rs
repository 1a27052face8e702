//! Benchmarks of deployments. `docs/performance/deployments.md` has their methods and figures.

mod change;
mod client;
mod edge;
mod first_answer;
mod front;
mod guesses;
mod path_set;
mod paths;
mod routing;
mod sites;
mod store;
mod tree;
#[path = "../../http/src/verdicts.rs"]
#[expect(dead_code, reason = "the HTTP harness's, which has more kinds of target")]
mod verdicts;

use clap::Parser;

/// As the product has it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    /// From a file on disk to the first answer: a filter beside a JSON tree
    FirstAnswer,
    /// Memory and time to first byte with many sites, for filters and for trees
    Sites(sites::Options),
    /// Storage reads for a million guessed paths
    Guesses,
    /// CPU for a request, in small and large sites and with few and many redirects
    Routing,
    /// A one-file change to a large site, deployed to MinIO; run it under scripts/with-minio
    Change(change::Options),
    /// The edge that the others start
    #[command(hide = true)]
    Edge(edge::Options),
}

fn main() -> anyhow::Result<()> {
    let mut verdicts = verdicts::Verdicts::default();
    match Command::parse() {
        Command::FirstAnswer => first_answer::run(&mut verdicts),
        Command::Sites(options) => sites::run(&options, &mut verdicts),
        Command::Guesses => guesses::run(&mut verdicts),
        Command::Routing => routing::run(&mut verdicts),
        Command::Change(options) => change::run(&options),
        Command::Edge(options) => edge::serve(&options),
    }?;
    verdicts.finish()
}

/// The value that this share of `values` does not exceed.
fn percentile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * share).ceil() as usize).max(1) - 1]
}
