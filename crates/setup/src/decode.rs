//! Turns the bytes of a text file into UTF-8. Every reader of users' text files goes through here.
//!
//! The encoding is never guessed: a wrong guess would silently change a key or a setting.

use std::fmt;
use std::io::{self, Read};

pub use encoding_rs::Encoding;
use encoding_rs::UTF_8;
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

/// Reads text as UTF-8, whatever it was saved in.
pub struct TextDecoder<R> {
    encoding: &'static Encoding,
    source: Source<R>,
}

enum Source<R> {
    /// Not transcoded, so that a log keeps its invalid bytes and a short line on a pipe is not
    /// held back. A byte-order mark stays too.
    Utf8(R),
    Transcoded(Box<DecodeReaderBytes<R, Vec<u8>>>),
}

impl<R: Read> TextDecoder<R> {
    /// Decodes as the WHATWG Encoding Standard does: by the byte-order mark, or else as `declared`,
    /// or else as UTF-8. `head` is a copy of the first bytes, which `bytes` must still yield.
    pub fn new(bytes: R, head: &[u8], declared: Option<&'static Encoding>) -> Self {
        let marked = Encoding::for_bom(head).map(|(encoding, _)| encoding);
        let encoding = marked.or(declared).unwrap_or(UTF_8);
        if encoding == UTF_8 {
            return Self { encoding, source: Source::Utf8(bytes) };
        }
        let decoder = DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(bytes);
        Self { encoding, source: Source::Transcoded(Box::new(decoder)) }
    }

    /// The name of the source's encoding, for messages.
    pub fn encoding_name(&self) -> &'static str {
        self.encoding.name()
    }

    /// Whether the bytes read differ from the source's.
    pub fn is_transcoding(&self) -> bool {
        self.encoding != UTF_8
    }

    /// A line that was read from this decoder, or `None` if it was malformed in the source.
    pub fn validate<'a>(&self, line: &'a [u8]) -> Option<&'a str> {
        let text = str::from_utf8(line).ok()?;
        if self.is_transcoding() && text.contains(char::REPLACEMENT_CHARACTER) {
            return None;
        }
        Some(text)
    }
}

impl<R: Read> Read for TextDecoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.source {
            Source::Utf8(bytes) => bytes.read(buffer),
            Source::Transcoded(decoder) => decoder.read(buffer),
        }
    }
}

impl<R> fmt::Debug for TextDecoder<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TextDecoder").field(&self.encoding.name()).finish()
    }
}
