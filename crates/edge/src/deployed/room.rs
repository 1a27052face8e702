//! The memory of loads that are under way, which counts against the bound on sites.
//!
//! A load may take half of what the others leave. So together they never pass the bound, and heavy
//! ones always leave room for light ones.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Debug)]
pub(super) struct Room {
    bytes_max: u64,
    taken: Mutex<Taken>,
    freed: Notify,
}

#[derive(Debug, Default)]
struct Taken {
    filters: u64,
    rules: u64,
}

/// What one look has taken. Dropping it gives that back.
#[derive(Debug)]
pub(super) struct Lease<'a> {
    room: &'a Room,
    filters: AtomicU64,
    rules: AtomicU64,
    was_refused: AtomicBool,
}

impl Room {
    pub(super) fn new(bytes_max: u64) -> Room {
        Room { bytes_max, taken: Mutex::default(), freed: Notify::new() }
    }

    pub(super) fn lease(&self) -> Lease<'_> {
        Lease { room: self, filters: 0.into(), rules: 0.into(), was_refused: false.into() }
    }

    /// What all loads have taken.
    pub(super) fn bytes(&self) -> u64 {
        let taken = self.taken.lock();
        taken.filters + taken.rules
    }

    fn fits(&self, taken: &Taken, bytes: u64) -> bool {
        bytes <= self.bytes_max.saturating_sub(taken.filters + taken.rules) / 2
    }
}

impl Lease<'_> {
    /// A site cannot do without its rules, so they wait for room. Those that are too large for it
    /// are read when no others are, and count as half.
    pub(super) async fn take_for_rules(&self, bytes: u64) {
        let bytes = bytes.min(self.room.bytes_max / 2);
        loop {
            let freed = self.room.freed.notified();
            {
                let mut taken = self.room.taken.lock();
                if taken.rules == 0 || self.room.fits(&taken, bytes) {
                    taken.rules += bytes;
                    self.rules.fetch_add(bytes, Relaxed);
                    return;
                }
            }
            freed.await;
        }
    }

    /// A filter only saves work, so no request waits for room for one. Says whether there was any.
    pub(super) fn take_for_filter(&self, bytes: u64) -> bool {
        let mut taken = self.room.taken.lock();
        let fits = self.room.fits(&taken, bytes);
        if fits {
            taken.filters += bytes;
            self.filters.fetch_add(bytes, Relaxed);
        }
        self.was_refused.fetch_or(!fits, Relaxed);
        fits
    }

    /// Whether a filter found no room.
    pub(super) fn was_refused(&self) -> bool {
        self.was_refused.load(Relaxed)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let mut taken = self.room.taken.lock();
        taken.filters -= *self.filters.get_mut();
        taken.rules -= *self.rules.get_mut();
        self.room.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn heavy_loads_wait_or_go_without_and_light_ones_pass() {
        let room = Room::new(1000);
        let (first, second, light) = (room.lease(), room.lease(), room.lease());
        assert!(first.take_for_rules(9000).now_or_never().is_some());

        let mut waiting = Box::pin(second.take_for_rules(400));
        assert!(waiting.as_mut().now_or_never().is_none());
        assert!(!second.take_for_filter(251) && second.was_refused());
        assert!(light.take_for_rules(10).now_or_never().is_some() && light.take_for_filter(20));
        assert_eq!(room.bytes(), 530);

        drop(first);
        assert!(waiting.now_or_never().is_some());
        drop((second, light));
        assert_eq!(room.bytes(), 0);
    }
}
