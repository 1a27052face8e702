//! Single values, each read the same way from a flag and from the file.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use forestall_headers::NameSet;
use forestall_http1::Name;
use forestall_policy::Statuses;
use forestall_policy::admission::Admit;
use forestall_policy::layout::DISK_BYTES_MIN;
use http::HeaderName;
use http::uri::{Authority, PathAndQuery};
use ipnet::IpNet;
use tracing::Level;

use super::parse::{List, choose, parse_from_text};
use crate::log_format::Format;
use crate::route::Port;

/// An address to listen on or connect to. A bare port is on loopback.
#[derive(Clone, Copy, Debug)]
pub struct Address(pub SocketAddr);

/// Where the admin port is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdminPort {
    /// At the default address, if that is free.
    Default,
    /// At this address.
    At(SocketAddr),
    /// There is none.
    Off,
}

/// A number of bytes.
#[derive(Clone, Copy, Debug)]
pub struct Size(pub(super) u64);

/// The disk tier's size, or 0 for none.
#[derive(Clone, Copy, Debug)]
pub struct Disk(pub(super) u64);

/// The bytes that the disk tier may write in a day.
#[derive(Clone, Copy, Debug)]
pub struct WriteBudget(pub(super) u64);

/// An admission policy.
#[derive(Clone, Copy, Debug)]
pub struct Admission(pub(super) Admit);

/// `on` or `off`.
#[derive(Clone, Copy, Debug)]
pub struct Switch(pub(super) bool);

/// Where the access log goes.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub enum LogTarget {
    Off,
    Stdout,
    File(PathBuf),
}

/// How the access log's lines look: `combined`, `json`, or text with fields.
#[derive(Clone, Debug)]
pub struct LogFormat(pub(super) Arc<Format>);

/// The least important of the edge's own messages to print.
#[derive(Clone, Copy, Debug)]
pub struct LogLevel(pub(super) Level);

/// How the edge's own messages look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum MessageFormat {
    Text,
    Json,
}

/// A header to strip: a name, or a prefix and `*`.
#[derive(Clone, Debug)]
pub struct StripName(pub(super) String);

/// A value for `Host`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostName(String);

/// A path, and perhaps a query.
#[derive(Clone, Debug)]
pub(super) struct UrlPath(pub(super) PathAndQuery);

/// A header's value, which may be written as a number.
#[derive(Debug)]
pub(super) struct FieldValue(pub(super) String);

/// A duration, which may be zero.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lifetime(pub(super) Duration);

/// A duration above zero.
#[derive(Clone, Copy, Debug)]
pub struct Timeout(pub Duration);

/// A network, or a single address.
#[derive(Debug)]
pub(super) struct Network(pub(super) IpNet);

/// Bytes in a second, or 0 for no limit.
#[derive(Clone, Copy, Debug)]
pub(super) struct ByteRate(pub(super) u64);

/// A port, and perhaps one of its addresses.
#[derive(Debug)]
pub(super) struct SitePort(pub(super) Port);

/// A protocol that a request may upgrade to.
#[derive(Debug)]
pub(super) struct UpgradeProtocol(pub(super) String);

/// A header's name.
#[derive(Debug)]
pub(super) struct FieldName(pub(super) HeaderName);

/// A cookie, parameter or header: a name, or a prefix and `*`.
#[derive(Debug)]
pub(super) struct NamePattern(pub(super) String);

/// A site's host in lower case: a name, or `*.` and a suffix.
#[derive(Debug)]
pub(super) struct SiteHost(pub(super) String);

/// A status, a class such as `5xx`, or `any`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StatusKey(pub(super) Statuses);

