//! One worker's connections to one server.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use hyper::client::conn::http1::SendRequest;
use parking_lot::Mutex;

use crate::body::Body;

const IDLE_MAX: usize = 256;
const IDLE_SECONDS_MAX: u32 = 30;

pub(super) type Sender = SendRequest<Body>;

#[derive(Debug, Default)]
#[repr(align(128))]
pub(super) struct Pool {
    /// Each connection with the seconds that it has been idle, the last used at the end.
    idle: Mutex<Vec<(Sender, u32)>>,
    /// Requests under way.
    pub(super) active: AtomicU32,
    /// When it was last chosen, in its worker's count of choices.
    pub(super) turn: AtomicU64,
    /// Connections that were lent in an earlier era are not taken back.
    era: AtomicU32,
}

/// One request's claim on a server. Unless its connection is given back, that closes.
#[derive(Debug)]
pub(super) struct Lease {
    pool: Arc<Pool>,
    /// The one client's pool that its connection belongs to, if it does.
    own: Option<Arc<Pool>>,
    era: u32,
    pub(super) sender: Option<Sender>,
}

impl Pool {
    /// It comes with the last used connection that is ready. One that still sends a body is not.
    /// With `own`, connections come from there and go back there, and only the load counts here.
    pub(super) fn lend(self: &Arc<Self>, own: Option<Arc<Pool>>) -> Lease {
        self.active.fetch_add(1, Relaxed);
        let home = own.as_ref().unwrap_or(self);
        let mut idle = home.idle.lock();
        let at = idle.iter().rposition(|(sender, _)| sender.is_ready());
        let sender = at.map(|at| idle.remove(at).0);
        let era = home.era.load(Relaxed);
        drop(idle);
        Lease { pool: Arc::clone(self), own, era, sender }
    }

    /// Called once a second.
    pub(super) fn prune(&self) {
        self.idle.lock().retain_mut(|(sender, seconds)| {
            *seconds += 1;
            !sender.is_closed() && *seconds <= IDLE_SECONDS_MAX
        });
    }

    /// Closes each connection, as soon as it is idle.
    pub(super) fn renew(&self) {
        let mut idle = self.idle.lock();
        self.era.fetch_add(1, Relaxed);
        idle.clear();
    }
}

impl Lease {
    pub(super) fn give_back(mut self) {
        let Some(sender) = self.sender.take().filter(|sender| !sender.is_closed()) else { return };
        let home = self.own.as_ref().unwrap_or(&self.pool);
        let mut idle = home.idle.lock();
        if idle.len() == IDLE_MAX {
            idle.remove(0);
        }
        if self.era == home.era.load(Relaxed) {
            idle.push((sender, 0));
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.active.fetch_sub(1, Relaxed);
    }
}
