//! Counts distinct hashes in a few megabytes of memory, however many there are.
//!
//! A filter cannot be sized until its keys are counted, and a pipe cannot be read twice. So hashes
//! wait in a nameless temporary file, in sorted runs, which a merge then counts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;

/// Both formats hash a key to two 64-bit halves.
pub(super) type Hash = (u64, u64);

const HASH_BYTES: usize = size_of::<u128>();

/// 4 MiB of hashes are sorted at a time.
const RUN_HASHES: usize = 1 << 18;

/// The merge holds 4 KiB of each run: an eighth of a bit for each key.
const READ_HASHES: u64 = 256;

pub(super) struct DistinctHashes {
    pending: Vec<u128>,
    run_hashes: usize,
    file: File,
    /// Where each run lies in the file, counted in hashes.
    runs: Vec<Range<u64>>,
}

impl DistinctHashes {
    /// Spills into `file`, which must be empty.
    pub(super) fn new(file: File) -> Self {
        Self { pending: Vec::new(), run_hashes: RUN_HASHES, file, runs: Vec::new() }
    }

    pub(super) fn insert(&mut self, (high, low): Hash) -> io::Result<()> {
        self.pending.push(u128::from(high) << 64 | u128::from(low));
        if self.pending.len() == self.run_hashes {
            self.dedup();
            // If most were repeats, there is room to go on without the disk.
            if self.pending.len() > self.run_hashes / 2 {
                self.spill()?;
            }
        }
        Ok(())
    }

    /// The number of distinct hashes.
    pub(super) fn count(&mut self) -> io::Result<u64> {
        self.dedup();
        if self.runs.is_empty() {
            return Ok(self.pending.len() as u64);
        }
        self.spill()?;
        let mut runs: Vec<_> = self.runs.iter().cloned().map(RunReader::new).collect();
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(run.next(&self.file)?.map(|hash| Reverse((hash, index))));
        }
        let mut count = 0;
        let mut last = None;
        while let Some(mut head) = heads.peek_mut() {
            let Reverse((hash, index)) = *head;
            count += u64::from(last.replace(hash) != Some(hash));
            match runs[index].next(&self.file)? {
                Some(hash) => *head = Reverse((hash, index)),
                None => drop(PeekMut::pop(head)),
            }
        }
        Ok(count)
    }

    /// Calls `take` with every hash, at least once.
    pub(super) fn drain(self, mut take: impl FnMut(Hash)) -> io::Result<()> {
        let mut take = |hash: u128| take(((hash >> 64) as u64, hash as u64));
        let mut spilled = RunReader::new(0..self.spilled());
        while let Some(hash) = spilled.next(&self.file)? {
            take(hash);
        }
        self.pending.into_iter().for_each(take);
        Ok(())
    }

    fn dedup(&mut self) {
        self.pending.sort_unstable();
        self.pending.dedup();
    }

    fn spilled(&self) -> u64 {
        self.runs.last().map_or(0, |run| run.end)
    }

    fn spill(&mut self) -> io::Result<()> {
        let start = self.spilled();
        self.runs.push(start..start + self.pending.len() as u64);
        self.file.seek(SeekFrom::End(0))?;
        let mut writer = BufWriter::with_capacity(64 << 10, &self.file);
        self.pending.drain(..).try_for_each(|hash| writer.write_all(&hash.to_ne_bytes()))?;
        writer.flush()
    }
}

/// Reads a stretch of the file, a little at a time.
struct RunReader {
    unread: Range<u64>,
    buffer: Vec<[u8; HASH_BYTES]>,
    taken: usize,
}

impl RunReader {
    fn new(unread: Range<u64>) -> Self {
        Self { unread, buffer: Vec::new(), taken: 0 }
    }

    fn next(&mut self, mut file: &File) -> io::Result<Option<u128>> {
        if self.taken == self.buffer.len() {
            if self.unread.is_empty() {
                return Ok(None);
            }
            let count = READ_HASHES.min(self.unread.end - self.unread.start);
            self.buffer.resize(count as usize, [0; HASH_BYTES]);
            file.seek(SeekFrom::Start(self.unread.start * HASH_BYTES as u64))?;
            file.read_exact(self.buffer.as_flattened_mut())?;
            self.unread.start += count;
            self.taken = 0;
        }
        self.taken += 1;
        Ok(Some(u128::from_ne_bytes(self.buffer[self.taken - 1])))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn repeats_within_and_across_runs_count_once_and_no_hash_is_lost() {
        for (inserts, modulus) in [(0, 1), (600, 600), (5_000, 7), (5_000, 1_201), (5_000, 5_003)] {
            let mut hashes = DistinctHashes::new(tempfile::tempfile().unwrap());
            hashes.run_hashes = 600;
            let inserted = (0..inserts).map(|i: u64| (i * 31 % modulus, !(i * 31 % modulus)));
            let expected: BTreeSet<Hash> = inserted.clone().collect();
            inserted.for_each(|hash| hashes.insert(hash).unwrap());

            assert_eq!(hashes.count().unwrap(), expected.len() as u64);
            let mut drained = BTreeSet::new();
            hashes.drain(|hash| _ = drained.insert(hash)).unwrap();
            assert_eq!(drained, expected);
        }
    }
}
