//! One route's settings.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use forestall_http1::name::VARY;
use forestall_http1::{Headers, Name};
use forestall_policy::Rules;
use forestall_policy::admission::Admit;
use forestall_policy::settings_hash::{Setting, SettingsHashes};
use forestall_site::{RequestPath, is_server_script, is_server_side};
use http::{HeaderName, StatusCode};

use super::access::{AccessRules, Applying};
use super::backend::{Backend, Files};
use super::concurrency::ClientCounts;
use super::file_search::FileSearch;
use super::fixed::ErrorPage;
use super::gate::Gate;
use super::header_aliases::ReservedNames;
use super::path_matcher::PathMatcher;
use super::prefix::Prefix;
use super::rate::RateLimit;
use super::reroute::ErrorRoute;
use super::response_rule::{ResponseRule, matching_rules};
use super::route_list::Precedence;
use super::template::Template;
use super::trust::Trust;
use crate::message::{Request, Response, StripList, Target};

/// What to do with the requests that match.
#[derive(Debug)]
pub(crate) struct Route {
    /// Its path, conditions and hosts, for logs and messages.
    pub(crate) name: String,
    /// Its index among the router's routes, and its site's among the sites.
    pub(crate) index: usize,
    pub(crate) site: usize,
    /// A hash of its name, path and conditions. It tells its cache entries from those of the other
    /// routes that could get the same URL.
    pub(crate) id: String,
    pub(crate) path: PathMatcher,
    /// Another route may get the same URL, by its conditions or its site's `ports`.
    pub(crate) shares_urls: bool,
    /// Its requests need the steps of `rules`. Those of most routes do not.
    pub(crate) has_rules: bool,
    /// Its request is still needed once there is a response.
    pub(crate) keeps_request: bool,
    pub(crate) is_internal: bool,
    /// If it is `internal` or a fixed error, the first literal text of its path, in lower case.
    pub(crate) closed_text: Option<Vec<u8>>,
    pub(crate) access: Option<Arc<AccessRules>>,
    /// With `inherit_access = false`, its own precedence.
    pub(crate) access_exemption: Option<Precedence>,

    pub(crate) backend: Backend,
    /// The files that are tried before its origin or its reroute, unless it has a `search`.
    pub(crate) files_first: Option<Files>,
    pub(crate) search: Option<FileSearch>,
    pub(crate) withheld: Withheld,
    /// Its site has `allow_proxy`, so the rules of its files may send a request to an origin.
    pub(crate) may_proxy: bool,
    /// Its `strip_prefix`.
    pub(crate) prefix: Option<Prefix>,
    pub(crate) rewrite: Option<Template>,

    /// The `Host` to send to the origin, in place of the client's.
    pub(crate) origin_host: Option<String>,
    pub(crate) timeouts: Timeouts,
    /// The protocols that a request may upgrade to, beside WebSocket.
    pub(crate) upgrades: Vec<String>,
    /// Its origin speaks FastCGI or uWSGI.
    pub(crate) is_cgi: bool,
    pub(crate) cgi_params: Vec<(String, Template)>,
    pub(crate) sticky_cookie: Option<String>,
    /// Its origin may answer with `X-Accel-Redirect`, since its site has an `internal` route.
    pub(crate) follows_internal_redirects: bool,

    pub(crate) rules: Rules,
    /// With `ignore_host`, the host under which all of its responses are stored.
    pub(crate) key_host: Option<String>,
    /// The values that its origin gets from a request's headers or identity. They are in the key.
    pub(crate) keyed_values: Vec<Template>,
    /// The request headers that its placeholders pass on, or choose a file by.
    pub(crate) vary: Vec<HeaderName>,
    /// Every setting that affects the responses that it stores.
    pub(crate) shaping: Vec<Setting>,
    /// Hashes of `shaping`. A response that was stored under none of them is not reused.
    pub(crate) settings_hashes: SettingsHashes,
    pub(crate) admit: Admit,
    pub(crate) gate: Option<Gate>,
    /// The id sets that any route of its site names. A write on this route may add an id to them.
    pub(crate) site_sets: Arc<[usize]>,
    pub(crate) compress: bool,
    pub(crate) buffers_requests: bool,
    pub(crate) buffers_responses: bool,

    pub(crate) strip: Arc<StripLists>,
    /// Each name is a valid one, in the operator's letter case.
    pub(crate) set_request_headers: Vec<(String, Template)>,
    /// Those of `set_request` that name the user. They are set before the cache sees the request.
    pub(crate) identity_headers: Vec<(String, Template)>,
    pub(crate) set_response_headers: Headers,
    pub(crate) response_rules: Vec<ResponseRule>,
    /// The first that covers the status is used.
    pub(crate) error_pages: Vec<ErrorPage>,
    pub(crate) error_routes: Vec<ErrorRoute>,
    pub(crate) replaces_origin_errors: bool,

    pub(crate) body_bytes_max: u64,
    pub(crate) rate: Option<Arc<RateLimit>>,
    pub(crate) request_limit: Option<RequestLimit>,
    pub(crate) bandwidth: Option<Bandwidth>,
}

/// The headers that a route removes. Routes with the same rules share them.
#[derive(Debug)]
pub(crate) struct StripLists {
    /// What is stripped from requests: the global names and its own.
    pub(crate) request: StripList,
    /// Those names, as text.
    pub(crate) request_names: String,
    pub(crate) response: StripList,
    /// What is stripped from responses to a child edge.
    pub(crate) child_response: StripList,
    /// `request` has more than the global names, which are stripped before routing.
    pub(crate) has_own_names: bool,
    pub(crate) reserved_names: ReservedNames,
}

