//! Files that changed behind the store's back. The answer is right, or an error that says where.

use std::fs;
use std::path::{Path, PathBuf};

use forestall_store::{Batch, Error, Options, Result, Store};
use tempfile::{TempDir, tempdir};

use crate::support::{Contents, contents, files, key};

/// A closed store with a manifest, two tables and a log of five records.
fn sample() -> (TempDir, Contents) {
    let dir = tempdir().unwrap();
    let store = Options::new().block_bytes(64).auto_compaction(false).open(&dir).unwrap();
    for round in 0..3 {
        for n in 0..5 {
            let mut batch = Batch::new();
            batch.put(key(round * 3 + n), format!("value {round}")).delete(key(n + round + 6));
            store.write(&batch).unwrap();
        }
        if round < 2 {
            store.flush().unwrap();
        }
    }
    let expected = contents(&store);
    store.close().unwrap();
    (dir, expected)
}

fn read_only(dir: impl AsRef<Path>) -> Result<Store> {
    Options::new().read_only(true).open(dir)
}

fn place(error: Error) -> (PathBuf, u64) {
    let message = error.to_string();
    let Error::Damaged { path, offset, .. } = error else { panic!("not damage: {error}") };
    assert!(message.starts_with(&format!("{}: damaged at byte {offset}: ", path.display())));
    (path, offset)
}

/// Reads in every way, and returns the first error. Whatever is not an error has to be right.
fn read_everything(dir: &Path, expected: &Contents) -> Result<()> {
    let store = read_only(dir)?;
    for key in (0..15).map(key) {
        if let Ok(value) = store.get(&key) {
            assert_eq!(value.as_ref(), expected.get(key.as_bytes()));
        }
    }
    assert_eq!(&store.scan().collect::<Result<Contents>>()?, expected);
    store.verify()
}

#[test]
fn any_flipped_byte_is_an_error_that_names_the_file_and_the_offset() {
    /// The record that says the log was closed. Without it nothing is lost.
    const SEAL_BYTES: usize = 12;
    let (dir, expected) = sample();
    assert_eq!(files(&dir, "").len(), 4);
    for path in files(&dir, "") {
        let sound = fs::read(&path).unwrap();
        let is_log = path.extension().is_some_and(|extension| extension == "wal");
        for at in 0..sound.len() {
            let mut bytes = sound.clone();
            bytes[at] ^= 1 << (at % 8);
            fs::write(&path, bytes).unwrap();
            let outcome = read_everything(dir.path(), &expected);
            if is_log && at >= sound.len() - SEAL_BYTES {
                outcome.unwrap();
            } else {
                let (named, offset) = place(outcome.expect_err(&format!("{path:?} at {at}")));
                assert_eq!(named, path);
                assert!((offset..offset + 128).contains(&(at as u64)), "{offset} for {at}");
            }
        }
        fs::write(&path, sound).unwrap();
    }
}

#[test]
fn a_log_cut_anywhere_keeps_the_whole_batches_before_the_cut() {
    let dir = tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    let log = files(&dir, ".wal").remove(0);
    let mut ends = Vec::new();
    for n in 0..5 {
        store.write(Batch::new().put(key(n), "a").put(key(n + 100), "b")).unwrap();
        ends.push(log.metadata().unwrap().len() as usize);
    }
    store.close().unwrap();

    let sound = fs::read(&log).unwrap();
    for cut in (0..sound.len()).rev() {
        fs::write(&log, &sound[..cut]).unwrap();
        let whole = ends.iter().filter(|&&end| end <= cut).count();
        assert_eq!(contents(&read_only(&dir).unwrap()).len(), 2 * whole);
    }

    fs::write(&log, [&sound[..ends[2]], b"\x05\0\0\0 and then some garbage"].concat()).unwrap();
    Store::open(&dir).unwrap().put("after", "the tear").unwrap();
    assert_eq!(contents(&Store::open(&dir).unwrap()).len(), 2 * 3 + 1);
}

