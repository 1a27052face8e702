//! Building a filter, allocation and hashing included.

use std::hint::black_box;

use fastbloom::{AtomicBloomFilter, BloomFilter};
use forestall_filter::{KeyHash, SplitBlockFilter};

use crate::lookups::our_hash;
use crate::race::{self, Pass};
use crate::{Outcome, RATE, keys};

pub(crate) fn run(members: u64) -> Outcome {
    let text = keys::members(members);
    let keys: &[&str] = &text.lines().collect::<Vec<_>>();
    let new_peer = || BloomFilter::with_false_pos(RATE).expected_items(keys.len());
    let new_shared_peer = || AtomicBloomFilter::with_false_pos(RATE).expected_items(keys.len());
    let empty = SplitBlockFilter::with_capacity(members, RATE)?;
    let new_ours = || empty.clone();

    let (names, passes): (Vec<_>, Vec<_>) = [
        ("fastbloom, default hasher", fill(keys, new_peer, |f, key| _ = f.insert(key))),
        ("fastbloom, our hasher", fill(keys, new_peer, |f, key| _ = f.insert_hash(our_hash(key)))),
        (
            "fastbloom, our hasher, shared",
            fill(keys, new_shared_peer, |f, key| _ = f.insert_hash(our_hash(key))),
        ),
        ("Split-block", fill(keys, new_ours, |f, key| f.extend([KeyHash::new(key.as_bytes())]))),
        ("Split-block, shared", fill(keys, new_ours, |f, key| f.insert(key.as_bytes()))),
    ]
    .into_iter()
    .unzip();
    let laps = race::run(keys.len(), passes);

    println!("\nInserts of {members} keys; nanoseconds, and speed against the first row\n");
    println!("| | Insert | Speed |\n|---|---|---|");
    for (name, lap) in names.iter().zip(&laps) {
        println!("| {name} | {lap} | {:.1}× |", laps[0].median / lap.median);
    }
    Ok(())
}

fn fill<'a, F>(
    keys: &'a [&str],
    new: impl Fn() -> F + 'a,
    insert: impl Fn(&mut F, &str) + 'a,
) -> Pass<'a> {
    Box::new(move || {
        let mut filter = new();
        keys.iter().for_each(|key| insert(&mut filter, key));
        black_box(filter);
        keys.len()
    })
}
