//! Lists and reads the members of a zip archive (PKWARE's APPNOTE, section 4.3).
//!
//! Zip libraries start from the directory at the archive's end, which is the first thing that a
//! cut-off download lacks. This walks the members' own headers from the start instead.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use flate2::CrcReader;
use flate2::bufread::DeflateDecoder;
use serde::{Deserialize, Serialize};

use super::compression::damage_in;

pub(super) const MEMBER: &[u8] = b"PK\x03\x04";
const DESCRIPTOR: &[u8] = b"PK\x07\x08";
const DIRECTORY: &[u8] = b"PK\x01\x02";
const HEADER_BYTES: usize = 30;
const IS_ENCRYPTED: u64 = 1;
const HAS_DESCRIPTOR: u64 = 8;
const STORED: u64 = 0;
const DEFLATED: u64 = 8;
/// bzip2, zstd and xz. Their data starts as such a file does, and has a checksum of its own.
const SELF_DESCRIBING: [u64; 3] = [12, 93, 95];

/// One file in an archive.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Member {
    pub(super) name: Vec<u8>,
    /// The offsets of its compressed data in the archive.
    pub(super) data: Range<u64>,
    method: u64,
    crc: Option<u32>,
}

/// A range of a file, which any number of threads may read at once.
#[derive(Debug, Clone)]
pub(super) struct FileRange {
    file: Arc<File>,
    start: u64,
    end: u64,
}

/// Returns the members, and whether the central directory follows them. It does not in a truncated
/// archive.
pub(super) fn list(file: Arc<File>) -> io::Result<(Vec<Member>, bool)> {
    let mut rest = FileRange { end: file.metadata()?.len(), start: 0, file };
    let mut members = Vec::new();
    loop {
        let header = rest.take_bytes(HEADER_BYTES)?;
        if !header.starts_with(MEMBER) || header.len() < HEADER_BYTES {
            return Ok((members, header.starts_with(DIRECTORY)));
        }
        members.push(Member::after(&header, &mut rest)?);
    }
}

impl Member {
    /// Parses the member whose local header is `header`, and advances `rest` to the next header.
    fn after(header: &[u8], rest: &mut FileRange) -> io::Result<Self> {
        let flags = number(header, 6, 2);
        let method = number(header, 8, 2);
        let name = rest.take_bytes(number(header, 26, 2) as usize)?;
        let extra = rest.take_bytes(number(header, 28, 2) as usize)?;
        if flags & IS_ENCRYPTED != 0 {
            return Err(io::Error::other("the zip archive is encrypted; unpack it first"));
        }
        if ![STORED, DEFLATED].contains(&method) && !SELF_DESCRIBING.contains(&method) {
            return Err(io::Error::other(format!(
                "the zip archive uses compression method {method}; unpack it first"
            )));
        }
        let has_descriptor = flags & HAS_DESCRIPTOR != 0;
        let len = match number(header, 18, 4) {
            _ if has_descriptor => len_before_descriptor(rest.clone())?,
            0xffff_ffff => zip64_len(&extra),
            len => len,
        };
        let data = rest.start..rest.start.saturating_add(len).min(rest.end);
        rest.start = data.end;
        let mut crc = Some(number(header, 14, 4) as u32);
        if has_descriptor {
            // Its two sizes take four bytes each, or eight.
            let after = rest.clone().take_bytes(20)?;
            crc = if after.starts_with(DESCRIPTOR) {
                Some(number(&after, 4, 4) as u32)
            } else {
                None
            };
            let is_short = after.ends_with(MEMBER) || after.ends_with(DIRECTORY);
            rest.take_bytes(if is_short { 16 } else { 24 })?;
        }
        Ok(Self { name, data, method, crc })
    }

    /// Decompresses `data`, which reads this member's span.
    pub(super) fn decompress(&self, data: impl Read + Send + 'static) -> Box<dyn Read + Send> {
        let crc = self.crc;
        match self.method {
            STORED => Box::new(CrcVerifier { bytes: CrcReader::new(data), crc }),
            DEFLATED => {
                let bytes = CrcReader::new(DeflateDecoder::new(BufReader::new(data)));
                Box::new(CrcVerifier { bytes, crc })
            }
            _ => Box::new(data),
        }
    }
}

/// A streaming writer gives the length after the data. Finds the descriptor that names its own
/// distance from the start, or else the end of the archive.
fn len_before_descriptor(rest: FileRange) -> io::Result<u64> {
    let mut bytes = BufReader::with_capacity(64 << 10, rest.clone());
    let mut passed = 0;
    loop {
        let buffer = bytes.fill_buf()?;
        if buffer.is_empty() {
            return Ok(passed);
        }
        // A signature may straddle two buffers, so the end of this one is looked at on its own.
        let tail = buffer.len().saturating_sub(DESCRIPTOR.len() - 1)..buffer.len();
        for at in memchr::memmem::find_iter(buffer, DESCRIPTOR).chain(tail) {
            let len = passed + at as u64;
            let found = FileRange { start: rest.start + len, ..rest.clone() }.take_bytes(12)?;
            if found.starts_with(DESCRIPTOR) && number(&found, 8, 4) == len & 0xffff_ffff {
                return Ok(len);
            }
        }
        let len = buffer.len();
        bytes.consume(len);
        passed += len as u64;
    }
}

/// The compressed size in the extra field with the id 1.
fn zip64_len(extra: &[u8]) -> u64 {
    let mut at = 0;
    while at < extra.len() && number(extra, at, 2) != 1 {
        at += 4 + number(extra, at + 2, 2) as usize;
    }
    number(extra, at + 12, 8)
}

/// A little-endian number. Bytes past the end count as zero.
fn number(bytes: &[u8], at: usize, len: usize) -> u64 {
    bytes.iter().skip(at).take(len).rfold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

impl FileRange {
    pub(super) fn new(file: Arc<File>, range: &Range<u64>) -> Self {
        Self { file, start: range.start, end: range.end }
    }

    fn len(&self) -> u64 {
        self.end - self.start
    }

    fn take_bytes(&mut self, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len);
        self.take(len as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

impl Read for FileRange {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.len().min(buffer.len() as u64) as usize;
        let read = self.file.read_at(&mut buffer[..len], self.start)?;
        self.start += read as u64;
        Ok(read)
    }
}

/// Fails at the end of a member whose checksum is wrong.
struct CrcVerifier<R> {
    bytes: CrcReader<R>,
    crc: Option<u32>,
}

impl<R: Read> Read for CrcVerifier<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.bytes.read(buffer) {
            Ok(0) if !buffer.is_empty() && self.crc != Some(self.bytes.crc().sum()) => {
                Err(damage_in("zip")(io::Error::other("the checksum does not match")))
            }
            result => result.map_err(damage_in("zip")),
        }
    }
}
