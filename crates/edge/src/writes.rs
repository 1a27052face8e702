//! Purges what a write to an origin has made stale: here, on disk and in the fleet.
//!
//! If the origin never answered, nobody knows when the write is committed. A fetch in between would
//! store the old page again, so that purge is repeated for some minutes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use forestall_cache::{Purge, Receipt};
use forestall_fleet::ChangeId;
use forestall_policy::Time;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::edge::{Current, Edge};
use crate::throttle::Throttle;

/// The pauses double from the first to the last, which makes 17 minutes in all.
const PAUSE_MIN: Duration = Duration::from_secs(1);
const PAUSE_MAX: Duration = Duration::from_secs(512);
/// The URLs of unanswered writes, each with [`ENTRY_BYTES`] for its bookkeeping.
const UNANSWERED_BYTES_MAX: usize = 4 << 20;
const ENTRY_BYTES: usize = 128;
const CHECK_PAUSE: Duration = Duration::from_millis(250);

/// A write's purge, which is in force here and on its way to the disk.
#[derive(Debug)]
pub(crate) struct Invalidation {
    receipt: Receipt,
    shared: Option<ChangeId>,
}

/// The writes that an origin may yet commit.
#[derive(Debug, Default)]
pub(crate) struct Unanswered(Mutex<Schedule>);

#[derive(Debug, Default)]
struct Schedule {
    /// By host and target.
    repeats: HashMap<(String, String), Repeat>,
    bytes: usize,
}

#[derive(Clone, Copy, Debug)]
struct Repeat {
    due: Time,
    pause: Duration,
}

pub(crate) fn invalidate(
    edge: &Edge,
    host: &str,
    targets: &[String],
    purge: Purge,
) -> Invalidation {
    let scopes: Vec<_> =
        targets.iter().flat_map(|target| edge.scopes_of_url(Some(host), target)).collect();
    let receipt = edge.cache.purge(&scopes, purge);
    edge.cache_folders.mark_soon();
    let is_soft = matches!(purge, Purge::Soft(_));
    let shared = edge.fleet.as_ref().and_then(|fleet| fleet.share_write(host, targets, is_soft));
    Invalidation { receipt, shared }
}

/// The purge is soft, since a failing origin needs stale responses to stand in for it.
pub(crate) fn invalidate_unanswered(edge: &Edge, host: &str, target: &str) -> Invalidation {
    let now = edge.clock.now();
    edge.unanswered.0.lock().add((host.to_owned(), target.to_owned()), now);
    invalidate(edge, host, &[target.to_owned()], Purge::Soft(now))
}

/// Never returns.
pub(crate) async fn repeat_purges(current: Arc<Current>) {
    loop {
        sleep(CHECK_PAUSE).await;
        let edge = current.edge();
        let now = edge.clock.now();
        let due = edge.unanswered.0.lock().take_due(now);
        for (host, target) in due {
            invalidate(&edge, &host, &[target], Purge::Soft(now));
        }
    }
}

impl Invalidation {
    /// Waits, but not for long, until the purge would survive the death of the process.
    pub(crate) async fn written(self, edge: &Edge) {
        let shared = async {
            if let Some((fleet, change)) = edge.fleet.as_ref().zip(self.shared) {
                fleet.wait_until_saved(change).await;
            }
        };
        tokio::join!(self.receipt.written(), shared, edge.cache_folders.marked_once());
    }
}

impl Schedule {
    fn add(&mut self, url: (String, String), now: Time) {
        static LOG: Throttle = Throttle::new();
        let first = Repeat { due: now + PAUSE_MIN, pause: PAUSE_MIN };
        if let Some(repeat) = self.repeats.get_mut(&url) {
            *repeat = Repeat { due: repeat.due.min(first.due), ..first };
        } else if self.bytes + cost(&url) <= UNANSWERED_BYTES_MAX {
            self.bytes += cost(&url);
            self.repeats.insert(url, first);
        } else if LOG.allows() {
            tracing::warn!(
                "too many writes got no answer from their origin; further ones are purged only once"
            );
        }
    }

    fn take_due(&mut self, now: Time) -> Vec<(String, String)> {
        let mut due = Vec::new();
        self.repeats.retain(|url, repeat| {
            if now < repeat.due {
                return true;
            }
            due.push(url.clone());
            repeat.pause *= 2;
            repeat.due = now + repeat.pause;
            let goes_on = repeat.pause <= PAUSE_MAX;
            if !goes_on {
                self.bytes -= cost(url);
            }
            goes_on
        });
        due
    }
}

fn cost((host, target): &(String, String)) -> usize {
    ENTRY_BYTES + host.len() + target.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_thin_out_and_end_and_their_number_is_bounded() {
        let mut schedule = Schedule::default();
        let url = |n: usize| ("a.test".to_owned(), format!("/{n:01000}"));
        schedule.add(url(0), Time(0));

        let is_due = |&second: &u64| !schedule.take_due(Time(second * 1000)).is_empty();
        let seconds: Vec<_> = (0..3600).filter(is_due).collect();
        assert_eq!(seconds, [1, 3, 7, 15, 31, 63, 127, 255, 511, 1023]);
        assert_eq!(schedule.bytes, 0);

        (0..10_000).for_each(|n| schedule.add(url(n), Time(0)));
        assert_eq!(schedule.repeats.len(), UNANSWERED_BYTES_MAX / cost(&url(0)));
    }
}
