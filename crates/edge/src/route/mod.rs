//! Routes: what each does with a request, and which one a request gets.

mod explain;
mod file_names;
mod finish;
mod header_twins;
mod pattern;
mod prefix;
mod readings;
mod router;
mod spellings;
mod template;

use std::sync::Arc;
use std::time::Duration;

use forestall_headers::NameSet;
use forestall_policy::Rules;
use forestall_policy::admission::Admit;
use forestall_policy::fields::members;
use forestall_policy::generation::{Generations, Setting};
use forestall_site::{RequestPath, is_server_script, is_server_side};
use http::header::VARY;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::gate::Gate;
use crate::limits::RateLimit;
pub(crate) use explain::explain;
pub(crate) use file_names::find_file;
pub(crate) use finish::{ErrorPage, LIFETIMES, SHARING};
pub(crate) use header_twins::ReservedNames;
pub(crate) use pattern::{Parameter, Pattern};
pub(crate) use prefix::Prefix;
pub(crate) use router::{Handler, RouteEntry, Router, SiteRoutes, Unrouted};
pub(crate) use template::Template;

/// What to do with the requests that match.
#[derive(Debug)]
pub(crate) struct Route {
    /// Its hosts and path, for people.
    pub(crate) name: String,
    pub(crate) backend: Backend,
    /// What is tried before its origin.
    pub(crate) files_first: Option<Files>,
    pub(crate) withheld: Withheld,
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
    /// The sets that any route of its site names. A write here may add an id to them.
    pub(crate) site_sets: Arc<[usize]>,
    pub(crate) compress: bool,
    /// The global names and its own.
    pub(crate) request_strip: NameSet,
    pub(crate) response_strip: NameSet,
    /// The same without the names that a child edge needs.
    pub(crate) child_strip: NameSet,
    pub(crate) has_own_strip: bool,
    pub(crate) reserved_names: ReservedNames,
    pub(crate) set_request_headers: Vec<(HeaderName, Template)>,
    pub(crate) set_response_headers: Vec<(HeaderName, HeaderValue)>,
    /// The first that fits is used.
    pub(crate) error_pages: Vec<ErrorPage>,
    pub(crate) replaces_origin_errors: bool,
    pub(crate) body_bytes_max: u64,
    pub(crate) rate: Option<Arc<RateLimit>>,
}

/// Which of its files a route treats as missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Withheld {
    Nothing,
    /// Scripts such as PHP's, since another route of its site leads to an origin.
    Scripts,
    /// All source, settings and backups, since its files stand in front of an origin.
    ServerSide,
}

impl Route {
    /// Whether its files must not answer for `path`.
    #[inline]
    pub(crate) fn withholds(&self, path: &RequestPath<'_>) -> bool {
        match self.withheld {
            Withheld::Nothing => false,
            Withheld::Scripts => is_server_script(path.as_bytes()),
            Withheld::ServerSide => is_server_side(path.as_bytes()),
        }
    }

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
