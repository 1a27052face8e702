//! The protocol and address of one origin server.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use super::parse::{choose, parse_from_text};
use super::values::{is_loopback_host, parse_authority};

/// Stands for the host that each request names.
const REQUEST_HOST: &str = "{host}";

/// Where a server is, and what it speaks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OriginUrl {
    pub(crate) protocol: Protocol,
    pub(crate) address: ServerAddress,
}

/// Where php-fpm is: `unix:PATH` or `host:port`, with or without `fastcgi://`.
#[derive(Clone, Debug)]
pub struct PhpAddress(pub(super) OriginUrl);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Protocol {
    Http,
    FastCgi,
    Uwsgi,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ServerAddress {
    /// The host is without the brackets of an IPv6 address.
    Tcp {
        is_secure: bool,
        host: String,
        port: u16,
    },
    Unix(PathBuf),
}

/// One item of `follow_redirects`: a name or `*.suffix`, and a port unless it is the scheme's own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ListedHost {
    name: String,
    port: Option<u16>,
}

parse_from_text! {
    OriginUrl(text) {
        if let Some(address) = ServerAddress::parse_socket(text)? {
            return Ok(OriginUrl { protocol: Protocol::Http, address });
        }
        let Some((scheme, rest)) = text.split_once("://") else {
            return Err(format!("{text:?} has no scheme; write a URL such as http://127.0.0.1:3000"));
        };
        let schemes = [
            ("http", (Protocol::Http, Some(80))),
            ("https", (Protocol::Http, Some(443))),
            ("fastcgi", (Protocol::FastCgi, None)),
            ("uwsgi", (Protocol::Uwsgi, None)),
        ];
        let (protocol, default_port) = choose(scheme, &schemes)?;
        let address = match ServerAddress::parse_socket(rest)? {
            Some(socket) if protocol != Protocol::Http => socket,
            None if protocol != Protocol::Http && rest.starts_with('/') => ServerAddress::Unix(rest.into()),
            _ => ServerAddress::parse_tcp(rest, default_port)?,
        };
        Ok(OriginUrl { protocol, address })
    }
    PhpAddress(text) {
        let url: OriginUrl = match text.split_once("://") {
            None if text.parse::<u16>().is_ok() => format!("fastcgi://127.0.0.1:{text}").parse()?,
            Some((scheme, _)) if scheme != "unix" => text.parse()?,
            _ => format!("fastcgi://{text}").parse()?,
        };
        if url.protocol != Protocol::FastCgi {
            return Err("name php-fpm's address, as in unix:/run/php/php-fpm.sock or 127.0.0.1:9000".to_owned());
        }
        Ok(PhpAddress(url))
    }
    ListedHost(text) {
        let (wildcard, rest) = text.strip_prefix("*.").map_or(("", text), |rest| (".", rest));
        let Some(host) = parse_authority(rest).filter(|_| !rest.contains('*')) else {
            return Err(format!("{text:?} is not a host; write cdn.example, *.cdn.example or cdn.example:8443"));
        };
        Ok(ListedHost { name: format!("{wildcard}{}", host.host()).to_ascii_lowercase(), port: host.port_u16() })
    }
}

impl ServerAddress {
    fn parse_socket(text: &str) -> Result<Option<ServerAddress>, String> {
        let Some(path) = text.strip_prefix("unix:") else { return Ok(None) };
        match path.strip_prefix("//").unwrap_or(path) {
            "" => Err("name the socket, as in unix:/run/app.sock".to_owned()),
            path => Ok(Some(ServerAddress::Unix(path.into()))),
        }
    }

    fn parse_tcp(text: &str, default_port: Option<u16>) -> Result<ServerAddress, String> {
        let (authority, path) = text.split_at(text.find(['/', '?', '#']).unwrap_or(text.len()));
        if !matches!(path, "" | "/") {
            return Err(format!(
                "remove {path:?}; to change the path that the origin gets, use `rewrite`"
            ));
        }
        let request_port = authority.strip_prefix(REQUEST_HOST).filter(|_| default_port.is_some());
        let parsed = match request_port {
            Some(port) if port.is_empty() || port.starts_with(':') => {
                parse_authority(&format!("host{port}"))
            }
            _ => parse_authority(authority),
        };
        let parsed = parsed.filter(|host| host.port_u16() != Some(0)).ok_or_else(|| {
            "the host or port is not valid; write a URL such as http://127.0.0.1:3000".to_owned()
        })?;
        let port =
            parsed.port_u16().or(default_port).ok_or("name the port, as in 127.0.0.1:9000")?;
        let host = if request_port.is_some() { REQUEST_HOST } else { parsed.host() };
        let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
        Ok(ServerAddress::Tcp { is_secure: default_port == Some(443), host, port })
    }
}

impl OriginUrl {
    /// The name of the route that `allow_proxy` makes. It has a slash, so no `@name` can spell it.
    pub(crate) fn proxy_route_name(&self) -> String {
        format!("proxy to {self}")
    }

    /// Whether its host must be resolved.
    pub(crate) fn has_name(&self) -> bool {
        matches!(&self.address, ServerAddress::Tcp { host, .. } if host.parse::<IpAddr>().is_err())
    }

    pub(crate) fn is_secure(&self) -> bool {
        matches!(self.address, ServerAddress::Tcp { is_secure: true, .. })
    }

    /// Whether its host is `{host}`.
    pub(crate) fn is_request_host(&self) -> bool {
        matches!(&self.address, ServerAddress::Tcp { host, .. } if host == REQUEST_HOST)
    }

    /// The same scheme and port at another host.
    pub(crate) fn with_host(&self, other: &str) -> OriginUrl {
        let mut url = self.clone();
        if let ServerAddress::Tcp { host, .. } = &mut url.address {
            other.clone_into(host);
        }
        url
    }

    /// The `Host` for a request that no client made, such as a health check.
    pub(crate) fn host_header(&self) -> String {
        match &self.address {
            ServerAddress::Tcp { host, port, .. } => host_and_port(host, *port),
            ServerAddress::Unix(_) => "localhost".to_owned(),
        }
    }

    /// Whether a connection to it would reach a listener on this machine.
    pub(super) fn leads_to(&self, listener: &SocketAddr) -> bool {
        let ServerAddress::Tcp { host, port, .. } = &self.address else { return false };
        let has_same_address = host.parse() == Ok(listener.ip());
        let is_reached_over_loopback = is_loopback_host(host) && listener.ip().is_unspecified()
            || host == "localhost" && listener.ip().is_loopback();
        listener.port() == *port && (has_same_address || is_reached_over_loopback)
    }
}

impl ListedHost {
    /// `port` is `None` for the scheme's own.
    pub(crate) fn covers(&self, host: &str, port: Option<u16>) -> bool {
        let has_name =
            if self.name.starts_with('.') { host.ends_with(&self.name) } else { host == self.name };
        has_name && (port == self.port || port.is_none() && matches!(self.port, Some(80 | 443)))
    }
}

impl fmt::Display for OriginUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.protocol, &self.address) {
            (Protocol::Http, ServerAddress::Unix(_)) => {}
            (Protocol::Http, _) => {
                f.write_str(if self.is_secure() { "https://" } else { "http://" })?
            }
            (Protocol::FastCgi, _) => f.write_str("fastcgi://")?,
            (Protocol::Uwsgi, _) => f.write_str("uwsgi://")?,
        }
        match &self.address {
            ServerAddress::Unix(path) => write!(f, "unix:{}", path.display()),
            ServerAddress::Tcp { host, port, .. } => f.write_str(&host_and_port(host, *port)),
        }
    }
}

fn host_and_port(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
