//! Runs polls of storage one at a time, at a limited rate. All waiting requests share each poll.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use forestall_cache::Clock;
use forestall_policy::Time;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{self, Instant};

/// From the start of one poll to the start of the next.
const INTERVAL_MIN: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct Poller {
    /// Changes only under the lock. Requests read it without, while a poll is under way.
    is_running: AtomicBool,
    state: Mutex<State>,
    polls_finished: watch::Sender<u64>,
}

#[derive(Debug, Default)]
struct State {
    polls_started: u64,
    last_start: Option<Instant>,
    is_requested: bool,
    running_since: Time,
}

/// Which poll a caller needs.
#[derive(Clone, Copy)]
pub(super) enum PollRequest<'a> {
    /// The one that is under way. If there is none, one starts only if `is_due` still holds, since
    /// the last may have ended just now.
    Any { is_due: &'a dyn Fn() -> bool },
    /// One that starts after this call.
    New,
}

/// A poll that can be waited for.
#[derive(Clone, Copy, Debug)]
pub(super) struct PendingPoll {
    number: u64,
    /// Since when the poller has been running without a break.
    pub(super) running_since: Time,
}

impl Poller {
    pub(super) fn is_running(&self) -> bool {
        self.is_running.load(Relaxed)
    }

    /// If the poller must start, this calls `spawn`, which must have [`Self::run`] called.
    pub(super) fn request(
        &self,
        request: PollRequest<'_>,
        now: Time,
        spawn: impl FnOnce(),
    ) -> PendingPoll {
        let mut state = self.state.lock();
        state.is_requested |= match request {
            PollRequest::Any { is_due } => !self.is_running() && is_due(),
            PollRequest::New => true,
        };
        let must_start = state.is_requested && !self.is_running.swap(true, Relaxed);
        if must_start {
            state.running_since = now;
        }
        let number = state.polls_started + u64::from(state.is_requested);
        let pending = PendingPoll { number, running_since: state.running_since };
        drop(state);
        if must_start {
            spawn();
        }
        pending
    }

    pub(super) async fn wait(&self, poll: PendingPoll) {
        // We own the sender, so this cannot fail.
        let _ = self.polls_finished.subscribe().wait_for(|&count| count >= poll.number).await;
    }

    /// Gives up once the edge's clock is `timeout` from `since`. Says whether the poll has ended.
    pub(super) async fn wait_with_timeout(
        &self,
        poll: PendingPoll,
        clock: &Clock,
        since: Time,
        timeout: Duration,
    ) -> bool {
        loop {
            let left = timeout.saturating_sub(time_between(clock.now(), since));
            let has_ended = time::timeout(left, self.wait(poll)).await.is_ok();
            if has_ended || left.is_zero() {
                return has_ended;
            }
        }
    }

    /// Polls until no further poll has been requested.
    pub(super) async fn run<F: Future<Output = ()>>(&self, poll: impl Fn() -> F) {
        loop {
            let last_start = self.state.lock().last_start;
            if let Some(last_start) = last_start
                && last_start.elapsed() < INTERVAL_MIN
            {
                time::sleep_until(last_start + INTERVAL_MIN).await;
            }
            {
                let mut state = self.state.lock();
                state.polls_started += 1;
                state.last_start = Some(Instant::now());
                state.is_requested = false;
            }
            poll().await;
            let state = self.state.lock();
            self.polls_finished.send_replace(state.polls_started);
            if !state.is_requested {
                self.is_running.store(false, Relaxed);
                return;
            }
        }
    }
}

/// The time between two readings of a clock, which may have been set back.
pub(super) fn time_between(one: Time, other: Time) -> Duration {
    one.since(other).max(other.since(one))
}
