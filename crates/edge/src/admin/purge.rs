//! An order to purge, which is the body of `POST /purge`, and carrying it out.

use std::time::Duration;

use forestall_cache::{Purge, Scope, canonical_host};
use forestall_policy::Time;
use http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::config::Timeout;
use crate::edge::Edge;
use crate::purge_names;
use crate::reply::Reply;

/// The highest `limits.url`, and room for a scheme and a host.
const URL_BYTES_MAX: usize = 33 << 10;
const WAIT_MAX: Duration = Duration::from_secs(600);

const PARENTS_NOT_TOLD: &str = "the parent edges were not told, and may send the same responses \
                                again; purge them first, or put both tiers in one [fleet]";

/// What to purge. URLs and prefixes are `http://host/path`, or `/path` for every host.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct PurgeOrder {
    /// Every variant of each of these.
    pub urls: Vec<String>,
    /// Every URL that begins with one of these.
    pub prefixes: Vec<String>,
    /// Every response with one of these tags.
    pub tags: Vec<String>,
    /// Everything.
    pub all: bool,
    /// Responses become stale, and are not removed.
    pub soft: bool,
    /// Names are taken as they are, even if they look like patterns or lists.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub literal: bool,
    /// The rest of the fleet is not told.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub local: bool,
    /// How long to wait for each edge of the fleet to confirm it, such as `10s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<String>,
}

/// The answer to an order.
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

/// The edges of a fleet, by name.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Confirmations {
    /// These will never again serve what the purge covered.
    pub confirmed: Vec<String>,
    /// These did not answer in time.
    pub silent: Vec<String>,
}

impl PurgeOrder {
    /// Purges all of it or, if any of it is wrong, none: here, and then in the fleet.
    pub(crate) async fn carry_out(&self, edge: &Edge) -> Result<Purged, Box<Reply>> {
        let bad = |why| Box::new(Reply::refuse(StatusCode::BAD_REQUEST, why));
        let unsure = |why| Box::new(Reply::refuse(StatusCode::SERVICE_UNAVAILABLE, why));
        let (scopes, wait) = (self.scopes(edge).map_err(bad)?, self.patience(edge).map_err(bad)?);
        self.check_names().map_err(bad)?;
        check_hosts(edge, &scopes).map_err(bad)?;
        let receipt = edge.cache.purge(&scopes, self.purge_at(edge.clock.now()));
        let fleet = edge.fleet.as_ref().filter(|_| !self.local);
        let publish = async {
            match fleet {
                Some(fleet) => fleet.publish(self, wait).await,
                None => Ok(None),
            }
        };
        // All begin at once, so a caller who leaves cannot keep it from the fleet.
        let (edges, synced, marked) =
            tokio::join!(publish, receipt.synced(), edge.cache_folders.mark());
        synced.map_err(|why| unsure(why.to_string()))?;
        marked.map_err(unsure)?;
        let named = self.urls.len() + self.prefixes.len() + self.each_tag().count();
        let accepted = usize::from(self.all) + named;
        let names = self.accepted(scopes);
        let has_parents = edge.origins.iter().any(|origin| origin.settings.are_parents);
        let warning = (has_parents && fleet.is_none()).then(|| PARENTS_NOT_TOLD.to_owned());
        Ok(Purged {
            accepted,
            names,
            published: fleet.is_some(),
            warning,
            edges: edges.map_err(unsure)?,
        })
    }

    /// Makes each URL and prefix that names an address, or `localhost`, cover every host.
    pub(super) fn widen_addresses(&mut self) {
        for url in self.urls.iter_mut().chain(&mut self.prefixes) {
            if let Ok((Some(authority), target)) = split_url(url)
                && purge_names::is_address(authority)
                && !url.contains(char::is_whitespace)
            {
                *url = target;
            }
        }
    }

    /// Refuses names that would cover less than their sender thinks.
    fn check_names(&self) -> Result<(), String> {
        if self.literal {
            return Ok(());
        }
        let advice = r#"If it is meant as it is written, add --literal, or "literal": true"#;
        let check = || {
            self.urls.iter().try_for_each(|url| purge_names::check_url(url))?;
            self.prefixes.iter().try_for_each(|prefix| purge_names::check_prefix(prefix))?;
            self.each_tag().try_for_each(purge_names::check_tag)
        };
        check().map_err(|why| format!("{why}. {advice}"))
    }

