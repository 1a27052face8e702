//! Finds a body's data and its end in the bytes received, whatever its framing.

use crate::error::Error;
use crate::framing::{Framing, parse_number};
use crate::head::parse_fields;
use crate::headers::Headers;
use crate::list::closing_quote;
use crate::name::{self, KnownNames};

/// A chunk's size line, with its extensions.
const SIZE_LINE_BYTES_MAX: usize = 4 << 10;
/// A size line may have this many bytes without counting as overhead.
const PLAIN_SIZE_LINE_BYTES: u64 = 16;
/// Extensions are skipped, so no limit on a body counts them. They may exceed the data by this.
const OVERHEAD_BYTES_MAX: u64 = 16 << 10;
const TRAILERS_BYTES_MAX: usize = 16 << 10;

/// Fields that a recipient needs before the body, and so are dropped from trailers (RFC 9110
/// §6.5.1).
pub const NOT_IN_TRAILERS: KnownNames = KnownNames::of(&[
    name::AUTHORIZATION,
    name::CACHE_CONTROL,
    name::CONNECTION,
    name::CONTENT_ENCODING,
    name::CONTENT_LENGTH,
    name::CONTENT_RANGE,
    name::CONTENT_TYPE,
    name::COOKIE,
    name::HOST,
    name::KEEP_ALIVE,
    name::SET_COOKIE,
    name::TE,
    name::TRAILER,
    name::TRANSFER_ENCODING,
    name::UPGRADE,
]);

/// Reads one body.
#[derive(Debug)]
pub struct BodyDecoder {
    state: State,
    /// How many more bytes of chunk extensions are allowed.
    overhead_left: u64,
}

/// What lies at the start of the input. The caller removes that many bytes before its next call.
#[derive(Debug, PartialEq)]
pub enum Decoded {
    /// So many bytes of the body's data.
    Data(usize),
    /// So many bytes of framing.
    Skip(usize),
    /// The trailers, and how many bytes they took.
    Trailers(Headers, usize),
    /// Nothing can be said until more bytes arrive.
    NeedMore,
    /// The body has ended. Any further bytes belong to the next message.
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// So many bytes are left of a body with a `Content-Length`.
    Length(u64),
    UntilClose,
    /// So many bytes of a chunk's size line have been searched for its end.
    ChunkSize(usize),
    /// So many bytes are left of a chunk.
    ChunkData(u64),
    ChunkEnd,
    /// So many bytes of the trailers have been searched for their end.
    Trailers(usize),
}

const ENDED: State = State::Length(0);

impl BodyDecoder {
    /// Starts at the byte after the head.
    #[inline]
    pub fn new(framing: Framing) -> BodyDecoder {
        let state = match framing {
            Framing::Length(length) => State::Length(length),
            Framing::Chunked => State::ChunkSize(0),
            Framing::UntilClose => State::UntilClose,
        };
        BodyDecoder { state, overhead_left: OVERHEAD_BYTES_MAX }
    }

