//! Takes the compression off a stream.

use std::fmt;
use std::io::{self, BufReader, Read};

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::MultiGzDecoder;
use liblzma::bufread::XzDecoder;

const BUFFER_BYTES: usize = 64 << 10;
/// The largest window of `zstd --long`.
const ZSTD_WINDOW_LOG_MAX: u32 = 31;

/// A way to compress one stream. Streams that were joined end to end are read as one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    /// `.gz`
    Gzip,
    /// `.zst`
    Zstd,
    /// `.xz`
    Xz,
    /// `.bz2`
    Bzip2,
}

impl Packing {
    /// Tells from the first eight bytes. Names are not trusted.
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

    /// Reads what `packed` holds.
    pub fn unpack<R: Read>(self, packed: R) -> io::Result<Unpacked<R>> {
        let packed = BufReader::with_capacity(BUFFER_BYTES, packed);
        Ok(Unpacked(match self {
            Self::Gzip => Decoder::Gzip(Box::new(MultiGzDecoder::new(packed))),
            Self::Xz => Decoder::Xz(XzDecoder::new_multi_decoder(packed)),
            Self::Bzip2 => Decoder::Bzip2(MultiBzDecoder::new(packed)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(packed)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG_MAX)?;
                Decoder::Zstd(decoder)
            }
        }))
    }
}

/// What a compressed stream holds. Its errors say which compression is damaged.
pub struct Unpacked<R>(Decoder<BufReader<R>>);

enum Decoder<R> {
    Gzip(Box<MultiGzDecoder<R>>),
    Zstd(zstd::Decoder<'static, R>),
    Xz(XzDecoder<R>),
    Bzip2(MultiBzDecoder<R>),
}

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.0 {
            Decoder::Gzip(decoder) => decoder.read(buffer).map_err(blame("gzip")),
            Decoder::Zstd(decoder) => decoder.read(buffer).map_err(blame("zstd")),
            Decoder::Xz(decoder) => decoder.read(buffer).map_err(blame("xz")),
            Decoder::Bzip2(decoder) => decoder.read(buffer).map_err(blame("bzip2")),
        }
    }
}

impl<R> fmt::Debug for Unpacked<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unpacked").finish_non_exhaustive()
    }
}

/// Whether an error lies in the data, and not in the disk or pipe that it came from.
pub(super) fn is_damage(error: &io::Error) -> bool {
    error.raw_os_error().is_none()
}

pub(super) fn blame(packing: &str) -> impl Fn(io::Error) -> io::Error {
    move |error| {
        if !is_damage(&error) {
            return error;
        }
        let message = format!("its {packing} data is cut short or damaged ({error})");
        io::Error::new(error.kind(), message)
    }
}
