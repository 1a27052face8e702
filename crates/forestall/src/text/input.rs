//! Opens a file or standard input, and takes off any gzip.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use flate2::read::MultiGzDecoder;

/// Containers that we do not open. Read as text, they would only draw a puzzling error.
const OTHER_CONTAINERS: [(&[u8], &str); 4] = [
    (b"PK\x03\x04", "a zip archive or a spreadsheet"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (b"\xfd7zXZ", "compressed with xz"),
    (b"BZh91AY&", "compressed with bzip2"),
];

const HEAD_BYTES: usize = 8;

/// A stream of bytes, with the name that messages call it by.
pub(crate) struct Input<'a> {
    pub(crate) name: String,
    pub(crate) bytes: Box<dyn Read + 'a>,
}

impl<'a> Input<'a> {
    /// Opens a path, where `-` is standard input.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        if is_standard_stream(path) {
            return Ok(Self::standard());
        }
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        Ok(Self { name, bytes: Box::new(file) })
    }

    pub(crate) fn standard() -> Self {
        Self { name: "standard input".to_owned(), bytes: Box::new(io::stdin().lock()) }
    }

    /// Passes the bytes through another reader.
    pub(crate) fn through<R: Read + 'a>(self, wrap: impl FnOnce(Box<dyn Read + 'a>) -> R) -> Self {
        Self { name: self.name, bytes: Box::new(wrap(self.bytes)) }
    }

    /// Takes off gzip, and returns the first few bytes that remain, without consuming them.
    pub(crate) fn unpack(self) -> Result<(Self, Vec<u8>)> {
        let (mut input, mut head) = self.peek()?;
        if head.starts_with(b"\x1f\x8b") {
            (input, head) = input.through(|bytes| Gunzip(MultiGzDecoder::new(bytes))).peek()?;
        }
        if let Some((_, kind)) = OTHER_CONTAINERS.iter().find(|(magic, _)| head.starts_with(magic))
        {
            bail!("{} is {kind}; unpack or export it first (gzip is read as it is)", input.name);
        }
        Ok((input, head))
    }

    /// Stops at a line's end, so that a short key typed or piped in is answered at once.
    fn peek(mut self) -> Result<(Self, Vec<u8>)> {
        let mut head = Vec::new();
        while head.len() < HEAD_BYTES && !head.ends_with(b"\n") {
            let read = self.bytes.by_ref().take(1).read_to_end(&mut head);
            if read.with_context(|| format!("cannot read {}", self.name))? == 0 {
                // A terminal would wait for more if it were read again.
                self.bytes = Box::new(io::empty());
                break;
            }
        }
        Ok((self.through(|rest| Cursor::new(head.clone()).chain(rest)), head))
    }
}

pub(crate) fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

/// Adds to the decoder's errors that they are about gzip.
struct Gunzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            let message = format!("its gzip data is cut short or damaged ({error})");
            io::Error::new(error.kind(), message)
        })
    }
}
