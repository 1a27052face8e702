//! Unpacks and decodes one file, and cuts it into chunks that can be parsed on their own.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use forestall_setup::TextDecoder;

use super::compression::{Packing, is_damage};
use super::formats::{self, Format, LINE_BYTES_MAX, LogFormat, oracle};
use super::sources::{Bytes, Source};
use super::summary::FileSummary;
use super::{Error, Options, Request, zip};

/// Small enough to stay in a core's cache from reading to parsing.
const CHUNK_BYTES: usize = 64 << 10;
/// What a format is detected from.
const SAMPLE_BYTES: usize = 256 << 10;
/// Enough for a tar header, and for telling a binary trace from text.
const HEAD_BYTES: usize = 4 << 10;
const PACKINGS_MAX: usize = 3;

/// An open file.
pub(super) struct Stream {
    input: Input,
    format: Format,
    line_end: u8,
    lines: u64,
    /// Bytes that were read but belong to the next chunk.
    carried: Vec<u8>,
}

/// Whole lines, or whole records, with all that is needed to parse them.
#[derive(Default)]
pub(super) struct Chunk {
    bytes: Vec<u8>,
    format: Format,
    line_end: u8,
    lines_before: u64,
}

/// Bytes that end early, with a note, where an archive is damaged.
struct Input {
    bytes: Bytes,
    has_ended: bool,
    damage: Option<String>,
    /// Whether they are unpacked or decoded on the way.
    is_changed: bool,
}

impl Stream {
    /// Opens a source and finds its format. `None` means that it is skipped, as `summary` says.
    pub(super) fn open(
        source: &Source,
        options: &Options,
        bytes_read: &Arc<AtomicU64>,
        summary: &mut FileSummary,
    ) -> Result<Option<Self>, Error> {
        let opened = source.open(bytes_read).and_then(|bytes| {
            let Some(path) = source.continues() else { return Self::detect(bytes, options) };
            let start = Self::detect(Box::new(File::open(path)?), options)?;
            Ok(start.map(|start| Self { input: Input::new(bytes), carried: Vec::new(), ..start }))
        });
        match opened.map_err(Error::io(&source.name))? {
            Ok(stream) if source.continues().is_some() => Ok(Some(stream)),
            Ok(stream) => {
                summary.format = Some(stream.format.name().into());
                summary.warnings.extend(stream.format.warnings());
                Ok(Some(stream))
            }
            Err(reason) if source.is_incidental => {
                summary.skipped = Some(reason);
                Ok(None)
            }
            Err(reason) => Err(Error::unreadable(&source.name, reason)),
        }
    }

    /// The byte that ends a line, if reading could start after any of them in the stored file.
    pub(super) fn may_be_cut_after(&self) -> Option<u8> {
        // A W3C log's columns are those of the last `#Fields:` line, however far back that is.
        let is_plain =
            !self.input.is_changed && !matches!(self.format, Format::W3c(_) | Format::Oracle);
        is_plain.then_some(self.line_end)
    }

    /// The inner error says why this is not a log.
    fn detect(bytes: Bytes, options: &Options) -> io::Result<Result<Self, String>> {
        let (mut input, mut head) = Input::new(bytes).peek()?;
        for _ in 0..PACKINGS_MAX {
            let Some(packing) = Packing::detect(&head) else { break };
            (input, head) = input.through(|bytes| Ok(Box::new(packing.unpack(bytes)?)))?.peek()?;
        }
        let stream = |input, format, line_end| Self {
            input,
            format,
            line_end,
            lines: 0,
            carried: Vec::new(),
        };
        if options.format.as_ref().map_or_else(|| oracle::is_likely(&head), LogFormat::is_binary) {
            return Ok(Ok(stream(input, Format::Oracle, 0)));
        }
        if let Some(reason) = unsupported_archive(&head) {
            return Ok(Err(reason.to_owned()));
        }
        let decoder = TextDecoder::new(input.bytes, &head, None);
        input.is_changed |= decoder.is_transcoding();
        input.bytes = Box::new(decoder);
        (input, head) = input.peek()?;
        let has_bare_returns = !head.contains(&b'\n') && head.trim_ascii_end().contains(&b'\r');
        let line_end = if has_bare_returns { b'\r' } else { b'\n' };
        let (mut stream, mut sample) = (stream(input, Format::default(), line_end), Vec::new());
        stream.fill(&mut sample, SAMPLE_BYTES)?;
        let format = formats::detect(&sample, line_end, options);
        sample.append(&mut stream.carried);
        Ok(match (format, &stream.input.damage) {
            (Ok(format), _) => Ok(Self { format, carried: sample, ..stream }),
            // An archive that ends within its first line has no format to find.
            (Err(_), Some(_)) if !sample.contains(&line_end) => Ok(stream),
            (Err(reason), Some(damage)) => Err(format!("{damage}, and {reason}")),
            (Err(reason), None) => Err(reason),
        })
    }

