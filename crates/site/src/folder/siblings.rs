//! Verifies that `x.gz`, `x.br` or `x.zst` holds the bytes of `x`.
//!
//! File times cannot tell: a copy or a checkout gives an outdated sibling a new one.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use forestall_policy::coding::Coding;

use super::SiteFile;

/// A request waits while its file is verified, so the siblings of a larger one are not used.
const FILE_BYTES_MAX: u64 = 256 << 20;
/// Past this many results, all are forgotten and worked out again as needed.
const RESULTS_MAX: usize = 1 << 16;
/// Browsers refuse a zstd window over 8 MiB (RFC 9659).
const ZSTD_WINDOW_BITS_MAX: u32 = 23;
/// File times move in steps of up to this.
const TIME_STEP_SECONDS: i64 = 2;

/// Remembers results, since a file is opened again after a change to any of its siblings.
#[derive(Debug, Default)]
pub(super) struct VerifiedSiblings(Mutex<HashMap<[Version; 2], Arc<OnceLock<bool>>>>);

/// One state of one file.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Version {
    inode: (u64, u64),
    length: u64,
    changed: (i64, i64),
    /// A file that has just changed can change again and keep its time, so it is verified once
    /// more when that moment has passed.
    is_recent: bool,
}

impl VerifiedSiblings {
    /// Whether `sibling` decodes to `file`. Both are left at their start.
    pub(super) fn is_copy(
        &self,
        sibling: &SiteFile,
        coding: Coding,
        file: &SiteFile,
    ) -> io::Result<bool> {
        if file.metadata.len().max(sibling.metadata.len()) > FILE_BYTES_MAX {
            return Ok(false);
        }
        let result = self.result([Version::of(&file.metadata), Version::of(&sibling.metadata)]);
        let is_copy = *result.get_or_init(|| {
            let is_copy = decodes_to(&sibling.file, coding, file).unwrap_or(false);
            if !is_copy {
                let name = String::from_utf8_lossy(&sibling.name);
                tracing::warn!(
                    "{name:?} is not used, since it does not decode to the file beside it"
                );
            }
            is_copy
        });
        (&file.file).rewind()?;
        (&sibling.file).rewind()?;
        Ok(is_copy)
    }

    fn result(&self, versions: [Version; 2]) -> Arc<OnceLock<bool>> {
        let mut results = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if results.len() >= RESULTS_MAX {
            results.clear();
        }
        Arc::clone(results.entry(versions).or_default())
    }
}

impl Version {
    fn of(metadata: &Metadata) -> Version {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        Version {
            inode: (metadata.dev(), metadata.ino()),
            length: metadata.len(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
            is_recent: (now as i64).saturating_sub(metadata.ctime()) <= TIME_STEP_SECONDS,
        }
    }
}

fn decodes_to(sibling: &File, coding: Coding, file: &SiteFile) -> io::Result<bool> {
    let decoded: Box<dyn Read> = match coding {
        Coding::Brotli => Box::new(brotli::Decompressor::new(sibling, 32 << 10)),
        // Only the first member, since some browsers read no further.
        Coding::Gzip => Box::new(flate2::read::GzDecoder::new(sibling)),
        Coding::Zstd => {
            let mut decoder = zstd::Decoder::new(sibling)?;
            decoder.window_log_max(ZSTD_WINDOW_BITS_MAX)?;
            Box::new(decoder)
        }
        Coding::Identity => Box::new(sibling),
    };
    let bytes_max = file.metadata.len() + 1;
    Ok(hash(decoded.take(bytes_max))? == hash((&file.file).take(bytes_max))?)
}

fn hash(bytes: impl Read) -> io::Result<blake3::Hash> {
    Ok(blake3::Hasher::new().update_reader(bytes)?.finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_results_that_are_remembered_are_bounded() {
        let verified = VerifiedSiblings::default();
        let version = |length| Version { inode: (0, 0), length, changed: (0, 0), is_recent: false };

        for length in 0..=RESULTS_MAX as u64 {
            verified.result([version(length), version(0)]);
        }

        assert_eq!(verified.0.lock().unwrap().len(), 1);
    }
}
