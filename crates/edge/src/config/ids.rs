//! The `[ids.NAME]` tables, and a route's gate.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use forestall_ids::protocol::wire::check_word;
use forestall_ids::{Options, Writer};
use forestall_setup::{Problem, Token, decode_text, read_certificates};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::file::RouteTable;
use super::reading::{List, choose, read};
use super::values::{Switch, Timeout};
use crate::gate::{Gate, IdPlace};
use crate::route::Parameter;

const DEFAULT_AUDIT_EVERY: u64 = 10_000;
const DEFAULT_BODY: &str = "404 Not Found: nothing has this id\n";

/// These would let a cache keep the 404, or would break its framing.
const OWN_HEADERS: [&str; 8] = [
    "cache-control",
    "surrogate-control",
    "x-accel-expires",
    "expires",
    "connection",
    "content-encoding",
    "content-length",
    "transfer-encoding",
];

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

/// Make it the same as the API's own 404. Its type is JSON, HTML or text, as the body looks.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { body = \"not found\" }")]
pub(super) struct NotFoundTable {
    /// Such as `'{"error":"not found"}'`. [default: a line of text]
    body: Option<String>,
    /// A file with the body.
    file: Option<Spanned<PathBuf>>,
    /// Such as `{ Access-Control-Allow-Origin = "*" }`.
    #[serde(default)]
    headers: BTreeMap<String, Spanned<String>>,
}

/// What a gate does with an absent id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum GateMode {
    /// It forwards the request, and notes what the origin said.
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

