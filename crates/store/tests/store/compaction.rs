//! Compaction bounds runs and waste, holds writes back when it must, and drops what is dead.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;

use forestall_store::disk::SimulatedDisk;
use forestall_store::{Error, Options, Store};

use crate::support::{DIR, Gate, contents, eventually, key, text, tiny};

fn small(disk: &SimulatedDisk) -> Options {
    tiny(disk).memtable_bytes(8192).block_bytes(512).table_bytes(4096)
}

/// Writes each of `count` keys once, out of order.
fn fill(store: &Store, count: u32, value: &str) {
    (0..count).for_each(|n| store.put(key(n * 7919 % count), value).unwrap());
}

#[test]
fn overwriting_the_same_keys_does_not_grow_the_store() {
    let disk = SimulatedDisk::new();
    let store = small(&disk).open(DIR).unwrap();
    for round in 0..10 {
        fill(&store, 1000, &format!("{round:40}"));
        store.wait_for_compaction().unwrap();
        assert!(store.stats().table_entries < 2 * 1000, "{:?}", store.stats());
    }
    assert_eq!(store.disk_bytes(), disk.used_bytes());
}

#[test]
fn deleting_everything_gives_the_space_back_unasked() {
    let disk = SimulatedDisk::new();
    let store = small(&disk).open(DIR).unwrap();
    fill(&store, 200, &"x".repeat(1000));
    store.compact().unwrap();
    (0..200).for_each(|n| store.delete(key(n)).unwrap());
    store.flush().and_then(|()| store.wait_for_compaction()).unwrap();
    assert_eq!(store.stats().tables, 0);
    assert!(disk.used_bytes() < 100);
}

#[test]
fn a_delete_of_a_key_that_no_table_may_hold_is_not_written() {
    let store = small(&SimulatedDisk::new()).auto_compaction(false).open(DIR).unwrap();
    fill(&store, 100, "value");
    store.flush().unwrap();
    (0..100).for_each(|n| store.delete(key(n) + "-absent").unwrap());
    store.delete(key(5)).and_then(|()| store.flush()).unwrap();
    assert!((1..10).contains(&store.stats().tombstones));
    assert_eq!(text(&store, key(5)), None);
}

#[test]
fn a_merge_of_everything_needs_only_a_few_tables_of_spare_room() {
    let disk = SimulatedDisk::new();
    let store = small(&disk).memtable_bytes(100_000).auto_compaction(false).open(DIR).unwrap();
    fill(&store, 3000, &"x".repeat(100));
    store.flush().unwrap();
    let before = store.stats();
    disk.set_capacity(Some(before.disk_bytes + (before.runs + 2) * 4096));
    store.compact().unwrap();
    assert!(before.disk_bytes > 70 * 4096 && before.runs == 5);
    assert_eq!((store.stats().runs, contents(&store).len()), (1, 3000));
}

#[test]
fn a_snapshot_keeps_its_files_and_they_count_until_it_is_dropped() {
    let disk = SimulatedDisk::new();
    let store = small(&disk).auto_compaction(false).open(DIR).unwrap();
    fill(&store, 500, "old");
    store.compact().unwrap();
    let snapshot = store.snapshot();
    let once = store.stats().table_bytes;
    fill(&store, 500, "new");
    store.compact().unwrap();

    assert!(store.disk_bytes() >= 2 * once && store.disk_bytes() == disk.used_bytes());
    assert_eq!(snapshot.get(key(7)).unwrap().unwrap(), b"old");
    drop(snapshot);
    store.wait_for_compaction().unwrap();
    assert!(disk.used_bytes() < once + 100);
}

#[test]
fn writes_stall_while_compaction_is_stuck_and_reads_do_not() {
    let gate = Gate::default();
    let written = AtomicU32::new(0);
    let in_hook = gate.clone();
    let options = tiny(&SimulatedDisk::new()).runs_max(5).drop_when(move |_, _| {
        in_hook.pass();
        false
    });
    let store = options.open(DIR).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            for n in 0..2000 {
                store.put(key(n), "value").unwrap();
                written.store(n, SeqCst);
            }
        });
        eventually("runs piled up", || store.stats().runs >= 5 && store.stats().stalls > 0);
        for _ in 0..2000 {
            assert_eq!(text(&store, key(0)).unwrap(), "value");
            thread::yield_now();
        }
        // The memtables that were frozen before the limit was reached may still be flushed.
        assert!(store.stats().runs <= 5 + 2 && written.load(SeqCst) < 200);
        gate.open();
    });
    assert_eq!(contents(&store).len(), 2000);
    assert!(store.stats().stall_micros > 0);
}

#[test]
fn an_entry_that_the_hook_drops_does_not_uncover_an_older_value() {
    let options = small(&SimulatedDisk::new()).drop_when(|_, value| value == b"dead");
    let store = options.open(DIR).unwrap();
    fill(&store, 3000, "the oldest value");
    store.compact().unwrap();
    for n in 0..6 {
        store.put(key(n), "dead").and_then(|()| store.flush()).unwrap();
    }
    store.wait_for_compaction().unwrap();

    // The six small runs were merged, and the large one beneath them was not.
    let stats = store.stats();
    assert_eq!((stats.runs, stats.entries_dropped, stats.tombstones), (2, 6, 6));
    assert_eq!(text(&store, key(3)), None);
    store.compact().unwrap();
    assert_eq!((store.stats().table_entries, contents(&store).len()), (2994, 2994));
}

#[test]
fn a_hook_that_panics_fails_its_merge_and_nothing_else() {
    let is_broken = Arc::new(AtomicBool::new(true));
    let in_hook = Arc::clone(&is_broken);
    let options = small(&SimulatedDisk::new()).drop_when(move |_, _| {
        assert!(!in_hook.load(SeqCst), "a bug in the hook");
        false
    });
    let store = options.open(DIR).unwrap();
    fill(&store, 700, "value");
    assert!(matches!(store.wait_for_compaction(), Err(Error::HookPanicked)));
    is_broken.store(false, SeqCst);
    store.wait_for_compaction().unwrap();
    assert_eq!(contents(&store).len(), 700);
}

#[test]
fn a_thousand_short_sessions_leave_a_handful_of_files() {
    let disk = SimulatedDisk::new();
    let options = Options::new().disk(disk.clone()).memtable_bytes(64 << 10).cache_bytes(0);
    for n in 0..1000 {
        let store = options.open(DIR).unwrap();
        store.put(key(n), "value").and_then(|()| store.wait_for_compaction()).unwrap();
        assert!(store.stats().tables < 16);
    }
    assert_eq!(contents(&options.open(DIR).unwrap()).len(), 1000);
}
