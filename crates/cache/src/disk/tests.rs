//! Failures that need access to the tier's insides: a writer that stalls, and a log whose end is
//! lost.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fs, thread};

use forestall_http1::Headers;
use forestall_policy::Time;
use forestall_policy::admission::Admit;
use futures_util::TryStreamExt;
use http::StatusCode;

use super::space::Rewrite;
use super::state::State;
use super::tier::DiskTier;
use super::{DiskLookup, DiskSettings, Fault, Folder, Now};
use crate::counters::Counter;
use crate::{Access, AdmissionHint, Cache, Key, Limits, NewHead, Purge, Scope, Transcoder};

mod takeover;

fn open(dir: &Path, bytes_max: u64) -> Arc<Cache> {
    let cache = unopened(dir, bytes_max);
    cache.open_disk(Duration::ZERO).unwrap();
    cache
}

fn unopened(dir: &Path, bytes_max: u64) -> Arc<Cache> {
    let folder = Folder::open_unlocked(dir).unwrap();
    let now = Now(Box::new(|| Time(0)));
    let limits = Limits { memory_bytes: 1 << 20, object_bytes: 256 << 10 };
    let disk = DiskSettings { folder, bytes_max, write_budget: None, now };
    Cache::with_unopened_disk(limits, Transcoder::new(tokio::runtime::Handle::current()), disk)
        .unwrap()
}

fn key(target: &str) -> Key {
    Key::new(format!("http://a{target}").into_bytes())
}

fn new_head(cache: &Cache) -> NewHead {
    NewHead {
        status: StatusCode::OK,
        headers: Headers::new(),
        freshness: Default::default(),
        variant: Default::default(),
        tags: Default::default(),
        transcode_from: None,
        source_version: 0,
        purge_sequence: cache.latest_purge_sequence(),
    }
}

const ALWAYS: AdmissionHint = AdmissionHint { policy: Admit::Always, is_repeat_request: false };

fn put(cache: &Arc<Cache>, target: &str, body: &[u8]) {
    let stored = cache.insert_if_admitted(
        &key(target),
        new_head(cache),
        Some(body.len() as u64),
        ALWAYS,
        None,
    );
    stored.unwrap().1.fill_from_bytes(body);
}

async fn on_disk(cache: &Arc<Cache>, target: &str) -> Option<Vec<u8>> {
    let key = &key(target);
    let request = &Headers::new();
    let cached = cache
        .peek_disk(DiskLookup {
            key,
            request_headers: request,
            settings_hashes: Default::default(),
            admit: Admit::Always,
        })
        .await?;
    let reader = cache.open(&cached, Default::default(), Access::Fill)?.reader;
    Some(reader.map_ok(Vec::from).try_concat().await.unwrap())
}

