//! The bytes of a log's header and records.

use crate::codec::{self, Decoder, Malformed};

const MAGIC: &[u8; 8] = b"FSTLWLOG";
pub(super) const HEADER_BYTES: usize = 32;
const FRAME_BYTES: usize = 12;

/// Set in a record's length if everything before the record was on disk when it was written.
const FOLLOWS_SYNC: u32 = 1 << 31;

#[derive(Debug)]
pub(super) struct Header {
    pub(super) version: u32,
    pub(super) id: u64,
    /// The full length of the log before this one, so that a lost tail there can be noticed.
    pub(super) previous_bytes: u64,
}

#[derive(Debug)]
pub(super) struct Record<'a> {
    pub(super) payload: &'a [u8],
    pub(super) follows_sync: bool,
    pub(super) end: usize,
}

pub(super) fn put_header(out: &mut Vec<u8>, id: u64, previous_bytes: u64) {
    let start = out.len();
    out.extend_from_slice(MAGIC);
    out.extend_from_slice(&codec::VERSION.to_le_bytes());
    out.extend_from_slice(&id.to_le_bytes());
    out.extend_from_slice(&previous_bytes.to_le_bytes());
    codec::append_checksum(out, start);
}

pub(super) fn header(log: &[u8]) -> Result<Header, Malformed> {
    let body = codec::verify_checksum(Decoder(log).take(HEADER_BYTES)?)?;
    let mut decoder = Decoder(body.strip_prefix(MAGIC).ok_or(Malformed)?);
    Ok(Header { version: decoder.u32()?, id: decoder.u64()?, previous_bytes: decoder.u64()? })
}

pub(super) fn put_record(out: &mut Vec<u8>, id: u64, at: u64, follows_sync: bool, payload: &[u8]) {
    let word = payload.len() as u32 | if follows_sync { FOLLOWS_SYNC } else { 0 };
    out.extend_from_slice(&word.to_le_bytes());
    out.extend_from_slice(&frame_checksum(id, at, word).to_le_bytes());
    out.extend_from_slice(&codec::checksum(payload).to_le_bytes());
    out.extend_from_slice(payload);
}

/// The record that starts at `at` in log `id`, if a whole and valid one does.
pub(super) fn record(log: &[u8], id: u64, at: usize) -> Result<Record<'_>, Malformed> {
    let mut decoder = Decoder(log.get(at..).ok_or(Malformed)?);
    let word = decoder.u32()?;
    let frame_sum = decoder.u32()?;
    let payload_sum = decoder.u32()?;
    let payload = decoder.take((word & !FOLLOWS_SYNC) as usize)?;
    let is_valid = word != 0
        && frame_sum == frame_checksum(id, at as u64, word)
        && payload_sum == codec::checksum(payload);
    let end = at + FRAME_BYTES + payload.len();
    if !is_valid {
        return Err(Malformed);
    }
    Ok(Record { payload, follows_sync: word >= FOLLOWS_SYNC, end })
}

/// Covers the log's id and the offset, so that a copy of a record inside a value is never taken for
/// a record.
fn frame_checksum(id: u64, at: u64, word: u32) -> u32 {
    let mut bytes = [0; 20];
    bytes[..8].copy_from_slice(&id.to_le_bytes());
    bytes[8..16].copy_from_slice(&at.to_le_bytes());
    bytes[16..].copy_from_slice(&word.to_le_bytes());
    codec::checksum(&bytes)
}
