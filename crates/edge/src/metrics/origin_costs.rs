//! Finds the URLs that keep origins busy for longest, in a fixed amount of memory.
//!
//! This is the Space-Saving algorithm (Metwally and others, 2005), run in small sets so that a request
//! looks at four entries. A new URL replaces the cheapest of its set and inherits its weight. So a
//! crawl of unique URLs cannot push out one that costs more than its share.

use std::time::Duration;

use forestall_policy::Time;
use parking_lot::Mutex;
use twox_hash::XxHash3_64;

/// The ranking covers the period under way and the one before.
const PERIOD_MILLIS: u64 = 5 * 60 * 1000;
const SETS: usize = 128;
const WAYS: usize = 4;
/// A longer URL is cut.
const URL_BYTES_MAX: usize = 256;

/// One worker's table. Only the admin port competes for its lock.
#[derive(Debug)]
pub(crate) struct OriginCosts {
    /// For the even periods, and for the odd ones.
    periods: Mutex<[Period; 2]>,
    /// Random, so that no client can aim its URLs at one set.
    seed: u64,
}

#[derive(Debug, Default)]
struct Period {
    number: u64,
    /// Empty until its first request.
    slots: Vec<Slot>,
}

#[derive(Clone, Debug, Default)]
struct Slot {
    hash: u64,
    /// Its own time, and that of the URLs that it replaced.
    weight: Duration,
    cost: UrlCost,
}

/// What a URL has cost since it entered the table.
#[derive(Clone, Debug, Default)]
pub(crate) struct UrlCost {
    /// The host and the target. It has not been redacted.
    pub(crate) url: Vec<u8>,
    pub(crate) requests: u64,
    pub(crate) time: Duration,
}

impl Default for OriginCosts {
    fn default() -> OriginCosts {
        OriginCosts { periods: Mutex::default(), seed: rand::random() }
    }
}

impl OriginCosts {
    pub(crate) fn record(&self, host: &[u8], target: &[u8], time: Duration, now: Time) {
        let host = &host[..host.len().min(URL_BYTES_MAX)];
        let target = &target[..target.len().min(URL_BYTES_MAX - host.len())];
        let host_hash = XxHash3_64::oneshot_with_seed(self.seed, host);
        let hash = XxHash3_64::oneshot_with_seed(host_hash, target);

        let number = now.0 / PERIOD_MILLIS;
        let period = &mut self.periods.lock()[(number % 2) as usize];
        if period.number != number || period.slots.is_empty() {
            *period = Period { number, slots: vec![Slot::default(); SETS * WAYS] };
        }
        let set = &mut period.slots[hash as usize % SETS * WAYS..][..WAYS];
        let best = set.iter_mut().min_by_key(|slot| (slot.hash != hash, slot.weight));
        let slot = best.expect("a set is not empty");
        if slot.hash != hash {
            slot.hash = hash;
            slot.cost.url.clear();
            slot.cost.url.extend_from_slice(host);
            slot.cost.url.extend_from_slice(target);
            slot.cost.requests = 0;
            slot.cost.time = Duration::ZERO;
        }
        slot.weight += time;
        slot.cost.requests += 1;
        slot.cost.time += time;
    }

    /// The costs of the last five to ten minutes. A URL may be there once for each period.
    pub(crate) fn recent(&self, now: Time) -> Vec<UrlCost> {
        let periods = self.periods.lock();
        let recent = periods.iter().filter(|period| period.number + 1 >= now.0 / PERIOD_MILLIS);
        let slots = recent.flat_map(|period| &period.slots);
        slots.filter(|slot| slot.cost.requests > 0).map(|slot| slot.cost.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_costly_url_outlasts_a_crawl_and_is_forgotten_after_two_periods() {
        let costs = OriginCosts::default();
        let now = Time(10 * PERIOD_MILLIS);
        for number in 0..50_000 {
            if number % 500 == 0 {
                costs.record(b"shop", b"/search", Duration::from_secs(1), now);
            }
            let target = format!("/{number}/{}", "x".repeat(300));
            costs.record(b"shop", target.as_bytes(), Duration::from_millis(1), now);
        }

        let recent = costs.recent(Time(now.0 + PERIOD_MILLIS));
        let top = recent.iter().max_by_key(|cost| cost.time).expect("there are some");
        assert_eq!((&top.url[..], top.requests), (&b"shop/search"[..], 100));
        assert_eq!(recent.len(), SETS * WAYS);
        assert!(recent.iter().all(|cost| cost.url.len() <= URL_BYTES_MAX));
        assert!(costs.recent(Time(now.0 + 2 * PERIOD_MILLIS)).is_empty());
    }
}
