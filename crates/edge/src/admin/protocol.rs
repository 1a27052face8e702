//! What the admin port and its client agree on.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

/// Where the admin port is, unless it is told otherwise.
pub const DEFAULT_ADDRESS: SocketAddr =
    SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8790));

/// The largest request body.
pub(super) const BODY_BYTES_MAX: usize = 1 << 20;
/// How long either side waits for the other.
pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const JSON: &str = "application/json";
