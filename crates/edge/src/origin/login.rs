//! Keeps an origin connection that carried NTLM or Negotiate for the one client that logged it in.
//!
//! These schemes log in the connection, not the request (RFC 4559 §6). Back in the shared pool, it
//! would lend that login to the next client.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::pool::Pool;

/// One client connection has logins at no more servers than this. The oldest makes way.
const LOGINS_MAX: usize = 8;

/// One client connection's own origin connections. They close when this is dropped.
#[derive(Debug, Default)]
pub(crate) struct Logins {
    has_any: AtomicBool,
    all: Mutex<Vec<Login>>,
}

#[derive(Debug)]
struct Login {
    /// The server's shared pool, by which the server is recognised.
    shared: Arc<Pool>,
    /// A trusted proxy may send several clients' requests over one connection.
    client: IpAddr,
    own: Arc<Pool>,
}

impl Logins {
    /// Whether the origin may know this connection's user, even in a request with no credentials.
    #[inline]
    pub(crate) fn any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    /// The connections that `client` has logged in at the server with the pool `shared`.
    #[inline]
    pub(super) fn find(&self, shared: &Arc<Pool>, client: IpAddr) -> Option<Arc<Pool>> {
        if !self.any() {
            return None;
        }
        let all = self.all.lock();
        let login = all.iter().find(|it| Arc::ptr_eq(&it.shared, shared) && it.client == client);
        login.map(|login| Arc::clone(&login.own))
    }

    /// The same, for a request that logs in.
    pub(super) fn find_or_add(&self, shared: &Arc<Pool>, client: IpAddr) -> Arc<Pool> {
        if let Some(own) = self.find(shared, client) {
            return own;
        }
        self.has_any.store(true, Relaxed);
        let mut all = self.all.lock();
        if all.len() == LOGINS_MAX {
            all.remove(0);
        }
        let own = Arc::<Pool>::default();
        all.push(Login { shared: Arc::clone(shared), client, own: Arc::clone(&own) });
        own
    }
}
