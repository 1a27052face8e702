//! Whether this process is serving, or on its way out.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bytes::Bytes;
use http::StatusCode;
use tokio::sync::watch;

#[derive(Debug, Default)]
pub(crate) struct Lifecycle {
    is_stopping: AtomicBool,
    is_replaced: AtomicBool,
    /// Each request to the admin port holds a receiver.
    admin_requests: watch::Sender<()>,
}

impl Lifecycle {
    /// What the health endpoints answer. A takeover does not show here, since the edge goes on.
    pub(crate) fn health(&self) -> (StatusCode, Bytes) {
        if self.is_stopping() {
            (StatusCode::SERVICE_UNAVAILABLE, Bytes::from_static(b"draining\n"))
        } else {
            (StatusCode::OK, Bytes::from_static(b"ok\n"))
        }
    }

    /// Whether it has been told to stop.
    pub(crate) fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    pub(crate) fn set_stopping(&self) {
        self.is_stopping.store(true, SeqCst);
    }

    /// Whether another process accepts the connections.
    pub(crate) fn is_replaced(&self) -> bool {
        self.is_replaced.load(SeqCst)
    }

    pub(crate) fn set_replaced(&self, is_replaced: bool) {
        self.is_replaced.store(is_replaced, SeqCst);
    }

    /// Counts a request to the admin port until the result is dropped.
    pub(crate) fn begin_admin_request(&self) -> watch::Receiver<()> {
        self.admin_requests.subscribe()
    }

    pub(crate) async fn admin_requests_have_ended(&self) {
        self.admin_requests.closed().await;
    }

    /// Whether a connection may stay open after a response.
    pub(crate) fn allows_keep_alive(&self) -> bool {
        !self.is_stopping() && !self.is_replaced()
    }
}