#[test]
fn a_hole_in_the_log_is_a_torn_tail_only_if_it_was_never_synced() {
    let dir = tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    (0..100).for_each(|n| store.put(key(n), "some value").unwrap());
    let log = files(&dir, ".wal").remove(0);
    let unsynced = fs::read(&log).unwrap();
    store.close().unwrap();
    let synced = fs::read(&log).unwrap();
    let open_with = |bytes: &[u8], part: std::ops::Range<usize>| {
        let mut bytes = bytes.to_vec();
        bytes[part].fill(0);
        fs::write(&log, bytes).unwrap();
        read_only(&dir)
    };

    assert_eq!(contents(&open_with(&unsynced, 1024..1536).unwrap()).len(), 30);
    assert_eq!(place(open_with(&synced, 1024..1536).unwrap_err()), (log.clone(), 1022));
    // No disk loses less than a sector, so this is damage even in a log that was never synced.
    assert_eq!(place(open_with(&unsynced, 1030..1040).unwrap_err()), (log.clone(), 1022));
}

#[test]
fn a_copy_of_the_log_inside_a_torn_value_is_not_taken_for_records() {
    let dir = tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    let log = files(&dir, ".wal").remove(0);
    (0..3).for_each(|n| store.put(key(n), "").and_then(|()| store.sync()).unwrap());
    store.put("backup", fs::read(&log).unwrap()).unwrap();
    let bytes = fs::read(&log).unwrap();
    store.close().unwrap();
    fs::write(&log, &bytes[..bytes.len() - 1]).unwrap();
    assert_eq!(contents(&Store::open(&dir).unwrap()).len(), 3);
}

#[test]
fn a_missing_or_shortened_file_is_named_and_nothing_else_is_touched() {
    let (dir, expected) = sample();
    let all = files(&dir, "");
    for path in &all {
        let sound = fs::read(path).unwrap();
        fs::remove_file(path).unwrap();
        assert_eq!(&place(Store::open(&dir).unwrap_err()).0, path);
        if path.extension().is_none_or(|extension| extension != "wal") {
            for length in [0, 10, sound.len() - 1] {
                fs::write(path, &sound[..length]).unwrap();
                assert_eq!(&place(Store::open(&dir).unwrap_err()).0, path);
            }
        }
        fs::write(path, sound).unwrap();
        assert_eq!(files(&dir, ""), all);
    }
    read_everything(dir.path(), &expected).unwrap();
}

#[test]
fn tables_that_swapped_names_are_noticed() {
    let dir = tempdir().unwrap();
    let store = Options::new().auto_compaction(false).open(&dir).unwrap();
    for value in ["old", "new"] {
        store.put("key", value).and_then(|()| store.flush()).unwrap();
    }
    store.close().unwrap();
    let tables = files(&dir, ".table");
    fs::copy(&tables[0], &tables[1]).unwrap();
    assert_eq!(place(Store::open(&dir).unwrap_err()).0, tables[1]);
}

#[test]
fn compaction_stops_at_damage_and_does_not_write_it_into_a_new_table() {
    let (dir, _) = sample();
    let table = files(&dir, ".table").remove(0);
    let mut bytes = fs::read(&table).unwrap();
    bytes[5] ^= 1;
    fs::write(&table, bytes).unwrap();

    let store = Options::new().slack_percent(10).open(&dir).unwrap();
    assert_eq!(place(store.wait_for_compaction().unwrap_err()), (table.clone(), 0));
    assert_eq!(place(store.compact().unwrap_err()), (table.clone(), 0));
    assert!(store.stats().background_errors > 0 && table.exists());
    assert!(store.stats().background_damage > 0);
}

#[test]
fn a_store_from_a_later_release_asks_for_an_upgrade() {
    let (dir, _) = sample();
    let path = dir.path().join("MANIFEST");
    let mut bytes = b"FSTLMANI\x02\0\0\0whatever version two holds".to_vec();
    bytes.extend(crc_fast::crc32_iscsi(&bytes).to_le_bytes());
    fs::write(&path, bytes).unwrap();
    assert_eq!(
        Store::open(&dir).unwrap_err().to_string(),
        format!("{}: store format 2 is too new; upgrade to read it", path.display())
    );
}
