//! Opens a file or standard input, and decompresses it.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::{Compression, zip};

const HEAD_BYTES: usize = 8;

/// A stream of bytes, with the name that messages call it by.
#[expect(missing_debug_implementations, reason = "a boxed reader has none")]
pub struct Input<'a> {
    /// The path, or "standard input".
    pub name: String,
    /// The bytes that have not been read yet.
    pub bytes: Box<dyn Read + 'a>,
}

impl<'a> Input<'a> {
    /// Opens a path, where `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        if is_standard_stream(path) {
            return Ok(Self::standard());
        }
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        Ok(Self { name, bytes: Box::new(file) })
    }

    /// Standard input.
    pub fn standard() -> Self {
        Self { name: "standard input".to_owned(), bytes: Box::new(io::stdin().lock()) }
    }

    /// Passes the bytes through another reader.
    pub fn wrap_with<R: Read + 'a>(self, wrap: impl FnOnce(Box<dyn Read + 'a>) -> R) -> Self {
        Self { name: self.name, bytes: Box::new(wrap(self.bytes)) }
    }

    /// Decompresses the stream if need be, and returns a copy of its first bytes.
    pub fn decompress(self) -> Result<(Self, Vec<u8>)> {
        let (mut input, mut head) = self.peek()?;
        if let Some(compression) = Compression::detect(&head) {
            let bytes = Box::new(compression.decompress(input.bytes)?);
            (input, head) = Self { name: input.name, bytes }.peek()?;
        }
        if head.starts_with(zip::MEMBER) {
            // Read as text, an archive would only cause a confusing error.
            bail!("{} is a zip archive or a spreadsheet; unpack or export it first", input.name);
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
        Ok((self.wrap_with(|rest| Cursor::new(head.clone()).chain(rest)), head))
    }
}

/// Whether the path is `-`.
pub fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}
