//! Admits everything into two tiers, each of which evicts what was used longest ago.
//!
//! Both tiers see every request. So with less memory than disk, the hit ratio is that of one LRU
//! cache of the disk's size.

use super::lists::Lists;
use crate::simulate::Tiers;
use crate::simulate::run::{Cache, DiskWork, Get, Usage};

pub(in crate::simulate) struct Lru<'a> {
    memory: Lists<'a, 1>,
    disk: Lists<'a, 1>,
    tiers: Tiers,
}

impl<'a> Lru<'a> {
    pub(in crate::simulate) fn new(sizes: &'a [u64], tiers: Tiers) -> Self {
        Self { memory: Lists::new(sizes), disk: Lists::new(sizes), tiers }
    }
}

impl Cache for Lru<'_> {
    fn get(&mut self, request: Get, disk: &mut DiskWork) -> bool {
        let was_in_memory = touch(&mut self.memory, self.tiers.memory_bytes, request);
        let was_on_disk = touch(&mut self.disk, self.tiers.disk_bytes, request);
        if was_on_disk {
            disk.reads += u64::from(!was_in_memory);
        } else if request.bytes <= self.tiers.disk_bytes {
            disk.write(request.bytes);
        }
        was_in_memory || was_on_disk
    }

    fn usage(&self) -> Usage {
        Usage {
            memory_bytes: self.memory.bytes(0),
            disk_bytes: self.disk.bytes(0),
            filter_bytes: 0,
        }
    }
}

/// Makes the object a tier's newest if it fits, and says whether it was there.
fn touch(tier: &mut Lists<'_, 1>, bytes_max: u64, request: Get) -> bool {
    if request.bytes > bytes_max {
        return false;
    }
    let was_held = tier.queue_of(request.object).is_some();
    tier.push(0, request.object);
    while tier.pop_over(0, bytes_max).is_some() {}
    was_held
}
