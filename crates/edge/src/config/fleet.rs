//! The `[fleet]` table.

use std::net::SocketAddr;
use std::num::{NonZeroU8, NonZeroU32};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use forestall_fleet::{Auth, Credentials, FleetSettings, ServerAddr};
use forestall_setup::Problem;
use serde::Deserialize;
use toml::Spanned;

use super::parse::List;
use super::values::{Switch, Timeout};

const DEFAULT_MAX_LAG: Duration = Duration::from_secs(30);
const DEFAULT_FORGET_AFTER: Duration = Duration::from_secs(600);
const DEFAULT_KEEP: u32 = 1_000_000;
const DAY: Duration = Duration::from_secs(86_400);

/// See [a fleet](../fleet.md). The files are read for each connection.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [fleet] table")]
pub(super) struct FleetTable {
    /// The servers, as `nats://HOST:PORT` or `tls://HOST:PORT`. List them all.
    nats: Spanned<List<String>>,
    /// Fleets with other names share a NATS, and no purges. [default: `default`]
    name: Option<Spanned<String>>,
    /// This edge's name. Two of one name would confirm for each other, and log an error. [default:
    /// the machine's name and the first port]
    edge: Option<Spanned<String>>,
    /// [The bound](../fleet.md#the-promise), from `1s` to `1d`. A longer one rides out longer
    /// failures of NATS. [default: `30s`]
    max_lag: Option<Spanned<Timeout>>,
    /// How long `purge --wait` expects a silent edge. [default: `10m`, or `max_lag` if that is
    /// longer]
    forget_after: Option<Spanned<Timeout>>,
    /// Whether the URLs that a `POST`, `PUT` or `DELETE` makes stale are purged on every edge, [in
    /// batches](../fleet.md#writes). [default: `true`]
    share_writes: Option<Switch>,
    /// Where purges wait for NATS, so that they outlast a restart. Edges may share it. [default:
    /// `outbox` in the user's state folder]
    outbox_dir: Option<PathBuf>,
    /// The purges that the stream keeps, up to 256 MiB. Like `replicas`, it counts only when the
    /// streams are made; change it later with `nats stream edit`. [default: 1000000]
    keep: Option<NonZeroU32>,
    /// Copies of each stream in a NATS cluster, up to 5. [default: 1]
    replicas: Option<Spanned<NonZeroU8>>,
    /// A `.creds` file, or a user's NKey seed.
    credentials_file: Option<PathBuf>,
    /// A token for NATS.
    token_file: Option<PathBuf>,
    /// A user's name.
    user: Option<String>,
    /// That user's password.
    password_file: Option<PathBuf>,
    /// The certificates that NATS's must come from. With this, or the next two, TLS is required.
    /// [default: the system's]
    ca: Option<PathBuf>,
    /// The edge's own, for a NATS that verifies clients.
    certificate: Option<PathBuf>,
    /// Its private key.
    key: Option<PathBuf>,
}

pub(super) fn settings(
    spanned: &Spanned<FleetTable>,
    base: &Path,
) -> Result<FleetSettings, Problem> {
    let table = spanned.get_ref();
    let replicas = match &table.replicas {
        Some(count) if count.get_ref().get() > 5 => {
            return Err(Problem::at(count, "NATS keeps 5 replicas at most; 3 is usual"));
        }
        count => count.as_ref().map_or(1, |count| count.get_ref().get()),
    };
    let max_lag = duration(&table.max_lag, Duration::from_secs(1))?.unwrap_or(DEFAULT_MAX_LAG);
    let forget_after = duration(&table.forget_after, max_lag.max(Duration::from_secs(30)))?;
    Ok(FleetSettings {
        servers: servers(&table.nats.get_ref().0).map_err(|why| Problem::at(&table.nats, why))?,
        auth: table.auth(base).map_err(|why| Problem::at(spanned, why))?,
        name: subject_name(&table.name, "-")?.unwrap_or_else(|| "default".to_owned()),
        edge: subject_name(&table.edge, "-_.:")?,
        max_lag,
        forget_after: forget_after.unwrap_or(DEFAULT_FORGET_AFTER.max(max_lag)),
        share_writes: table.share_writes.is_none_or(|switch| switch.0),
        outbox_dir: table.outbox_dir.as_ref().map(|dir| base.join(dir)),
        keep: table.keep.map_or(DEFAULT_KEEP, u32::from),
        replicas,
    })
}

