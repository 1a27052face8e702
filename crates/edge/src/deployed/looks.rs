//! Looks at storage that all waiting requests share, and that come no faster than a set rate.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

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
}

/// Which look will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Look {
    Any,
    /// One that begins from now on.
    New,
}

/// A place among those who wait for one look.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    number: u64,
    /// When that look began, or was asked for.
    pub(super) since: Instant,
}

impl Looks {
    pub(super) fn is_running(&self) -> bool {
        self.is_running.load(Relaxed)
    }

    /// Calls `start` if nobody is looking. That must have [`Self::run`] called.
    pub(super) fn ask(&self, look: Look, start: impl FnOnce()) -> Ticket {
        let mut state = self.state.lock();
        let was_running = self.is_running.swap(true, Relaxed);
        state.is_wanted |= look == Look::New || !was_running;
        let since = state.began.filter(|_| !state.is_wanted).unwrap_or_else(Instant::now);
        let ticket = Ticket { number: state.begun + u64::from(state.is_wanted), since };
        drop(state);
        if !was_running {
            start();
        }
        ticket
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
                *state =
                    State { begun: state.begun + 1, began: Some(Instant::now()), is_wanted: false };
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
