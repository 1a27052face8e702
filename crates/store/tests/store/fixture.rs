//! Stores written by earlier releases keep opening.
//!
//! `tests/fixtures/v1` must never be changed. It was closed in the middle of a merge, so it has
//! runs with floors, tombstones, a table with several index blocks, one with no filter, and a log.

use std::fs;
use std::path::{Path, PathBuf};

use forestall_store::Options;

use crate::support::{Contents, contents, files, key};

fn version_1() -> (PathBuf, Contents) {
    let value = |n| match n % 3 {
        0 => format!("second {n}"),
        _ => format!("first {n}"),
    };
    let kept = (0..600).filter(|n| n % 10 != 1 && *n != 2);
    let mut expected: Contents = kept.map(|n| (key(n).into(), value(n).into())).collect();
    expected.insert("".into(), "the empty key".into());
    expected.insert("unfiltered".into(), "".into());
    expected.insert(vec![0xff, 0], vec![0xab; 300]);
    (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1"), expected)
}

#[test]
fn a_version_1_store_reads_the_same_with_working_filters_and_takes_more_writes() {
    let (fixture, mut expected) = version_1();
    let dir = tempfile::tempdir().unwrap();
    for path in files(fixture, "") {
        fs::copy(&path, dir.path().join(path.file_name().unwrap())).unwrap();
    }

    let store = Options::new().read_only(true).open(&dir).unwrap();
    store.verify().unwrap();
    assert_eq!(contents(&store), expected);
    assert!(store.scan().rev().map(Result::unwrap).eq(expected.clone().into_iter().rev()));
    for key in (0..700).map(|n| key(n).into_bytes()).chain(expected.keys().cloned()) {
        assert_eq!(store.get(&key).unwrap().as_ref(), expected.get(&key));
    }
    let stats = store.stats();
    assert!(stats.tables_skipped > 0 && stats.tombstones > 0 && stats.memtable_entries > 0);
    assert_eq!(stats.damaged_filters, 0);
    drop(store);

    let store = Options::new().open(&dir).unwrap();
    store.put("new", "1").and_then(|()| store.compact()).unwrap();
    expected.insert("new".into(), "1".into());
    assert_eq!(contents(&store), expected);
}
