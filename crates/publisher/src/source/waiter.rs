//! Blocking waits for the scanner and watcher threads. A stop or a lost stream cancels them.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::sleep;

use super::SourceError;
use crate::set::ScanSignals;

#[derive(Debug)]
pub(crate) struct Waiter {
    runtime: Handle,
    signals: watch::Receiver<ScanSignals>,
}

impl Waiter {
    pub(crate) fn new(runtime: Handle, signals: watch::Receiver<ScanSignals>) -> Waiter {
        Waiter { runtime, signals }
    }

    /// Fails if the work has been cancelled.
    pub(crate) fn check(&self) -> Result<(), SourceError> {
        if is_cancelled(&self.signals.borrow()) { Err(SourceError::Cancelled) } else { Ok(()) }
    }

    /// Runs `work` on this thread until it ends or is cancelled.
    pub(crate) fn wait<T>(
        &self,
        work: impl Future<Output = Result<T, SourceError>>,
    ) -> Result<T, SourceError> {
        let mut signals = self.signals.clone();
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = signals.wait_for(is_cancelled) => Err(SourceError::Cancelled),
                result = work => result,
            }
        })
    }

    pub(crate) fn pause(&self, time: Duration) -> Result<(), SourceError> {
        self.wait(async {
            sleep(time).await;
            Ok(())
        })
    }

    pub(crate) fn pause_unless(
        &self,
        time: Duration,
        is_cut_short: fn(&ScanSignals) -> bool,
    ) -> Result<(), SourceError> {
        let mut signals = self.signals.clone();
        self.wait(async {
            let _ = tokio::time::timeout(time, signals.wait_for(is_cut_short)).await;
            Ok(())
        })
    }
}

fn is_cancelled(signals: &ScanSignals) -> bool {
    signals.stop || signals.stream_lost
}
