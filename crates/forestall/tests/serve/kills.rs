//! `kill -9` under load, round after round: no wrong byte, no purge undone, and hits at each start.
//!
//! `FORESTALL_SEED=N` repeats a run's choices, and `FORESTALL_ROUNDS=N` makes it longer.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use forestall_testing::{Signal, send_signal};

use crate::pages::{Pages, TOKEN, fetch};
use crate::running::{Running, forestall};

/// Together twice the disk, so segments are evicted and written again all along.
const PAGES: usize = 2000;
/// These are asked for most, and changed.
const HOT: usize = 200;

/// Asks for a page, and holds it to the last purge that was confirmed before.
fn check(edge: &Running, purged: &[AtomicU64], page: usize) -> Option<bool> {
    let least = purged[page].load(SeqCst);
    let seen = fetch(&edge.address, page)?;
    assert!(seen.version >= least, "page {page} is back at {} from {least}", seen.version);
    Some(seen.is_from_disk)
}

#[test]
fn no_byte_is_wrong_and_no_purge_is_undone() {
    let (mut rng, rounds) = (
        forestall_testing::random(),
        forestall_testing::env_number("FORESTALL_ROUNDS").unwrap_or(5),
    );
    let (home, pages) = (tempfile::tempdir().unwrap(), Pages::serve(PAGES));
    let purged: Vec<_> = (0..PAGES).map(|_| AtomicU64::new(0)).collect();
    let (answered, changes, mut slowest) = (AtomicU64::new(0), AtomicU64::new(0), Duration::ZERO);
    let sizes =
        ["--memory", "4MiB", "--disk", "32MiB", "--cache-dir", "cache", "--admit", "always"];

    for round in 0..=rounds {
        let started = Instant::now();
        let mut command = forestall(home.path(), &["serve", "--origin", &pages.url]);
        let edge = Running::start(command.args(sizes).env("FORESTALL_TOKEN", TOKEN));
        assert_eq!(edge.warnings.lines().find(|line| line.contains("discarding")), None);
        let first_hit = (0..HOT)
            .filter(|&page| check(&edge, &purged, page).unwrap())
            .map(|_| started.elapsed());
        match first_hit.min() {
            Some(took) => slowest = slowest.max(took),
            None => assert_eq!(round, 0, "nothing came from the disk"),
        }

        let last = answered.load(SeqCst) + rng.u64(100..1200);
        let load = |mut rng: Rng| loop {
            let (among, page) = (if rng.bool() { HOT } else { PAGES }, rng.usize(..HOT));
            if rng.u8(..16) == 0 {
                purged[page].fetch_max(pages.change(&edge, page, rng.u8(..4))?, SeqCst);
                changes.fetch_add(1, SeqCst);
            }
            check(&edge, &purged, rng.usize(..among))?;
            if answered.fetch_add(1, SeqCst) == last {
                send_signal(&edge.child, Signal::KILL);
                return Some(());
            }
        };
        thread::scope(|scope| {
            (0..8).map(|_| rng.fork()).for_each(|rng| _ = scope.spawn(|| load(rng)))
        });
        assert!(answered.load(SeqCst) > last, "the edge went away by itself");
    }

    println!("{rounds} kills, {answered:?} responses, {changes:?} purges and writes");
    println!("the slowest start had its first hit after {slowest:.0?}");
}