    /// Fills `chunk`, or returns `false` at the end.
    pub(super) fn read(
        &mut self,
        chunk: &mut Chunk,
        summary: &mut FileSummary,
    ) -> io::Result<bool> {
        self.fill(&mut chunk.bytes, CHUNK_BYTES)?;
        if chunk.bytes.is_empty() {
            let damage = self.input.damage.take();
            summary.warnings.extend(damage.map(|damage| format!("{damage}; read up to there")));
            return Ok(false);
        }
        (chunk.line_end, chunk.lines_before) = (self.line_end, self.lines);
        chunk.format = self.format.clone();
        self.format.pass_over(&chunk.bytes, self.line_end);
        self.lines += match self.format {
            Format::Oracle => chunk.bytes.len() / oracle::RECORD_BYTES,
            _ => memchr::memchr_iter(self.line_end, &chunk.bytes).count(),
        } as u64;
        Ok(true)
    }

    fn fill(&mut self, bytes: &mut Vec<u8>, more: usize) -> io::Result<()> {
        // Overwriting the last chunk spares clearing the buffer.
        let mut len = self.carried.len();
        bytes.resize(len.max(bytes.len()), 0);
        bytes[..len].copy_from_slice(&std::mem::take(&mut self.carried));
        loop {
            self.input.append(bytes, len, more)?;
            let end = match self.format {
                _ if self.input.has_ended => return Ok(()),
                Format::Oracle => Some(bytes.len() - bytes.len() % oracle::RECORD_BYTES),
                _ => memchr::memrchr(self.line_end, bytes).map(|at| at + 1),
            };
            if let Some(end) = end {
                self.carried.extend(bytes.drain(end..));
                return Ok(());
            }
            // Truncating a log under its writer leaves a run of NULs, of any length.
            bytes.drain(..bytes.iter().take_while(|&&byte| byte == 0).count());
            // Of a line that is too long, keep only enough to show that it is.
            len = bytes.len().min(LINE_BYTES_MAX + 1);
        }
    }
}

fn unsupported_archive(head: &[u8]) -> Option<&'static str> {
    match head {
        _ if head.get(257..262) == Some(b"ustar") => {
            Some("it is a tar archive; unpack it, or pipe it in with `tar -xOf`")
        }
        _ if head.starts_with(zip::MEMBER) || Packing::detect(head).is_some() => {
            Some("it is an archive inside an archive; unpack the outer one first")
        }
        _ => None,
    }
}

impl Chunk {
    /// Hands each request to `sink`, and counts the lines in `summary`.
    pub(super) fn parse(
        &self,
        options: &Options,
        summary: &mut FileSummary,
        sink: impl FnMut(&Request<'_>),
    ) {
        let Self { bytes, format, line_end, lines_before } = self;
        format.parse(bytes, *line_end, *lines_before, options, summary, sink);
    }
}

impl Input {
    fn new(bytes: Bytes) -> Self {
        Self { bytes, has_ended: false, damage: None, is_changed: false }
    }

    fn through(self, wrap: impl FnOnce(Bytes) -> io::Result<Bytes>) -> io::Result<Self> {
        Ok(Self { bytes: wrap(self.bytes)?, is_changed: true, ..self })
    }

    /// The first bytes, without consuming them.
    fn peek(mut self) -> io::Result<(Self, Vec<u8>)> {
        let mut head = Vec::new();
        self.append(&mut head, 0, HEAD_BYTES)?;
        if std::mem::take(&mut self.has_ended) {
            self.bytes = Box::new(io::empty());
        }
        Ok((Self { bytes: Box::new(Cursor::new(head.clone()).chain(self.bytes)), ..self }, head))
    }

    /// Keeps the first `len` of `bytes`, and adds `more`, or as many as are left.
    fn append(&mut self, bytes: &mut Vec<u8>, mut len: usize, more: usize) -> io::Result<()> {
        if !self.has_ended {
            bytes.resize(len + more, 0);
        }
        while len < bytes.len() && !self.has_ended {
            match self.bytes.read(&mut bytes[len..]) {
                Ok(0) => self.has_ended = true,
                Ok(read) => len += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if is_damage(&error) => {
                    self.damage.get_or_insert_with(|| error.to_string());
                    self.has_ended = true;
                }
                Err(error) => return Err(error),
            }
        }
        bytes.truncate(len);
        Ok(())
    }
}
