//! Detects a stream's compression, and decompresses it.

use std::fmt;
use std::io::{self, BufReader, Read};

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::MultiGzDecoder;
use liblzma::bufread::XzDecoder;

const BUFFER_BYTES: usize = 64 << 10;
/// The largest window of `zstd --long`.
const ZSTD_WINDOW_LOG_MAX: u32 = 31;

/// A compression format. Concatenated streams are read as one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    /// `.gz`
    Gzip,
    /// `.zst`
    Zstd,
    /// `.xz`
    Xz,
    /// `.bz2`
    Bzip2,
}

impl Compression {
    /// Detects the format from the first eight bytes. File names are not trusted.
    pub fn detect(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            // The second is a skippable frame, which `pzstd` starts with.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Some(Self::Xz),
            // A block, or the end of an empty stream.
            [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..]
                if rest.starts_with(b"1AY&") || rest.starts_with(b"\x17rE8") =>
            {
                Some(Self::Bzip2)
            }
            _ => None,
        }
    }

    /// Wraps `compressed` in a decompressor.
    pub fn decompress<R: Read>(self, compressed: R) -> io::Result<Decompressor<R>> {
        let compressed = BufReader::with_capacity(BUFFER_BYTES, compressed);
        Ok(Decompressor(match self {
            Self::Gzip => Decoder::Gzip(Box::new(MultiGzDecoder::new(compressed))),
            Self::Xz => Decoder::Xz(XzDecoder::new_multi_decoder(compressed)),
            Self::Bzip2 => Decoder::Bzip2(MultiBzDecoder::new(compressed)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(compressed)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG_MAX)?;
                Decoder::Zstd(decoder)
            }
        }))
    }
}

/// Reads a compressed stream. Its errors name the format that is damaged.
pub struct Decompressor<R>(Decoder<BufReader<R>>);

enum Decoder<R> {
    Gzip(Box<MultiGzDecoder<R>>),
    Zstd(zstd::Decoder<'static, R>),
    Xz(XzDecoder<R>),
    Bzip2(MultiBzDecoder<R>),
}

impl<R: Read> Read for Decompressor<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.0 {
            Decoder::Gzip(decoder) => decoder.read(buffer).map_err(damage_in("gzip")),
            Decoder::Zstd(decoder) => decoder.read(buffer).map_err(damage_in("zstd")),
            Decoder::Xz(decoder) => decoder.read(buffer).map_err(damage_in("xz")),
            Decoder::Bzip2(decoder) => decoder.read(buffer).map_err(damage_in("bzip2")),
        }
    }
}

impl<R> fmt::Debug for Decompressor<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decompressor").finish_non_exhaustive()
    }
}

/// Whether an error lies in the data, and not in the disk or pipe that it came from.
pub(super) fn is_damage(error: &io::Error) -> bool {
    error.raw_os_error().is_none()
}

pub(super) fn damage_in(compression: &str) -> impl Fn(io::Error) -> io::Error {
    move |error| {
        if !is_damage(&error) {
            return error;
        }
        let message = format!("its {compression} data is cut short or damaged ({error})");
        io::Error::new(error.kind(), message)
    }
}
