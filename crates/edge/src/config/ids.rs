//! The `[ids.NAME]` tables: the id sets, and how to reach their publishers.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use forestall_ids::protocol::wire::check_word;
use forestall_ids::{Options, Writer};
use forestall_setup::{Problem, Token, read_certificates};
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::parse::{List, choose, parse_from_text};
use super::values::{Switch, Timeout, is_loopback_host};

const DEFAULT_AUDIT_EVERY: u64 = 10_000;

/// See [id filters](../ids.md).
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [ids.NAME] table")]
pub(super) struct SetTable {
    /// The set's URL at the publisher to read.
    url: Spanned<String>,
    /// `shadow` forwards everything, and counts what `enforce` would refuse. [default: `shadow`]
    #[serde(default)]
    mode: GateMode,
    /// When enforcing, forwards one refusal in so many. [default: 10000]
    audit_every: Option<NonZeroU64>,
    /// `on`, `required` or `off`: whether [creates](../ids.md#creates-through-the-edge) are
    /// announced, and writes wait for the publisher. [default: `on`]
    #[serde(default)]
    announce: Announce,
    /// The set's URLs at its other publishers.
    #[serde(default)]
    announce_also: List<String>,
    /// It must exceed the publisher's lease. [default: `10s`]
    announce_timeout: Option<Timeout>,
    /// Your word that the origin commits no [write](../ids.md#writes-of-unknown-outcome) later than
    /// this after the edge's answer. A live set needs none. [default: never]
    settle_after: Option<Timeout>,
    /// The publisher's token for writers. For one on another machine it must differ from the admin
    /// port's. [default: `FORESTALL_TOKEN`, or the user's private file]
    token_file: Option<PathBuf>,
    /// Its token for readers. [default: `FORESTALL_READ_TOKEN`]
    read_token_file: Option<PathBuf>,
    /// A PEM file of the certificates to trust for `https`. [default: the system's]
    ca: Option<Spanned<PathBuf>>,
    /// Allows an `http` URL beyond loopback, for where something else encrypts the traffic.
    /// [default: `false`]
    plain_http: Option<Switch>,
}

/// What a gate does with an absent id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum GateMode {
    /// It forwards the request, and records what the origin said.
    #[default]
    Shadow,
    Enforce,
}

/// Whether creates are announced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Announce {
    /// A failure stops the write if the gate enforces, and the publisher is known to be strict.
    #[default]
    On,
    /// A failure always stops the write.
    Required,
    Off,
}

parse_from_text! {
    GateMode(text) {
        choose(text, &[("shadow", GateMode::Shadow), ("enforce", GateMode::Enforce)])
    }
    Announce(text) {
        let choices =
            [("on", Announce::On), ("required", Announce::Required), ("off", Announce::Off)];
        match text.parse() {
            Ok(Switch(true)) => Ok(Announce::On),
            Ok(Switch(false)) => Ok(Announce::Off),
            Err(_) => choose(text, &choices),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SetSettings {
    pub(crate) name: String,
    /// The publisher that is read, then the others that creates are announced to.
    pub(crate) urls: Vec<String>,
    pub(crate) mode: GateMode,
    pub(crate) audit_every: u64,
    pub(crate) announce: Announce,
    /// The operator's promise that the origin commits no write later than this after its answer.
    pub(crate) settle_after: Option<Duration>,
    /// The client options for reading the set.
    pub(crate) reading: Options,
    /// The client options for announcing. They lack `token`, whose file may not exist yet.
    pub(crate) writing: Options,
    pub(crate) token: Token,
}

pub(super) fn sets(
    tables: BTreeMap<String, Spanned<SetTable>>,
    base: &Path,
    admin_token: &Token,
) -> Result<Vec<SetSettings>, Problem> {
    tables.into_iter().map(|(name, table)| set(name, &table, base, admin_token)).collect()
}

fn set(
    name: String,
    spanned: &Spanned<SetTable>,
    base: &Path,
    admin_token: &Token,
) -> Result<SetSettings, Problem> {
    let table = spanned.get_ref();
    let problem = |why: String| Problem::at(spanned, why);
    check_word("a set's name", &name).map_err(|why| problem(why.replacen('`', "", 2)))?;
    let mut writing = Options::new();
    if let Some(path) = &table.ca {
        let certificates = read_certificates(&base.join(path.get_ref()));
        for certificate in certificates.map_err(|why| Problem::at(path, why))? {
            writing = writing.trust(certificate.to_vec());
        }
    }
    if let Some(Timeout(timeout)) = table.announce_timeout {
        writing = writing.announce_timeout(timeout);
    }
    let url = table.url.get_ref();
    Writer::new([url], &writing).map_err(|error| Problem::at(&table.url, error.to_string()))?;
    let urls: Vec<_> = [url].into_iter().chain(&table.announce_also.0).cloned().collect();
    Writer::new(&urls, &writing).map_err(|error| problem(format!("`announce_also`: {error}")))?;

    let file = |path: &Option<PathBuf>| path.as_ref().map(|path| base.join(path));
    let read_token =
        Token::find_for_reading(file(&table.read_token_file).as_deref()).map_err(problem)?;
    let token = Token::find(file(&table.token_file).as_deref()).map_err(problem)?;
    for url in urls.iter().filter(|url| is_remote(url)) {
        if is_plain(url) && table.plain_http.is_none_or(|switch| !switch.0) {
            let advice = "use https, or set `plain_http = true` if something else encrypts them";
            return Err(problem(format!("tokens would go to {url} as plain text; {advice}")));
        }
        if token == *admin_token && table.announce != Announce::Off {
            let advice = "give the publisher a token of its own, and name it in `token_file`";
            return Err(problem(format!("{url} would get this edge's admin token; {advice}")));
        }
    }
    Ok(SetSettings {
        name,
        urls,
        mode: table.mode,
        audit_every: table.audit_every.map_or(DEFAULT_AUDIT_EVERY, u64::from),
        announce: table.announce,
        settle_after: table.settle_after.map(|time| time.0),
        reading: read_token.into_iter().fold(writing.clone().register("edge"), Options::token),
        writing,
        token,
    })
}

/// Whether a publisher's URL leads to another machine.
pub fn is_remote(url: &str) -> bool {
    let uri = url.trim().parse::<http::Uri>().unwrap_or_default();
    !is_loopback_host(uri.host().unwrap_or_default().trim_matches(['[', ']']))
}

/// Whether a publisher's URL has no TLS.
pub fn is_plain(url: &str) -> bool {
    url.trim().parse::<http::Uri>().is_ok_and(|uri| uri.scheme_str() == Some("http"))
}

impl SetSettings {
    /// The setting that it lacks, going by what its publisher says.
    pub(super) async fn advice(&self) -> Option<String> {
        let may_leak_tickets = self.announce != Announce::Off && self.settle_after.is_none();
        if !may_leak_tickets || forestall_ids::is_live(&self.urls[0], &self.reading).await.ok()? {
            return None;
        }
        Some(format!(
            "[ids.{}] does not see its database change, so each write of unknown outcome leaves a \
             ticket open; set `settle_after`",
            self.name
        ))
    }
}
