//! Finds the route for a host and a path.
//!
//! The site comes first: an exact host, then the longest `*.suffix`, then the site without hosts.
//! Within it the most specific path wins, whatever the order in the file.

use std::collections::HashMap;

use forestall_site::RequestPath;
use http::StatusCode;

use super::template::spell;
use super::{Files, Pattern, Prefix};
use crate::inbound::without_port;
use crate::reply::Reply;

#[derive(Debug, Default)]
pub(crate) struct Router {
    sites: Vec<SiteRoutes>,
    /// `*.example.com` is here as `.example.com`.
    hosts: HashMap<String, usize>,
    any_host: Option<usize>,
}

/// One site's routes.
#[derive(Debug, Default)]
pub(crate) struct SiteRoutes {
    /// The most specific first.
    pub(super) entries: Vec<RouteEntry>,
    /// Some route could be missed by another spelling of its path.
    checks_spellings: bool,
    /// Some restricting route is written with capitals, so a path without any may still be its.
    pub(super) has_capitals: bool,
    /// The entries that could match one name of a file and not another.
    pub(super) file_entries: Vec<usize>,
}

/// What the router knows of a route.
#[derive(Debug)]
pub(crate) struct RouteEntry {
    /// Its index in the edge's routes.
    pub(crate) route: usize,
    pub(crate) pattern: Pattern,
    /// If the route refuses, limits or changes requests: its pattern, to match in any letter case.
    pub(crate) restricts: Option<Pattern>,
    pub(crate) handler: Handler,
    /// What it serves, or tries before its origin.
    pub(crate) files: Option<Files>,
    pub(crate) prefix: Option<Prefix>,
    pub(crate) has_gate: bool,
}

/// What answers on a route.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Handler {
    /// A fixed error, which closes its paths.
    Respond,
    /// A redirect, with the path that it leads to if that is always the same, or another fixed answer.
    Redirect(Option<Vec<u8>>),
    Origin(usize),
    Files,
}

/// Why a request gets no route.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Unrouted {
    #[error("no route matches this host and path")]
    NoMatch,
    #[error(
        "the origin could read this path as that of another route; send it without `..`, `;`, \
         backslashes and encoded slashes, and in the route's letter case"
    )]
    Ambiguous,
}

impl Router {
    /// Starts a site, which the calls below then fill.
    pub(crate) fn add_site(&mut self) {
        self.sites.push(SiteRoutes::default());
    }

    /// Gives the newest site a host, or any host. `false` if another has it.
    pub(crate) fn add_host(&mut self, host: Option<&str>) -> bool {
        let site = self.sites.len() - 1;
        let before = match host {
            Some(host) => self.hosts.insert(host.trim_start_matches('*').to_owned(), site),
            None => self.any_host.replace(site),
        };
        before.is_none_or(|other| other == site)
    }

    /// Gives the newest site a route. `false` if it has one that matches the same paths.
    pub(crate) fn add_route(&mut self, entry: RouteEntry) -> bool {
        let Some(SiteRoutes { entries, .. }) = self.sites.last_mut() else { return false };
        let is_new = entries.iter().all(|other| other.pattern != entry.pattern);
        let at = entries.partition_point(|other| !entry.outranks(other));
        entries.insert(at, entry);
        is_new
    }

    /// Ends the newest site.
    pub(crate) fn finish_site(&mut self) {
        let Some(site) = self.sites.last_mut() else { return };
        let entries = &site.entries;
        site.checks_spellings = entries.iter().any(|entry| !entry.pattern.matches_everything());
        site.has_capitals = entries
            .iter()
            .any(|entry| entry.restricts.as_ref().is_some_and(|folded| *folded != entry.pattern));
        site.file_entries =
            (0..entries.len()).filter(|&at| entries[at].may_name_a_file()).collect();
    }

    /// The route for a request's path, which is `raw` as it was sent. `authority` is in lower
    /// case, and its port does not count.
    #[inline]
    pub(crate) fn choose(
        &self,
        authority: &[u8],
        raw: &str,
        path: &RequestPath<'_>,
    ) -> Result<(&SiteRoutes, &RouteEntry), Unrouted> {
        let site = self.site(authority).ok_or(Unrouted::NoMatch)?;
        Ok((site, site.choose(raw, path)?))
    }

    /// The same route's index, for a path that did not come in a request.
    pub(crate) fn find(&self, authority: &[u8], path: &RequestPath<'_>) -> Option<usize> {
        self.site(authority)?.find(path)
    }

    pub(crate) fn serves(&self, authority: &[u8]) -> bool {
        self.site(authority).is_some()
    }

    pub(crate) fn find_on_every_site(&self, path: &RequestPath<'_>) -> Vec<usize> {
        self.sites.iter().filter_map(|site| site.find(path)).collect()
    }

    /// Whether `file`, which is among those of `route`, belongs to a more specific route.
    pub(crate) fn has_other_route_for_file(
        &self,
        authority: &[u8],
        route: usize,
        file: &[u8],
    ) -> bool {
        let Some(site) = self.site(authority) else { return false };
        let entry = site.entries.iter().find(|entry| entry.route == route);
        entry.is_some_and(|entry| site.route_of_file(entry, file) != route)
    }

    #[inline]
    fn site(&self, authority: &[u8]) -> Option<&SiteRoutes> {
        let named = if self.hosts.is_empty() {
            None
        } else {
            self.site_of(str::from_utf8(authority).ok()?)
        };
        Some(&self.sites[named.or(self.any_host)?])
    }

    fn site_of(&self, authority: &str) -> Option<usize> {
        let host = without_port(authority).trim_matches('.');
        let suffixes = host.match_indices('.').map(|(at, _)| &host[at..]);
        [host].into_iter().chain(suffixes).find_map(|name| self.hosts.get(name)).copied()
    }
}

impl SiteRoutes {
    #[inline]
    fn choose(&self, raw: &str, path: &RequestPath<'_>) -> Result<&RouteEntry, Unrouted> {
        let entry = self.first_match(path.as_bytes()).ok_or(Unrouted::NoMatch)?;
        if self.checks_spellings { self.check_spelling(entry, raw, path) } else { Ok(entry) }
    }

    fn find(&self, path: &RequestPath<'_>) -> Option<usize> {
        let entry = self.choose(&spell(path), path).ok();
        entry.or_else(|| self.first_match(path.as_bytes())).map(|entry| entry.route)
    }

    #[inline]
    pub(super) fn first_match(&self, path: &[u8]) -> Option<&RouteEntry> {
        self.entries.iter().find(|entry| entry.pattern.matches(path))
    }
}

impl RouteEntry {
    pub(super) fn outranks(&self, other: &RouteEntry) -> bool {
        self.pattern.rank().gt(other.pattern.rank())
    }
}

impl From<Unrouted> for Box<Reply> {
    fn from(why: Unrouted) -> Box<Reply> {
        let status = match why {
            Unrouted::NoMatch => StatusCode::NOT_FOUND,
            Unrouted::Ambiguous => StatusCode::BAD_REQUEST,
        };
        Box::new(Reply::refuse(status, why))
    }
}
