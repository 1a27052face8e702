//! After a write, waits until every reader of a set has what the write committed.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::publishers::CallError;
use super::set::{Set, SetCounter};
use super::sync_state::SyncResult;
use crate::config::ids::Announce;

/// A working publisher answers within a lease plus this.
const TIMEOUT_MARGIN: Duration = Duration::from_millis(500);

impl Set {
    /// One sync runs at a time, and it serves all callers who asked before it started.
    pub(super) async fn sync(&self) {
        if self.announce == Announce::Off || self.reader.status().is_live == Some(false) {
            return;
        }
        let requested = Instant::now();
        let mut last = self.sync_state.last.lock().await;
        if last.started.is_some_and(|started| started > requested) {
            return;
        }

        let started = Instant::now();
        let status = self.reader.status();
        let lease = status.lease.unwrap_or_default();
        // Do not wait again for a publisher that hangs. Its claims have expired, and our reader
        // notices when it is back.
        let is_hung = last.result == SyncResult::TimedOut
            && status.silence.is_none_or(|silence| silence >= lease);
        let result = if is_hung {
            Err(CallError::Timeout)
        } else {
            let sync = timeout(lease + TIMEOUT_MARGIN, self.sync_all_publishers());
            sync.await.unwrap_or(Err(CallError::Timeout))
        };

        if let Err(error) = &result {
            self.count(SetCounter::SyncFailures);
            // A reader that has had no reply does not know the staleness, but holds no claim
            // either.
            self.sync_state.suspend_filter(self.reader.status().staleness.unwrap_or_default());
            if last.result == SyncResult::Succeeded {
                tracing::warn!("{}: writes cannot wait for the publisher: {error}", self.name);
            }
        }
        last.started = Some(started);
        last.result = match result {
            Ok(()) => SyncResult::Succeeded,
            Err(CallError::Timeout) => SyncResult::TimedOut,
            Err(CallError::Writer(_)) => SyncResult::Failed,
        };
    }
}
