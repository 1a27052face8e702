//! Logging and signal handling for long-running commands.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Sends the libraries' messages to standard error.
pub(crate) fn start_logging() {
    // These clients log each retry, and the edge says the same once.
    let quiet = ["async_nats", "object_store"].map(|client| (client, LevelFilter::OFF));
    let wanted = Targets::new().with_default(Level::INFO).with_targets(quiet);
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

    /// Stops a server by dropping it. Returns `false` if a signal comes before that is done.
    pub(crate) async fn wait_for_drop(&mut self, server: impl Send + 'static) -> bool {
        let (stopped, done) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || {
            drop(server);
            stopped.send(())
        });
        tokio::select! { _ = done => true, () = self.next() => false }
    }
}
