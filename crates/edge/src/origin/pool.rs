//! One worker's idle connections to one origin.

use std::sync::Arc;

use hyper::client::conn::http1::SendRequest;
use parking_lot::Mutex;

use crate::body::Body;

const IDLE_MAX: usize = 256;
const IDLE_SECONDS_MAX: u32 = 30;

pub(super) type Sender = SendRequest<Body>;

/// Each connection with the seconds that it has been idle, the last used at the end.
#[derive(Debug, Default)]
pub(crate) struct Pool(Mutex<Vec<(Sender, u32)>>);

/// A connection in use. Unless it is given back, it closes.
#[derive(Debug)]
pub(super) struct Lease {
    pool: Arc<Pool>,
    sender: Sender,
}

impl Pool {
    /// The last used that is ready. One that still sends a request's body is not.
    pub(super) fn take(&self) -> Option<Sender> {
        let mut idle = self.0.lock();
        let at = idle.iter().rposition(|(sender, _)| sender.is_ready())?;
        Some(idle.remove(at).0)
    }

    pub(super) fn lend(self: &Arc<Self>, sender: Sender) -> Lease {
        Lease { pool: Arc::clone(self), sender }
    }

    /// Called once a second.
    pub(crate) fn prune(&self) {
        self.0.lock().retain_mut(|(sender, seconds)| {
            *seconds += 1;
            !sender.is_closed() && *seconds <= IDLE_SECONDS_MAX
        });
    }
}

impl Lease {
    pub(super) fn give_back(self) {
        let mut idle = self.pool.0.lock();
        if idle.len() == IDLE_MAX {
            idle.remove(0);
        }
        if !self.sender.is_closed() {
            idle.push((self.sender, 0));
        }
    }
}
