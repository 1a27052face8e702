//! Waits for a purge to reach the disk and, during a takeover, the other process.

use std::fmt::Debug;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::disk::Disk;
use crate::{Purge, Scope};

/// How long a write's response waits for its invalidation to reach the kernel.
const WRITE_TIMEOUT: Duration = Duration::from_millis(250);
const SYNC_TIMEOUT: Duration = Duration::from_secs(20);

/// The other process of a takeover, which has a cache of its own. Each task ends in bounded time,
/// with whether the peer has confirmed.
pub trait PurgePeer: Debug + Send + Sync {
    /// Has it apply a purge.
    fn purge(self: Arc<Self>, scopes: &[Scope], purge: Purge) -> JoinHandle<bool>;

    /// Has it sync the purges that it has confirmed.
    fn sync(self: Arc<Self>) -> JoinHandle<bool>;
}

/// A purge that is in force in this process, and on its way to the disk and the peer.
#[derive(Debug)]
pub struct PurgeReceipt {
    disk: Option<Arc<Disk>>,
    sequence: u64,
    peer: Option<(Arc<dyn PurgePeer>, JoinHandle<bool>)>,
}

/// The disk did not confirm a purge.
#[derive(Debug, thiserror::Error)]
#[error(
    "the purge is in force, but the cache's disk has not recorded it, so a restart could undo it; \
     purge again, or delete the cache folder before the next start"
)]
pub struct NotDurable;

impl PurgeReceipt {
    pub(crate) fn new(disk: Option<Arc<Disk>>, sequence: u64) -> PurgeReceipt {
        PurgeReceipt { disk, sequence, peer: None }
    }

    pub(crate) fn sent_to(self, peer: Arc<dyn PurgePeer>, scopes: &[Scope], purge: Purge) -> Self {
        let applied = Arc::clone(&peer).purge(scopes, purge);
        PurgeReceipt { peer: Some((peer, applied)), ..self }
    }

    /// Waits until the peer has the purge, and then, but not for long, until it would survive the
    /// death of the process.
    pub async fn written(self) {
        if let Some((_, applied)) = self.peer {
            let _ = applied.await;
        }
        if let Some(disk) = self.disk {
            let _ = timeout(WRITE_TIMEOUT, disk.purge_written(self.sequence)).await;
        }
    }

    /// Waits until the peer has it, and it would survive a power cut.
    pub async fn synced(self) -> Result<(), NotDurable> {
        let mut peer_result = None;
        if let Some((peer, applied)) = self.peer {
            peer_result = Some((peer, applied.await.unwrap_or(false)));
        }
        let Some(disk) = self.disk else { return Ok(()) };
        let synced_by_peer = async {
            disk.released().await;
            let Some((peer, has_applied)) = peer_result else { return };
            if !has_applied || !peer.sync().await.unwrap_or(false) {
                // The takeover has failed, so the disk will be ours again.
                pending::<()>().await;
            }
        };
        let synced = async {
            tokio::select! { () = disk.purge_synced(self.sequence) => {}, () = synced_by_peer => {} }
        };
        timeout(SYNC_TIMEOUT, synced).await.map_err(|_| NotDurable)
    }
}
