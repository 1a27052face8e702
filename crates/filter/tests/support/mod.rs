//! What the test programs share: seeds, keys and the vectors in `spec/`.

#![allow(dead_code, reason = "each test program uses a different part")]

pub(crate) mod any;

use forestall_filter::{GuavaKey, GuavaStrategy};

use serde_json::Value;

/// Endless distinct keys. They count up, as real ids do, which is the hard case for a hash.
#[derive(Clone)]
pub(crate) struct Keys {
    prefix: u64,
    next: u64,
}

impl Keys {
    /// A run of keys that shares none with any other.
    pub(crate) fn new(random: &mut fastrand::Rng) -> Self {
        Self { prefix: random.u64(..), next: 0 }
    }
}

impl Iterator for Keys {
    type Item = [u8; 16];

    fn next(&mut self) -> Option<Self::Item> {
        self.next += 1;
        Some((u128::from(self.prefix) << 64 | u128::from(self.next)).to_be_bytes())
    }
}

pub(crate) fn keys(random: &mut fastrand::Rng, count: usize) -> Vec<[u8; 16]> {
    Keys::new(random).take(count).collect()
}

/// One list of cases from `spec/vectors/`.
pub(crate) fn vectors(file: &str, list: &str) -> Vec<Value> {
    let path = format!("{}/../../spec/vectors/{file}.json", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read(path).expect("the vectors are there");
    let lists: Value = serde_json::from_slice(&text).expect("the vectors are JSON");
    let cases = lists[list].as_array().expect("the list is there").clone();
    assert!(!cases.is_empty());
    cases
}

pub(crate) fn strings(list: &Value) -> Vec<String> {
    serde_json::from_value(list.clone()).expect("a list of strings")
}

pub(crate) fn unhex(hex: &Value) -> Vec<u8> {
    let hex = hex.as_str().expect("a string");
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).expect("hexadecimal");
    (0..hex.len()).step_by(2).map(byte).collect()
}

pub(crate) fn guava_key<'a>(funnel: &str, key: &'a str) -> GuavaKey<'a> {
    match funnel {
        "utf8" => GuavaKey::Utf8(key),
        "chars" => GuavaKey::UnencodedChars(key),
        "long" => GuavaKey::Long(key.parse().expect("a long")),
        "int" => GuavaKey::Int(key.parse().expect("an int")),
        "bytes" => GuavaKey::Bytes(key.as_bytes()),
        _ => panic!("{funnel} is no funnel"),
    }
}

pub(crate) fn guava_strategy(name: &Value) -> GuavaStrategy {
    let strategies = [GuavaStrategy::Mitz32, GuavaStrategy::Mitz64];
    strategies.into_iter().find(|strategy| name == strategy.name()).expect("a strategy")
}
