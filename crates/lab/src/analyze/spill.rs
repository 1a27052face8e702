//! Keeps sums on disk for a while.
//!
//! The file never has a name, so the system removes it however the process ends. A record is the
//! key's length, the key, and the sum's numbers, all numbers in LEB128. Only this process reads it.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::groups::Sum;

pub(super) struct Spill {
    file: Arc<File>,
    len: u64,
    buffer: Vec<u8>,
}

/// The records of one table.
#[derive(Clone)]
pub(super) struct Extent {
    file: Arc<File>,
    range: Range<u64>,
}

impl Spill {
    pub(super) fn new(folder: &Path) -> io::Result<Self> {
        // The error's own text would name a file that means nothing to the user.
        let file = tempfile::tempfile_in(folder).map_err(|error| io::Error::from(error.kind()))?;
        Ok(Self { file: Arc::new(file), len: 0, buffer: Vec::new() })
    }

    pub(super) fn write<'a, S: Sum + 'a>(
        &mut self,
        records: impl Iterator<Item = (&'a [u8], &'a S)>,
    ) -> io::Result<Extent> {
        self.buffer.clear();
        for (key, &(mut sum)) in records {
            put(key.len() as u64, &mut self.buffer);
            self.buffer.extend_from_slice(key);
            sum.numbers().into_iter().for_each(|number| put(*number, &mut self.buffer));
        }
        (&*self.file).write_all(&self.buffer)?;
        let start = self.len;
        self.len += self.buffer.len() as u64;
        Ok(Extent { file: Arc::clone(&self.file), range: start..self.len })
    }
}

impl Extent {
    pub(super) fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Hands each record to `take`, whose own error is the inner one.
    pub(super) fn read<S: Sum, E>(
        self,
        take: &mut impl FnMut(&[u8], &S) -> Result<(), E>,
    ) -> io::Result<Result<(), E>> {
        let mut bytes = vec![0; self.len() as usize];
        self.file.read_exact_at(&mut bytes, self.range.start)?;
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let (key, sum) = record(&mut rest).ok_or(io::ErrorKind::InvalidData)?;
            if let Err(error) = take(key, &sum) {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    }
}

fn record<'a, S: Sum>(rest: &mut &'a [u8]) -> Option<(&'a [u8], S)> {
    let len = get(rest)? as usize;
    let (key, mut sum) = (rest.split_off(..len)?, S::default());
    for number in sum.numbers() {
        *number = get(rest)?;
    }
    Some((key, sum))
}

#[inline]
fn put(mut number: u64, bytes: &mut Vec<u8>) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

#[inline]
fn get(rest: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *rest.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}
