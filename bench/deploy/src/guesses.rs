//! What a million guessed paths cost the store, from a cold start.

use std::thread;
use std::time::Instant;

use crate::edge::Edge;
use crate::paths;
use crate::store::Store;
use crate::verdicts::Verdicts;

const GUESSES: u64 = 1_000_000;
const CONNECTIONS: u64 = 16;

pub(crate) fn run(verdicts: &mut Verdicts) -> anyhow::Result<()> {
    let home = tempfile::tempdir()?;
    let (store, real) = (Store::new(home.path(), None)?, &paths::site(100_000, 1));
    store.deploy_paths("shop", real)?;
    let (edge, began) = (&Edge::start(&store.folder, "64MiB")?, Instant::now());

    let connection = |seed| {
        let (mut client, mut random) = (edge.connect()?, fastrand::Rng::with_seed(seed));
        (0..GUESSES / CONNECTIONS).try_for_each(|_| {
            let near = &real[random.usize(..real.len())];
            client.expect("shop", &paths::guess(&mut random, near), 404).map(drop)
        })
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            (0..CONNECTIONS).map(|seed| scope.spawn(move || connection(seed))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a client panicked"))
    })?;

    let reads = edge.metric("storage_reads_total")?;
    println!("\n{GUESSES} guesses at 100,000 paths, in {:.0} s\n", began.elapsed().as_secs_f64());
    println!(
        "- {reads} storage reads, besides the site's load; {}",
        verdicts.at_most("reads", reads, 10.0)
    );
    for name in
        ["filter_rejections_total", "filter_false_positives_total", "deployment_looks_total"]
    {
        println!("- {name}: {}", edge.metric(name)?);
    }
    Ok(())
}
