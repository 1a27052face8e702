//! A progress bar on standard error, if that is a terminal.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

const REDRAW_EVERY: Duration = Duration::from_millis(100);

/// Follows a counter from a thread of its own. Dropping it clears the bar.
pub(super) struct Progress(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Progress {
    pub(super) fn follow(
        label: &'static str,
        total: Option<u64>,
        position: impl Fn() -> u64 + Send + 'static,
    ) -> Self {
        Self::start(label, total, "{human_pos}", position)
    }

    pub(super) fn follow_bytes(
        label: &'static str,
        total: Option<u64>,
        position: impl Fn() -> u64 + Send + 'static,
    ) -> Self {
        Self::start(label, total, "{bytes} ({bytes_per_sec})", position)
    }

    /// A counter, and a bar that follows it.
    pub(super) fn counting(label: &'static str, total: u64) -> (Arc<AtomicU64>, Self) {
        let counter = Arc::new(AtomicU64::new(0));
        let followed = Arc::clone(&counter);
        (counter, Self::follow(label, Some(total), move || followed.load(Relaxed)))
    }

    fn start(
        label: &str,
        total: Option<u64>,
        amount: &str,
        position: impl Fn() -> u64 + Send + 'static,
    ) -> Self {
        let template = match total {
            Some(_) => format!("{label} [{{bar:30}}] {{percent}}%, {{eta}} left"),
            None => format!("{label} {amount}"),
        };
        let style = ProgressStyle::with_template(&template).expect("the templates are ours");
        let bar = ProgressBar::no_length().with_style(style.progress_chars("=> "));
        if bar.is_hidden() {
            return Self(None);
        }
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(REDRAW_EVERY) == Err(RecvTimeoutError::Timeout) {
                bar.update(|state| {
                    total.inspect(|&total| state.set_len(total));
                    state.set_pos(position());
                });
            }
            bar.finish_and_clear();
        });
        Self(Some((stop, thread)))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
