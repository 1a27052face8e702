//! Accounts for the memory of loads that are under way, which counts against `deployments.memory`.
//!
//! A load may reserve half of what the others leave. So together they stay within the limit, and
//! large loads always leave room for small ones.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Debug)]
pub(super) struct MemoryBudget {
    bytes_max: u64,
    reserved: Mutex<Reserved>,
    released: Notify,
}

/// Bytes, by what they are for.
#[derive(Debug, Default)]
struct Reserved {
    filters: u64,
    rules: u64,
    not_found_pages: u64,
}

/// What the loads of one poll have reserved. Dropping it releases that.
#[derive(Debug)]
pub(super) struct Reservation<'a> {
    budget: &'a MemoryBudget,
    own: Mutex<Reserved>,
    was_filter_refused: AtomicBool,
}

impl MemoryBudget {
    pub(super) fn new(bytes_max: u64) -> MemoryBudget {
        MemoryBudget { bytes_max, reserved: Mutex::default(), released: Notify::new() }
    }

    /// An empty reservation.
    pub(super) fn reservation(&self) -> Reservation<'_> {
        Reservation { budget: self, own: Mutex::default(), was_filter_refused: false.into() }
    }

    /// What all loads have reserved.
    pub(super) fn bytes(&self) -> u64 {
        self.reserved.lock().total()
    }

    fn fits(&self, reserved: &Reserved, bytes: u64) -> bool {
        bytes <= self.bytes_max.saturating_sub(reserved.total()) / 2
    }
}

impl Reserved {
    fn total(&self) -> u64 {
        self.filters + self.rules + self.not_found_pages
    }
}

impl Reservation<'_> {
    /// A filter only saves work, so no request waits for memory for one. Says whether it fits.
    pub(super) fn try_reserve_filter(&self, bytes: u64) -> bool {
        let mut reserved = self.budget.reserved.lock();
        if !self.budget.fits(&reserved, bytes) {
            self.was_filter_refused.store(true, Relaxed);
            return false;
        }
        reserved.filters += bytes;
        self.own.lock().filters += bytes;
        true
    }

    pub(super) fn was_filter_refused(&self) -> bool {
        self.was_filter_refused.load(Relaxed)
    }

    /// A site cannot do without its rules, so this waits for memory.
    pub(super) async fn reserve_rules(&self, bytes: u64) {
        self.reserve(bytes, |reserved| &mut reserved.rules).await;
    }

    /// The same for its 404 page.
    pub(super) async fn reserve_not_found_page(&self, bytes: u64) {
        self.reserve(bytes, |reserved| &mut reserved.not_found_pages).await;
    }

    /// Waits until `bytes` fit, or nothing else of their kind is being loaded. So even what can
    /// never fit gets its turn. That counts as half of the budget.
    async fn reserve(&self, bytes: u64, kind: fn(&mut Reserved) -> &mut u64) {
        let bytes = bytes.min(self.budget.bytes_max / 2);
        loop {
            let released = self.budget.released.notified();
            {
                let mut reserved = self.budget.reserved.lock();
                if *kind(&mut reserved) == 0 || self.budget.fits(&reserved, bytes) {
                    *kind(&mut reserved) += bytes;
                    *kind(&mut self.own.lock()) += bytes;
                    return;
                }
            }
            released.await;
        }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let own = self.own.get_mut();
        let mut reserved = self.budget.reserved.lock();
        reserved.filters -= own.filters;
        reserved.rules -= own.rules;
        reserved.not_found_pages -= own.not_found_pages;
        self.budget.released.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::poll;

    use super::*;

    #[tokio::test]
    async fn large_loads_wait_or_go_without_and_small_ones_pass() {
        let budget = MemoryBudget::new(1000);
        let first = budget.reservation();
        let second = budget.reservation();
        let small = budget.reservation();
        first.reserve_rules(9000).await;

        let mut waiting = Box::pin(second.reserve_rules(400));
        assert!(poll!(&mut waiting).is_pending());
        assert!(!second.try_reserve_filter(251) && second.was_filter_refused());
        small.reserve_rules(10).await;
        assert!(small.try_reserve_filter(20));
        assert_eq!(budget.bytes(), 530);

        drop(first);
        waiting.await;
        drop((second, small));
        assert_eq!(budget.bytes(), 0);
    }

    #[tokio::test]
    async fn a_404_page_waits_for_other_pages_but_not_for_its_own_sites_rules() {
        let budget = MemoryBudget::new(1000);
        let first = budget.reservation();
        let second = budget.reservation();
        first.reserve_rules(500).await;
        first.reserve_not_found_page(300).await;

        let mut waiting = pin!(second.reserve_not_found_page(300));
        assert!(poll!(&mut waiting).is_pending());

        drop(first);
        waiting.await;
        assert_eq!(budget.bytes(), 300);
    }
}
