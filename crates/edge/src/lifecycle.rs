//! Whether this process is serving, or on its way out.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use http::StatusCode;

#[derive(Debug, Default)]
pub(crate) struct Lifecycle {
    is_stopping: AtomicBool,
}

impl Lifecycle {
    /// What the health endpoints answer.
    pub(crate) fn health(&self) -> (StatusCode, Bytes) {
        if self.is_stopping.load(Relaxed) {
            (StatusCode::SERVICE_UNAVAILABLE, Bytes::from_static(b"draining\n"))
        } else {
            (StatusCode::OK, Bytes::from_static(b"ok\n"))
        }
    }
}
