//! Estimates how often each key was requested lately, in a few bits a key and without a lock.
//!
//! This is a count-min sketch whose two counters for a key share one word. Keys that share both
//! counters look more popular than they are, and a count can be lost to a race. Either costs at
//! most a write or a miss.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(super) const COUNT_MAX: u8 = 15;

/// Words of sixteen 4-bit counters. Never empty.
#[derive(Debug)]
pub(super) struct Counts(Box<[AtomicU64]>);

impl Counts {
    pub(super) fn new(words: impl IntoIterator<Item = u64>) -> Self {
        Self(words.into_iter().map(AtomicU64::new).collect())
    }

    pub(super) fn words(&self) -> impl ExactSizeIterator<Item = u64> {
        self.0.iter().map(|word| word.load(Relaxed))
    }

    pub(super) fn get(&self, hash: u64) -> u8 {
        let (word, shifts) = self.slot(hash);
        least(word.load(Relaxed), shifts)
    }

    /// Counts a request, and returns the new count. At the limit it only reads, so that workers do
    /// not contend for a popular key's word.
    pub(super) fn add(&self, hash: u64) -> u8 {
        let (word, shifts) = self.slot(hash);
        let old = word.load(Relaxed);
        let count = least(old, shifts);
        if count == COUNT_MAX {
            return count;
        }
        // Conservative update: a counter above the minimum includes other keys' counts, and is high
        // enough already.
        let [a, b] = shifts.map(|shift| u64::from(counter(old, shift) == count) << shift);
        word.store(old + a + b, Relaxed);
        count + 1
    }

    pub(super) fn halve(&self) {
        for word in &self.0 {
            word.store((word.load(Relaxed) >> 1) & 0x7777_7777_7777_7777, Relaxed);
        }
    }

    /// A copy of another length. Keys keep their order among the words, so most keep their counts.
    pub(super) fn resized(&self, words: u64) -> Self {
        let middle = |at| (2 * u128::from(at) + 1) * self.0.len() as u128 / (2 * u128::from(words));
        Self::new((0..words).map(|at| self.0[middle(at) as usize].load(Relaxed)))
    }

    fn slot(&self, hash: u64) -> (&AtomicU64, [u32; 2]) {
        let at = (u128::from(hash) * self.0.len() as u128) >> 64;
        let low = hash as u32;
        (&self.0[at as usize], [(low & 7) * 4, 32 + (low >> 3 & 7) * 4])
    }
}

fn least(word: u64, [a, b]: [u32; 2]) -> u8 {
    counter(word, a).min(counter(word, b))
}

fn counter(word: u64, shift: u32) -> u8 {
    (word >> shift) as u8 & COUNT_MAX
}
