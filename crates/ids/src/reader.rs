//! The public reader.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::protocol::claim::Current;
use crate::protocol::clock::{self, Time};
use crate::protocol::follower::Follower;
use crate::protocol::random;
use crate::protocol::wire::check_word;
use crate::transport::Transport;
use crate::{Answer, Error, KeyType, Mode, Options, refresh};

const NAME_BYTES_MAX: usize = 40;

/// A copy of one set's filter, which a thread of its own keeps current.
///
/// It needs no async runtime, and can be shared between threads. Dropping it stops the thread,
/// which takes up to a quarter of a second if it is registered and the publisher is slow.
#[derive(Debug)]
pub struct Reader {
    current: Arc<Current>,
    shared: Arc<Shared>,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// A reader's state and counters.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// For how much longer it may say "absent". Zero if it may not.
    pub claim: Duration,
    /// Why the last poll or download brought no claim or no filter.
    pub trouble: Option<String>,
    /// The key type of the filter that it holds.
    pub key_type: Option<KeyType>,
    /// The memory that this filter takes.
    pub filter_bytes: usize,
    /// The publisher's mode, once it has replied.
    pub mode: Option<Mode>,
    /// The publisher's lease, once it has replied.
    pub lease: Option<Duration>,
    /// For how long a row that nobody announced may be called absent, if the publisher has said.
    pub staleness: Option<Duration>,
    /// Whether the publisher follows or watches its source, once it has replied.
    pub is_live: Option<bool>,
    /// How long ago the publisher last replied.
    pub silence: Option<Duration>,
    /// Rises each time that the filter catches up with a newer snapshot, downloaded or not.
    pub snapshots: u64,
    /// Snapshots that were downloaded.
    pub downloads: u64,
    /// Polls and downloads that failed.
    pub failures: u64,
}

/// What the reader shares with its thread. Lookups never touch it.
#[derive(Debug)]
pub(crate) struct Shared {
    state: Mutex<State>,
    pub(crate) replied: Condvar,
}

#[derive(Debug)]
pub(crate) struct State {
    pub(crate) follower: Follower,
    pub(crate) status: Status,
    pub(crate) last_reply: Option<Time>,
}

impl Reader {
    /// Starts to follow the set at `url`, such as `http://127.0.0.1:7070/sets/products`.
    ///
    /// This returns at once. Until the publisher is reached, every answer is "maybe".
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the URL or an option cannot be used.
    pub fn start(url: &str, options: &Options) -> Result<Reader, Error> {
        let transport = Transport::new(url, options)?;
        let name = options.name.as_deref().map(unique_name).transpose()?;
        let current = Arc::<Current>::default();
        let follower = Follower::new(name.clone(), Arc::clone(&current));
        let state = Mutex::new(State { follower, status: Status::default(), last_reply: None });
        let shared = Arc::new(Shared { state, replied: Condvar::new() });

        let no_thread =
            |error| Error::Invalid(format!("cannot start the reader's thread: {error}"));
        let (stop, stopped) = oneshot::channel();
        let (started, has_started) = std::sync::mpsc::channel();
        let work = refresh::run(Arc::clone(&shared), transport, name, stopped);
        // The runtime is created and dropped on this thread, since one cannot be dropped inside
        // another.
        let thread = thread::Builder::new().name("forestall-ids".to_owned()).spawn(move || {
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    drop(started);
                    runtime.block_on(work);
                    runtime.shutdown_background();
                }
                Err(error) => drop(started.send(error)),
            }
        });
        let thread = thread.map_err(no_thread)?;
        match has_started.recv() {
            Ok(error) => Err(no_thread(error)),
            Err(_) => Ok(Reader { current, shared, thread: Some((stop, thread)) }),
        }
    }

    /// Returns `false` only if the set does not hold `id`. It takes no lock and does no I/O.
    ///
    /// An integer is given as its decimal text.
    #[inline]
    pub fn may_contain(&self, id: impl AsRef<[u8]>) -> bool {
        self.check(id) != Answer::Absent
    }

    /// Like [`may_contain`](Self::may_contain), with the reason for a "maybe".
    #[inline]
    pub fn check(&self, id: impl AsRef<[u8]>) -> Answer {
        self.check_if(id, |_| true)
    }

    /// Like [`check`](Self::check), for text that may be no id at all. `is_id` is told the set's
    /// key type, and if it says no, the answer is [`Answer::OddSpelling`]. Outside the semver promise.
    #[doc(hidden)]
    #[inline]
    pub fn check_if(&self, id: impl AsRef<[u8]>, is_id: impl FnOnce(KeyType) -> bool) -> Answer {
        self.current.check(id.as_ref(), is_id, clock::now)
    }

    /// Makes this reader alone say "maybe" to a committed id whose announce failed.
    ///
    /// The newest 10,000 such ids are carried over to new snapshots, until those hold them.
    pub fn insert(&self, id: impl AsRef<[u8]>) {
        self.shared.lock().follower.insert(id.as_ref());
    }

    /// Blocks until the reader has a claim, or `timeout` has passed. Returns whether it has one.
    pub fn wait_for_claim(&self, timeout: Duration) -> bool {
        let has_none = |_: &mut State| self.current.claim_left(clock::now()).is_zero();
        let waited = self.shared.replied.wait_timeout_while(self.shared.lock(), timeout, has_none);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    /// The reader's current state and counters.
    pub fn status(&self) -> Status {
        let state = self.shared.lock();
        let now = clock::now();
        let (key_type, filter_bytes) = self.current.key_type_and_size().unzip();
        Status {
            claim: self.current.claim_left(now),
            key_type,
            filter_bytes: filter_bytes.unwrap_or(0),
            silence: state.last_reply.map(|then| now.saturating_sub(then)),
            ..state.status.clone()
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Shared {
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Adds a random suffix. Two readers with one name would acknowledge for each other.
fn unique_name(name: &str) -> Result<String, Error> {
    if name.len() > NAME_BYTES_MAX {
        return Err(Error::Invalid(format!("a reader's name has at most {NAME_BYTES_MAX} bytes")));
    }
    check_word("name", name).map_err(Error::Invalid)?;
    Ok(format!("{name}-{:016x}", random()))
}
