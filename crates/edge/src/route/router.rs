//! Finds the route for a host and a path.
//!
//! The site comes first: an exact host, then the longest `*.suffix`, then the site without hosts.
//! Within it the most specific path wins, whatever the order in the file.

use std::collections::HashMap;

use forestall_site::RequestPath;

use super::backend::Files;
use super::pattern::Pattern;
use super::prefix::Prefix;
use crate::message::without_port;

#[derive(Debug, Default)]
pub(crate) struct Router {
    sites: Vec<SiteRoutes>,
    /// Indexes into `sites`. `*.example.com` is here as `.example.com`.
    hosts: HashMap<String, usize>,
    /// The site without `hosts`.
    default_site: Option<usize>,
}

/// One site's routes.
#[derive(Debug, Default)]
pub(crate) struct SiteRoutes {
    /// The most specific first.
    pub(super) entries: Vec<RouteEntry>,
    /// Some route does not match every path, so another spelling of a path could bypass it.
    checks_path_confusion: bool,
    /// Some restricting route is written with capitals, so a lower-case path may belong to it.
    pub(super) has_capitals: bool,
    /// The indexes of the entries that could match one alias of a file and not another.
    pub(super) file_entries: Vec<usize>,
}

/// What the router knows of a route.
#[derive(Debug)]
pub(crate) struct RouteEntry {
    /// Its index in the edge's routes.
    pub(crate) route: usize,
    pub(crate) pattern: Pattern,
    /// Its pattern for matching in any letter case. Only a restricting route has one: a route that
    /// refuses, limits or changes requests.
    pub(crate) folded_pattern: Option<Pattern>,
    pub(crate) kind: RouteKind,
    /// The files that it serves, or tries before its origin.
    pub(crate) files: Option<Files>,
    pub(crate) prefix: Option<Prefix>,
    pub(crate) has_gate: bool,
}

/// What a route does, as far as that matters for choosing one.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum RouteKind {
    /// A fixed error, which blocks its paths.
    Deny,
    /// Any other fixed response. A redirect that always leads to the same path has that here.
    Fixed {
        redirect_path: Option<Vec<u8>>,
    },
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
    /// The route for a request's path, which is `raw` as it was sent. `authority` is in lower
    /// case, and its port is ignored.
    #[inline]
    pub(crate) fn choose(
        &self,
        authority: &str,
        raw: &str,
        path: &RequestPath<'_>,
    ) -> Result<(&SiteRoutes, &RouteEntry), Unrouted> {
        let site = self.site(authority).ok_or(Unrouted::NoMatch)?;
        Ok((site, site.choose(raw, path)?))
    }

    /// The index of the route for a path that did not come in a request, such as one to purge.
    pub(crate) fn find(&self, authority: &str, path: &RequestPath<'_>) -> Option<usize> {
        self.site(authority)?.find(path)
    }

    /// The same for each site that has one.
    pub(crate) fn find_on_every_site(&self, path: &RequestPath<'_>) -> Vec<usize> {
        self.sites.iter().filter_map(|site| site.find(path)).collect()
    }

    /// Whether any site takes this host.
    pub(crate) fn serves(&self, authority: &str) -> bool {
        self.site(authority).is_some()
    }

    /// Whether `file`, which is among the files of `route`, belongs to a more specific route.
    pub(crate) fn has_other_route_for_file(
        &self,
        authority: &str,
        route: usize,
        file: &[u8],
    ) -> bool {
        let Some(site) = self.site(authority) else { return false };
        let entry = site.entries.iter().find(|entry| entry.route == route);
        entry.is_some_and(|entry| site.route_of_file(entry, file) != route)
    }

    #[inline]
    fn site(&self, authority: &str) -> Option<&SiteRoutes> {
        let named = if self.hosts.is_empty() { None } else { self.named_site(authority) };
        Some(&self.sites[named.or(self.default_site)?])
    }

    fn named_site(&self, authority: &str) -> Option<usize> {
        let host = without_port(authority).trim_matches('.');
        let suffixes = host.match_indices('.').map(|(dot, _)| &host[dot..]);
        [host].into_iter().chain(suffixes).find_map(|name| self.hosts.get(name)).copied()
    }

    /// Starts a site, which the calls below then fill.
    pub(crate) fn add_site(&mut self) {
        self.sites.push(SiteRoutes::default());
    }

    /// Gives the newest site a host, or with `None` any host. `false` if another site has it.
    pub(crate) fn add_host(&mut self, host: Option<&str>) -> bool {
        let site = self.sites.len() - 1;
        let previous = match host {
            Some(host) => self.hosts.insert(host.trim_start_matches('*').to_owned(), site),
            None => self.default_site.replace(site),
        };
        previous.is_none_or(|other| other == site)
    }

    /// Gives the newest site a route. `false` if it has one that matches the same paths.
    pub(crate) fn add_route(&mut self, entry: RouteEntry) -> bool {
        let Some(SiteRoutes { entries, .. }) = self.sites.last_mut() else { return false };
        let is_new = entries.iter().all(|other| other.pattern != entry.pattern);
        let position = entries.partition_point(|other| !entry.outranks(other));
        entries.insert(position, entry);
        is_new
    }

    /// Ends the newest site.
    pub(crate) fn finish_site(&mut self) {
        let Some(site) = self.sites.last_mut() else { return };
        for (index, entry) in site.entries.iter().enumerate() {
            site.checks_path_confusion |= !entry.pattern.matches_everything();
            if let Some(folded) = &entry.folded_pattern {
                site.has_capitals |= *folded != entry.pattern;
            }
            if entry.may_match_a_file_alias() {
                site.file_entries.push(index);
            }
        }
    }
}

impl SiteRoutes {
    #[inline]
    fn choose(&self, raw: &str, path: &RequestPath<'_>) -> Result<&RouteEntry, Unrouted> {
        let entry = self.first_match(path.as_bytes()).ok_or(Unrouted::NoMatch)?;
        if self.checks_path_confusion { self.check_path(entry, raw, path) } else { Ok(entry) }
    }

    fn find(&self, path: &RequestPath<'_>) -> Option<usize> {
        let entry = self.choose(&path.encode(), path).ok();
        entry.or_else(|| self.first_match(path.as_bytes())).map(|entry| entry.route)
    }

    #[inline]
    pub(super) fn first_match(&self, path: &[u8]) -> Option<&RouteEntry> {
        self.entries.iter().find(|entry| entry.pattern.matches(path))
    }
}

impl RouteEntry {
    /// Whether its pattern is more specific than that of `other`.
    pub(super) fn outranks(&self, other: &RouteEntry) -> bool {
        self.pattern.rank().gt(other.pattern.rank())
    }

    /// Whether it refuses, limits or changes requests.
    pub(super) fn is_restricting(&self) -> bool {
        self.folded_pattern.is_some()
    }

    /// Whether both routes find the same file for a path.
    pub(super) fn has_same_files(&self, other: &RouteEntry) -> bool {
        self.files == other.files && self.prefix == other.prefix
    }
}