read! {
    GateMode(text) {
        choose(text, &[("shadow", GateMode::Shadow), ("enforce", GateMode::Enforce)])
    }
    Announce(text) {
        let ways = [("on", Announce::On), ("required", Announce::Required), ("off", Announce::Off)];
        match text.parse() {
            Ok(Switch(true)) => Ok(Announce::On),
            Ok(Switch(false)) => Ok(Announce::Off),
            Err(_) => choose(text, &ways),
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
    /// The operator's word that the origin commits no write later than this after its answer.
    pub(crate) settle_after: Option<Duration>,
    pub(crate) reading: Options,
    /// Without its token, whose file may have yet to be made.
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
    placed: &Spanned<SetTable>,
    base: &Path,
    admin_token: &Token,
) -> Result<SetSettings, Problem> {
    let (table, here) = (placed.get_ref(), |why: String| Problem::at(placed, why));
    check_word("a set's name", &name).map_err(|why| here(why.replacen('`', "", 2)))?;
    let mut writing = Options::new();
    if let Some(path) = &table.ca {
        let certificates = read_certificates(&base.join(path.get_ref()));
        for certificate in certificates.map_err(|why| Problem::at(path, why))? {
            writing = writing.trust(certificate.to_vec());
        }
    }
    if let Some(Timeout(patience)) = table.announce_timeout {
        writing = writing.announce_timeout(patience);
    }
    let url = table.url.get_ref();
    Writer::new([url], &writing).map_err(|error| Problem::at(&table.url, error.to_string()))?;
    let urls: Vec<_> = [url].into_iter().chain(&table.announce_also.0).cloned().collect();
    Writer::new(&urls, &writing).map_err(|error| here(format!("`announce_also`: {error}")))?;

    let file = |path: &Option<PathBuf>| path.as_ref().map(|path| base.join(path));
    let read_token =
        Token::find_for_reading(file(&table.read_token_file).as_deref()).map_err(here)?;
    let token = Token::find(file(&table.token_file).as_deref()).map_err(here)?;
    for url in urls.iter().filter(|url| is_remote(url)) {
        if is_plain(url) && table.plain_http.is_none_or(|switch| !switch.0) {
            let advice = "use https, or set `plain_http = true` if something else encrypts them";
            return Err(here(format!("tokens would go to {url} as plain text; {advice}")));
        }
        if token == *admin_token && table.announce != Announce::Off {
            let advice = "give the publisher a token of its own, and name it in `token_file`";
            return Err(here(format!("{url} would get this edge's admin token; {advice}")));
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
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    !(host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback()))
}

/// Whether a publisher's URL has no TLS.
pub fn is_plain(url: &str) -> bool {
    url.trim().parse::<http::Uri>().is_ok_and(|uri| uri.scheme_str() == Some("http"))
}

impl super::Settings {
    /// What each set needs, by its publisher's word. A publisher that does not answer needs nothing.
    pub async fn id_advice(&self) -> Vec<String> {
        let advise = async |set: &SetSettings| {
            let could_leak = set.announce != Announce::Off && set.settle_after.is_none();
            (could_leak && !forestall_ids::is_live(&set.urls[0], &set.reading).await.ok()?).then(|| {
                format!(
                    "[ids.{}] does not see its database change, so each write of unknown outcome \
                     leaves a ticket open; set `settle_after`",
                    set.name
                )
            })
        };
        let advice = futures_util::future::join_all(self.sets.iter().map(advise)).await;
        advice.into_iter().flatten().collect()
    }
}

pub(super) fn gate(
    table: &RouteTable,
    path: &Spanned<String>,
    sets: &[SetSettings],
    base: &Path,
) -> Result<Option<Gate>, Problem> {
    let texts = [&table.id_query, &table.id_pattern].into_iter().flatten().map(Spanned::span);
    let detail = texts.chain(table.id_not_found.as_ref().map(Spanned::span)).next();
    let needs = |what: &str| match &detail {
        Some(span) => {
            Err(Problem::at(&Spanned::new(span.clone(), ()), format!("this needs {what}")))
        }
        None => Ok(()),
    };
    let Some(name) = &table.ids else {
        return needs("a set; give the route `ids = \"NAME\"`").map(|()| None);
    };
    let set = sets.iter().position(|set| set.name == *name.get_ref()).ok_or_else(|| {
        let name_text = name.get_ref().escape_debug();
        Problem::at(name, format!("no set has this name; add [ids.{name_text}], with its `url`"))
    })?;
    let place = place(table, path)?;
    if place.is_none() {
        needs("an id to gate; put {id} in the path, or set `id_query`")?;
    }
    let (headers, body) = not_found(table.id_not_found.as_ref().map(Spanned::get_ref), base)?;
    let pattern = table.id_pattern.as_ref().map(pattern).transpose()?;
    Ok(Some(Gate { set, place, pattern, headers, body }))
}

fn place(table: &RouteTable, path: &Spanned<String>) -> Result<Option<IdPlace>, Problem> {
    let parameters = Parameter::all(path.get_ref());
    let mut ids = parameters.iter().filter(|(name, _)| name == "id");
    let ends_in_parameter = path.get_ref().trim_end_matches('/').ends_with('}');
    match (ids.next(), ids.next(), &table.id_query) {
        (_, Some(_), _) => Err(Problem::at(path, "this has {id} twice; rename one")),
        (Some(_), _, Some(name)) => {
            Err(Problem::at(name, "the path has an {id} already; remove this, or rename that"))
        }
        (Some(&(_, parameter)), ..) => Ok(Some(IdPlace::Segment(parameter))),
        (_, _, Some(name)) if name.get_ref().trim().is_empty() => {
            Err(Problem::at(name, "name the query's parameter, as in \"id\""))
        }
        (_, _, Some(name)) => Ok(Some(IdPlace::Query(name.get_ref().trim().to_owned()))),
        _ if ends_in_parameter => {
            let why = "call this parameter {id}, or if it is not the set's id, {_}";
            let is_unnamed = parameters.last().is_some_and(|(name, _)| name == "_");
            if is_unnamed { Ok(None) } else { Err(Problem::at(path, why)) }
        }
        _ => Ok(None),
    }
}

/// The pattern must match a whole id.
fn pattern(text: &Spanned<String>) -> Result<Regex, Problem> {
    // Alone first, so that its brackets cannot close ours.
    let whole =
        Regex::new(text.get_ref()).and_then(|_| Regex::new(&format!("^(?:{})$", text.get_ref())));
    whole.map_err(|error| {
        let error = error.to_string();
        let why = error.rsplit("error: ").next().unwrap_or_default();
        Problem::at(text, format!("this is not a regular expression: {why}"))
    })
}

fn not_found(table: Option<&NotFoundTable>, base: &Path) -> Result<(HeaderMap, Bytes), Problem> {
    let body = match table.map(|table| (&table.body, &table.file)) {
        Some((Some(_), Some(file))) => {
            return Err(Problem::at(file, "give a `body` or a `file`; remove one"));
        }
        Some((Some(body), _)) => body.clone().into(),
        Some((_, Some(file))) => {
            decode_text(&base.join(file.get_ref())).map_err(|why| Problem::at(file, why))?.into()
        }
        _ => Bytes::from_static(DEFAULT_BODY.as_bytes()),
    };
    let media_type = match body.trim_ascii_start().first() {
        Some(b'{' | b'[') => "application/json",
        Some(b'<') => "text/html; charset=utf-8",
        _ => "text/plain; charset=utf-8",
    };
    let mut headers = HeaderMap::from_iter([
        (CONTENT_TYPE, HeaderValue::from_static(media_type)),
        (CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    for (name, value) in table.iter().flat_map(|table| &table.headers) {
        let field = name.parse::<HeaderName>().ok().zip(value.get_ref().trim().parse().ok());
        let (name, text) = field.ok_or_else(|| Problem::at(value, "this is not a valid header"))?;
        if OWN_HEADERS.contains(&name.as_str()) || name.as_str().ends_with("-cache-control") {
            let why = format!("the edge frames this 404, and no cache may keep it; remove {name}");
            return Err(Problem::at(value, why));
        }
        headers.insert(name, text);
    }
    Ok((headers, body))
}
