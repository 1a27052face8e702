//! The store equals a `BTreeMap`, whatever is done to it and however it is set up.

use std::ops::{Bound, RangeBounds};

use fastrand::Rng;
use forestall_store::disk::SimulatedDisk;
use forestall_store::{Batch, Durability, Options, Scan, Snapshot, TryGet};

use crate::support::{Contents, DIR, contents, seeded, tiny};

#[test]
fn the_store_equals_a_btreemap_through_reopenings_and_compactions() {
    let mut merges = 0;
    for mut rng in seeded(12) {
        let rng = &mut rng;
        let disk = SimulatedDisk::new();
        let mut store = random_options(rng, &disk).open(DIR).unwrap();
        let mut model = Contents::new();
        let mut past = (store.snapshot(), model.clone());
        for _ in 0..2500 {
            match rng.u32(..1000) {
                0..600 => store.write(&random_batch(rng, &mut model)).unwrap(),
                600..850 => {
                    let key = random_key(rng);
                    let expected = model.get(&key).cloned();
                    assert_eq!(store.get(&key).unwrap(), expected);
                    assert_eq!(store.try_get(&key).unwrap(), TryGet::Ready(expected));
                }
                850..930 => check_reads(rng, &store.snapshot(), &model),
                930..970 => check_reads(rng, &past.0, &past.1),
                970..980 => past = (store.snapshot(), model.clone()),
                980..990 => store.flush().unwrap(),
                990..992 => store.compact().unwrap(),
                992..994 => store.verify().unwrap(),
                _ => {
                    merges += store.stats().merges;
                    store.close().unwrap();
                    store = random_options(rng, &disk).open(DIR).unwrap();
                    assert_eq!(contents(&store), model);
                }
            }
        }
        assert_eq!(contents(&store), model);
    }
    assert!(merges > 0);
}

fn random_options(rng: &mut Rng, disk: &SimulatedDisk) -> Options {
    tiny(disk)
        .memtable_bytes(1024 << rng.u8(..4))
        .block_bytes(64 << rng.u8(..4))
        .table_bytes(256 << rng.u8(..7))
        .cache_bytes(rng.u64(..3) * 10_000)
        .filters(rng.u8(..4) > 0)
        .filter_bits_per_key(rng.u32(1..16))
        .pin_indexes(rng.bool())
        .auto_compaction(rng.u8(..4) > 0)
        .slack_percent(rng.choice([10, 100, 10_000]).unwrap())
        .runs_max(rng.usize(4..32))
        .durability(rng.choice([Durability::Buffered, Durability::Written]).unwrap())
}

/// Keys that collide often, are prefixes of each other, and hold the bytes that bounds trip on.
fn random_key(rng: &mut Rng) -> Vec<u8> {
    let mut key = if rng.u8(..4) == 0 { b"a long shared prefix".to_vec() } else { Vec::new() };
    key.extend((0..rng.usize(..6)).map(|_| rng.choice([0, 1, b'a', 0xff]).unwrap()));
    key
}

fn random_batch(rng: &mut Rng, model: &mut Contents) -> Batch {
    let mut batch = Batch::new();
    for _ in 0..rng.choice([0, 1, 1, 1, 2, 8]).unwrap() {
        let key = random_key(rng);
        if rng.u8(..4) == 0 {
            batch.delete(&key);
            model.remove(&key);
        } else {
            let mut value = vec![0; rng.choice([0, 3, 3, 10, 30, 300]).unwrap()];
            rng.fill(&mut value);
            batch.put(&key, &value);
            model.insert(key, value);
        }
    }
    batch
}

fn check_reads(rng: &mut Rng, snapshot: &Snapshot, model: &Contents) {
    let key = random_key(rng);
    assert_eq!(snapshot.get(&key).unwrap().as_ref(), model.get(&key));
    if rng.bool() {
        check_scan(rng, snapshot.prefix(&key), model, |other| other.starts_with(&key));
    } else {
        let range = (random_bound(rng), random_bound(rng));
        check_scan(rng, snapshot.range(range.clone()), model, |key| range.contains(key));
    }
}

fn random_bound(rng: &mut Rng) -> Bound<Vec<u8>> {
    match rng.u8(..5) {
        0 => Bound::Unbounded,
        1 | 2 => Bound::Included(random_key(rng)),
        _ => Bound::Excluded(random_key(rng)),
    }
}

/// Takes from the front, from the back, or from both until they meet.
fn check_scan(rng: &mut Rng, mut scan: Scan, model: &Contents, wanted: impl Fn(&Vec<u8>) -> bool) {
    let mut expected = model.iter().filter(|(key, _)| wanted(key));
    let backward_in_two = rng.u8(..3);
    loop {
        let (found, expected) = if rng.u8(..2) < backward_in_two {
            (scan.next_back(), expected.next_back())
        } else {
            (scan.next(), expected.next())
        };
        let found = found.transpose().unwrap();
        assert_eq!(found.as_ref().map(|(key, value)| (key, value)), expected);
        if found.is_none() {
            assert!(scan.next().is_none() && scan.next_back().is_none());
            return;
        }
    }
}
