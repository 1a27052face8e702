//! How far the edge trusts the peer of a connection.

/// What the `[clients]` table says of a peer's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trust {
    /// Its forwarding headers are ignored.
    Untrusted,
    /// A load balancer or proxy, whose headers give the client's address and scheme.
    Proxy,
    /// An edge of the tier below. It also gets the response headers that a cache needs.
    Child,
}
