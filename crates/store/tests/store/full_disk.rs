//! Running out of room is an error that loses nothing, and it passes when there is room again.

use forestall_store::disk::SimulatedDisk;
use forestall_store::{Error, Options};

use crate::support::{Contents, DIR, contents, eventually, key, seeded, tiny};

#[test]
fn a_full_disk_refuses_writes_keeps_serving_and_resumes_without_a_reopening() {
    for mut rng in seeded(20) {
        let disk = SimulatedDisk::new();
        let store = tiny(&disk).open(DIR).unwrap();
        disk.set_capacity(Some(rng.u64(100..12_000)));
        let mut acknowledged = Contents::new();
        let mut refusals = 0;
        while refusals < 5 {
            let key = key(rng.u32(..));
            match store.put(&key, "a value of some length") {
                Ok(()) => _ = acknowledged.insert(key.into(), "a value of some length".into()),
                Err(error) => {
                    assert!(error.is_full() && error.to_string().starts_with("store/"), "{error}");
                    refusals += 1;
                }
            }
        }
        assert_eq!(contents(&store), acknowledged);

        disk.set_capacity(None);
        // An attempt that began while the disk was still full may yet report that.
        store.sync().or_else(|_| store.sync()).unwrap();
        let after_cut = tiny(&disk.after_power_cut(rng.u64(..))).open(DIR).unwrap();
        assert_eq!(contents(&after_cut), acknowledged);
    }
}

#[test]
fn a_store_on_a_full_disk_can_still_be_opened_to_read() {
    let disk = SimulatedDisk::new();
    tiny(&disk).open(DIR).unwrap().put("key", "value").unwrap();
    disk.set_capacity(Some(0));
    assert!(tiny(&disk).open(DIR).unwrap_err().is_full());
    assert_eq!(contents(&tiny(&disk).read_only(true).open(DIR).unwrap()).len(), 1);
}

#[test]
fn a_failed_flush_is_tried_again_unasked() {
    let disk = SimulatedDisk::new();
    let store = tiny(&disk).open(DIR).unwrap();
    store.put("key", "value").unwrap();
    disk.set_capacity(Some(disk.used_bytes()));
    assert!(store.flush().unwrap_err().is_full());
    disk.set_capacity(None);
    eventually("the memtable was flushed", || store.stats().tables == 1);
}

#[test]
fn the_cap_holds_at_all_times_and_deletes_make_room_under_it() {
    const CAP: u64 = 1 << 20;
    let disk = SimulatedDisk::new();
    let store = Options::new().disk(disk.clone()).disk_bytes_max(CAP).open(DIR).unwrap();
    let scattered = |n: u32| key(n.wrapping_mul(2_654_435_761));
    let mut live = 0..0;
    while u64::from(live.end) * 1000 < 3 * CAP {
        match store.put(scattered(live.end), [7; 1000]) {
            Ok(()) => live.end += 1,
            Err(error) => {
                assert!(matches!(error, Error::Full { disk_bytes_max: CAP, .. }), "{error}");
                assert!(live.len() as u64 * 1000 > CAP / 2, "refused at {} values", live.len());
                store.wait_for_compaction().unwrap();
                live.by_ref().take(300).for_each(|n| store.delete(scattered(n)).unwrap());
                store.compact().unwrap();
            }
        }
    }
    assert!(live.start > 0 && disk.peak_bytes() <= CAP);
    assert_eq!(contents(&store).len(), live.len());
}
