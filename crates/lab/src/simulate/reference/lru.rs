//! Admits everything into two tiers, each of which evicts what was used longest ago.
//!
//! Both tiers see every request. So with less memory than disk, the hit ratio is that of one LRU
//! cache of the disk's size.
//!
//! No list is needed, as the trace itself is in the order of use: a tier holds all that fits it and
//! was asked for since some index.

use crate::simulate::run::{Access, Cache, DiskOps, Usage};
use crate::simulate::{Tiers, Trace};

pub(in crate::simulate) struct Lru<'a> {
    trace: &'a Trace,
    /// By object: the index after its last `GET`, or 0.
    used_until: Vec<u32>,
    memory: Tier,
    disk: Tier,
}

struct Tier {
    bytes_max: u64,
    bytes: u64,
    oldest_index: usize,
}

impl<'a> Lru<'a> {
    pub(in crate::simulate) fn new(trace: &'a Trace, tiers: Tiers) -> Self {
        let [memory, disk] = [tiers.memory_bytes, tiers.disk_bytes].map(|bytes_max| Tier {
            bytes_max,
            bytes: 0,
            oldest_index: 0,
        });
        Self { trace, used_until: vec![0; trace.sizes.len()], memory, disk }
    }
}

impl Cache for Lru<'_> {
    fn get(&mut self, Access { index, object, bytes }: Access, disk: &mut DiskOps) -> bool {
        let used_until = std::mem::replace(&mut self.used_until[object], index as u32 + 1) as usize;
        let [was_in_memory, was_on_disk] = [&mut self.memory, &mut self.disk].map(|tier| {
            let fits = bytes <= tier.bytes_max;
            let was_held = fits && used_until > tier.oldest_index;
            if fits && !was_held {
                tier.bytes += bytes;
                tier.evict(self.trace, &self.used_until);
            }
            was_held
        });
        if was_on_disk {
            disk.reads += u64::from(!was_in_memory);
        } else if bytes <= self.disk.bytes_max {
            disk.write(bytes);
        }
        was_in_memory || was_on_disk
    }

    fn prefetch(&self, object: usize) -> u64 {
        self.used_until[object].into()
    }

    fn usage(&self) -> Usage {
        Usage { memory_bytes: self.memory.bytes, disk_bytes: self.disk.bytes, filter_bytes: 0 }
    }
}

impl Tier {
    fn evict(&mut self, trace: &Trace, used_until: &[u32]) {
        while self.bytes > self.bytes_max {
            let object = trace.requests[self.oldest_index].object();
            self.oldest_index += 1;
            let bytes = trace.sizes[object].max(1);
            let is_held =
                used_until[object] as usize == self.oldest_index && bytes <= self.bytes_max;
            self.bytes -= if is_held { bytes } else { 0 };
        }
    }
}
