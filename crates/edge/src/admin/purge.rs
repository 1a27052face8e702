//! The body of `POST /purge`.

use forestall_cache::{Purge, Receipt, Scope};
use serde::{Deserialize, Serialize};

use crate::edge::Edge;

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
}

impl PurgeOrder {
    /// Purges all of it or, if any of it is wrong, none. Returns how many things it named.
    pub(super) fn carry_out(self, edge: &Edge) -> Result<(usize, Receipt), String> {
        let mut scopes = Vec::from_iter(self.all.then_some(Scope::All));
        for url in &self.urls {
            let (authority, target) = split_url(url)?;
            scopes.extend(edge.scopes_of_url(authority, &target));
        }
        for prefix in &self.prefixes {
            let (authority, target) = split_url(prefix.strip_suffix('*').unwrap_or(prefix))?;
            scopes.push(Scope::Prefix { authority: authority.map(str::to_owned), target });
        }
        // A tag ends where it would in a response's header.
        let tags = self.tags.iter().flat_map(|tags| tags.split([' ', '\t', '\r', '\n', ',']));
        let tags: Vec<_> = tags.filter(|tag| !tag.is_empty()).collect();
        scopes.extend(tags.iter().map(|&tag| Scope::Tag(tag.to_owned())));
        if scopes.is_empty() {
            return Err("nothing is named; give `urls`, `prefixes`, `tags` or `all`".to_owned());
        }
        let purge = if self.soft { Purge::Soft(edge.clock.now()) } else { Purge::Hard };
        let count = usize::from(self.all) + self.urls.len() + self.prefixes.len() + tags.len();
        Ok((count, edge.cache.purge(&scopes, purge)))
    }
}

/// A URL's authority if it has one, and its path and query.
pub(super) fn split_url(url: &str) -> Result<(Option<&str>, String), String> {
    let url = url.trim().split('#').next().unwrap_or_default();
    if url.len() > 17 << 10 {
        return Err("a URL is longer than any that is served".to_owned());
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
    let slash = if target.starts_with('/') { "" } else { "/" };
    Ok((Some(authority), format!("{slash}{target}")))
}