/// How many requests one client may have under way.
#[derive(Debug)]
pub(crate) struct RequestLimit {
    pub(crate) counts: Arc<ClientCounts>,
    pub(crate) count_max: u32,
}

/// How fast one response is sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bandwidth {
    pub(crate) bytes_per_second: u64,
    /// So much is sent at full speed first.
    pub(crate) after_bytes: u64,
}

/// Which of its files a route treats as missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Withheld {
    Nothing,
    /// Scripts such as PHP's, since another route of its site leads to an origin.
    Scripts,
    /// All source code, settings and backups, since its files belong to an application.
    ServerSide,
}

/// How long an origin may take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    /// For DNS, the connection and the TLS handshake.
    pub(crate) connect: Duration,
    /// From the request's last progress to the response's head.
    pub(crate) response: Duration,
    /// Between two reads of the response's body.
    pub(crate) idle: Duration,
    /// For a WebSocket on which neither side sends.
    pub(crate) websocket: Duration,
}

impl Withheld {
    #[inline]
    pub(crate) fn covers(self, path: &RequestPath<'_>) -> bool {
        match self {
            Withheld::Nothing => false,
            Withheld::Scripts => is_server_script(path.as_bytes()),
            Withheld::ServerSide => is_server_side(path.as_bytes()),
        }
    }
}

impl Route {
    /// Whether `path` must not be served from its files.
    #[inline]
    pub(crate) fn withholds(&self, path: &RequestPath<'_>) -> bool {
        self.withheld.covers(path)
    }

    /// The files that it serves, or tries first.
    pub(crate) fn files(&self) -> Option<Files> {
        match (&self.backend, &self.search) {
            (Backend::Files(files), _) => Some(*files),
            (_, Some(search)) => Some(Files::Folder(search.folder)),
            _ => self.files_first,
        }
    }

    /// The target that its origin or its files get, after `rewrite` or `strip_prefix`.
    #[inline]
    pub(crate) fn inner_target(&self, request: &Request) -> Target {
        self.changed_target(request).unwrap_or_else(|| request.target.clone())
    }

    /// The same, or `None` if that is the request's own.
    #[inline]
    pub(crate) fn changed_target(&self, request: &Request) -> Option<Target> {
        match &self.prefix {
            Some(prefix) => Some(prefix.strip(&request.target)),
            None => request.annotations().rewritten.clone(),
        }
    }

    /// The path on the site of one of its files.
    pub(crate) fn outer_path<'a>(&self, file: &'a [u8]) -> Cow<'a, [u8]> {
        self.prefix.as_ref().map_or(file.into(), |prefix| prefix.prepend_to(file).into())
    }

    /// Whether it is closed to clients, and `template` leads here only because of what a client
    /// wrote. `/{rest}` does not open `/protected/*`, and `/protected/{rest}` does.
    pub(crate) fn is_closed_to(&self, template: &Template) -> bool {
        self.closed_text.as_ref().is_some_and(|text| template.leaves_to_client(text))
    }

    /// Which of its site's guards apply to a path. If it opts out of them, `otherwise` is for the
    /// paths that it does not match.
    pub(crate) fn guards_for<'a>(&'a self, path: &[u8], otherwise: Applying<'a>) -> Applying<'a> {
        match &self.access_exemption {
            None => Applying::All,
            Some(precedence) if self.path.matches(path) => Applying::Above(precedence),
            Some(_) => otherwise,
        }
    }

    /// Whether the response is from the edge or its files, and not from an origin.
    pub(crate) fn is_own_response(&self, response: &Response) -> bool {
        !matches!(self.backend, Backend::Origin(_)) || response.outcome.is_generated()
    }

    /// Whether `error_pages` and `on_error` apply to an error.
    pub(crate) fn replaces(&self, error: &Response) -> bool {
        (self.replaces_origin_errors || self.is_own_response(error))
            && !error.closes_without_responding()
    }

    /// What is stripped from responses to a peer.
    #[inline]
    pub(crate) fn response_strip_for(&self, trust: Trust) -> &StripList {
        if trust == Trust::Child { &self.strip.child_response } else { &self.strip.response }
    }

    /// Removes the client's headers that the origin could take for one that the edge sets, strips
    /// or keys on. `strip_on_arrival` is what every request is stripped of as it arrives.
    #[inline]
    pub(crate) fn remove_aliases_of_reserved_headers(
        &self,
        strip_on_arrival: &StripList,
        headers: &mut Headers,
    ) {
        self.strip.reserved_names.remove_aliases([strip_on_arrival, &self.strip.request], headers);
        for (name, _) in &self.set_request_headers {
            headers.remove(Name::parse(name.as_bytes()).expect("it was checked as it was read"));
        }
    }

    /// The caching rules for one response, whose lifetime may depend on its content type.
    pub(crate) fn caching_rules_for(&self, status: StatusCode, response: &Headers) -> &Rules {
        if self.response_rules.iter().all(|rule| rule.caching.is_none()) {
            return &self.rules;
        }
        let matching = matching_rules(&self.response_rules, status, response);
        matching.into_iter().rev().find_map(|it| it.caching.as_deref()).unwrap_or(&self.rules)
    }

    /// Whether a response varies by a header that this route sets to the client's address. That
    /// header is set after the cache lookup, so all clients would get the same variant.
    pub(crate) fn varies_by_client_address(&self, response: &Headers) -> bool {
        self.set_request_headers
            .iter()
            .any(|(name, value)| value.has_client_address() && response.has_token(VARY, name))
    }
}
