//! Spills records to a temporary file.
//!
//! The file never has a name, so the system removes it however the process ends. It is a sequence
//! of extents. Each ends with the location of the previous extent in its chain, so the memory
//! needed to find them does not grow with the file.
//!
//! ```text
//! | whole records | the previous extent's start: u64 | its length, or 0 for none: u64 |
//! ```

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

/// About the most that is written or read back at once.
const EXTENT_BYTES: usize = 128 << 10;
const LINK_BYTES: usize = 16;

pub(super) struct SpillFile {
    file: BufWriter<Arc<File>>,
    len: u64,
}

/// Reads extents back, the latest first.
pub(super) struct ExtentChain {
    file: Arc<File>,
    start: u64,
    len: u64,
}

impl SpillFile {
    pub(super) fn new(folder: &Path) -> io::Result<Self> {
        // The error's own text would name a file that means nothing to the user.
        let file = tempfile::tempfile_in(folder).map_err(|error| io::Error::from(error.kind()))?;
        Ok(Self { file: BufWriter::with_capacity(EXTENT_BYTES, Arc::new(file)), len: 0 })
    }

    /// Adds blocks to a chain in this file, or starts one.
    pub(super) fn write(
        &mut self,
        blocks: impl Iterator<Item = Vec<u8>>,
        chain: &mut Option<ExtentChain>,
    ) -> io::Result<()> {
        let mut blocks = blocks.peekable();
        let mut len = 0;
        while let Some(block) = blocks.next() {
            self.file.write_all(&block)?;
            len += block.len();
            if len >= EXTENT_BYTES || blocks.peek().is_none() {
                let link = chain.as_ref().map_or([0; 2], |chain| [chain.start, chain.len]);
                self.file.write_all(link.map(u64::to_le_bytes).as_flattened())?;
                let len = (std::mem::take(&mut len) + LINK_BYTES) as u64;
                *chain = Some(ExtentChain {
                    file: Arc::clone(self.file.get_ref()),
                    start: self.len,
                    len,
                });
                self.len += len;
            }
        }
        Ok(())
    }

    /// Makes the chains readable, and returns the file's length.
    pub(super) fn finish(mut self) -> io::Result<u64> {
        self.file.flush().map(|()| self.len)
    }
}

impl Iterator for ExtentChain {
    type Item = io::Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        let records_len = (std::mem::take(&mut self.len) as usize).checked_sub(LINK_BYTES)?;
        let mut bytes = vec![0; records_len + LINK_BYTES];
        Some(self.file.read_exact_at(&mut bytes, self.start).map(|()| {
            let (link, _) = bytes[records_len..].as_chunks();
            self.start = u64::from_le_bytes(link[0]);
            self.len = u64::from_le_bytes(link[1]);
            bytes.truncate(records_len);
            bytes
        }))
    }
}
