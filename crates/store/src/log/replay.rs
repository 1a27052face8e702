//! Replays the logs, and distinguishes a torn tail from corruption.
//!
//! A crash explains a bad record only if the record was not yet synced, and either nothing valid
//! follows it or the disk wrote later sectors first and left a hole of zeros. Such a tail is
//! dropped. Anything else is an error: to drop it would lose writes in silence.

use super::record::{self, HEADER_BYTES, Record};
use crate::codec::{self, Malformed};
use crate::folder::{FileName, Folder};
use crate::{Error, Result};

const SECTOR_BYTES: usize = 512;

/// Calls `apply` with each batch in the logs from `first` on, up to the first that a crash lost.
pub(crate) fn replay(
    folder: &Folder,
    first: u64,
    mut apply: impl FnMut(&[u8]) -> Result<(), Malformed>,
) -> Result<()> {
    if first > 0 {
        folder.file(FileName::Log(first))?;
    }
    // The last log that was applied, and how much of it.
    let mut applied: Option<(u64, u64)> = None;
    // The first point where writes were lost. It is returned as an error if a crash cannot explain
    // it.
    let mut lost: Option<Error> = None;
    for name in folder.names() {
        let id = match name {
            FileName::Log(id) if id >= first => id,
            _ => continue,
        };
        let file = folder.file(name)?;
        let bytes = file.read_all()?;
        let header = record::header(&bytes).ok();
        if let Some(header) = &header {
            codec::check_version(file.path(), header.version)?;
            if header.id != id {
                return Err(file.damaged(0, "this log belongs under another name"));
            }
        }
        if lost.is_none()
            && let Some((last, end)) = applied
        {
            if last + 1 != id {
                let path = folder.path(FileName::Log(last + 1));
                lost = Some(Error::damaged(&path, 0, "the file is missing"));
            } else if header.as_ref().is_some_and(|header| header.previous_bytes > end) {
                let path = folder.path(FileName::Log(last));
                lost = Some(Error::damaged(&path, end, "the log ends too soon"));
            }
        }

        let mut end = 0;
        if lost.is_none() && header.is_some() {
            end = HEADER_BYTES;
            while let Ok(record) = record::record(&bytes, id, end) {
                let unparsed = |_| file.damaged(end as u64, "a record does not parse");
                apply(record.payload).map_err(unparsed)?;
                end = record.end;
            }
        }
        applied = Some((id, end as u64));

        let mut later = valid_records(&bytes, id, end).peekable();
        if lost.is_none() && end < bytes.len() {
            let error = file.damaged(end as u64, "a record's checksum is wrong");
            if later.peek().is_some_and(|&(next, _)| !has_hole(&bytes, end, next)) {
                return Err(error);
            }
            lost = Some(error);
        }
        if let Some(error) = &lost
            && later.any(|(_, record)| record.follows_sync)
        {
            return Err(error.clone());
        }
    }
    if let Some(Error::Damaged { path, offset, .. }) = lost {
        tracing::warn!(path = %path.display(), offset, "dropped the torn tail of the log");
    }
    Ok(())
}

/// Every valid record from `at` on, with its offset, whatever lies between them.
fn valid_records(log: &[u8], id: u64, mut at: usize) -> impl Iterator<Item = (usize, Record<'_>)> {
    std::iter::from_fn(move || {
        let (start, record) = (at..log.len())
            .find_map(|start| Some((start, record::record(log, id, start).ok()?)))?;
        at = record.end;
        Some((start, record))
    })
}

/// Whether a sector that holds part of `start..end` is zeros from `start`, or its own start, on.
fn has_hole(log: &[u8], start: usize, end: usize) -> bool {
    (start - start % SECTOR_BYTES..end).step_by(SECTOR_BYTES).any(|sector| {
        let part = log.get(sector.max(start)..sector + SECTOR_BYTES);
        part.is_some_and(|part| part.iter().all(|&byte| byte == 0))
    })
}
