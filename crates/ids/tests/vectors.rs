//! The reader's rules against `spec/vectors/ids.json`, which readers in every language pass.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::sync::Arc;
use std::time::Duration;

use forestall_filter::PortableHash;
use forestall_ids::protocol::claim::Current;
use forestall_ids::protocol::follower::{Follower, open_snapshot};
use forestall_ids::protocol::wire::{Poll, Position, Reply};
use forestall_ids::{Answer, KeyType};
use serde_json::{Value, json};

fn cases(list: &str) -> Vec<Value> {
    let all: Value = serde_json::from_str(include_str!("../../../spec/vectors/ids.json")).unwrap();
    all[list].as_array().filter(|cases| !cases.is_empty()).unwrap().clone()
}

fn bytes(text: &Value) -> &[u8] {
    text.as_str().unwrap().as_bytes()
}

#[test]
fn only_canonical_spellings_are_looked_up() {
    for case in cases("spellings") {
        let mut types = [KeyType::Text, KeyType::Int, KeyType::Uuid].into_iter();
        let key_type = types.find(|it| case["type"] == it.name()).unwrap();
        let expected = case["looked_up"].as_str().map(str::as_bytes);
        assert_eq!(key_type.canonical(bytes(&case["id"])).as_deref(), expected, "{case}");
    }
}

#[test]
fn additions_are_written_and_read_as_both_hashes_in_hexadecimal() {
    let mut reply = Reply::from_bytes(bytes(&cases("readable")[0]["body"])).unwrap();
    for case in cases("additions") {
        reply.added = vec![PortableHash::new(bytes(&case["key"]), case["s"].as_u64().unwrap())];
        assert_eq!(serde_json::to_value(&reply).unwrap()["added"], case["added"]);
        assert_eq!(Reply::from_bytes(&reply.to_bytes()).as_ref(), Ok(&reply));
    }
}

#[test]
fn sound_replies_are_read_and_others_refused() {
    for (list, is_sound) in [("readable", true), ("refused", false)] {
        for case in cases(list) {
            assert_eq!(Reply::from_bytes(bytes(&case["body"])).is_ok(), is_sound, "{case}");
        }
    }
}

#[test]
fn a_reply_is_written_as_the_vectors_have_it_and_no_changed_bit_passes() {
    let body = bytes(&cases("readable")[0]["body"]).to_vec();
    assert_eq!(Reply::from_bytes(&body).unwrap().to_bytes(), body);
    for bit in 0..body.len() * 8 {
        let mut damaged = body.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(Reply::from_bytes(&damaged).is_err(), "bit {bit}");
    }
}

#[test]
fn every_story_goes_as_it_is_told() {
    for story in cases("stories") {
        let current = Arc::<Current>::default();
        let mut follower = Follower::new(None, Arc::clone(&current));
        for step in story["steps"].as_array().unwrap() {
            let now = Duration::from_millis(step["at_ms"].as_u64().unwrap());
            let place = format!("{}: {step}", story["about"]);
            if let Some(expected) = step.get("poll") {
                let poll = follower.poll("n".to_owned(), now).expect(&place);
                assert_eq!(Poll::from_query(&poll.to_query()).as_ref(), Ok(&poll));
                let as_json = |Position { epoch, snapshot, seq }| json!({ "epoch": epoch, "snapshot": snapshot, "seq": seq });
                assert_eq!(&poll.held.map_or(Value::Null, as_json), expected, "{place}");
            } else if let Some(body) = step.get("reply") {
                let _ = follower.receive(bytes(body), now);
            } else if let Some(hash) = step["download"].as_str() {
                assert_eq!(follower.download(), Some(hash), "{place}");
                follower.downloaded(hash, open_snapshot(hash, bytes(&step["file"]).to_vec()).ok());
            } else {
                for (list, is_absent) in [("absent", true), ("maybe", false)] {
                    for id in step[list].as_array().unwrap() {
                        let answer = current.check(bytes(id), |_| true, || now);
                        assert_eq!(answer == Answer::Absent, is_absent, "{id} in {place}");
                    }
                }
            }
        }
    }
}