/// The name of the edge that listens at `address`. The default differs for each edge, so that
/// one file serves a whole fleet.
pub(crate) fn edge_name(settings: &FleetSettings, address: SocketAddr) -> String {
    match &settings.edge {
        Some(name) => name.clone(),
        None => format!("{}:{}", machine_name(), address.port()),
    }
}

/// This machine's host name, in lower case.
pub(crate) fn machine_name() -> &'static str {
    static NAME: LazyLock<String> =
        LazyLock::new(|| rustix::system::uname().nodename().to_string_lossy().to_ascii_lowercase());
    &NAME
}

impl FleetTable {
    fn auth(&self, base: &Path) -> Result<Auth, String> {
        let file = |path: &Option<PathBuf>| path.as_ref().map(|path| base.join(path));
        let password = match (&self.user, file(&self.password_file)) {
            (Some(user), Some(file)) => Some(Credentials::Password(user.trim().to_owned(), file)),
            (None, None) => None,
            _ => return Err("`user` and `password_file` go together; give both".to_owned()),
        };
        let keys = file(&self.credentials_file).map(Credentials::Keys);
        let token = file(&self.token_file).map(Credentials::Token);
        let mut logins = [keys, token, password].into_iter().flatten();
        let login = logins.next();
        if logins.next().is_some() {
            return Err("give only one of `credentials_file`, `token_file` and `user`".to_owned());
        }
        if self.certificate.is_some() != self.key.is_some() {
            return Err("`certificate` and `key` go together; give both".to_owned());
        }
        let identity = file(&self.certificate).zip(file(&self.key));
        let auth = Auth { credentials: login, ca: file(&self.ca), identity };
        auth.validate()?;
        Ok(auth)
    }
}

fn servers(urls: &[String]) -> Result<Vec<ServerAddr>, String> {
    const EXAMPLE: &str = "write nats://HOST:4222, or tls://HOST:4222";
    let server = |url: &str| {
        if url.contains('@') {
            let advice = "set `user` and `password_file`, or `token_file`";
            return Err(format!("a secret does not belong in the URL; {advice}"));
        }
        match url.parse::<ServerAddr>() {
            Ok(server) if is_nats_server(&server) => Ok(server),
            _ => Err(format!("{url:?} is not a NATS server; {EXAMPLE}")),
        }
    };
    // NATS's own tools take several in one string.
    let urls = urls.iter().flat_map(|urls| urls.split(',')).map(str::trim);
    let servers = urls.filter(|url| !url.is_empty()).map(server).collect::<Result<Vec<_>, _>>()?;
    if servers.is_empty() { Err(format!("this names no server; {EXAMPLE}")) } else { Ok(servers) }
}

fn is_nats_server(server: &ServerAddr) -> bool {
    let url = server.clone().into_inner();
    matches!(url.scheme(), "nats" | "tls") && url.has_host() && url.path().len() <= 1
}

/// A name that can be part of a NATS subject.
fn subject_name(
    text: &Option<Spanned<String>>,
    punctuation: &str,
) -> Result<Option<String>, Problem> {
    let Some(text) = text else { return Ok(None) };
    let name = text.get_ref().trim();
    let is_valid = name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c));
    if is_valid && (1..=100).contains(&name.len()) {
        return Ok(Some(name.to_owned()));
    }
    Err(Problem::at(text, format!("a name has 1 to 100 ASCII letters, digits and `{punctuation}`")))
}

/// A duration between `min` and a day.
fn duration(time: &Option<Spanned<Timeout>>, min: Duration) -> Result<Option<Duration>, Problem> {
    match time {
        Some(time) if !(min..=DAY).contains(&time.get_ref().0) => {
            let min = humantime::format_duration(min);
            Err(Problem::at(time, format!("this must be between {min} and 1d")))
        }
        time => Ok(time.as_ref().map(|time| time.get_ref().0)),
    }
}
