//! The disk tier's bytes: a segment's record, its `state` file, and the value of a row in its index.
//!
//! A head that is accepted is written back as one that reads the same, and its chunks lie inside
//! its extents. Whatever the index says of purges, a later purge covers what came before it.

use crc_fast::crc32_iscsi;
use forestall_cache::fuzzing;

use super::{Check, Target};
use crate::corpus;
use crate::input::{join, parts};

pub(super) const TARGET: Target = Target {
    name: "cache",
    sources: &["cache/src/disk/object.rs", "cache/src/disk/state.rs", "policy/src/vary.rs"],
    seeds,
    start,
};

const TIER: &str = "crates/edge/tests/fixtures/cache-v1/forestall-7b2b77ee2827f4ec";
const HEADER_BYTES: usize = 28;

fn length(record: &[u8], word: usize) -> usize {
    u32::from_le_bytes(record.as_chunks().0[word]) as usize
}

/// The fixture's records, with their bodies cut short.
fn seeds() -> Vec<Vec<u8>> {
    let state = corpus::read(&format!("{TIER}/state"));
    let mut seeds = vec![join([&b""[..], &state]), join(["", "", "\x02\x7f\x01"])];
    for number in 1..=3 {
        let segment = corpus::read(&format!("{TIER}/{number:010}.segment"));
        let mut rest = &segment[8..];
        while !rest.is_empty() {
            let described = HEADER_BYTES + length(rest, 1) + length(rest, 2);
            let record = rest.split_off(..described + length(rest, 3)).unwrap();
            seeds.push(record[..record.len().min(described + 16)].to_vec());
        }
    }
    seeds
}

fn start() -> Check {
    let scratch = tempfile::tempdir().unwrap();
    let rows = fuzzing::Rows::open(&scratch.path().join("index"));
    Box::new(move |input| {
        let [record, state, row] = parts(input);
        fuzzing::record(record.to_vec());
        fuzzing::record(seal(record).unwrap_or_default());
        if !state.is_empty() {
            let mut state = state.to_vec();
            for slot in state.as_chunks_mut::<16>().0 {
                let checksum = crc32_iscsi(&slot[..12]);
                slot[12..].copy_from_slice(&checksum.to_le_bytes());
            }
            fuzzing::state(scratch.path(), &state);
        }
        if !row.is_empty() {
            rows.check(row);
        }
    })
}

/// Mends the checksum. The head ends where the record does, or else the data takes what is left.
fn seal(record: &[u8]) -> Option<Vec<u8>> {
    let left = record.len().checked_sub(HEADER_BYTES)?.checked_sub(length(record, 1))?;
    let head = length(record, 2).min(left);
    let mut record = record.to_vec();
    let lengths = [head as u32, (left - head) as u32].map(u32::to_le_bytes);
    record[8..16].copy_from_slice(lengths.as_flattened());
    let checksum = crc32_iscsi(&record[4..]);
    record[..4].copy_from_slice(&checksum.to_le_bytes());
    Some(record)
}
