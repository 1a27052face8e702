//! Opening, limits and the folder, on the real disk.

use std::fs;

use forestall_store::{Batch, Durability, Error, KEY_BYTES_MAX, Options, Store, VALUE_BYTES_MAX};
use tempfile::tempdir;

use crate::support::{contents, files, key, text};

#[test]
fn writes_of_every_durability_survive_a_reopening_in_a_new_folder() {
    let parent = tempdir().unwrap();
    let dir = parent.path().join("a/b");
    let levels = [Durability::Buffered, Durability::Written, Durability::Synced];
    for durability in levels {
        let store = Options::new().durability(durability).open(&dir).unwrap();
        store.put(format!("{durability:?}"), "kept").unwrap();
    }
    assert_eq!(contents(&Store::open(&dir).unwrap()).len(), levels.len());
}

#[test]
fn a_written_put_is_with_the_kernel_when_it_returns_and_a_buffered_one_is_not() {
    let dir = tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    let in_log = |value: &[u8]| {
        fs::read(&files(&dir, ".wal")[0]).unwrap().windows(value.len()).any(|part| part == value)
    };
    store.write_with(Batch::new().put("a", "first"), Durability::Buffered).unwrap();
    assert!(!in_log(b"first"));
    store.put("b", "second").unwrap();
    assert!(in_log(b"first") && in_log(b"second"));
    assert_eq!(store.stats().log_syncs, 0);
}

#[test]
fn keys_and_values_may_be_empty_or_far_larger_than_a_block_a_memtable_and_the_cache() {
    let dir = tempdir().unwrap();
    let options = Options::new().memtable_bytes(4096).cache_bytes(8192);
    let long_key = |last| [vec![0xff; KEY_BYTES_MAX - 1], vec![last]].concat();
    let mut pairs = vec![(vec![], vec![]), (b"big".to_vec(), vec![7; 3 << 20])];
    pairs.extend((0..20).map(|last| (long_key(last), vec![last])));
    let store = options.open(&dir).unwrap();
    pairs.iter().for_each(|(key, value)| store.put(key, value).unwrap());
    store.compact().unwrap();
    store.close().unwrap();

    let store = options.open(&dir).unwrap();
    assert!(pairs.iter().all(|(key, value)| store.get(key).unwrap().as_ref() == Some(value)));
    assert!(contents(&store) == pairs.into_iter().collect());
    assert!(store.stats().cache_bytes <= 8192);
}

#[test]
fn a_batch_with_a_key_or_value_past_its_limit_is_refused_whole() {
    let dir = tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    let mut batch = Batch::new();
    batch.put("fine", "").delete(vec![0; KEY_BYTES_MAX + 1]);
    let error = store.write(&batch).unwrap_err();
    assert_eq!(error.to_string(), "a key of 65537 bytes is past the limit of 65536");
    let error = store.put("key", vec![0; VALUE_BYTES_MAX + 1]).unwrap_err();
    assert!(matches!(error, Error::TooLarge { what: "value", .. }));
    assert!(contents(&store).is_empty());

    batch.clear();
    store.write(batch.put("fine", "now")).unwrap();
    assert_eq!(text(&store, "fine").unwrap(), "now");
}

#[test]
fn an_option_out_of_range_is_named_before_anything_is_made() {
    let dir = tempdir().unwrap();
    let error = Options::new().filter_bits_per_key(0).open(dir.path().join("new")).unwrap_err();
    assert_eq!(error.to_string(), "filter_bits_per_key is 0, but must be from 1 to 64");
    assert!(files(&dir, "").is_empty());
}

#[test]
fn a_folder_has_one_writer_or_any_number_of_readers() {
    let dir = tempdir().unwrap();
    let read_only = Options::new().read_only(true);
    let writer = Store::open(&dir).unwrap();
    writer.put("a", "1").unwrap();
    assert!(matches!(Store::open(&dir), Err(Error::Locked { .. })));
    assert!(matches!(read_only.open(&dir), Err(Error::Locked { .. })));
    drop(writer);

    let readers = [read_only.open(&dir).unwrap(), read_only.open(&dir).unwrap()];
    assert!(readers.iter().all(|reader| text(reader, "a").unwrap() == "1"));
    assert!(matches!(Store::open(&dir), Err(Error::Locked { .. })));
}

#[test]
fn a_read_only_store_changes_nothing() {
    let dir = tempdir().unwrap();
    let read_only = Options::new().read_only(true);
    assert!(matches!(read_only.open(&dir), Err(Error::NoStore { .. })));
    assert!(matches!(read_only.open(dir.path().join("typo")), Err(Error::NoStore { .. })));
    assert!(files(&dir, "").is_empty());

    Store::open(&dir).unwrap().put("a", "1").unwrap();
    let image = || files(&dir, "").into_iter().map(|path| (fs::read(&path).unwrap(), path));
    let before: Vec<_> = image().collect();
    let store = read_only.open(&dir).unwrap();
    for outcome in [store.put("b", ""), store.sync(), store.flush(), store.compact()] {
        assert!(matches!(outcome, Err(Error::ReadOnly)));
    }
    store.verify().unwrap();
    store.close().unwrap();
    assert_eq!(image().collect::<Vec<_>>(), before);
}

#[test]
fn other_peoples_files_are_left_alone_and_ours_are_counted_exactly() {
    let dir = tempdir().unwrap();
    let strangers = ["notes.txt", "1.table", "00000001.wal.bak"].map(|name| dir.path().join(name));
    strangers.iter().for_each(|path| fs::write(path, "12345").unwrap());
    let store = Options::new().memtable_bytes(8192).open(&dir).unwrap();
    (0..1000).for_each(|n| store.put(key(n % 700), "value").unwrap());
    store.wait_for_compaction().unwrap();

    assert!(strangers.iter().all(|path| path.exists()));
    let total: u64 = files(&dir, "").iter().map(|path| path.metadata().unwrap().len()).sum();
    assert_eq!(store.disk_bytes(), total - 15);
}

#[test]
fn a_scan_outlives_its_store_and_the_files_that_it_reads() {
    let dir = tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    (0..1000).for_each(|n| store.put(key(n), "old").unwrap());
    store.flush().unwrap();
    let scan = store.scan();
    store.close().unwrap();

    let store = Store::open(&dir).unwrap();
    (0..1000).for_each(|n| store.delete(key(n)).unwrap());
    store.compact().unwrap();
    assert!(files(&dir, ".table").is_empty());
    let count = std::thread::spawn(|| scan.filter(|p| p.as_ref().unwrap().1 == b"old").count());
    assert_eq!(count.join().unwrap(), 1000);
}

#[test]
fn a_released_store_is_read_as_it_was_while_another_changes_the_folder() {
    let dir = tempdir().unwrap();
    let old = Store::open(&dir).unwrap();
    old.put("in a table", "old").unwrap();
    old.flush().unwrap();
    old.put("in the log", "old").unwrap();

    old.release().unwrap();
    let new = Store::open(&dir).unwrap();
    new.put("in a table", "new").unwrap();
    new.compact().unwrap();

    assert!(matches!(old.put("a", "b"), Err(Error::ReadOnly)));
    for key in ["in a table", "in the log"] {
        assert_eq!(old.get(key).unwrap().unwrap(), b"old");
    }
    drop(old);
    new.verify().unwrap();
    assert_eq!(new.get("in the log").unwrap().unwrap(), b"old");
}
