//! Keeps an origin connection that carried NTLM or Negotiate for the one client that logged it in.
//!
//! These schemes log in the connection, not the request (RFC 4559 §6). Back in the shared pool, it
//! would lend that login to the next client.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;

use super::pool::Pool;
use crate::context::Client;

/// One client connection has logins at no more servers than this. The oldest is dropped.
const LOGINS_MAX: usize = 8;

/// What a client connection keeps in `Activity::logins`.
type Logins = RefCell<Vec<Login>>;

struct Login {
    /// The server's shared pool, which identifies the server.
    shared: Rc<Pool>,
    /// A trusted proxy may send several clients' requests over one connection.
    client: IpAddr,
    private: Rc<Pool>,
}

/// The connections that `client` has logged in at the server with the pool `shared`.
#[inline]
pub(super) fn private_pool(client: &Client, shared: &Rc<Pool>) -> Option<Rc<Pool>> {
    let logins = client.activity.logins.get()?.downcast_ref::<Logins>()?.borrow();
    let is_match = |it: &&Login| Rc::ptr_eq(&it.shared, shared) && it.client == client.address;
    logins.iter().find(is_match).map(|login| Rc::clone(&login.private))
}

/// The same for a request that logs in. The pool is made if there is none.
pub(super) fn private_pool_for_login(client: &Client, shared: &Rc<Pool>) -> Rc<Pool> {
    if let Some(private) = private_pool(client, shared) {
        return private;
    }
    let logins = client.activity.logins.get_or_init(|| Box::new(Logins::default()));
    let mut logins = logins.downcast_ref::<Logins>().expect("only this file sets it").borrow_mut();
    if logins.len() == LOGINS_MAX {
        logins.remove(0);
    }
    let private = shared.new_private();
    logins.push(Login {
        shared: Rc::clone(shared),
        client: client.address,
        private: Rc::clone(&private),
    });
    private
}
