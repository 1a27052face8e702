//! Who asks, and under which configuration.
//!
//! Being wrong here lets a client choose its own address, and so its limits and its rights.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use forestall_policy::fields::members;
use http::{HeaderMap, HeaderValue};

use super::Activity;
use crate::edge::Edge;
use crate::inbound::X_FORWARDED_PROTO;
use crate::limits::Limit;
use crate::metrics::Counter;
use crate::worker::Worker;

/// What a connection's requests share, until a reload or a trusted proxy's word changes it.
#[derive(Clone, Debug)]
pub(crate) struct Client {
    pub(crate) worker: Arc<Worker>,
    edge: Arc<Edge>,
    pub(crate) activity: Arc<Activity>,
    pub(crate) address: IpAddr,
    /// `address`, for `X-Forwarded-For`.
    pub(crate) address_text: HeaderValue,
    /// It uses HTTPS, with us or with a trusted proxy.
    pub(crate) is_secure: bool,
    /// The address that it connected to.
    pub(crate) local: HeaderValue,
    pub(crate) trust: Trust,
    peer: Peer,
}

/// The other end of a connection, or the one that a proxy names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Peer {
    pub(crate) address: IpAddr,
    pub(crate) is_secure: bool,
}

/// What the other end of a connection is to us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trust {
    Stranger,
    /// It may say whom it asks for.
    Proxy,
    /// So may an edge of the tier below, which is also told what the origin tells us.
    Child,
}

impl Client {
    pub(super) fn new(
        worker: Arc<Worker>,
        edge: Arc<Edge>,
        activity: &Arc<Activity>,
        peer: Peer,
        local: SocketAddr,
    ) -> Client {
        Client {
            worker,
            trust: edge.clients.trust(peer.address),
            edge,
            activity: Arc::clone(activity),
            address: peer.address,
            address_text: text(peer.address),
            is_secure: peer.is_secure,
            local: text(local),
            peer,
        }
    }

    /// The client of a request with these headers. `last` is that of the connection's last request.
    #[inline]
    pub(super) fn of(last: &mut Arc<Client>, headers: &HeaderMap) -> Arc<Client> {
        if last.trust != Trust::Stranger || last.edge.is_retired() {
            Client::renew(last, headers);
        }
        Arc::clone(last)
    }

    #[inline(never)]
    fn renew(client: &mut Arc<Client>, headers: &HeaderMap) {
        if client.edge.is_retired() {
            let client = Arc::make_mut(client);
            client.edge = client.worker.current.edge();
            client.trust = client.edge.clients.trust(client.peer.address);
        }
        let Peer { address, is_secure } = client.named_by(headers);
        if (address, is_secure) != (client.address, client.is_secure) {
            let client = Arc::make_mut(client);
            (client.address, client.address_text) = (address, text(address));
            client.is_secure = is_secure;
        }
    }

    /// Each proxy appends whom it heard from, so only the list's trusted end can be believed.
    fn named_by(&self, headers: &HeaderMap) -> Peer {
        let (clients, mut named) = (&self.edge.clients, self.peer);
        let header = match self.trust {
            Trust::Stranger => return named,
            Trust::Proxy => clients.address_header.clone(),
            Trust::Child => crate::inbound::X_FORWARDED_FOR,
        };
        for hop in members(headers, header).collect::<Vec<_>>().into_iter().rev() {
            let Some(address) = read_address(hop) else { break };
            named.address = address;
            if clients.trust(address) == Trust::Stranger {
                break;
            }
        }
        if let Some(scheme) = members(headers, X_FORWARDED_PROTO).last() {
            named.is_secure = scheme.eq_ignore_ascii_case(b"https");
        }
        named
    }

    pub(crate) fn edge(&self) -> &Arc<Edge> {
        &self.edge
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.is_secure { "https" } else { "http" }
    }

    pub(crate) fn count(&self, counter: Counter) {
        self.worker.counters.count(counter);
    }

    pub(crate) fn broke(&self, limit: Limit) {
        self.edge.lasting.refusals.count(limit);
    }
}

/// Some proxies add the port.
pub(super) fn read_address(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?;
    let with_port = || text.parse::<SocketAddr>().ok().map(|address| address.ip());
    text.trim_matches(['[', ']']).parse().ok().or_else(with_port).map(|a: IpAddr| a.to_canonical())
}

fn text(address: impl ToString) -> HeaderValue {
    HeaderValue::try_from(address.to_string()).expect("an address is ASCII")
}
