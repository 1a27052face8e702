//! The reader's thread, which sends the follower's polls and downloads over HTTP.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, oneshot, watch};
use tokio::time::sleep;

use crate::protocol::follower::open_snapshot;
use crate::protocol::wire::{Leave, Reply, VERSION};
use crate::protocol::{clock, random};
use crate::reader::Shared;
use crate::transport::{Transport, printable};

/// How long a reply may take, beyond the time that the publisher may hold the poll.
const POLL_TIMEOUT: Duration = Duration::from_secs(5);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(30);
const LEAVE_TIMEOUT: Duration = Duration::from_millis(250);
const BACKOFF_MIN: Duration = Duration::from_millis(25);
const POLL_BACKOFF_MAX: Duration = Duration::from_secs(1);
const DOWNLOAD_BACKOFF_MAX: Duration = Duration::from_secs(30);

struct Refresher {
    shared: Arc<Shared>,
    transport: Transport,
    /// The hash of the snapshot to download.
    wanted: watch::Sender<Option<String>>,
    download_ended: Notify,
}

/// Follows the feed until `stopped` resolves.
pub(crate) async fn run(
    shared: Arc<Shared>,
    transport: Transport,
    name: Option<String>,
    stopped: oneshot::Receiver<()>,
) {
    let wanted = watch::Sender::new(None);
    let download_ended = Notify::new();
    let refresh = Refresher { shared, transport, wanted, download_ended };
    tokio::select! {
        () = refresh.poll_loop() => {}
        () = refresh.download_loop() => {}
        _ = stopped => {}
    }
    refresh.shared.lock().follower.end_claim();
    if let Some(reader) = name {
        // If this fails, writers wait out the lease.
        let leave = Leave { v: VERSION, reader };
        let _ = refresh.transport.post("leave", &leave, 1, LEAVE_TIMEOUT).await;
    }
}

impl Refresher {
    async fn poll_loop(&self) {
        let mut backoff = BACKOFF_MIN;
        let mut covered = None;
        loop {
            let nonce = format!("{:016x}", random());
            let poll = self.shared.lock().follower.poll(nonce, clock::now());
            let Some(poll) = poll else {
                self.download_ended.notified().await;
                continue;
            };
            let timeout = Duration::from_millis(poll.wait_ms) + POLL_TIMEOUT;
            let body = self.transport.get(&format!("feed?{}", poll.to_query()), timeout).await;
            match body.map_err(|error| error.to_string()).and_then(|body| self.receive(&body)) {
                Ok(reply) => {
                    self.update_status(reply, &mut covered);
                    backoff = BACKOFF_MIN;
                }
                Err(why) => self.fail(why, &mut backoff, POLL_BACKOFF_MAX).await,
            }
        }
    }

    fn receive(&self, body: &[u8]) -> Result<Reply, String> {
        let mut state = self.shared.lock();
        let reply = state.follower.receive(body, clock::now());
        self.request_download(state.follower.download());
        reply.map_err(|why| format!("{}: {}", self.transport.url, printable(&why)))
    }

    fn request_download(&self, hash: Option<&str>) {
        if self.wanted.borrow().as_deref() != hash {
            self.wanted.send_replace(hash.map(str::to_owned));
        }
    }

    /// `covered` is the newest snapshot that the filter has caught up with.
    fn update_status(&self, reply: Reply, covered: &mut Option<(String, u64)>) {
        let mut state = self.shared.lock();
        state.last_reply = Some(clock::now());
        let is_downloading = state.follower.download().is_some();
        let status = &mut state.status;
        status.mode = Some(reply.mode);
        status.lease = Some(Duration::from_millis(reply.lease_ms));
        status.staleness = reply.staleness_ms.map(Duration::from_millis);
        status.is_live = Some(reply.live == Some(true));
        if reply.valid_ms == 0 {
            // A download's failure says more than "the reader holds no snapshot".
            if !is_downloading || status.trouble.is_none() {
                status.trouble = reply.why.as_deref().map(printable);
            }
            return;
        }
        let covers = reply.covers.map(|number| (reply.epoch, number));
        if covers != *covered {
            *covered = covers;
            status.snapshots += 1;
        }
        status.trouble = None;
        self.shared.replied.notify_all();
    }

    async fn download_loop(&self) {
        let mut backoff = BACKOFF_MIN;
        let mut wanted = self.wanted.subscribe();
        loop {
            let hash = wanted.borrow_and_update().clone();
            let download = async {
                let Some(hash) = hash else { return std::future::pending().await };
                self.download(&hash, &mut backoff).await;
            };
            tokio::select! { () = download => {}, _ = wanted.changed() => {} }
        }
    }

    async fn download(&self, hash: &str, backoff: &mut Duration) {
        let file = self.transport.download(&format!("snapshots/{hash}"), DOWNLOAD_TIMEOUT).await;
        let opened = match (file, hash.to_owned()) {
            // On another thread, since the polls must go on meanwhile.
            (Ok(file), hash) => tokio::task::spawn_blocking(move || open_snapshot(&hash, file))
                .await
                .unwrap_or_else(|error| Err(error.to_string()))
                .map_err(|why| format!("{}: {}", self.transport.url, printable(&why))),
            (Err(error), _) => Err(error.to_string()),
        };
        let filter = match opened {
            Ok(filter) => {
                *backoff = BACKOFF_MIN;
                Some(filter)
            }
            Err(why) => {
                self.fail(why, backoff, DOWNLOAD_BACKOFF_MAX).await;
                None
            }
        };
        let mut state = self.shared.lock();
        state.status.downloads += u64::from(filter.is_some());
        state.follower.downloaded(hash, filter);
        self.request_download(state.follower.download());
        self.download_ended.notify_one();
    }

    /// Records a failure, and sleeps with exponential backoff and jitter.
    async fn fail(&self, why: String, backoff: &mut Duration, backoff_max: Duration) {
        {
            let status = &mut self.shared.lock().status;
            if status.trouble.as_ref() != Some(&why) {
                tracing::warn!("{why}");
            }
            status.failures += 1;
            status.trouble = Some(why);
        }
        sleep(backoff.mul_f64(0.5 + (random() % 512) as f64 / 1024.0)).await;
        *backoff = (*backoff * 2).min(backoff_max);
    }
}
