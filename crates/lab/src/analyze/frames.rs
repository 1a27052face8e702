//! The frames that one step of a job passes to the next. spec/spark.md has the format.
//!
//! Any bytes would parse as counts, so a frame is used only if its checksum matches.

use std::io::{self, Read, Write};
use std::mem;
use std::num::NonZero;
use std::sync::atomic::AtomicU64;

use serde::Serialize;
use serde::de::DeserializeOwned;
use twox_hash::XxHash3_64;

use super::Error;
use super::aggregator::Aggregator;
use super::records::{self, Records};
use super::table::Sum;
use forestall_logs::printable;

const MAGIC: [u8; 3] = *b"FSJ";
const VERSION: u8 = 1;
const HEADER_BYTES: usize = 20;
const CHECKSUM_START: usize = 12;
/// The checksum covers the release, since two releases may count differently in one format.
const RELEASE: &str = env!("CARGO_PKG_VERSION");
const ZSTD_LEVEL: i32 = 1;
/// About a megabyte, since Spark holds a whole frame in memory.
const BLOCKS_PER_FRAME: usize = 128;
const BUFFERED_BYTES_MIN: usize = 1 << 20;

/// What a frame holds: JSON, or the records of one grouping.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FrameKind {
    Batch = 1,
    Partial = 2,
    Review = 3,
    Urls = 4,
    Names = 5,
    Paths = 6,
    Routes = 7,
    Rests = 8,
}

pub(super) struct Frame {
    kind: u8,
    payload: Vec<u8>,
}

pub(super) struct FrameWriter<W>(pub(super) W);

impl Frame {
    /// The next one, or `None` at the end.
    pub(super) fn read(input: &mut impl Read) -> Result<Option<Self>, Error> {
        let mut take = |len: u64| {
            let mut bytes = Vec::new();
            input.by_ref().take(len).read_to_end(&mut bytes).map(|_| bytes).map_err(Error::Job)
        };
        let header: [u8; HEADER_BYTES] = match take(HEADER_BYTES as u64)?.try_into() {
            Ok(header) => header,
            Err(bytes) if bytes.is_empty() => return Ok(None),
            Err(_) => return Err(invalid_input("they are cut short")),
        };
        let [f, s, j, version, kind, _, _, _, a, b, c, d, checksum @ ..] = header;
        if [f, s, j] != MAGIC {
            return Err(invalid_input("they are not from `forestall analyze --step`"));
        }
        if version != VERSION {
            return Err(invalid_input(format!(
                "they are in format {version}, and this release reads {VERSION}; \
                 use one release of forestall on every machine"
            )));
        }
        let compressed = take(u32::from_le_bytes([a, b, c, d]).into())?;
        if checksum_of(&header[..CHECKSUM_START], &compressed) != checksum {
            return Err(invalid_input(format!("they are damaged, or not from release {RELEASE}")));
        }
        Ok(Some(Self { kind, payload: zstd::decode_all(&compressed[..]).map_err(Error::Job)? }))
    }

    pub(super) fn is(&self, kind: FrameKind) -> bool {
        self.kind == kind as u8
    }

    pub(super) fn json<T: DeserializeOwned>(&self, kind: FrameKind) -> Result<T, Error> {
        self.expect(kind)?;
        serde_json::from_slice(&self.payload)
            .map_err(|why| invalid_input(printable(why.to_string())))
    }

    pub(super) fn records<S: Sum>(
        &self,
        kind: FrameKind,
        mut take: impl FnMut(&[u8], &S) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.expect(kind)?;
        let mut rest = &self.payload[..];
        while !rest.is_empty() {
            let (key, sum) =
                records::take(&mut rest).ok_or_else(|| invalid_input("one is cut short"))?;
            take(key, &sum)?;
        }
        Ok(())
    }

    fn expect(&self, kind: FrameKind) -> Result<(), Error> {
        if self.is(kind) { Ok(()) } else { Err(invalid_input("they are meant for another step")) }
    }
}

