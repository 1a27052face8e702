//! Looks at storage that all waiting requests share, and that come no faster than a set rate.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use forestall_policy::Time;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use crate::Clock;

/// From the start of one look to the start of the next.
const GAP: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct Looks {
    /// Changes only under the lock. It spares requests the lock while a look is under way.
    is_running: AtomicBool,
    state: Mutex<State>,
    ended: watch::Sender<u64>,
}

#[derive(Debug, Default)]
struct State {
    begun: u64,
    /// When the last one began.
    began: Option<Instant>,
    is_wanted: bool,
    running_since: Time,
}

/// Which look will do.
#[derive(Clone, Copy)]
pub(super) enum Look<'a> {
    /// The one that is under way. Another begins only if this says that one is still due, since
    /// the last may have ended just now.
    Any(&'a dyn Fn() -> bool),
    /// One that begins from now on.
    New,
}

/// A place among those who wait for one look.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    number: u64,
    /// Since when the edge has been looking without a break.
    pub(super) since: Time,
}

impl Looks {
    pub(super) fn is_running(&self) -> bool {
        self.is_running.load(Relaxed)
    }

    /// Calls `start` if nobody is looking. That must have [`Self::run`] called.
    pub(super) fn ask(&self, look: Look<'_>, now: Time, start: impl FnOnce()) -> Ticket {
        let mut state = self.state.lock();
        state.is_wanted |= match look {
            Look::Any(is_due) => !self.is_running() && is_due(),
            Look::New => true,
        };
        let starts = state.is_wanted && !self.is_running.swap(true, Relaxed);
        if starts {
            state.running_since = now;
        }
        let number = state.begun + u64::from(state.is_wanted);
        let ticket = Ticket { number, since: state.running_since };
        drop(state);
        if starts {
            start();
        }
        ticket
    }

    /// Waits until the edge's clock is `limit` from `since`, and says whether the look has ended.
    pub(super) async fn wait_within(
        &self,
        ticket: Ticket,
        clock: &Clock,
        (since, limit): (Time, Duration),
    ) -> bool {
        loop {
            let left = limit.saturating_sub(apart(clock.now(), since));
            let has_ended = timeout(left, self.wait(ticket)).await.is_ok();
            if has_ended || left.is_zero() {
                return has_ended;
            }
        }
    }

    pub(super) async fn wait(&self, ticket: Ticket) {
        // The sender is ours, so it cannot have gone.
        let _ = self.ended.subscribe().wait_for(|&ended| ended >= ticket.number).await;
    }

    /// Looks until nobody wants another.
    pub(super) async fn run<F: Future<Output = ()>>(&self, look: impl Fn() -> F) {
        loop {
            let allowed = self.state.lock().began.map(|began| began + GAP);
            if let Some(allowed) = allowed.filter(|&allowed| allowed > Instant::now()) {
                sleep_until(allowed).await;
            }
            {
                let mut state = self.state.lock();
                state.begun += 1;
                (state.began, state.is_wanted) = (Some(Instant::now()), false);
            }
            look().await;
            let state = self.state.lock();
            self.ended.send_replace(state.begun);
            if !state.is_wanted {
                return self.is_running.store(false, Relaxed);
            }
        }
    }
}

/// The time between two readings of a clock, which may have been set back.
pub(super) fn apart(one: Time, other: Time) -> Duration {
    one.since(other).max(other.since(one))
}
