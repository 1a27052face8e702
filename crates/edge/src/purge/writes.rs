//! Purges what a write to an origin has made stale: here, on disk and in the fleet.
//!
//! If the origin never answered, nobody knows when the write is committed. A fetch in between would
//! store the old page again, so that purge is repeated for some minutes.

use forestall_cache::{Purge, PurgeReceipt, Scope};
use forestall_fleet::ChangeId;

use super::urls::scopes_of;
use crate::edge::Edge;

/// A write's purge, which is in force here and on its way to the disk.
#[derive(Debug)]
pub(crate) struct Invalidation {
    receipt: PurgeReceipt,
    /// Its message to the fleet, if there is one.
    fleet_change: Option<ChangeId>,
}

pub(crate) fn invalidate(
    edge: &Edge,
    host: &str,
    targets: &[String],
    purge: Purge,
) -> Invalidation {
    let name =
        |target: &String| Scope::Url { authority: Some(host.into()), target: target.clone() };
    let names: Vec<_> = targets.iter().map(name).collect();
    let receipt = edge.cache.purge_by_name(&names, &scopes_of(edge, &names), purge);
    edge.cache_folders.mark_soon();
    let is_soft = matches!(purge, Purge::Soft(_));
    let fleet_change =
        edge.fleet.as_ref().and_then(|fleet| fleet.share_write(host, targets, is_soft));
    Invalidation { receipt, fleet_change }
}

/// Purges the URL of a write that got no response, and schedules the repeats. The purge is soft,
/// so that stale responses can still be served while the origin fails.
pub(crate) fn invalidate_unanswered(edge: &Edge, host: &str, target: &str) -> Invalidation {
    let now = edge.clock.now();
    edge.unanswered_writes.add(host, target, now);
    invalidate(edge, host, &[target.to_owned()], Purge::Soft(now))
}

/// Runs the repeats that [`invalidate_unanswered`] has scheduled, and that are due now.
pub(crate) fn repeat_due_purges(edge: &Edge) {
    let now = edge.clock.now();
    for (host, target) in edge.unanswered_writes.take_due(now) {
        invalidate(edge, &host, &[target], Purge::Soft(now));
    }
}

impl Invalidation {
    /// Waits, but not for long, until the purge would survive a crash of the process.
    pub(crate) async fn written(self, edge: &Edge) {
        let saved_for_fleet = async {
            if let Some(fleet) = &edge.fleet
                && let Some(change) = self.fleet_change
            {
                fleet.wait_until_saved(change).await;
            }
        };
        tokio::join!(self.receipt.written(), saved_for_fleet, edge.cache_folders.marked_once());
    }
}
