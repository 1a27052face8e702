//! What the commands that run until they are stopped have in common.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Sends the libraries' messages to standard error.
pub(crate) fn start_logging() {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
}

/// SIGINT and SIGTERM.
#[derive(Debug)]
pub(crate) struct StopSignals([Signal; 2]);

impl StopSignals {
    /// Call this before the start-up line, since whoever reads that may signal at once.
    pub(crate) fn catch() -> io::Result<StopSignals> {
        Ok(StopSignals([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub(crate) async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    }
}