async fn drained(cache: &Cache) {
    while cache.usage().disk.queued_bytes > 0 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

fn url(target: &str) -> Scope {
    Scope::Url { authority: None, target: target.to_owned() }
}

fn tier(cache: &Cache) -> Arc<DiskTier> {
    cache.disk.as_ref().unwrap().active_tier().unwrap()
}

/// Holds the writer's lock until the result is dropped.
fn stall(cache: &Cache) -> mpsc::Sender<()> {
    let tier = tier(cache);
    let (has_lock, locked) = mpsc::channel();
    let (release, released) = mpsc::channel();
    thread::spawn(move || {
        let _writer_state = tier.writer_state.lock();
        has_lock.send(()).unwrap();
        let _ = released.recv();
    });
    locked.recv().unwrap();
    release
}

#[tokio::test]
async fn behind_a_stalled_disk_fills_are_dropped_memory_goes_on_and_nothing_old_is_served() {
    let dir = tempfile::tempdir().unwrap();
    let cache = open(dir.path(), 256 << 20);
    ["/replaced", "/purged", "/kept"].iter().for_each(|target| put(&cache, target, b"old"));
    drained(&cache).await;

    let stalled = stall(&cache);
    (0..400).for_each(|n| put(&cache, &format!("/{n}"), &[7; 100_000]));
    put(&cache, "/replaced", b"new");
    cache.purge(&[url("/purged")], Purge::Hard).synced().await.unwrap();

    assert!(cache.counters.get(Counter::DiskDroppedFills) > 200);
    assert!(cache.usage().disk.queued_bytes < 17 << 20);
    assert!(cache.lookup(&key("/399"), &Headers::new()).is_ok());
    assert_eq!(
        (on_disk(&cache, "/replaced").await, on_disk(&cache, "/purged").await),
        (None, None)
    );
    assert_eq!(on_disk(&cache, "/kept").await.unwrap(), b"old");
    drop(stalled);
    cache.close();
    let cache = open(dir.path(), 256 << 20);
    assert_eq!(
        (on_disk(&cache, "/replaced").await, on_disk(&cache, "/purged").await),
        (None, None)
    );
}

#[tokio::test(start_paused = true)]
async fn behind_a_stalled_disk_a_large_body_still_reaches_its_client() {
    let dir = tempfile::tempdir().unwrap();
    let cache = open(dir.path(), 256 << 20);
    let _stalled = stall(&cache);

    let (cached, filler) = cache
        .insert_if_admitted(&key("/"), new_head(&cache), Some(40 << 20), ALWAYS, None)
        .unwrap();
    let reader = cache.open(&cached, Default::default(), Access::Fill).unwrap().reader;
    let source = std::iter::repeat_n(bytes::Bytes::from(vec![1; 1 << 20]), 40).map(Ok);
    tokio::spawn(filler.fill_from_stream(futures_util::stream::iter(source)));

    let length = reader.try_fold(0, async |length, data| Ok(length + data.len())).await;
    assert_eq!(length.unwrap(), 40 << 20);
    assert_eq!(cache.counters.get(Counter::DiskWrites), 0);
}

#[tokio::test]
async fn a_purge_outlives_its_record_in_memory_and_others_outlive_the_floor() {
    let dir = tempfile::tempdir().unwrap();
    let cache = open(dir.path(), 256 << 20);
    ["/purged", "/kept"].iter().for_each(|target| put(&cache, target, b"x"));
    drained(&cache).await;

    let scopes = std::iter::once(url("/purged")).chain((0..132_000).map(|n| url(&format!("/{n}"))));
    for batch in scopes.collect::<Vec<_>>().chunks(20_000) {
        cache.purge(batch, Purge::Hard).synced().await.unwrap();
    }

    assert!(on_disk(&cache, "/purged").await.is_none() && on_disk(&cache, "/kept").await.is_some());
}

#[tokio::test]
async fn purges_that_outgrow_the_index_evict_objects_rather_than_pass_the_cap_or_be_lost() {
    let dir = tempfile::tempdir().unwrap();
    let cache = open(dir.path(), 2 << 20);
    put(&cache, "/purged", b"x");
    drained(&cache).await;

    cache.purge(&[url("/purged")], Purge::Hard).synced().await.unwrap();
    for round in 0..120 {
        let scopes: Vec<_> = (0..500).map(|n| url(&format!("/{round}/{n}"))).collect();
        cache.purge(&scopes, Purge::Hard).synced().await.unwrap();
        assert!(cache.usage().disk.bytes < 2 << 20 && on_disk(&cache, "/purged").await.is_none());
    }

    assert!(cache.counters.get(Counter::DiskEvictedSegments) > 0);
    assert_eq!(cache.counters.get(Counter::DiskDiscards), 0);
}

#[tokio::test]
async fn an_index_that_fills_with_nothing_left_to_evict_is_compacted_and_not_discarded() {
    let dir = tempfile::tempdir().unwrap();
    let cache = open(dir.path(), 2 << 20);

    // Several times what the index may hold.
    for round in 0..20 {
        let scopes: Vec<_> = (0..8000).map(|n| url(&format!("/{round}/{n}"))).collect();
        cache.purge(&scopes, Purge::Hard).synced().await.unwrap();
    }

    assert_eq!(cache.counters.get(Counter::DiskDiscards), 0);
    // The purges may have left the index so full that the first write evicts its own segment.
    let mut is_stored = false;
    for target in ["/first", "/second"] {
        put(&cache, target, b"x");
        drained(&cache).await;
        is_stored |= on_disk(&cache, target).await.is_some();
    }
    assert!(is_stored);
}

#[tokio::test]
async fn an_index_whose_log_lost_a_purge_is_not_used() {
    let dir = tempfile::tempdir().unwrap();
    let cache = open(dir.path(), 8 << 20);
    put(&cache, "/", b"x");
    drained(&cache).await;
    let files =
        fs::read_dir(tier(&cache).dir.join("index")).unwrap().map(|file| file.unwrap().path());
    let before: Vec<_> = files.map(|path| (fs::read(&path).unwrap(), path)).collect();

    cache.purge(&[url("/")], Purge::Hard).synced().await.unwrap();
    cache.close();
    before.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());

    let cache = open(dir.path(), 8 << 20);
    assert_eq!((on_disk(&cache, "/").await, cache.counters.get(Counter::DiskDiscards)), (None, 1));
}

