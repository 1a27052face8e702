//! Many threads at once, while flushes and merges change everything beneath them.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

use forestall_store::disk::SimulatedDisk;
use forestall_store::{Batch, Durability, Options};

use crate::support::{DIR, contents, key, seeded, tiny};

fn number(bytes: Vec<u8>) -> u32 {
    u32::from_le_bytes(bytes.try_into().unwrap())
}

#[test]
fn scans_see_whole_batches_and_gets_never_go_back_in_time() {
    const WRITERS: u32 = 3;
    const ROUNDS: u32 = 400;
    let store = tiny(&SimulatedDisk::new()).memtable_bytes(4096).open(DIR).unwrap();
    let acknowledged = [const { AtomicU32::new(0) }; WRITERS as usize];
    let name = |writer: u32, slot: u32| format!("{writer}/{slot}");
    thread::scope(|scope| {
        for (writer, acknowledged) in (0..WRITERS).zip(&acknowledged) {
            let store = &store;
            let writing = scope.spawn(move || {
                for round in 1..=ROUNDS {
                    let mut batch = Batch::new();
                    (0..5).for_each(|slot| _ = batch.put(name(writer, slot), round.to_le_bytes()));
                    store.write(&batch).unwrap();
                    acknowledged.store(round, SeqCst);
                    if round % 150 == 0 {
                        store.compact().unwrap();
                    }
                }
            });
            scope.spawn(move || {
                let mut seen = 0;
                while !writing.is_finished() {
                    let least = seen.max(acknowledged.load(SeqCst));
                    seen = store.get(name(writer, least % 5)).unwrap().map_or(0, number);
                    assert!(seen >= least);
                    let scan = store.prefix(format!("{writer}/"));
                    let rounds: Vec<_> = scan.map(|pair| number(pair.unwrap().1)).collect();
                    let round = rounds.first().copied().unwrap_or(0);
                    assert!(round >= seen && (round == 0 || rounds == [round; 5]), "{rounds:?}");
                    thread::yield_now();
                }
                writing.join().unwrap();
            });
        }
    });
    assert!(contents(&store).into_values().map(number).eq([ROUNDS; 15]));
}

#[test]
fn a_power_cut_among_syncing_threads_keeps_all_that_each_was_told() {
    for mut rng in seeded(3) {
        let disk = SimulatedDisk::new();
        let store = tiny(&disk).durability(Durability::Synced).open(DIR).unwrap();
        thread::scope(|scope| {
            for writer in 0..4 {
                let store = &store;
                let disk = &disk;
                let mut rng = rng.fork();
                scope.spawn(move || {
                    for n in 1..=60 {
                        store.put(format!("{writer}/{}", key(n)), "").unwrap();
                        if rng.u8(..4) == 0 {
                            let cut = tiny(&disk.after_power_cut(rng.u64(..))).open(DIR).unwrap();
                            assert_eq!(cut.prefix(format!("{writer}/")).count(), n as usize);
                        }
                    }
                });
            }
        });
    }
}

#[test]
fn writes_that_wait_together_share_one_sync() {
    let dir = tempfile::tempdir().unwrap();
    let store = Options::new().open(&dir).unwrap();
    (0..8).for_each(|n| store.put(key(n), "").unwrap());
    thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| store.sync().unwrap())));
    assert_eq!(store.stats().log_syncs, 1);
}
