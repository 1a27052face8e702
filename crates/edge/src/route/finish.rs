//! What a route does to each of its responses last of all: error pages, and its own headers.

use bytes::Bytes;
use forestall_policy::Statuses;
use http::HeaderValue;
use http::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG, LAST_MODIFIED, TRAILER, VIA,
};

use super::{Backend, Route};
use crate::body::Body;
use crate::connection::Trust;
use crate::reply::Reply;

pub(crate) const LIFETIMES: [&str; 3] = ["cache-control", "cdn-cache-control", "expires"];
/// What tells a cache whether a response may be shared, and for how long. A child edge gets these
/// as the origin sent them, or a rule meant for browsers could make it share a private page.
pub(crate) const SHARING: [&str; 7] = [
    "age",
    "cache-control",
    "cdn-cache-control",
    "expires",
    "set-cookie",
    "surrogate-control",
    "vary",
];

#[derive(Clone, Debug)]
pub(crate) struct ErrorPage {
    pub(crate) statuses: Statuses,
    pub(crate) media_type: HeaderValue,
    pub(crate) body: Bytes,
}

impl Route {
    #[inline]
    pub(crate) fn finish(&self, reply: &mut Reply, trust: Trust) {
        let is_error = reply.status.as_u16() >= 400;
        if is_error && !self.error_pages.is_empty() {
            self.use_error_page(reply);
        }
        let is_proxied = matches!(self.backend, Backend::Origin(_));
        if is_proxied {
            reply.headers.append(VIA, const { HeaderValue::from_static("1.1 forestall") });
        }
        reply.headers.strip(self.names_kept_from(trust));
        for (name, value) in &self.set_response_headers {
            // A year's lifetime for a route's assets is not meant for a missing one.
            let is_withheld = is_error && LIFETIMES.contains(&name.as_str())
                || is_proxied && trust == Trust::Child && SHARING.contains(&name.as_str());
            if !is_withheld {
                reply.headers.insert(name.clone(), value.clone());
            }
        }
    }

    pub(crate) fn names_kept_from(&self, trust: Trust) -> &forestall_headers::NameSet {
        if trust == Trust::Child { &self.child_strip } else { &self.response_strip }
    }

    fn use_error_page(&self, reply: &mut Reply) {
        let is_origins = matches!(self.backend, Backend::Origin(_)) && !reply.outcome.is_our_own();
        let status = reply.status.as_u16();
        let fits = |page: &&ErrorPage| match page.statuses {
            Statuses::Exactly(code) => code == status,
            Statuses::Class(hundreds) => hundreds == status / 100,
            _ => true,
        };
        if (self.replaces_origin_errors || !is_origins)
            && let Some(page) = self.error_pages.iter().find(fits)
        {
            for name in [CONTENT_ENCODING, CONTENT_LENGTH, ETAG, LAST_MODIFIED, TRAILER] {
                reply.headers.remove(name);
            }
            reply.headers.insert(CONTENT_TYPE, page.media_type.clone());
            reply.body = Body::Full(page.body.clone());
        }
    }
}
