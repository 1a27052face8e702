//! Validates and executes a purge order, from `POST /purge` or from a `PURGE` or `BAN` request.

use std::time::Duration;

use forestall_cache::{Scope, canonical_host};
use forestall_fleet::{Confirmations, PurgeOrder, split_url};
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::names;
use super::urls::scopes_of;
use crate::config::Timeout;
use crate::edge::Edge;
use crate::message::Response;

const WAIT_MAX: Duration = Duration::from_secs(600);

const PARENTS_NOT_TOLD: &str = "the parent edges were not told, and may send the same responses \
                                again; purge them first, or put both tiers in one [fleet]";

/// The result of a purge order.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Purged {
    /// How many things it named.
    pub accepted: usize,
    /// Those things, as they were read.
    #[serde(flatten)]
    pub names: Accepted,
    /// NATS has it, for the rest of the fleet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub published: bool,
    /// What it could not reach, and how to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// Who answered, if the order was to wait for a fleet.
    #[serde(flatten)]
    pub edges: Option<Confirmations>,
}

/// What an order was taken to name. URLs and prefixes are `host/path`, or `/path` on every host.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
#[allow(missing_docs, reason = "each is as in `PurgeOrder`")]
pub struct Accepted {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub urls: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prefixes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub soft: bool,
}

/// Why a purge order failed.
#[derive(Debug)]
pub(crate) enum PurgeError {
    /// The order is wrong, and nothing was purged.
    Invalid(String),
    /// It is in force here, but may not have reached the disk or the fleet.
    Incomplete(String),
}

impl PurgeError {
    pub(crate) fn to_response(&self) -> Response {
        match self {
            PurgeError::Invalid(why) => Response::message(StatusCode::BAD_REQUEST, why),
            PurgeError::Incomplete(why) => Response::message(StatusCode::SERVICE_UNAVAILABLE, why),
        }
    }
}

/// Purges here, and then in the fleet. If any part of the order is wrong, it purges nothing.
pub(crate) async fn execute(order: &PurgeOrder, edge: &Edge) -> Result<Purged, PurgeError> {
    let names = parse_names(order).map_err(PurgeError::Invalid)?;
    let scopes = scopes_of(edge, &names);
    let wait = confirmation_timeout(order, edge).map_err(PurgeError::Invalid)?;
    check_names(order).map_err(PurgeError::Invalid)?;
    check_hosts(edge, &scopes).map_err(PurgeError::Invalid)?;

    let receipt = edge.cache.purge_by_name(&names, &scopes, order.purge_at(edge.clock.now()));
    let fleet = if order.local { None } else { edge.fleet.as_ref() };
    let publish = async {
        match fleet {
            Some(fleet) => fleet.publish(order, wait).await,
            None => Ok(None),
        }
    };
    // All three start at once, so the fleet gets the purge even if the caller disconnects.
    let (confirmations, synced, marked) =
        tokio::join!(publish, receipt.synced(), edge.cache_folders.mark());
    synced.map_err(|why| PurgeError::Incomplete(why.to_string()))?;
    marked.map_err(PurgeError::Incomplete)?;
    let confirmations = confirmations.map_err(PurgeError::Incomplete)?;

    let named = order.urls.len() + order.prefixes.len() + order.each_tag().count();
    let misses_parents = edge.has_parents && fleet.is_none();
    Ok(Purged {
        accepted: usize::from(order.all) + named,
        names: accepted(order, scopes),
        published: fleet.is_some(),
        warning: if misses_parents { Some(PARENTS_NOT_TOLD.to_owned()) } else { None },
        edges: confirmations,
    })
}

/// Makes each URL and prefix that names an address, or `localhost`, cover every host.
pub(crate) fn widen_addresses(order: &mut PurgeOrder) {
    for url in order.urls.iter_mut().chain(&mut order.prefixes) {
        if let Ok((Some(authority), target)) = split_url(url)
            && names::is_address(authority)
            && !url.contains(char::is_whitespace)
        {
            *url = target;
        }
    }
}

