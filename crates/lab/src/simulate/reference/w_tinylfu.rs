//! W-TinyLFU (Einziger, Friedman and Manes, 2017), with exact counts in place of its sketch.
//!
//! New objects pass through an LRU window. One that leaves it enters the main region, a segmented
//! LRU, only if it was asked for more often than all the objects that it would push out.

use super::lists::Lists;
use super::{Layout, Region};
use crate::simulate::Tiers;
use crate::simulate::run::{Access, Cache, DiskOps, Usage};

const WINDOW: usize = 0;
const PROBATION: usize = 1;
const PROTECTED: usize = 2;

/// Counts are halved after this many requests for each object held.
const REQUESTS_PER_HALVING: u64 = 10;
const COUNT_MAX: u8 = 15;

pub(in crate::simulate) struct WTinyLfu {
    lists: Lists<3>,
    layout: Layout,
    /// By object: its count, and how many halvings that has had.
    counts: Vec<(u8, u32)>,
    halvings: u32,
    requests_since_halving: u64,
    held: u64,
    victims: Vec<usize>,
}

impl WTinyLfu {
    pub(in crate::simulate) fn new(sizes: &[u64], tiers: Tiers) -> Self {
        Self {
            lists: Lists::new(sizes),
            layout: Layout::new(tiers, 100),
            counts: vec![(0, 0); sizes.len()],
            halvings: 0,
            requests_since_halving: 0,
            held: 0,
            victims: Vec::new(),
        }
    }

    fn count(&self, object: usize) -> u8 {
        let (count, halvings) = self.counts[object];
        count.checked_shr(self.halvings - halvings).unwrap_or(0)
    }

    fn record(&mut self, object: usize) {
        self.counts[object] = (COUNT_MAX.min(self.count(object) + 1), self.halvings);
        self.requests_since_halving += 1;
        if self.requests_since_halving > REQUESTS_PER_HALVING * self.held.max(16) {
            self.requests_since_halving = 0;
            self.halvings += 1;
        }
    }

    fn main_bytes(&self) -> u64 {
        self.lists.bytes(PROBATION) + self.lists.bytes(PROTECTED)
    }

    /// Admits an object to the main region if it is more frequent than all its victims together.
    fn admit(&mut self, candidate: usize) -> bool {
        let wanted = self.main_bytes() + self.lists.size(candidate);
        let mut excess = wanted.saturating_sub(self.layout.main_bytes);
        let mut lead = self.count(candidate);
        self.victims.clear();
        for victim in self.lists.iter(PROBATION).chain(self.lists.iter(PROTECTED)) {
            if excess == 0 {
                break;
            }
            lead = lead.saturating_sub(self.count(victim));
            if lead == 0 {
                return false;
            }
            excess = excess.saturating_sub(self.lists.size(victim));
            self.victims.push(victim);
        }
        if excess > 0 {
            return false;
        }
        self.victims.iter().for_each(|&victim| self.lists.remove(victim));
        self.held = self.held + 1 - self.victims.len() as u64;
        self.lists.push(PROBATION, candidate);
        true
    }
}

impl Cache for WTinyLfu {
    fn get(&mut self, Access { object, bytes, .. }: Access, disk: &mut DiskOps) -> bool {
        self.record(object);
        match self.lists.queue_of(object) {
            Some(WINDOW) => {
                self.lists.push(WINDOW, object);
                self.layout.read(Region::Entry, disk);
                return true;
            }
            Some(_) => {
                self.lists.push(PROTECTED, object);
                let protected_bytes = self.layout.main_bytes - self.layout.main_bytes / 5;
                while let Some(oldest) = self.lists.pop_over(PROTECTED, protected_bytes) {
                    self.lists.push(PROBATION, oldest);
                }
                self.layout.read(Region::Main, disk);
                return true;
            }
            None if bytes > self.layout.main_bytes.max(self.layout.entry_bytes) => {}
            None if bytes > self.layout.entry_bytes => {
                if self.admit(object) {
                    self.layout.fill(Region::Main, bytes, disk);
                }
            }
            None => {
                self.lists.push(WINDOW, object);
                self.layout.fill(Region::Entry, bytes, disk);
                self.held += 1;
                while let Some(candidate) = self.lists.pop_over(WINDOW, self.layout.entry_bytes) {
                    self.held -= 1;
                    if self.admit(candidate) {
                        self.layout.promote(self.lists.size(candidate), disk);
                    }
                }
            }
        }
        false
    }

    fn prefetch(&self, object: usize) -> u64 {
        self.lists.prefetch(object) ^ u64::from(self.counts[object].0)
    }

    fn usage(&self) -> Usage {
        self.layout.usage(self.lists.bytes(WINDOW), self.main_bytes())
    }
}
