//! What the commands that run until they are stopped have in common.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Sends the libraries' messages to standard error.
pub(crate) fn start_logging() {
    // NATS's client logs each retry, and the edge says the same once.
    let wanted =
        Targets::new().with_default(Level::INFO).with_target("async_nats", LevelFilter::OFF);
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .finish()
        .with(wanted)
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
