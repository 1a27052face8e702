//! The thread that looks whether a file or an SQLite database is still as the newest scan found it.
//!
//! While it is, that scan is as good as a new one. Once it is not, the next scan is brought forward.

use std::time::Duration;

use forestall_ids::protocol::clock;
use futures_util::FutureExt;

use crate::set::Set;
use crate::source::Job;

const LOOK_PAUSE: Duration = Duration::from_millis(250);

/// Runs until the stop.
pub(crate) fn watch(set: &Set, job: &Job) {
    let mut last_seen = None;
    loop {
        let at = clock::now();
        let stamp = set.settings.source.stamp();
        set.change(|feed, _| {
            feed.note_look(stamp.is_some() && stamp == *set.published_stamp.lock(), at);
        });
        if stamp != last_seen {
            set.retry_now();
            last_seen = stamp;
        }
        if job.wait(set.await_next_check(LOOK_PAUSE).map(Ok)).is_err() {
            return;
        }
    }
}