/// Refuses names that would cover less than their sender thinks.
fn check_names(order: &PurgeOrder) -> Result<(), String> {
    if order.literal {
        return Ok(());
    }
    let advice = r#"If it is meant as it is written, add --literal, or "literal": true"#;
    let check = || {
        order.urls.iter().try_for_each(|url| names::check_url(url))?;
        order.prefixes.iter().try_for_each(|prefix| names::check_prefix(prefix))?;
        order.each_tag().try_for_each(names::check_tag)
    };
    check().map_err(|why| format!("{why}. {advice}"))
}

fn accepted(order: &PurgeOrder, scopes: Vec<Scope>) -> Accepted {
    let url = |authority: Option<String>, target: String| {
        let host = canonical_host(authority.as_deref().unwrap_or_default().as_bytes());
        format!("{}{target}", String::from_utf8_lossy(&host))
    };
    let mut accepted = Accepted { soft: order.soft, ..Accepted::default() };
    for scope in scopes {
        match scope {
            Scope::Url { authority, target } => accepted.urls.push(url(authority, target)),
            Scope::Prefix { authority, target } => {
                accepted.prefixes.push(url(authority, target));
            }
            Scope::Tag(tag) => accepted.tags.push(tag),
            Scope::All => accepted.all = true,
        }
    }
    accepted
}

/// What an order covers, as this edge's routes key it.
pub(crate) fn scopes(order: &PurgeOrder, edge: &Edge) -> Result<Vec<Scope>, String> {
    Ok(scopes_of(edge, &parse_names(order)?))
}

fn parse_names(order: &PurgeOrder) -> Result<Vec<Scope>, String> {
    let mut names = Vec::new();
    if order.all {
        names.push(Scope::All);
    }
    for url in &order.urls {
        let (authority, target) = split_url(url)?;
        names.push(Scope::Url { authority: authority.map(str::to_owned), target });
    }
    for prefix in &order.prefixes {
        let (authority, target) = split_url(prefix.trim().strip_suffix('*').unwrap_or(prefix))?;
        names.push(Scope::Prefix { authority: authority.map(str::to_owned), target });
    }
    names.extend(order.each_tag().map(|tag| Scope::Tag(tag.to_owned())));
    if names.is_empty() {
        return Err("nothing is named; give `urls`, `prefixes`, `tags` or `all`".to_owned());
    }
    Ok(names)
}

/// How long an order waits for the fleet.
pub(crate) fn parse_wait(order: &PurgeOrder) -> Result<Option<Duration>, String> {
    let wait = order.wait.as_deref().map(str::parse::<Timeout>).transpose();
    match wait.map_err(|why| format!("`wait`: {why}"))? {
        Some(Timeout(time)) if time > WAIT_MAX => Err("`wait` may be 10m at most".to_owned()),
        wait => Ok(wait.map(|wait| wait.0)),
    }
}

fn confirmation_timeout(order: &PurgeOrder, edge: &Edge) -> Result<Option<Duration>, String> {
    match parse_wait(order)? {
        Some(_) if order.local => Err("a `local` purge has nobody to `wait` for".to_owned()),
        Some(_) if edge.fleet.is_none() => {
            Err("this edge has no [fleet], so it cannot wait for one; nothing was purged".into())
        }
        wait => Ok(wait),
    }
}

/// Refuses a host that no site has. In a fleet, another edge may have it.
fn check_hosts(edge: &Edge, scopes: &[Scope]) -> Result<(), String> {
    if edge.fleet.is_some() {
        return Ok(());
    }
    for scope in scopes {
        if let Scope::Url { authority: Some(host), .. }
        | Scope::Prefix { authority: Some(host), .. } = scope
            && edge.router().sites_of(Some(host)).is_empty()
        {
            return Err(format!("no site has the host {host:?}; name the host that visitors use"));
        }
    }
    Ok(())
}
