//! Lookups in the split-block filter and in fastbloom, hashing included, at one measured rate.

use fastbloom::BloomFilter;
use forestall_filter::{KeyHash, SplitBlockFilter};

use crate::race::{self, Lap, Pass};
use crate::{Outcome, RATE, keys};

/// Distinct keys in a pass: enough that they touch far more of a large filter than a cache holds.
const PROBES: u64 = 2_000_000;

const BATCH: usize = 1_024;

const NAMES: [&str; 5] = [
    "fastbloom, default hasher",
    "fastbloom, our hasher",
    "Split-block, scalar",
    "Split-block",
    "Split-block, in batches",
];

struct Filters {
    peer: BloomFilter,
    peer_with_our_hasher: BloomFilter,
    scalar: SplitBlockFilter,
    ours: SplitBlockFilter,
}

pub(crate) fn run(members: u64) -> Outcome {
    let filters = Filters::build(members)?;
    let absent = filters.race(&keys::absent(PROBES));
    let present = filters.race(&keys::present(PROBES, members));

    println!("\nLookups among {members} keys; nanoseconds, and speed against the first row\n");
    println!("| | Bits a key | Measured rate | Absent keys | Speed | Present keys | Speed |");
    println!("|---|---|---|---|---|---|---|");
    for (row, name) in NAMES.iter().enumerate() {
        assert_eq!(present[row].count as u64, PROBES, "{name} lost a member");
        let bits = if row < 2 { filters.peer.num_bits() } else { filters.ours.size_bytes() * 8 };
        let timing =
            |laps: &[Lap]| format!("{} | {:.1}×", laps[row], laps[0].median / laps[row].median);
        println!(
            "| {name} | {:.1} | {:.3}% | {} | {} |",
            bits as f64 / members as f64,
            100.0 * absent[row].count as f64 / PROBES as f64,
            timing(&absent),
            timing(&present),
        );
    }
    Ok(())
}

impl Filters {
    fn build(members: u64) -> Result<Self, forestall_filter::Error> {
        let new_peer =
            || BloomFilter::with_false_pos(RATE).seed(&1).expected_items(members as usize);
        let (mut peer, mut peer_with_our_hasher) = (new_peer(), new_peer());
        let ours = SplitBlockFilter::with_capacity(members, RATE)?;
        let scalar = SplitBlockFilter::with_capacity(members, RATE)?.into_scalar();
        let mut key = String::new();
        for number in 0..members {
            keys::member(number, &mut key);
            peer.insert(key.as_str());
            peer_with_our_hasher.insert_hash(our_hash(&key));
            ours.insert(key.as_bytes());
        }
        scalar.union_with(&ours)?;
        Ok(Self { peer, peer_with_our_hasher, scalar, ours })
    }

    /// Times the contenders, in the order of [`NAMES`].
    fn race(&self, text: &str) -> Vec<Lap> {
        let keys: &[&str] = &text.lines().collect::<Vec<_>>();
        let passes = vec![
            race::count(keys, |key| self.peer.contains(key)),
            race::count(keys, |key| self.peer_with_our_hasher.contains_hash(our_hash(key))),
            race::count(keys, |key| self.scalar.may_contain(key.as_bytes())),
            race::count(keys, |key| self.ours.may_contain(key.as_bytes())),
            in_batches(keys, &self.ours),
        ];
        race::run(keys.len(), passes)
    }
}

/// A hash goes straight to fastbloom, which is faster than through its `Hasher` interface.
pub(crate) fn our_hash(key: &str) -> u64 {
    KeyHash::new(key.as_bytes()).to_u64()
}

fn in_batches<'a>(keys: &'a [&str], filter: &'a SplitBlockFilter) -> Pass<'a> {
    Box::new(move || {
        let mut answers = [false; BATCH];
        let count_batch = |batch: &[&str]| {
            let answers = &mut answers[..batch.len()];
            filter.may_contain_batch(batch, answers);
            answers.iter().filter(|&&maybe| maybe).count()
        };
        keys.chunks(BATCH).map(count_batch).sum()
    })
}
