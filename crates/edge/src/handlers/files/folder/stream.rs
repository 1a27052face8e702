//! Streams a large file, at the client's pace.

use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use async_stream::try_stream;
use bytes::Bytes;
use forestall_site::SiteFile;

use super::dates;
use crate::message::Body;

const CHUNK_BYTES: u64 = 128 << 10;

pub(super) fn read(file: Arc<SiteFile>, mut range: Range<u64>) -> Body {
    let length = range.end - range.start;
    let bytes = try_stream! {
        while !range.is_empty() {
            let data = read_chunk(&file, range.start, (range.end - range.start).min(CHUNK_BYTES)).await?;
            range.start += data.len() as u64;
            // The last bytes are held back from a file that was rewritten meanwhile, so that no
            // client mistakes a mix of two versions for a complete file.
            if data.is_empty() || (range.is_empty() && has_changed(&file)?) {
                Err(io::Error::other("the file changed while it was sent"))?;
            }
            yield data;
        }
    };
    Body::from_data(bytes, Some(length))
}

/// A hop to another thread costs more than a read from the page cache, so only reads that would
/// block take it.
async fn read_chunk(file: &Arc<SiteFile>, offset: u64, length: u64) -> io::Result<Bytes> {
    let mut buffer = vec![0; length as usize];
    let count = match read_without_blocking(file, &mut buffer, offset) {
        Some(count) => count,
        None => {
            let file = Arc::clone(file);
            let read = move || file.file.read_at(&mut buffer, offset).map(|count| (buffer, count));
            let (filled, count) = tokio::task::spawn_blocking(read).await??;
            buffer = filled;
            count
        }
    };
    buffer.truncate(count);
    Ok(buffer.into())
}

#[cfg(target_os = "linux")]
fn read_without_blocking(file: &SiteFile, buffer: &mut [u8], offset: u64) -> Option<usize> {
    use rustix::io::{ReadWriteFlags, preadv2};
    let buffers = &mut [io::IoSliceMut::new(buffer)];
    match preadv2(&file.file, buffers, offset, ReadWriteFlags::NOWAIT) {
        Ok(0) | Err(_) => None,
        Ok(count) => Some(count),
    }
}

#[cfg(not(target_os = "linux"))]
fn read_without_blocking(_: &SiteFile, _: &mut [u8], _: u64) -> Option<usize> {
    None
}

fn has_changed(file: &SiteFile) -> io::Result<bool> {
    let now = file.file.metadata()?;
    let before = &file.metadata;
    // Where the date is fixed, only the change time shows a rewrite. It also moves when the file
    // is replaced by a rename, which leaves our copy whole and takes a link from it.
    let is_rewritten = dates::if_meaningful(before.mtime()).is_none()
        && (now.ctime(), now.ctime_nsec()) != (before.ctime(), before.ctime_nsec())
        && now.nlink() == before.nlink();
    Ok(is_rewritten || now.len() != before.len() || now.modified()? != before.modified()?)
}
