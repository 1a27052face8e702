//! What a connection has been doing, for its worker to judge.
//!
//! No request sets a timer for its client. A connection only notes what moves, and its worker
//! looks once a second for those that have stood still. All of it happens on that one thread, so
//! a load and a store cannot be torn apart; the cells are atomic only because tasks must be `Send`.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Waker};

use forestall_cache::Sealed;
use parking_lot::Mutex;

use super::splice::ToSplice;
use crate::config::limits::Limits;
use crate::limits::{Limit, PROGRESS_BYTES};
use crate::origin::Logins;

/// How long the rest of a refused body is read, so that a reset does not overtake the refusal.
const LINGER_SECONDS: u64 = 5;
/// A connection's resets are forgiven over this time.
const RESET_SECONDS: u32 = 10;

#[derive(Debug, Default)]
pub(crate) struct Activity {
    /// Requests that have begun and not ended.
    open: AtomicU32,
    /// Those that wait for us and not for the client. Each such wait has its own time-out.
    waiting: AtomicU32,
    /// A request began since the last look.
    began: AtomicBool,
    has_asked: AtomicBool,
    /// Bytes came since the last request ended.
    has_read: AtomicBool,
    /// The last write found no room.
    is_blocked: AtomicBool,
    read_bytes: AtomicU64,
    written_bytes: AtomicU64,
    /// What had been written when it last counted as moving.
    credited_bytes: AtomicU64,
    still_seconds: AtomicU32,
    resets: AtomicU32,

    finish: AtomicBool,
    close: AtomicBool,
    task: OnceLock<Waker>,

    pub(super) is_http2: AtomicBool,
    /// It carries a WebSocket, which has a time-out of its own.
    pub(crate) is_tunnel: AtomicBool,
    /// The head that has just been read gave its body both a length and chunks.
    pub(crate) is_ambiguous: AtomicBool,
    /// The last request was refused, and some of its body may still be coming.
    pub(super) must_linger: AtomicBool,
    pub(super) is_lingering: AtomicBool,
    /// The end of the connection is all that marks the end of the response.
    pub(super) ends_by_closing: AtomicBool,
    /// The file behind the bytes that are about to be written, if they have one.
    pub(super) sealed: Mutex<Option<Arc<Sealed>>>,
    pub(super) has_sealed: AtomicBool,
    /// Some of the last response may still be in hyper's buffer.
    is_unflushed: AtomicBool,
    pub(super) to_splice: ToSplice,
    pub(crate) logins: Logins,
}

impl Activity {
    /// Called once a second. Closes a connection that has kept us waiting too long, and returns
    /// the limit that it broke, unless it was only idle.
    pub(crate) fn tick(&self, limits: &Limits) -> Option<Limit> {
        let forgiven = limits.resets.div_ceil(RESET_SECONDS);
        self.resets.store(self.resets.load(Relaxed).saturating_sub(forgiven), Relaxed);
        let written = self.written_bytes.load(Relaxed);
        if self.began.swap(false, Relaxed)
            || self.waiting.load(Relaxed) > 0
            || written - self.credited_bytes.load(Relaxed) >= PROGRESS_BYTES
            || self.is_tunnel.load(Relaxed)
            || self.close.load(Relaxed)
        {
            self.credited_bytes.store(written, Relaxed);
            self.still_seconds.store(0, Relaxed);
            return None;
        }
        let is_lingering = self.is_lingering.load(Relaxed);
        let patience =
            if is_lingering { LINGER_SECONDS } else { limits.client_timeout.as_secs().max(1) };
        if u64::from(self.still_seconds.fetch_add(1, Relaxed)) < patience {
            return None;
        }
        self.close();
        if self.is_busy() {
            return Some(Limit::SlowReader);
        }
        let is_sending = self.has_read.load(Relaxed) && !self.is_http2.load(Relaxed);
        (is_sending && !is_lingering).then_some(Limit::SlowWriter)
    }

    /// For how many looks it has had no request under way, if any.
    pub(crate) fn idle_seconds(&self) -> Option<u32> {
        Some(self.still_seconds.load(Relaxed)).filter(|&seconds| seconds > 0 && !self.is_busy())
    }

    /// Whether a request has come on it.
    pub(crate) fn has_asked(&self) -> bool {
        self.has_asked.load(Relaxed)
    }

    /// The bytes that have passed, both ways.
    pub(crate) fn traffic(&self) -> u64 {
        self.read_bytes.load(Relaxed) + self.written_bytes.load(Relaxed)
    }

    /// Closes the connection once its requests have been answered.
    pub(crate) fn finish(&self) {
        self.order(&self.finish);
    }

    pub(crate) fn close(&self) {
        self.order(&self.close);
    }

    pub(super) fn must_finish(&self) -> bool {
        self.finish.load(Relaxed) && self.finish.swap(false, Relaxed)
    }

    pub(super) fn is_closed(&self, cx: &Context<'_>) -> bool {
        self.task.get_or_init(|| cx.waker().clone());
        self.close.load(Relaxed)
    }

    /// Returns how many requests are open now.
    pub(super) fn request_began(&self) -> u32 {
        self.began.store(true, Relaxed);
        self.has_asked.store(true, Relaxed);
        add(&self.open, 1)
    }

    pub(super) fn request_ended(&self) {
        self.has_read.store(false, Relaxed);
        self.is_unflushed.store(true, Relaxed);
        add(&self.open, -1);
    }

    pub(super) fn is_between_requests(&self) -> bool {
        self.open.load(Relaxed) == 0
    }

    pub(super) fn set_waiting(&self, is_waiting: bool) {
        add(&self.waiting, if is_waiting { 1 } else { -1 });
    }

    /// Notes a stream that was cancelled before its answer. `true` if that closes the connection.
    pub(super) fn was_reset(&self, resets_max: u32) -> bool {
        let is_one_too_many = !self.close.load(Relaxed) && add(&self.resets, 1) > resets_max;
        if is_one_too_many {
            self.close();
        }
        is_one_too_many
    }

    pub(super) fn did_read(&self, bytes: usize) {
        self.has_read.store(true, Relaxed);
        self.read_bytes.store(self.read_bytes.load(Relaxed) + bytes as u64, Relaxed);
    }

    /// `None` if there was no room.
    pub(super) fn did_write(&self, bytes: Option<usize>) {
        self.is_blocked.store(bytes.is_none(), Relaxed);
        let total = self.written_bytes.load(Relaxed) + bytes.unwrap_or(0) as u64;
        self.written_bytes.store(total, Relaxed);
    }

    pub(super) fn set_sealed(&self, sealed: Option<&Arc<Sealed>>) {
        self.has_sealed.store(sealed.is_some(), Relaxed);
        *self.sealed.lock() = sealed.cloned();
    }

    /// hyper has written all that it had.
    pub(super) fn did_flush(&self) {
        self.is_unflushed.store(false, Relaxed);
    }

    /// Whether hyper has nothing left to write of earlier responses.
    pub(super) fn may_splice(&self) -> bool {
        self.open.load(Relaxed) == 1 && !self.is_unflushed.load(Relaxed)
    }

    fn is_busy(&self) -> bool {
        !self.is_between_requests() || self.is_blocked.load(Relaxed)
    }

    fn order(&self, flag: &AtomicBool) {
        flag.store(true, Relaxed);
        if let Some(task) = self.task.get() {
            task.wake_by_ref();
        }
    }
}

fn add(cell: &AtomicU32, step: i32) -> u32 {
    let sum = cell.load(Relaxed).wrapping_add_signed(step);
    cell.store(sum, Relaxed);
    sum
}