parse_from_text! {
    Address(text) {
        if let Ok(port) = text.parse() {
            return Ok(Address((Ipv4Addr::LOCALHOST, port).into()));
        }
        let found = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
        found.map(Address).ok_or_else(|| {
            let examples = "127.0.0.1:8080, or 0.0.0.0:8080 for every interface";
            format!("{text:?} is not an address; write {examples}")
        })
    }
    AdminPort(text) {
        match text {
            "off" | "false" => Ok(AdminPort::Off),
            _ => text.parse().map(|Address(address)| AdminPort::At(address)),
        }
    }
    Size(text) {
        match text.parse::<bytesize::ByteSize>() {
            Ok(size) if size.as_u64() < 1 << 60 => Ok(Size(size.as_u64())),
            _ => Err(format!("{text:?} is not a size; write one such as 512MiB or 10GB")),
        }
    }
    Disk(text) {
        match text.parse()? {
            Size(bytes) if bytes == 0 || bytes >= DISK_BYTES_MIN => Ok(Disk(bytes)),
            _ => Err(format!(
                "{text:?} is too small for a disk tier; give it at least {}MiB, or 0 for none",
                DISK_BYTES_MIN >> 20
            )),
        }
    }
    WriteBudget(text) {
        match text.strip_suffix("/day").unwrap_or(text).parse()? {
            Size(bytes) if bytes >= 1 << 10 => Ok(WriteBudget(bytes)),
            _ => Err(format!("{text:?} a day would write nothing; try 500GB, or a disk of 0")),
        }
    }
    Admission(text) {
        let policies = [
            ("probation", Admit::Probation),
            ("second-hit", Admit::SecondHit),
            ("always", Admit::Always),
        ];
        choose(text, &policies).map(Admission)
    }
    Switch(text) {
        choose(text, &[("on", true), ("off", false), ("true", true), ("false", false)]).map(Switch)
    }
    LogFormat(text) {
        text.parse().map(|format| LogFormat(Arc::new(format)))
    }
    LogLevel(text) {
        let levels = [
            ("debug", Level::DEBUG),
            ("info", Level::INFO),
            ("warn", Level::WARN),
            ("error", Level::ERROR),
        ];
        choose(text, &levels).map(LogLevel)
    }
    MessageFormat(text) {
        choose(text, &[("text", MessageFormat::Text), ("json", MessageFormat::Json)])
    }
    LogTarget(text) {
        match text {
            "" | "true" | "on" => Err("name a file, - for standard output, or off".to_owned()),
            "off" | "false" => Ok(LogTarget::Off),
            "-" => Ok(LogTarget::Stdout),
            _ if matches!(text, "stdout" | "stderr") || text.starts_with("syslog:") => {
                Err(format!("{text:?} would be a file's name; write - for standard output"))
            }
            _ if [" main", " combined", " json"].iter().any(|format| text.ends_with(format)) => {
                Err("the last word would be part of the file's name; set `format` instead".to_owned())
            }
            path => Ok(LogTarget::File(path.into())),
        }
    }
    StripName(text) {
        let set = NameSet::new([text]).map_err(|error| error.to_string())?;
        match ["host", "content-length", "transfer-encoding"].iter().find(|name| set.contains(name)) {
            Some(name) => Err(format!("{text:?} covers {name}, which HTTP needs; remove it")),
            None => Ok(StripName(text.to_owned())),
        }
    }
    HostName(text) {
        let value = parse_authority(text).map(|_| HostName(text.to_owned()));
        value.ok_or_else(|| format!("{text:?} is not a host; write one such as app.example.com"))
    }
    UrlPath(text) {
        match text.parse() {
            Ok(path) if text.starts_with('/') => Ok(UrlPath(path)),
            _ => Err(format!("{text:?} is not a path; write one such as /healthz")),
        }
    }
    FieldValue(text) {
        Ok(FieldValue(text.to_owned()))
    }
    Lifetime(text) {
        let time = if text == "0" { Ok(Duration::ZERO) } else { humantime::parse_duration(text) };
        match time {
            Ok(time) if time.as_secs() <= 1 << 31 => Ok(Lifetime(time)),
            _ => Err(format!("{text:?} is not a duration; write one such as \"60s\" or \"7d\"")),
        }
    }
    Timeout(text) {
        match text.parse()? {
            Lifetime(Duration::ZERO) => Err("a timeout cannot be 0; try \"1d\"".to_owned()),
            Lifetime(time) => Ok(Timeout(time)),
        }
    }
    Network(text) {
        forestall_access::parse_network(text).map(Network)
    }
    ByteRate(text) {
        match text.strip_suffix("/s").map(str::parse) {
            _ if matches!(text, "off" | "false" | "0") => Ok(ByteRate(0)),
            // `Mb/s` would be bits.
            Some(Ok(Size(bytes))) if !text.ends_with("b/s") => Ok(ByteRate(bytes)),
            _ => Err(format!("{text:?} is not a bandwidth; write bytes in a second, such as \"500KB/s\", or \"off\"")),
        }
    }
    SitePort(text) {
        let port = match (text.parse(), text.parse::<SocketAddr>()) {
            (Ok(number), _) => Port { address: None, number },
            (_, Ok(socket)) => Port { address: Some(socket.ip()).filter(|it| !it.is_unspecified()), number: socket.port() },
            _ => return Err(format!("{text:?} is not a port; write 443, or 127.0.0.1:8080 for one address")),
        };
        Ok(SitePort(port))
    }
    UpgradeProtocol(text) {
        let name = text.split('/').next().unwrap_or_default().to_ascii_lowercase();
        if matches!(name.as_str(), "h2" | "h2c" | "http" | "tls") {
            return Err(format!("a tunnel for {text} would carry requests past every rule; remove it"));
        }
        match Name::parse(name.as_bytes()) {
            Some(_) if !name.contains('*') => Ok(UpgradeProtocol(text.to_owned())),
            _ => Err(format!("{text:?} is not a protocol; list each as its `Upgrade` header names it")),
        }
    }
    FieldName(text) {
        match text.parse() {
            Ok(name) if !text.contains('*') => Ok(FieldName(name)),
            _ => Err(format!("{text:?} is not a header's name; write one such as Cache-Tags")),
        }
    }
    NamePattern(text) {
        let is_forbidden = |c: char| c.is_whitespace() || c.is_control() || "*=;,&".contains(c);
        if text.is_empty() || text.strip_suffix('*').unwrap_or(text).contains(is_forbidden) {
            return Err(format!("{text:?} is not a name; list each on its own, with * only at its end"));
        }
        let is_regex = text.contains(['^', '|', '(', ')', '+', '?', '\\'])
            || text.ends_with('$')
            || text.contains("-9]")
            || text.contains("-z]");
        if is_regex {
            return Err(format!("{text:?} is no regular expression here; list each name, or its start and a *"));
        }
        Ok(NamePattern(text.to_owned()))
    }
    SiteHost(text) {
        let name = text.strip_prefix("*.").unwrap_or(text);
        if text == "_" {
            return Err("\"_\" matches no host here; leave `hosts` out to match any".to_owned());
        }
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c));
        match parse_authority(name) {
            Some(host) if is_name && !name.starts_with('.') && host.port().is_none() => {
                Ok(SiteHost(text.trim_end_matches('.').to_ascii_lowercase()))
            }
            _ => Err(format!(
                "{text:?} is not a host; write shop.example or *.shop.example, in ASCII, \
                 without a scheme or port"
            )),
        }
    }
    StatusKey(text) {
        let statuses = match (text.to_ascii_lowercase().as_bytes(), text.parse()) {
            (b"any", _) => Statuses::Any,
            (&[hundreds @ b'2'..=b'5', b'x', b'x'], _) => Statuses::Class((hundreds - b'0').into()),
            (_, Ok(code @ 200..=599)) => Statuses::Exactly(code),
            _ => return Err(format!("{text:?} is not a status; write 404, 5xx or any")),
        };
        Ok(StatusKey(statuses))
    }
}

impl HostName {
    pub(crate) fn value(&self) -> &str {
        &self.0
    }

    /// Without its port.
    pub(crate) fn name(&self) -> &str {
        self.0.split_once(':').map_or(&self.0, |(name, _)| name)
    }
}

impl Timeout {
    /// The configured duration, or else the default.
    pub(super) fn or_seconds(configured: Option<Timeout>, default_seconds: u64) -> Duration {
        configured.map_or(Duration::from_secs(default_seconds), |timeout| timeout.0)
    }
}

impl List<StripName> {
    pub(super) fn names(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|name| name.0.clone())
    }
}

/// A host, with a valid port if any, and no user.
pub(super) fn parse_authority(text: &str) -> Option<Authority> {
    let parsed: Authority = text.parse().ok()?;
    let has_valid_port = parsed.host() == text || parsed.port_u16().is_some();
    if !has_valid_port || parsed.host().is_empty() || text.contains('@') {
        return None;
    }
    Some(parsed)
}

/// Whether `host`, which has no brackets or port, is `localhost` or a loopback address.
pub(super) fn is_loopback_host(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
