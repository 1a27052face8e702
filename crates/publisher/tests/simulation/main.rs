//! A seeded simulation of the real [`Feed`](forestall_publisher::feed::Feed) and the real
//! reader, under lost, late, doubled and damaged messages, pauses, partitions, crashes and clock
//! drift.
//!
//! `FORESTALL_RUNS` sets the number of runs, and `FORESTALL_SEED` the first seed.

mod database;
mod publisher;
mod reader;
mod world;
mod writer;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use forestall_ids::protocol::rules::Rule;

use world::World;

/// Each rule's removal must be noticed within this many runs.
const RUNS_TO_NOTICE: u64 = 5000;

#[test]
fn no_id_is_ever_wrongly_called_absent() {
    let first =
        forestall_testing::env_number("FORESTALL_SEED").unwrap_or_else(|| fastrand::u64(..1 << 40));
    let runs = forestall_testing::env_number("FORESTALL_RUNS").unwrap_or(50);
    let [next, checks, refusals] = [first, 0, 0].map(AtomicU64::new);
    let work = || {
        while let seed = next.fetch_add(1, Relaxed)
            && seed < first + runs
        {
            let world = World::run(seed).unwrap_or_else(|why| panic!("seed {seed}: {why}"));
            assert_eq!(world.unhealed(), None, "seed {seed}");
            checks.fetch_add(world.checks, Relaxed);
            refusals.fetch_add(world.checks_under_claim, Relaxed);
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let checks = checks.into_inner();
    let refusals = refusals.into_inner();
    println!("seeds from {first}: {runs} runs, {checks} lookups, {refusals} under a live claim");
    // A reader that always said "maybe" would pass the rest.
    assert!(refusals > checks / 3);
}

#[test]
fn without_any_one_rule_an_id_is_wrongly_called_absent() {
    let mut unneeded = Vec::new();
    for &rule in Rule::ALL {
        Rule::switch_off(Some(rule));
        let failure = (0..RUNS_TO_NOTICE).find_map(|seed| Some((seed, World::run(seed).err()?)));
        Rule::switch_off(None);
        let Some((seed, why)) = failure else {
            unneeded.push(rule);
            continue;
        };
        println!("without {rule:?}, seed {seed}: {why}");
        assert!(World::run(seed).is_ok(), "seed {seed} fails with {rule:?} too");
    }
    assert_eq!(unneeded, []);
}
