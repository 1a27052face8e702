//! Sends a request to a host that is known only when it comes: the request's own `Host`, or the one
//! in an origin's redirect. Only hosts that the operator has listed are ever contacted.

use std::rc::Rc;
use std::sync::Arc;

use forestall_http1::name::{
    ACCEPT, ACCEPT_ENCODING, AGE, CACHE_CONTROL, CDN_CACHE_CONTROL, EXPIRES, HOST,
    IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, LOCATION, RANGE, SET_COOKIE, SURROGATE_CONTROL,
    USER_AGENT, VARY, VIA,
};
use forestall_http1::{Buffer, Headers, KnownNames, encode_request};
use http::{Method, StatusCode};
use url::{Position, Url};

use super::call::OriginCall;
use super::failure::Failure;
use super::outbound;
use super::send::Upstream;
use super::transport::Upload;
use super::transport::exchange::{OriginResponse, OutboundRequest};
use crate::config::{OriginUrl, Protocol, ServerAddress};
use crate::message::{X_ACCEL_REDIRECT, without_port};
use crate::metrics::Counter;

const REDIRECTS_MAX: usize = 5;
/// All that another host gets of a request's headers. Credentials stay with the origin.
const SENT_TO_OTHER_HOSTS: KnownNames = KnownNames::of(&[
    ACCEPT,
    ACCEPT_ENCODING,
    IF_MODIFIED_SINCE,
    IF_NONE_MATCH,
    IF_RANGE,
    RANGE,
    USER_AGENT,
    VIA,
]);
const LIFETIME: KnownNames =
    KnownNames::of(&[CACHE_CONTROL, CDN_CACHE_CONTROL, EXPIRES, SURROGATE_CONTROL]);

impl Upstream {
    pub(super) async fn send_to_other_hosts(
        &self,
        call: &OriginCall<'_>,
        mut headers: Headers,
        mut upload: Upload,
    ) -> Result<OriginResponse, Failure> {
        let OriginCall { cx, request, method, .. } = *call;
        let settings = &self.origin.settings;
        let head = outbound::encode(cx, request, method, &mut headers, &mut upload, settings)?;
        let outbound = OutboundRequest::new(&head, method, upload, request, settings.protocol());
        let first = &settings.servers[0];
        let response = if first.is_request_host() {
            // The router has matched this host with one of the site's.
            let host = without_port(&request.authority).trim_matches(['.', '[', ']']);
            self.other_host(first.with_host(host))?.transmit(call, outbound).await?
        } else {
            self.transmit(call, outbound).await?
        };
        if !matches!(*method, Method::GET | Method::HEAD) {
            return Ok(response);
        }
        headers.retain(|name| name.is_known() && SENT_TO_OTHER_HOSTS.contains(name));
        self.follow_redirects(call, headers, response).await
    }

    /// A redirect to a host that is not listed goes to the client.
    async fn follow_redirects(
        &self,
        call: &OriginCall<'_>,
        mut headers: Headers,
        mut response: OriginResponse,
    ) -> Result<OriginResponse, Failure> {
        let OriginCall { cx, request, method, .. } = *call;
        let mut current: Option<Url> = None;
        let mut inherited = Inherited::default();
        for redirects in 0.. {
            let Some(url) = redirect_target(&response, current.as_ref()) else { break };
            let Some(server) = self.listed_server(&url, current.as_ref()) else { break };
            if redirects == REDIRECTS_MAX {
                return Err(Failure::TooManyRedirects);
            }
            cx.count(Counter::OriginRedirects);
            headers.insert(HOST, &url[Position::BeforeHost..Position::AfterPort]);
            let target = &url[Position::BeforePath..Position::AfterQuery];
            let mut head = Buffer::new();
            encode_request(&mut head, method, target.as_bytes(), &mut headers, Some(0));
            let upload = Upload::Buffered(Default::default());
            let outbound = OutboundRequest::new(&head, method, upload, request, Protocol::Http);

            // Its body is dropped first, which frees its connection.
            let OriginResponse { status, headers: redirect_headers, body } = response;
            drop(body);
            response = self.other_host(server)?.transmit(call, outbound).await?;
            inherited.add(status, redirect_headers);
            current = Some(url);
            // Another host sets no cookie for this one, and names no file of this edge.
            response.headers.remove(SET_COOKIE);
            response.headers.remove(X_ACCEL_REDIRECT);
        }
        inherited.apply(&mut response.headers);
        Ok(response)
    }