#[tokio::test]
async fn an_index_whose_damage_only_a_merge_meets_is_discarded() {
    let dir = tempfile::tempdir().unwrap();
    let cache = open(dir.path(), 64 << 20);
    let damaged = tier(&cache);
    let write_a_table = || {
        // Rows of no kind, which the tier never looks up.
        (0..100).try_for_each(|n| damaged.index.store.put([b'a', n], [n; 100]))?;
        damaged.index.store.flush()
    };
    write_a_table().unwrap();
    for file in fs::read_dir(damaged.dir.join("index")).unwrap() {
        let path = file.unwrap().path();
        if path.extension() == Some("table".as_ref()) {
            let file = fs::File::options().write(true).open(path).unwrap();
            std::os::unix::fs::FileExt::write_all_at(&file, b"damage", 50).unwrap();
        }
    }

    while write_a_table().and_then(|()| damaged.index.store.wait_for_compaction()).is_ok() {}
    cache.disk.as_ref().unwrap().with_writer(|writer| writer.tick(Rewrite::Yes));

    assert_eq!(damaged.discard_reason.get(), Some(&Fault::Stuck.to_string()));
}

#[tokio::test]
async fn a_tier_that_is_discarded_as_it_runs_is_replaced_and_a_purge_waits_for_that() {
    let dir = tempfile::tempdir().unwrap();
    let cache = open(dir.path(), 8 << 20);
    put(&cache, "/old", b"x");
    drained(&cache).await;

    let disk = cache.disk.as_ref().unwrap();
    let discarded = tier(&cache);
    disk.discard_tier(&discarded, &Fault::Unreadable);
    assert_eq!(on_disk(&cache, "/old").await, None);
    cache.purge(&[Scope::Tag("t".to_owned())], Purge::Hard).synced().await.unwrap();
    assert!(!State::is_in(&discarded.dir));
    while disk.active_tier().is_none() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    put(&cache, "/new", b"y");
    cache.close();

    assert!(!discarded.dir.exists());
    assert_eq!(on_disk(&open(dir.path(), 8 << 20), "/new").await.unwrap(), b"y");
}

#[tokio::test]
async fn purges_that_format_1_recorded_with_a_port_still_cover_what_they_did() {
    use twox_hash::XxHash3_64 as Xxh3;
    let dir = tempfile::tempdir().unwrap();
    let cache = open(dir.path(), 16 << 20);
    // These follow the host `a` in their keys.
    let targets = [":8080/url", ".:443/prefix/a", ":8080/kept"];
    targets.iter().for_each(|target| put(&cache, target, b"old"));
    drained(&cache).await;

    cache.purge(&[Scope::Tag("none".to_owned())], Purge::Hard);
    let disk = cache.disk.as_ref().unwrap();
    let record = |kind, host: &[u8], text: &[u8]| crate::purges::PurgeRecord {
        name: Xxh3::oneshot_with_seed(Xxh3::oneshot_with_seed(kind, host), text),
        sequence: disk.purge_log.newest(),
        purge: Purge::Hard,
        prefix_length: Some(text.len()),
        is_broad: true,
    };
    disk.archive_purges(vec![record(1, b"a:8080", b"/url"), record(2, b"a.", b"/prefix/")]);
    cache.close();

    let cache = open(dir.path(), 16 << 20);
    for (target, is_kept) in targets.into_iter().zip([false, false, true]) {
        assert_eq!(on_disk(&cache, target).await.is_some(), is_kept, "{target}");
    }
    cache.close();
}

#[tokio::test]
async fn after_a_power_cut_that_may_have_taken_a_writes_purge_nothing_is_fresh() {
    for (end, is_stale) in [("a stop", false), ("a kill", false), ("a power cut", true)] {
        let dir = tempfile::tempdir().unwrap();
        let cache = open(dir.path(), 16 << 20);
        put(&cache, "/page", b"old");
        drained(&cache).await;
        let file = tier(&cache).dir.join("state");
        cache.purge(&[url("/written")], Purge::Hard);
        let disk = cache.disk.as_ref().unwrap();
        while disk.purger.written() < disk.purge_log.newest() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let mut while_running = fs::read(&file).unwrap();
        cache.close();
        assert!(fs::read(&file).unwrap().len() < while_running.len());

        if end == "a power cut" {
            // The boot that it noted is no longer this one.
            while_running[80] ^= 1;
        }
        if end != "a stop" {
            fs::write(&file, while_running).unwrap();
        }

        // The second start must still know.
        for _ in 0..2 {
            let cache = open(dir.path(), 16 << 20);
            let key = &key("/page");
            let request = &Headers::new();
            let lookup = DiskLookup {
                key,
                request_headers: request,
                settings_hashes: Default::default(),
                admit: Admit::Always,
            };
            let cached = cache.peek_disk(lookup).await.unwrap();
            assert_eq!(cached.soft_purged().is_some(), is_stale, "{end}");
            cache.close();
        }
    }
}
