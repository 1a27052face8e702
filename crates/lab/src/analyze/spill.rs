//! Keeps records on disk for a while.
//!
//! The file never has a name, so the system removes it however the process ends.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

/// About the most that is written or read back at once.
const EXTENT_BYTES: usize = 256 << 10;

pub(super) struct Spill {
    file: Arc<File>,
    len: u64,
    buffer: Vec<u8>,
}

/// Some whole records.
pub(super) struct Extent {
    file: Arc<File>,
    start: u64,
    len: usize,
}

impl Spill {
    pub(super) fn new(folder: &Path) -> io::Result<Self> {
        // The error's own text would name a file that means nothing to the user.
        let file = tempfile::tempfile_in(folder).map_err(|error| io::Error::from(error.kind()))?;
        Ok(Self { file: Arc::new(file), len: 0, buffer: Vec::new() })
    }

    /// Adds to `extents` where the blocks went, and returns how many bytes they held.
    pub(super) fn write(
        &mut self,
        blocks: impl Iterator<Item = Vec<u8>>,
        extents: &mut Vec<Extent>,
    ) -> io::Result<u64> {
        let (mut blocks, before) = (blocks.peekable(), self.len);
        while let Some(block) = blocks.next() {
            self.buffer.extend_from_slice(&block);
            let len = self.buffer.len();
            if len >= EXTENT_BYTES || blocks.peek().is_none() {
                (&*self.file).write_all(&self.buffer)?;
                extents.push(Extent { file: Arc::clone(&self.file), start: self.len, len });
                self.len += len as u64;
                self.buffer.clear();
            }
        }
        Ok(self.len - before)
    }
}

impl Extent {
    pub(super) fn read(self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.len];
        self.file.read_exact_at(&mut bytes, self.start)?;
        Ok(bytes)
    }
}