impl<W: Write + Send> FrameWriter<W> {
    pub(super) fn json(
        &mut self,
        kind: FrameKind,
        share: u16,
        value: &impl Serialize,
    ) -> Result<(), Error> {
        self.write(kind, share, &serde_json::to_vec(value).map_err(invalid_input)?)
    }

    /// Writes each key's sum once, to the share that its hash selects. The hash is the same on
    /// every machine.
    pub(super) fn records<S: Sum>(
        &mut self,
        kind: FrameKind,
        aggregator: Vec<Aggregator<'_, S>>,
        shares: NonZero<u16>,
        budget: usize,
    ) -> Result<(), Error> {
        let buffered: Vec<_> = (0..shares.get()).map(|_| Records::default()).collect();
        let mut workers = [(self, buffered, 0)];
        let done = AtomicU64::new(0);
        Aggregator::visit(
            aggregator,
            budget,
            &mut workers,
            &done,
            |(output, buffered, bytes), key, sum| {
                let share = XxHash3_64::oneshot(key) % u64::from(shares.get());
                *bytes += buffered[share as usize].push(key, sum);
                if *bytes > budget.max(BUFFERED_BYTES_MIN) {
                    *bytes = 0;
                    output.flush(kind, buffered)?;
                }
                Ok(())
            },
        )?;
        let [(output, mut buffered, _)] = workers;
        output.flush(kind, &mut buffered)
    }

    fn flush(&mut self, kind: FrameKind, buffered: &mut [Records]) -> Result<(), Error> {
        for (records, share) in buffered.iter_mut().zip(0..) {
            let blocks: Vec<_> = mem::take(records).into_blocks().collect();
            blocks
                .chunks(BLOCKS_PER_FRAME)
                .try_for_each(|some| self.write(kind, share, &some.concat()))?;
        }
        Ok(())
    }

    pub(super) fn write(
        &mut self,
        kind: FrameKind,
        share: u16,
        payload: &[u8],
    ) -> Result<(), Error> {
        let compressed = zstd::bulk::compress(payload, ZSTD_LEVEL).map_err(Error::Job)?;
        let len = u32::try_from(compressed.len()).map_err(invalid_input)?.to_le_bytes();
        let header = [&MAGIC[..], &[VERSION, kind as u8, 0], &share.to_le_bytes(), &len].concat();
        let parts = [&header[..], &checksum_of(&header, &compressed), &compressed];
        parts.into_iter().try_for_each(|bytes| self.0.write_all(bytes)).map_err(Error::Job)
    }
}

fn checksum_of(header: &[u8], compressed: &[u8]) -> [u8; 8] {
    let chain = |seed, bytes| XxHash3_64::oneshot_with_seed(seed, bytes);
    [RELEASE.as_bytes(), header, compressed].into_iter().fold(0, chain).to_le_bytes()
}

pub(super) fn invalid_input(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Job(io::Error::other(why))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_is_cut_short_under_a_right_checksum_is_an_error() {
        let mut records = Records::default();
        records.push(b"/path", &70_000_u64);
        let whole = records.into_blocks().next().unwrap();
        for len in 1..=whole.len() {
            let frame = Frame { kind: FrameKind::Names as u8, payload: whole[..len].to_vec() };
            let read = frame.records(FrameKind::Names, |key, &count: &u64| {
                assert_eq!((key, count), (&b"/path"[..], 70_000));
                Ok(())
            });
            assert_eq!(read.is_ok(), len == whole.len());
        }
    }

    #[test]
    fn a_name_that_is_not_understood_is_quoted_as_text() {
        let frame = Frame { kind: FrameKind::Names as u8, payload: br#"{"\u001b[2J":0}"#.to_vec() };
        let error = frame.json::<Result<u8, u8>>(FrameKind::Names).unwrap_err().to_string();
        assert!(error.contains(r"\x1B[2J"), "{error:?}");
    }
}
