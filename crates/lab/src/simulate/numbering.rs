//! Numbers hashes from 0, in the order in which they first come.
//!
//! Reading a trace is dominated by cache misses in this table. Unlike a library's, it can prefetch
//! the slots of many keys at once.

use std::hint::black_box;

/// Open addressing with linear probing, at most 70% full.
#[derive(Debug)]
pub(super) struct IdTable {
    /// A power of two of them.
    slots: Vec<Slot>,
    count: u32,
    /// Odd and random, so that no log's ids collide in every run.
    multiplier: u64,
}

#[derive(Debug, Clone, Copy, Default)]
struct Slot {
    hash: u64,
    /// One more than the number, or 0 for an empty slot.
    ordinal: u32,
}

impl Default for IdTable {
    fn default() -> Self {
        Self { slots: vec![Slot::default(); 2], count: 0, multiplier: fastrand::u64(..) | 1 }
    }
}

impl IdTable {
    /// Brings these hashes' slots into the CPU's cache.
    pub(super) fn prefetch(&self, hashes: impl Iterator<Item = u64>) {
        black_box(hashes.fold(0, |all, hash| all ^ self.slots[self.home_slot(hash)].ordinal));
    }

    pub(super) fn number(&mut self, hash: u64) -> u32 {
        let at = self.find_slot(hash);
        if let Some(number) = self.slots[at].ordinal.checked_sub(1) {
            return number;
        }
        self.count += 1;
        self.slots[at] = Slot { hash, ordinal: self.count };
        if self.count as usize * 10 > self.slots.len() * 7 {
            self.grow();
        }
        self.count - 1
    }

    fn home_slot(&self, hash: u64) -> usize {
        (hash.wrapping_mul(self.multiplier) >> (64 - self.slots.len().ilog2())) as usize
    }

    /// The slot that has `hash`, or else the empty one that it would take.
    fn find_slot(&self, hash: u64) -> usize {
        let mut at = self.home_slot(hash);
        while self.slots[at].ordinal != 0 && self.slots[at].hash != hash {
            at = (at + 1) & (self.slots.len() - 1);
        }
        at
    }

    fn grow(&mut self) {
        let larger = vec![Slot::default(); 2 * self.slots.len()];
        for slot in std::mem::replace(&mut self.slots, larger) {
            if slot.ordinal != 0 {
                let at = self.find_slot(slot.hash);
                self.slots[at] = slot;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simulate::hash_of;

    #[test]
    fn a_hash_keeps_its_number_as_the_table_grows() {
        let mut numbering = IdTable::default();
        for _ in 0..2 {
            assert_eq!(numbering.number(0), 0);
            assert!((1..10_000).all(|n| numbering.number(hash_of(n.into())) == n));
        }
    }
}
