//! Messages of the id feed, of PostgreSQL's change stream, or a database's URL. The first part's
//! first byte says which.
//!
//! Whatever a publisher says, a reader calls no id of its snapshot absent, and none at all beyond
//! its claims. Whatever a reader asks, it gets no claim without what was announced. A change that is
//! cut short is never passed over.

use std::sync::Arc;
use std::time::Duration;

use forestall_filter::{KeyType, PortableFilter};
use forestall_ids::Answer;
use forestall_ids::protocol::claim::Current;
use forestall_ids::protocol::follower::Follower;
use forestall_ids::protocol::wire::{Announce, Poll, Reply, snapshot_hash};
use forestall_publisher::feed::{Feed, Rebuild, SavedTickets, Terms};
use forestall_publisher::fuzzing;
use twox_hash::XxHash64;

use super::{Check, Target, runtime};
use crate::input::{join, split};

pub(super) const TARGET: Target = Target {
    name: "feed",
    sources: &["ids/src/protocol", "publisher/src/source/url.rs", "publisher/src/spelling.rs"],
    seeds,
    start,
};

fn seeds() -> Vec<Vec<u8>> {
    let reply = |rest: &str| {
        format!(r#"{{"v":1,"nonce":"n","epoch":"e","mode":"follow","lease_ms":2000,{rest}}}"#)
    };
    let offer = |number| format!(r#""snapshot":{{"number":{number},"hash":"{:016}","seq":1}}"#, 7);
    let change = |message: &[u8]| [&b"dw"[..], &[0; 24], message].concat();
    vec![
        join([
            reply(&format!(r#""added":"","valid_ms":0,{}"#, offer(1))),
            reply(&format!(r#""from":1,"added":"{:032}","valid_ms":1500,{}"#, 9, offer(2))),
            reply(r#""from":2,"added":"","valid_ms":900,"covers":1"#),
            reply(r#""from":1,"added":"","valid_ms":0,"why":"scanning""#),
        ]),
        join([r#"{"v":1,"ticket":"t","ids":["+042.0","{6BA7B810-9dad11d180b400c04fd430c8}"]}"#]),
        join([
            "v=1&nonce=n",
            r#"{"v":1,"ticket":"t","ids":["7","8"],"committed":false}"#,
            "v=1&nonce=n&wait_ms=5&reader=r&epoch=0000000000000000&snapshot=1&seq=1",
        ]),
        join(["user@a.test:5432,[::1]/shop%20a?sslmode=disable&port=1"]),
        join([
            change(b"table s.t: INSERT: name[text]:'it''s' id[bigint]:42"),
            [&b"dk"[..], &[1; 17]].concat(),
            change(b"table s.t: UPDATE: old-key: id[bigint]:42 new-tuple: id[bigint]:43"),
            change(b"message: transactional: 1 prefix: beat, sz: 1 content:1"),
            b"EC42501\0Mdenied\0\0".to_vec(),
        ]),
    ]
}

fn start() -> Check {
    let runtime = runtime();
    let snapshot = PortableFilter::with_capacity(10, 0.01, 0).unwrap();
    snapshot.insert(b"member");
    let snapshot = snapshot.to_bytes();
    Box::new(move |input| match input.first() {
        Some(b'{') => {
            follow(input, &snapshot);
            let ids = serde_json::from_slice(input).map_or(Vec::new(), |it: Announce| it.ids);
            ids.iter().for_each(|id| fuzzing::spelling(id.as_bytes()));
            snapshot_hash(input);
        }
        Some(b'd') => runtime.block_on(fuzzing::changes(split(input).flat_map(framed).collect())),
        Some(b'v') => publish(input),
        _ => {
            fuzzing::server_url(&String::from_utf8_lossy(input));
            fuzzing::spelling(input);
        }
    })
}

/// Puts its length after a message's tag, as PostgreSQL does.
fn framed(message: &[u8]) -> Vec<u8> {
    let Some((tag, body)) = message.split_first() else { return Vec::new() };
    [&[*tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

/// Each part is a poll's query or an announce, to a publisher that has one snapshot.
fn publish(input: &[u8]) {
    let now = Duration::ZERO;
    let mut feed = Feed::new(Terms::new(KeyType::Int), SavedTickets::default(), [0, 0], now);
    let note = feed.begin_rebuild(0, now);
    feed.publish(&note, Rebuild::new(&note).unwrap().finish(Ok::<_, ()>(())).unwrap(), now);
    let mut announced = 0;
    for part in split(input) {
        if let Ok(announce) = serde_json::from_slice::<Announce>(part) {
            announced += feed.announce(&announce, now).map_or(0, |_| announce.ids.len());
        } else if let Ok(poll) = Poll::from_query(&String::from_utf8_lossy(part)) {
            assert_eq!(Poll::from_query(&poll.to_query()).as_ref(), Ok(&poll));
            feed.acknowledge(&poll);
            let reply = Reply::from_bytes(&feed.reply(&poll, now, now).to_bytes()).unwrap();
            let has = reply.from.map(|from| from as usize + reply.added.len());
            assert!(reply.valid_ms == 0 || has == Some(announced));
        }
    }
}

/// Each part answers one poll, a second after the last.
fn follow(input: &[u8], snapshot: &[u8]) {
    let current = Arc::<Current>::default();
    let mut follower = Follower::new(None, Arc::clone(&current));
    let mut claims_end = Duration::ZERO;
    for (line, now) in split(input).zip((0..).map(Duration::from_secs)) {
        if let Some(hash) = follower.download().map(str::to_owned) {
            follower.downloaded(&hash, PortableFilter::from_bytes(snapshot.to_vec()).ok());
        }
        let poll = follower.poll("n".to_owned(), now).expect("no download is under way");
        let trailer = format!("\n\"{:016x}\"\n", XxHash64::oneshot(0, line));
        match follower.receive(&[line, trailer.as_bytes()].concat(), now) {
            Ok(reply) => {
                assert_eq!(Reply::from_bytes(&reply.to_bytes()).as_ref(), Ok(&reply));
                let is_next = |at: &_| poll.held.as_ref().is_some_and(|held| held.seq == *at);
                if reply.from.as_ref().is_some_and(is_next) {
                    claims_end = claims_end.max(now + Duration::from_millis(reply.valid_ms));
                }
            }
            Err(_) => claims_end = Duration::ZERO,
        }
        assert_ne!(current.check(b"member", |_| true, || now), Answer::Absent);
        assert_ne!(current.check(b"stranger", |_| true, || claims_end), Answer::Absent);
    }
}
