//! Bélády's rule: keep what will be asked for soonest. No real cache can know that.
//!
//! It is the best possible for objects of one size. For mixed sizes it is a yardstick and no
//! bound: favouring small objects can give more hits.

use std::collections::BTreeSet;

use super::{Part, Parts};
use crate::simulate::run::{Cache, DiskWork, Get, Usage};
use crate::simulate::{Tiers, Trace};

const NEVER: u32 = u32::MAX;

pub(in crate::simulate) struct Belady<'a> {
    trace: &'a Trace,
    next_uses: &'a [u32],
    parts: Parts,
    /// Each held object, as the step that next asks for it.
    held: BTreeSet<u32>,
    bytes: u64,
}

/// For each step, the next `GET` of the same object.
pub(in crate::simulate) fn next_uses(trace: &Trace) -> Vec<u32> {
    let mut soonest = vec![NEVER; trace.sizes.len()];
    let mut next_uses = vec![NEVER; trace.steps.len()];
    for (at, step) in trace.steps.iter().enumerate().rev().filter(|(_, step)| !step.is_head()) {
        next_uses[at] = std::mem::replace(&mut soonest[step.object()], at as u32);
    }
    next_uses
}

impl<'a> Belady<'a> {
    pub(in crate::simulate) fn new(trace: &'a Trace, next_uses: &'a [u32], tiers: Tiers) -> Self {
        Self { trace, next_uses, parts: Parts::new(tiers, 1), held: BTreeSet::new(), bytes: 0 }
    }

    fn size_at(&self, step: u32) -> u64 {
        self.trace.sizes[self.trace.steps[step as usize].object()].max(1)
    }

    /// Frees `bytes` by evicting objects that are wanted after `next`, or evicts nothing.
    fn make_room(&mut self, bytes: u64, next: u32) -> bool {
        let capacity = self.parts.entry_bytes + self.parts.main_bytes;
        if bytes > capacity {
            return false;
        }
        let (mut left, mut victims) = (self.bytes, 0);
        let mut latest = self.held.iter().rev().take_while(|&&step| step > next);
        while left + bytes > capacity {
            let Some(&step) = latest.next() else { return false };
            left -= self.size_at(step);
            victims += 1;
        }
        for _ in 0..victims {
            self.held.pop_last();
        }
        self.bytes = left;
        true
    }
}

impl Cache for Belady<'_> {
    fn get(&mut self, Get { step, bytes, .. }: Get, disk: &mut DiskWork) -> bool {
        let next = self.next_uses[step];
        let is_hit = self.held.first() == Some(&(step as u32));
        if is_hit {
            self.held.pop_first();
            self.bytes -= bytes;
            self.parts.read(Part::Main, disk);
        }
        if next != NEVER && self.make_room(bytes, next) {
            self.held.insert(next);
            self.bytes += bytes;
            if !is_hit {
                self.parts.fill(Part::Main, bytes, disk);
            }
        }
        is_hit
    }

    fn usage(&self) -> Usage {
        self.parts.usage(0, self.bytes)
    }
}