    fn accepted(&self, scopes: Vec<Scope>) -> Accepted {
        let url = |authority: Option<String>, target: String| {
            let host = canonical_host(authority.as_deref().unwrap_or_default().as_bytes());
            format!("{}{target}", String::from_utf8_lossy(&host))
        };
        let mut accepted = Accepted { soft: self.soft, ..Accepted::default() };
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

    /// What it covers, as this edge's routes key it.
    pub(crate) fn scopes(&self, edge: &Edge) -> Result<Vec<Scope>, String> {
        let mut scopes = Vec::from_iter(self.all.then_some(Scope::All));
        for url in &self.urls {
            let (authority, target) = split_url(url)?;
            scopes.extend(edge.scopes_of_url(authority, &target));
        }
        for prefix in &self.prefixes {
            let (authority, target) = split_url(prefix.trim().strip_suffix('*').unwrap_or(prefix))?;
            scopes.push(Scope::Prefix { authority: authority.map(str::to_owned), target });
        }
        scopes.extend(self.each_tag().map(|tag| Scope::Tag(tag.to_owned())));
        if scopes.is_empty() {
            return Err("nothing is named; give `urls`, `prefixes`, `tags` or `all`".to_owned());
        }
        Ok(scopes)
    }

    pub(crate) fn purge_at(&self, time: Time) -> Purge {
        if self.soft { Purge::Soft(time) } else { Purge::Hard }
    }

    /// Whether an order may name this URL.
    pub(crate) fn takes(url: &str) -> bool {
        split_url(url).is_ok()
    }

    /// How long it waits for the fleet.
    pub(super) fn wait_time(&self) -> Result<Option<Duration>, String> {
        let wait = self.wait.as_deref().map(str::parse::<Timeout>).transpose();
        match wait.map_err(|why| format!("`wait`: {why}"))? {
            Some(Timeout(time)) if time > WAIT_MAX => Err("`wait` may be 10m at most".to_owned()),
            wait => Ok(wait.map(|wait| wait.0)),
        }
    }

    fn patience(&self, edge: &Edge) -> Result<Option<Duration>, String> {
        match self.wait_time()? {
            Some(_) if self.local => Err("a `local` purge has nobody to `wait` for".to_owned()),
            Some(_) if edge.fleet.is_none() => {
                Err("this edge has no [fleet], so it cannot wait for one; nothing was purged"
                    .into())
            }
            wait => Ok(wait),
        }
    }

    /// A tag ends where it would in a response's header.
    pub(crate) fn each_tag(&self) -> impl Iterator<Item = &str> {
        let tags = self.tags.iter().flat_map(|tags| tags.split([' ', '\t', '\r', '\n', ',']));
        tags.filter(|tag| !tag.is_empty())
    }
}

/// Refuses a host that no site has. In a fleet, another edge may have it.
fn check_hosts(edge: &Edge, scopes: &[Scope]) -> Result<(), String> {
    for scope in scopes.iter().filter(|_| edge.fleet.is_none()) {
        if let Scope::Url { authority: Some(host), .. }
        | Scope::Prefix { authority: Some(host), .. } = scope
            && !edge.router.serves(host.to_ascii_lowercase().as_bytes())
        {
            return Err(format!("no site has the host {host:?}; name the host that visitors use"));
        }
    }
    Ok(())
}

/// A URL's authority if it has one, and its path and query.
pub(super) fn split_url(url: &str) -> Result<(Option<&str>, String), String> {
    let url = url.trim().split('#').next().unwrap_or_default();
    if url.len() > URL_BYTES_MAX {
        return Err("a URL is longer than 33 KiB, and no such URL is served".to_owned());
    }
    if url.starts_with('/') {
        return Ok((None, url.to_owned()));
    }
    let is_web = |scheme: &str| ["http", "https"].iter().any(|s| scheme.eq_ignore_ascii_case(s));
    let rest = url.split_once("://").filter(|(scheme, _)| is_web(scheme)).map(|(_, rest)| rest);
    let (authority, target) = rest
        .map(|rest| rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())))
        .filter(|(authority, _)| authority.parse::<http::uri::Authority>().is_ok())
        .ok_or_else(|| format!("{url:?} is not a URL; write http://host/path, or /path"))?;
    // A client sends the user in a header, so it is no part of what is stored.
    let authority = authority.rsplit('@').next().unwrap_or(authority);
    let slash = if target.starts_with('/') { "" } else { "/" };
    Ok((Some(authority), format!("{slash}{target}")))
}