    /// The server of `url`, if `follow_redirects` lists it. HTTPS never leads on to plain HTTP.
    fn listed_server(&self, url: &Url, current: Option<&Url>) -> Option<OriginUrl> {
        let settings = &self.origin.settings;
        let was_secure =
            current.map_or(settings.servers[0].is_secure(), |it| it.scheme() == "https");
        let is_secure = match url.scheme() {
            "https" => true,
            "http" if !was_secure => false,
            _ => return None,
        };
        let host = url.host_str()?;
        if !url.username().is_empty()
            || !settings.follow_redirects.iter().any(|it| it.covers(host, url.port()))
        {
            return None;
        }
        let host = host.trim_matches(['[', ']']).to_owned();
        let address = ServerAddress::Tcp { is_secure, host, port: url.port_or_known_default()? };
        Some(OriginUrl { protocol: Protocol::Http, address })
    }

    /// This worker's connections to another server.
    fn other_host(&self, server: OriginUrl) -> Result<Rc<Upstream>, Failure> {
        let mut others = self.others.borrow_mut();
        if let Some(known) = others.get(&server) {
            return Ok(Rc::clone(known));
        }
        let origin =
            self.origin.for_other_host(server.clone()).map_err(|_| Failure::Unreachable)?;
        let upstream = Rc::new(Upstream::new(Arc::new(origin), 0));
        others.insert(server, Rc::clone(&upstream));
        Ok(upstream)
    }
}

/// Where a redirect leads. The origin's own relative ones are for the client to follow.
fn redirect_target(response: &OriginResponse, current: Option<&Url>) -> Option<Url> {
    if !matches!(response.status.as_u16(), 301..=303 | 307 | 308) {
        return None;
    }
    Url::options().base_url(current).parse(response.headers.get_str(LOCATION)?).ok()
}

/// What a response takes from the redirects that led to it. It is stored under the first URL, so it
/// may not outlast any of them: `/latest` must not keep the year of the version that it led to.
#[derive(Default)]
struct Inherited {
    /// The headers of the redirect that lasts the shortest. A permanent one counts only if it names
    /// a lifetime.
    shortest: Option<Headers>,
    cookies_and_vary: Headers,
}

impl Inherited {
    fn add(&mut self, status: StatusCode, redirect: Headers) {
        let kept = redirect.iter().filter(|&(name, _)| name == SET_COOKIE || name == VARY);
        self.cookies_and_vary.extend(kept);
        let is_permanent =
            matches!(status, StatusCode::MOVED_PERMANENTLY | StatusCode::PERMANENT_REDIRECT);
        if (!is_permanent || redirect.contains_any(LIFETIME))
            && self.shortest.as_ref().is_none_or(|it| max_age(&redirect) < max_age(it))
        {
            self.shortest = Some(redirect);
        }
    }

    fn apply(self, headers: &mut Headers) {
        if let Some(redirect) = self.shortest.filter(|_| !is_unshared(headers)) {
            headers.remove_known(LIFETIME);
            headers.remove(AGE);
            headers.remove("x-accel-expires");
            let is_about_lifetime = |name| name == AGE || LIFETIME.contains(name);
            headers.extend(
                redirect.iter().filter(|&(name, _)| name.is_known() && is_about_lifetime(name)),
            );
        }
        headers.extend(self.cookies_and_vary.iter());
    }
}

fn is_unshared(headers: &Headers) -> bool {
    ["private", "no-store"].iter().any(|it| headers.has_token(CACHE_CONTROL, it))
}

/// Orders redirects by how long they may be shared. It is 0 if they do not say, and `None` if never.
fn max_age(headers: &Headers) -> Option<u64> {
    let seconds =
        |directive: &[u8]| str::from_utf8(directive.strip_prefix(b"max-age=")?).ok()?.parse().ok();
    (!is_unshared(headers)).then(|| headers.members(CACHE_CONTROL).find_map(seconds).unwrap_or(0))
}
