//! Two caches that pass one folder, and their objects, back and forth.

use super::*;
use crate::Export;

const DISK_BYTES: u64 = 16 << 20;

fn in_memory(cache: &Arc<Cache>, target: &str) -> Option<Vec<u8>> {
    let cached = cache.lookup(&key(target), &Headers::new()).ok()?;
    Some(cache.open(&cached, Default::default(), Access::Hit)?.reader.as_slice()?.to_vec())
}

fn pass_on(export: &mut Export, to: &Cache, bytes_max: u64) {
    let checked = to.latest_purge_sequence();
    export.begin_pass(bytes_max);
    export.for_each(|batch| to.import(&batch, checked).unwrap());
}

#[tokio::test]
async fn a_purge_that_waited_for_the_disk_covers_what_a_failed_successor_wrote() {
    let dir = tempfile::tempdir().unwrap();
    let old = open(dir.path(), DISK_BYTES);
    let new = unopened(dir.path(), DISK_BYTES);
    old.release_disk();
    new.open_disk(Duration::ZERO).unwrap();
    // From now on its heads carry higher sequences than any that the old one has used.
    new.purge(&[url("/other")], Purge::Hard);
    for target in ["/early", "/late", "/kept"] {
        put(&new, target, b"from the successor");
    }
    new.close();

    old.purge(&[url("/early")], Purge::Hard);
    old.open_disk(Duration::ZERO).unwrap();
    old.purge(&[url("/late")], Purge::Hard);

    let mut cache = old;
    for _restart in 0..2 {
        assert_eq!((on_disk(&cache, "/early").await, on_disk(&cache, "/late").await), (None, None));
        assert!(on_disk(&cache, "/kept").await.is_some());
        cache.close();
        cache = open(dir.path(), DISK_BYTES);
    }
}

#[tokio::test]
async fn a_purge_that_arrives_before_the_disk_does_covers_what_is_on_it() {
    let dir = tempfile::tempdir().unwrap();
    let old = open(dir.path(), DISK_BYTES);
    old.purge(&[url("/other")], Purge::Hard);
    put(&old, "/a/1", b"old");
    old.release_disk();
    let new = unopened(dir.path(), DISK_BYTES);

    new.purge(&[Scope::Prefix { authority: None, target: "/a/".into() }], Purge::Hard);
    new.open_disk(Duration::ZERO).unwrap();

    assert_eq!(on_disk(&new, "/a/1").await, None);
    assert_eq!(on_disk(&old, "/a/1").await.unwrap(), b"old");
}

#[tokio::test]
async fn a_later_pass_brings_what_was_fetched_again_or_was_still_arriving() {
    let dir = tempfile::tempdir().unwrap();
    let old = open(dir.path(), DISK_BYTES);
    let new = unopened(dir.path(), DISK_BYTES);
    for target in ["/kept", "/purged", "/fetched-again"] {
        put(&old, target, b"1");
    }
    let arriving = old.insert_if_admitted(&key("/slow"), new_head(&old), Some(1), ALWAYS, None);
    let mut export = old.export(|_| true);
    pass_on(&mut export, &new, u64::MAX);

    for cache in [&old, &new] {
        cache.purge(&[url("/purged"), url("/fetched-again")], Purge::Hard);
    }
    put(&old, "/fetched-again", b"2");
    arriving.unwrap().1.fill_from_bytes(b"3");
    old.release_disk();
    new.open_disk(Duration::ZERO).unwrap();
    pass_on(&mut export, &new, u64::MAX);

    let bodies = ["/kept", "/purged", "/fetched-again", "/slow"].map(|it| in_memory(&new, it));
    assert_eq!(bodies, [Some(b"1".into()), None, Some(b"2".into()), Some(b"3".into())]);
}

#[tokio::test]
async fn the_popular_objects_are_passed_on_if_not_all_fit() {
    let transcoder = || Transcoder::new(tokio::runtime::Handle::current());
    let limits = Limits { memory_bytes: 1 << 20, object_bytes: 256 << 10 };
    let [old, new] = [(); 2].map(|()| Cache::new(limits, transcoder()));
    for target in ["/popular", "/older", "/newer"] {
        let hint = AdmissionHint { policy: Admit::Probation, is_repeat_request: false };
        let stored = old.insert_if_admitted(&key(target), new_head(&old), Some(9000), hint, None);
        stored.unwrap().1.fill_from_bytes(&[7; 9000]);
    }
    in_memory(&old, "/popular");

    pass_on(&mut old.export(|_| true), &new, 25_000);

    let has = ["/popular", "/older", "/newer"].map(|target| in_memory(&new, target).is_some());
    assert_eq!(has, [true, false, true]);
}

#[tokio::test]
async fn a_retired_cache_reuses_no_response_however_new() {
    let dir = tempfile::tempdir().unwrap();
    let cache = open(dir.path(), DISK_BYTES);
    put(&cache, "/before", b"x");

    cache.retire();
    put(&cache, "/after", b"x");

    assert_eq!((in_memory(&cache, "/before"), in_memory(&cache, "/after")), (None, None));
    assert_eq!(on_disk(&cache, "/before").await, None);
}

#[tokio::test]
async fn the_objects_of_format_1_are_imported_and_no_damage_to_them_panics() {
    let batch = include_bytes!("../../../../../spec/vectors/takeover/objects");
    let dir = tempfile::tempdir().unwrap();
    let cache = unopened(dir.path(), DISK_BYTES);

    cache.import(batch, Default::default()).unwrap();

    assert_eq!(in_memory(&cache, "/hello").unwrap(), b"Hello, world");
    for at in 0..batch.len() {
        assert!(at == 0 || cache.import(&batch[..at], Default::default()).is_err());
        for byte in [0, 1, 0x7f, 0xff] {
            let mut damaged = batch.to_vec();
            damaged[at] = byte;
            let _ = cache.import(&damaged, Default::default());
        }
    }
}
