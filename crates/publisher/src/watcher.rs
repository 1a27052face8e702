//! The thread that checks whether a file or an SQLite database has changed since the newest scan.
//!
//! While it has not, that scan counts as current. Once it has, the next scan starts early.

use std::time::Duration;

use forestall_ids::protocol::clock;
use futures_util::FutureExt;

use crate::set::Set;
use crate::source::Waiter;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Runs until the stop.
pub(crate) fn watch(set: &Set, waiter: &Waiter) {
    let mut last_seen = None;
    loop {
        let at = clock::now();
        let stamp = set.settings.source.stamp();
        set.change(|feed, _| {
            feed.record_source_check(stamp.is_some() && stamp == *set.published_stamp.lock(), at);
        });
        if stamp != last_seen {
            set.retry_now();
            last_seen = stamp;
        }
        if waiter.wait(set.await_next_check(CHECK_INTERVAL).map(Ok)).is_err() {
            return;
        }
    }
}
