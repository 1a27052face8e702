//! Filters save reads and never change an answer. The counters show both.

use std::fs;

use forestall_store::disk::SimulatedDisk;
use forestall_store::{Batch, Error, Options, Stats, Store, TryGet};
use tempfile::tempdir;

use crate::support::{DIR, files, key, text};

const KEYS: u32 = 8000;

/// Spreads the even keys over eight overlapping tables.
fn load(store: &Store) {
    for table in 0..8 {
        let mut batch = Batch::new();
        (table..KEYS).step_by(8).for_each(|n| _ = batch.put(key(2 * n), n.to_string()));
        store.write(&batch).and_then(|()| store.flush()).unwrap();
    }
}

fn eight_tables(disk: &SimulatedDisk) -> Options {
    let options = Options::new().disk(disk.clone()).auto_compaction(false).block_bytes(256);
    load(&options.open(DIR).unwrap());
    options
}

/// Asks for 2,000 absent keys that lie within every table's range.
fn ask_for_absent_keys(options: &Options) -> Stats {
    let store = options.open(DIR).unwrap();
    (1000..3000).for_each(|n| assert_eq!(text(&store, key(2 * n + 1)), None));
    store.stats()
}

#[test]
fn an_absent_key_reads_a_block_only_for_a_false_positive() {
    let options = eight_tables(&SimulatedDisk::new()).cache_bytes(0);
    let on = ask_for_absent_keys(&options);
    assert_eq!((on.gets, on.tables_skipped + on.false_positives), (2000, 8 * 2000));
    assert!((100..320).contains(&on.false_positives), "{on:?}");
    assert_eq!((on.blocks_read, on.index_blocks_read), (on.false_positives, on.false_positives));
    assert_eq!(on.filter_bytes / u64::from(KEYS / 8), 10);

    let off = ask_for_absent_keys(&options.clone().filters(false).pin_indexes(true));
    assert_eq!((off.tables_skipped, off.false_positives, off.filter_bytes), (0, 0, 0));
    assert_eq!((off.blocks_read, off.index_blocks_read), (8 * 2000, 0));
    assert_eq!(off.resident_index_bytes, off.index_bytes);
}

#[test]
fn data_far_larger_than_the_cache_is_paged_through_it() {
    let store = eight_tables(&SimulatedDisk::new()).cache_bytes(8192).open(DIR).unwrap();
    for n in 0..KEYS {
        assert_eq!(text(&store, key(2 * n)).unwrap(), n.to_string());
    }
    let stats = store.stats();
    assert!((1..=8192).contains(&stats.cache_bytes) && stats.table_bytes > 10 * 8192);
    assert!(stats.cache_hits > 0 && stats.resident_index_bytes * 5 < stats.index_bytes);
}

#[test]
fn a_damaged_filter_says_maybe_and_compaction_heals_it() {
    let dir = tempdir().unwrap();
    let options = Options::new().auto_compaction(false);
    load(&options.open(&dir).unwrap());
    let table = files(&dir, ".table").remove(3);
    let mut bytes = fs::read(&table).unwrap();
    let in_filter = bytes.len() - 1000;
    bytes[in_filter..in_filter + 500].fill(0);
    fs::write(&table, bytes).unwrap();

    let store = options.open(&dir).unwrap();
    assert!((0..KEYS).all(|n| text(&store, key(2 * n)) == Some(n.to_string())));
    assert_eq!(store.stats().damaged_filters, 1);
    assert!(matches!(store.verify(), Err(Error::Damaged { path, .. }) if path == table));

    store.compact().unwrap();
    assert_eq!(store.stats().damaged_filters, 0);
    store.verify().unwrap();
}

#[test]
fn try_get_answers_from_memory_and_otherwise_says_that_it_would_wait() {
    let disk = SimulatedDisk::new();
    let store = eight_tables(&disk).open(DIR).unwrap();
    store.put("recent", "1").unwrap();
    disk.set_cold(true);
    let calls = disk.calls();

    assert_eq!(store.try_get("recent").unwrap(), TryGet::Ready(Some(b"1".to_vec())));
    assert_eq!(store.try_get(key(200)).unwrap(), TryGet::WouldWait);
    let absent = (0..1000).map(|n| store.try_get(key(2 * n + 1)).unwrap());
    let ready = absent.filter(|answer| *answer == TryGet::Ready(None)).count() as u64;
    assert!(ready > 850);
    assert_eq!((store.stats().would_wait, disk.calls()), (1 + 1000 - ready, calls));

    let value = store.get(key(200)).unwrap();
    assert_eq!(store.try_get(key(200)).unwrap(), TryGet::Ready(value));
}

#[test]
fn try_get_never_passes_over_a_cold_table_to_an_older_value_in_the_cache() {
    let disk = SimulatedDisk::new();
    let store = eight_tables(&disk).open(DIR).unwrap();
    assert_eq!(text(&store, key(200)).unwrap(), "100");
    store.delete(key(200)).and_then(|()| store.flush()).unwrap();
    disk.set_cold(true);
    assert_eq!(store.try_get(key(200)).unwrap(), TryGet::WouldWait);
}

#[cfg(target_os = "linux")]
#[test]
fn try_get_reads_from_the_page_cache_where_the_file_system_can_promise_not_to_wait() {
    use rustix::io::{ReadWriteFlags, preadv2};

    let dir = tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    store.put("key", "value").and_then(|()| store.flush()).unwrap();
    let table = fs::File::open(&files(&dir, ".table")[0]).unwrap();
    let probe =
        preadv2(table, &mut [std::io::IoSliceMut::new(&mut [0])], 0, ReadWriteFlags::NOWAIT);
    let expected = probe.map_or(TryGet::WouldWait, |_| TryGet::Ready(Some(b"value".to_vec())));
    assert_eq!(store.try_get("key").unwrap(), expected);
}