    /// Whether all of the body has been read.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.state == ENDED
    }

    /// How many more bytes of data are certain to come.
    pub fn expected_bytes(&self) -> Option<u64> {
        if let State::Length(left) = self.state { Some(left) } else { None }
    }

    /// Takes one step. After [`Decoded::NeedMore`], call it again with the same bytes and those that
    /// have arrived since.
    pub fn decode(&mut self, input: &[u8]) -> Result<Decoded, Error> {
        let available = input.len() as u64;
        match self.state {
            ENDED => Ok(Decoded::End),
            _ if input.is_empty() => Ok(Decoded::NeedMore),
            State::Length(left) => {
                let count = left.min(available);
                self.state = State::Length(left - count);
                Ok(Decoded::Data(count as usize))
            }
            State::UntilClose => Ok(Decoded::Data(input.len())),
            State::ChunkSize(searched) => self.chunk_size(input, searched),
            State::ChunkData(left) => {
                let count = left.min(available);
                self.state =
                    if count == left { State::ChunkEnd } else { State::ChunkData(left - count) };
                self.overhead_left = self.overhead_left.saturating_add(count);
                Ok(Decoded::Data(count as usize))
            }
            State::ChunkEnd => match input {
                [b'\r'] => Ok(Decoded::NeedMore),
                [b'\r', b'\n', ..] => {
                    self.state = State::ChunkSize(0);
                    Ok(Decoded::Skip(2))
                }
                _ => Err(Error::Chunk),
            },
            State::Trailers(searched) => self.trailers(input, searched),
        }
    }

    /// The connection has closed, with no more input to decode. Fails if that cut the body short
    /// (§8).
    pub fn end_of_input(&mut self) -> Result<(), Error> {
        if self.state == State::UntilClose {
            self.state = ENDED;
        }
        if self.has_ended() { Ok(()) } else { Err(Error::Incomplete) }
    }

    /// §7.1. Unlike a line of the head, this one must end in CRLF: parsers disagree about what a
    /// bare LF means here.
    fn chunk_size(&mut self, input: &[u8], searched: usize) -> Result<Decoded, Error> {
        let input = &input[..input.len().min(SIZE_LINE_BYTES_MAX)];
        let Some(end) = memchr::memchr(b'\n', &input[searched..]).map(|at| searched + at) else {
            self.state = State::ChunkSize(input.len());
            return match input {
                [first, ..] if !first.is_ascii_hexdigit() => Err(Error::Chunk),
                _ if input.len() == SIZE_LINE_BYTES_MAX => Err(Error::ChunkExtrasTooLarge),
                _ => Ok(Decoded::NeedMore),
            };
        };
        let line = input[..end].strip_suffix(b"\r").ok_or(Error::Chunk)?;
        let digit_count = line.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
        let (digits, extensions) = line.split_at(digit_count);
        let size = parse_number(digits, 16).ok_or(Error::Chunk)?;
        if !are_valid_extensions(extensions) {
            return Err(Error::Chunk);
        }
        let overhead = (line.len() as u64).saturating_sub(PLAIN_SIZE_LINE_BYTES);
        self.overhead_left =
            self.overhead_left.checked_sub(overhead).ok_or(Error::ChunkExtrasTooLarge)?;
        self.state = if size == 0 { State::Trailers(0) } else { State::ChunkData(size) };
        Ok(Decoded::Skip(end + 1))
    }

    /// §7.1.2. These lines must end in CRLF too, since the empty one ends the message.
    fn trailers(&mut self, input: &[u8], searched: usize) -> Result<Decoded, Error> {
        let input = &input[..input.len().min(TRAILERS_BYTES_MAX)];
        for at in memchr::memchr_iter(b'\n', &input[searched..]) {
            let block = &input[..=searched + at];
            let before = block.strip_suffix(b"\r\n").ok_or(Error::Chunk)?;
            if before.is_empty() {
                self.state = ENDED;
                return Ok(Decoded::Skip(block.len()));
            }
            if before.ends_with(b"\n") {
                let (mut trailers, length) = parse_fields(block)?.ok_or(Error::Field)?;
                trailers.remove_known(NOT_IN_TRAILERS);
                self.state = ENDED;
                return Ok(Decoded::Trailers(trailers, length));
            }
        }
        if input.len() == TRAILERS_BYTES_MAX {
            return Err(Error::ChunkExtrasTooLarge);
        }
        self.state = State::Trailers(input.len());
        Ok(Decoded::NeedMore)
    }
}

/// Whether every parser would agree that the line ends after `text` (§7.1.1). It has no control
/// characters, and no open quote that could swallow the CRLF.
fn are_valid_extensions(text: &[u8]) -> bool {
    if text.iter().any(|&byte| byte.is_ascii_control() && byte != b'\t') {
        return false;
    }
    let mut rest = match text.trim_ascii_start() {
        [] => return true,
        [b';', rest @ ..] => rest,
        _ => return false,
    };
    while let Some(open) = memchr::memchr(b'"', rest) {
        let inside = &rest[open + 1..];
        let Some(close) = closing_quote(inside) else { return false };
        rest = &inside[close + 1..];
    }
    true
}
