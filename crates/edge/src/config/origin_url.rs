//! The address of one origin server.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use super::parse::{choose, parse_from_text};
use super::values::{is_loopback_host, parse_authority};

/// Where a server is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names say it")]
pub enum OriginUrl {
    /// The host is without the brackets of an IPv6 address.
    Tcp {
        is_secure: bool,
        host: String,
        port: u16,
    },
    Unix(PathBuf),
}

parse_from_text! {
    OriginUrl(text) {
        if let Some(path) = text.strip_prefix("unix:") {
            return match path.strip_prefix("//").unwrap_or(path) {
                "" => Err("name the socket, as in unix:/run/app.sock".to_owned()),
                path => Ok(OriginUrl::Unix(path.into())),
            };
        }
        let Some((scheme, rest)) = text.split_once("://") else {
            return Err(format!("{text:?} has no scheme; write a URL such as http://127.0.0.1:3000"));
        };
        let is_secure = choose(scheme, &[("http", false), ("https", true)])?;
        let (host, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if !matches!(path, "" | "/") {
            return Err(format!("paths reach the origin as they were sent; remove {path:?}"));
        }
        let host = parse_authority(host).filter(|host| host.port_u16() != Some(0)).ok_or_else(|| {
            "the host or port is not valid; write a URL such as http://127.0.0.1:3000".to_owned()
        })?;
        let port = host.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
        let host = host.host().trim_matches(['[', ']']).to_ascii_lowercase();
        Ok(OriginUrl::Tcp { is_secure, host, port })
    }
}

impl OriginUrl {
    /// Whether its host must be resolved.
    pub(crate) fn has_name(&self) -> bool {
        matches!(self, OriginUrl::Tcp { host, .. } if host.parse::<IpAddr>().is_err())
    }

    /// The `Host` for a request that no client made, such as a health check.
    pub(crate) fn host_header(&self) -> String {
        match self {
            OriginUrl::Tcp { host, port, .. } => host_and_port(host, *port),
            OriginUrl::Unix(_) => "localhost".to_owned(),
        }
    }

    /// Whether a connection to it would reach a listener on this machine.
    pub(super) fn leads_to(&self, listener: &SocketAddr) -> bool {
        let OriginUrl::Tcp { host, port, .. } = self else { return false };
        let has_same_address = host.parse() == Ok(listener.ip());
        let is_reached_over_loopback = is_loopback_host(host) && listener.ip().is_unspecified()
            || host == "localhost" && listener.ip().is_loopback();
        listener.port() == *port && (has_same_address || is_reached_over_loopback)
    }
}

impl fmt::Display for OriginUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            OriginUrl::Unix(path) => write!(f, "unix:{}", path.display()),
            OriginUrl::Tcp { is_secure, host, port } => {
                let scheme = if *is_secure { "https" } else { "http" };
                write!(f, "{scheme}://{}", host_and_port(host, *port))
            }
        }
    }
}

fn host_and_port(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
