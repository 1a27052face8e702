//! Signal handling for long-running commands.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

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
