//! An epoch's newest additions. A sequence number counts the additions before it.

use std::collections::VecDeque;

use forestall_filter::PortableHash;

#[derive(Debug, Default)]
pub(super) struct AdditionLog {
    /// The sequence number of the oldest addition that is kept.
    first: u64,
    hashes: VecDeque<PortableHash>,
}

impl AdditionLog {
    pub(super) fn head(&self) -> u64 {
        self.first + self.hashes.len() as u64
    }

    /// Whether all the additions after `seq` are here.
    pub(super) fn reaches(&self, seq: u64) -> bool {
        (self.first..=self.head()).contains(&seq)
    }

    /// The first `limit` additions after `seq`, which the log must reach.
    pub(super) fn after(&self, seq: u64, limit: usize) -> Vec<PortableHash> {
        self.hashes.range((seq - self.first) as usize..).take(limit).copied().collect()
    }

    pub(super) fn push(&mut self, hash: PortableHash, limit: usize) {
        if self.hashes.len() >= limit {
            self.hashes.pop_front();
            self.first += 1;
        }
        self.hashes.push_back(hash);
    }
}
