//! Finds the route for a host and a path.
//!
//! The site comes first: an exact host, then the longest `*.suffix`, then the site without hosts.
//! Within it the most specific path wins, whatever the order in the file.

mod finish;
mod pattern;
mod prefix;
mod template;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use forestall_headers::NameSet;
use forestall_policy::Rules;
use forestall_policy::admission::Admit;
use forestall_policy::fields::members;
use forestall_policy::generation::{Generations, Setting};
use forestall_site::RequestPath;
use http::header::VARY;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::gate::Gate;
use crate::inbound::without_port;
use crate::limits::RateLimit;
pub(crate) use finish::{ErrorPage, SHARING};
pub(crate) use pattern::{Parameter, Pattern};
pub(crate) use prefix::Prefix;
pub(crate) use template::Template;

/// What to do with the requests that match.
#[derive(Debug)]
pub(crate) struct Route {
    /// Its hosts and path, for people.
    pub(crate) name: String,
    pub(crate) backend: Backend,
    /// What is tried before its origin.
    pub(crate) files_first: Option<Files>,
    pub(crate) prefix: Option<Prefix>,
    pub(crate) origin_host: Option<HeaderValue>,
    pub(crate) timeouts: Timeouts,
    pub(crate) rules: Rules,
    /// All that shapes its stored responses.
    pub(crate) shaping: Vec<Setting>,
    /// Hashes of that. A response that was stored with none of them is not reused.
    pub(crate) generations: Generations,
    pub(crate) admit: Admit,
    pub(crate) gate: Option<Gate>,
    pub(crate) compress: bool,
    /// The global names and its own.
    pub(crate) request_strip: NameSet,
    pub(crate) response_strip: NameSet,
    /// The same without the names that a child edge needs.
    pub(crate) child_strip: NameSet,
    pub(crate) has_own_strip: bool,
    pub(crate) set_request_headers: Vec<(HeaderName, Template)>,
    pub(crate) set_response_headers: Vec<(HeaderName, HeaderValue)>,
    /// The first that fits is used.
    pub(crate) error_pages: Vec<ErrorPage>,
    pub(crate) replaces_origin_errors: bool,
    pub(crate) body_bytes_max: u64,
    pub(crate) rate: Option<Arc<RateLimit>>,
}

impl Route {
    /// Whether a response varies by a header in which this route names the client. That is set
    /// after the lookup, so it would look the same for every client.
    pub(crate) fn varies_by_client(&self, response: &HeaderMap) -> bool {
        let is_listed = |name: &HeaderName| {
            members(response, VARY).any(|it| it.eq_ignore_ascii_case(name.as_str().as_bytes()))
        };
        self.set_request_headers.iter().any(|(name, it)| it.names_the_client() && is_listed(name))
    }
}

/// An index into the edge's origins, files or fixed answers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Backend {
    Origin(usize),
    Files(Files),
    Fixed(usize),
}

/// An index into the edge's sites or deployments.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Files {
    Folder(usize),
    Deployment(usize),
}

/// How long an origin may take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    /// To resolve, connect and shake hands.
    pub(crate) connect: Duration,
    /// From the request's last progress to the response's head.
    pub(crate) response: Duration,
    /// Between two pieces of the response's body.
    pub(crate) idle: Duration,
    /// With nothing passing on a WebSocket.
    pub(crate) websocket: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct Router {
    /// Each site's patterns, the most specific first, with their routes' indexes.
    sites: Vec<Vec<(Pattern, usize)>>,
    /// `*.example.com` is here as `.example.com`.
    hosts: HashMap<String, usize>,
    any_host: Option<usize>,
}

impl Router {
    /// Starts a site, which the calls below then fill.
    pub(crate) fn add_site(&mut self) {
        self.sites.push(Vec::new());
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
    pub(crate) fn add_route(&mut self, pattern: Pattern, route: usize) -> bool {
        let Some(site) = self.sites.last_mut() else { return false };
        let is_new = site.iter().all(|(other, _)| *other != pattern);
        let at = site.partition_point(|(other, _)| other.rank().ge(pattern.rank()));
        site.insert(at, (pattern, route));
        is_new
    }

    /// `authority` is in lower case. Its port does not count.
    pub(crate) fn find(&self, authority: &[u8], path: &RequestPath<'_>) -> Option<usize> {
        let site = if self.hosts.is_empty() {
            None
        } else {
            self.site_of(str::from_utf8(authority).ok()?)
        };
        first_match(&self.sites[site.or(self.any_host)?], path)
    }

    pub(crate) fn find_on_every_site(&self, path: &RequestPath<'_>) -> Vec<usize> {
        self.sites.iter().filter_map(|site| first_match(site, path)).collect()
    }

    fn site_of(&self, authority: &str) -> Option<usize> {
        let host = without_port(authority).trim_matches('.');
        let suffixes = host.match_indices('.').map(|(at, _)| &host[at..]);
        [host].into_iter().chain(suffixes).find_map(|name| self.hosts.get(name)).copied()
    }
}

fn first_match(site: &[(Pattern, usize)], path: &RequestPath<'_>) -> Option<usize> {
    site.iter().find(|(pattern, _)| pattern.matches(path.as_bytes())).map(|&(_, route)| route)
}
