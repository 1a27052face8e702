//! What could grow without end does not, and no bound brings a purged response back.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking, as the test does")]

use std::sync::Arc;
use std::time::Duration;

use forestall_cache::{Cache, Key, Limits, NewHead, Purge, Scope, Transcoder};
use forestall_http1::Headers;
use futures_util::StreamExt;
use http::StatusCode;

const RECORDS_MAX: u64 = 131_072;

fn cache_with(targets: &[&str]) -> Arc<Cache> {
    let limits = Limits { memory_bytes: 1 << 20, object_bytes: 1 << 10 };
    let cache = Cache::new(limits, Transcoder::new(tokio::runtime::Handle::current()));
    for target in targets {
        cache
            .insert_in_memory(&key(target), new_head(&cache), Some(1))
            .unwrap()
            .1
            .fill_from_bytes(b"x");
    }
    cache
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

fn key(target: &str) -> Key {
    Key::new(format!("http://a{target}").into_bytes())
}

fn has(cache: &Cache, target: &str) -> bool {
    cache.lookup(&key(target), &Headers::new()).is_ok()
}

fn purge(cache: &Cache, target: &str) {
    cache.purge(&[Scope::Url { authority: None, target: target.to_owned() }], Purge::Hard);
}

#[tokio::test]
async fn a_response_stays_gone_after_its_purge_is_forgotten() {
    let cache = cache_with(&["/purged"]);

    purge(&cache, "/purged");
    (0..RECORDS_MAX + 10).for_each(|n| purge(&cache, &format!("/{n}")));

    assert_eq!(cache.usage().purge_records, RECORDS_MAX);
    assert!(!has(&cache, "/purged"));
}

#[tokio::test]
async fn sweeps_let_other_responses_outlive_the_records() {
    let cache = cache_with(&["/purged", "/kept"]);

    purge(&cache, "/purged");
    for n in 0..RECORDS_MAX + 10 {
        purge(&cache, &format!("/{n}"));
        if cache.sweep_due() == Some(true) {
            cache.sweep();
        }
    }

    assert_eq!(cache.usage().entries, 1);
    assert_eq!([has(&cache, "/purged"), has(&cache, "/kept")], [false, true]);
}

#[tokio::test(start_paused = true)]
async fn an_endless_body_that_nobody_reads_is_given_up() {
    let cache = cache_with(&[]);
    let (_, filler) = cache.insert_in_memory(&key("/feed"), new_head(&cache), None).unwrap();
    let trickle = futures_util::stream::repeat(()).then(async |()| {
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok("line".into())
    });

    let filled =
        tokio::time::timeout(Duration::from_secs(70), filler.fill_from_stream(trickle)).await;

    assert!(filled.is_ok() && !has(&cache, "/feed"));
}
