//! Lets the scanning thread wait for things in a way that a stop can cut short.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::sleep;

use super::SourceError;
use crate::set::Signals;

#[derive(Debug)]
pub(crate) struct Job {
    runtime: Handle,
    signals: watch::Receiver<Signals>,
}

impl Job {
    pub(crate) fn new(runtime: Handle, signals: watch::Receiver<Signals>) -> Job {
        Job { runtime, signals }
    }

    /// Fails if the work is no longer wanted.
    pub(crate) fn check(&self) -> Result<(), SourceError> {
        if halts(&self.signals.borrow()) { Err(SourceError::Halted) } else { Ok(()) }
    }

    /// Runs `work` on this thread, for as long as it is wanted.
    pub(crate) fn wait<T>(
        &self,
        work: impl Future<Output = Result<T, SourceError>>,
    ) -> Result<T, SourceError> {
        let mut signals = self.signals.clone();
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = signals.wait_for(halts) => Err(SourceError::Halted),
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
        is_cut_short: fn(&Signals) -> bool,
    ) -> Result<(), SourceError> {
        let mut signals = self.signals.clone();
        self.wait(async {
            let _ = tokio::time::timeout(time, signals.wait_for(is_cut_short)).await;
            Ok(())
        })
    }
}

fn halts(signals: &Signals) -> bool {
    signals.stop || signals.stream_lost
}
