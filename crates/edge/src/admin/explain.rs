//! Says what the edge would do with a request, and why. It takes the request's own steps, but
//! asks no origin and changes nothing.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use forestall_cache::{Found, Tier};
use forestall_fleet::split_url;
use forestall_policy::admission::Admit;
use forestall_policy::{Basis, Comparison, Refusal, Reuse, Time, Unfit, bypass};
use forestall_site::RequestPath;
use http::header::HOST;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Request};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::edge::Edge;
use crate::inbound::Inbound;
use crate::present::site::is_read;
use crate::proxy::{Look, Query};
use crate::purge_method::is_purge;
use crate::route::{Backend, Files, Route};
use crate::strip::strip_headers;
use crate::{deployed, folder, local};

const HEADERS_MAX: usize = 256;

/// What a browser would encode in a URL that was pasted into it.
const TYPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// The body of `POST /explain`: a request.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Question {
    /// `http://host/path`, or `/path` on the edge's own address.
    pub url: String,
    /// `GET` if it is left out.
    pub method: Option<String>,
    /// Each as `Name: value`.
    pub headers: Vec<String>,
}

/// The answer.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Explanation {
    /// What each step found, in the request's order.
    pub steps: Vec<Step>,
    /// What the client would get, and the one thing that decided it.
    pub verdict: String,
}

/// One step's finding.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Step {
    /// Such as `route` or `key`.
    pub name: String,
    /// In plain words.
    pub text: String,
}

impl Question {
    pub(super) async fn answer(&self, edge: &Arc<Edge>) -> Result<Explanation, String> {
        let mut explanation = Explanation::default();
        explanation.verdict =
            explanation.follow(edge, self.head(edge)?, self.is_secure(edge)).await;
        Ok(explanation)
    }

    /// A bare path is asked for as most clients would.
    fn is_secure(&self, edge: &Edge) -> bool {
        match self.url.trim().split_once("://").filter(|(scheme, _)| !scheme.starts_with('/')) {
            Some((scheme, _)) => scheme.eq_ignore_ascii_case("https"),
            None => edge.has_tls && edge.redirect_port.is_some(),
        }
    }

    fn head(&self, edge: &Edge) -> Result<Parts, String> {
        let (authority, target) = split_url(&self.url)?;
        let method = self.method.as_deref().unwrap_or("GET").to_ascii_uppercase();
        let target = utf8_percent_encode(&target, TYPED).to_string();
        let request = Request::builder().method(method.as_str()).uri(target).body(());
        let mut head = request.map_err(|error| format!("{:?}: {error}", self.url))?.into_parts().0;
        if self.headers.len() > HEADERS_MAX {
            return Err(format!("a question may have {HEADERS_MAX} headers at most"));
        }
        for line in &self.headers {
            let field = line.split_once(':').and_then(|(name, value)| {
                let value = HeaderValue::from_bytes(value.trim().as_bytes()).ok()?;
                Some((name.trim().parse::<HeaderName>().ok()?, value))
            });
            let (name, value) =
                field.ok_or_else(|| format!("{line:?} is not a header; write \"Name: value\""))?;
            head.headers.append(name, value);
        }
        let mut own = edge.address;
        if own.ip().is_unspecified() {
            own.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        // Clients leave a default port out.
        let host = authority.map_or_else(|| own.to_string(), str::to_owned);
        let host =
            host.strip_suffix(if self.is_secure(edge) { ":443" } else { ":80" }).unwrap_or(&host);
        let host = HeaderValue::try_from(host).map_err(|error| error.to_string())?;
        head.headers.entry(HOST).or_insert(host);
        Ok(head)
    }
}

impl Explanation {
    pub(crate) fn step(&mut self, name: &str, text: impl Display) {
        self.steps.push(Step { name: name.to_owned(), text: text.to_string() });
    }

    /// Notes each step, and returns the verdict.
    async fn follow(&mut self, edge: &Arc<Edge>, head: Parts, is_secure: bool) -> String {
        let sent: Vec<_> = head.headers.keys().cloned().collect();
        let mut request = match Inbound::clean(head, Some(&edge.entry_strip), &HeaderValue::from(0))
        {
            Ok(request) => request,
            Err(reply) => {
                let text = reply.text();
                return format!("Refused with {}.", String::from_utf8_lossy(&text).trim());
            }
        };
        request.is_secure = is_secure;
        let target = request.target.clone();
        if target.as_str().len() > edge.limits.url_bytes {
            return "Refused with a 414: the URL is too long.".to_owned();
        }
        if is_purge(&request.method) {
            return "A purge, if the client is in `allow` under [purge], and else a 405. It reaches \
                    no route."
                .to_owned();
        }
        if let Some(reply) = local::before_routes(edge, &request) {
            let why =
                if reply.status.is_redirection() { "HTTP leads to HTTPS" } else { "its own path" };
            return format!("A {}, from the edge itself: {why}.", reply.status.as_u16());
        }
        let path = match RequestPath::parse(target.path()) {
            Ok(path) => path,
            Err(bad) => return format!("Refused with a 400: {bad}."),
        };
        let index = match crate::route::explain(self, edge, &request, &path).await {
            Ok(index) => index,
            Err(verdict) => return verdict,
        };
        let route = &edge.routes[index];
        strip_headers(&route.request_strip, &mut request.headers);
        let describe = |files| match files {
            Files::Folder(at) => format!("the folder {}", edge.folders[at].name),
            Files::Deployment(at) => edge.deployments.describe(at),
        };
        let first = route.files_first.map_or(String::new(), |it| describe(it) + ", and then ");
        let behind = match route.backend {
            Backend::Origin(at) => format!("{first}the origin {}", edge.origins[at]),
            Backend::Files(files) => describe(files),
            Backend::Fixed(at) => edge.fixed[at].describe(),
        };
        self.step("route", format_args!("{}, to {behind}", route.name));
        let stripped =
            sent.iter().filter(|&name| name != HOST && !request.headers.contains_key(name));
        let stripped: Vec<_> = stripped.map(HeaderName::as_str).collect();
        if !stripped.is_empty() {
            self.step("stripped", stripped.join(", "));
        }
        let mut inner = request.clone();
        if let Some(prefix) = &route.prefix {
            inner.target = prefix.strip(&target);
            self.step("sent on as", &inner.target);
        }
        match route.backend {
            Backend::Origin(at) => {
                let tries_files = is_read(&request) && !route.withholds(&path);
                if let Some(files) = route.files_first.filter(|_| tries_files) {
                    let verdict = self.files(edge, files, &inner).await;
                    if !verdict.starts_with("A 404") {
                        return verdict;
                    }
                    self.step("files", verdict);
                }
                match &route.gate {
                    None => self.step("filters", "none on this route"),
                    Some(gate) => {
                        if let Some(refusal) = gate.explain(self, edge, &request) {
                            return refusal;
                        }
                    }
                }
                let verdict = self.proxied(edge, route, request).await;
                self.with_origin_status(&edge.origins[at], verdict)
            }
            Backend::Files(files) => self.files(edge, files, &inner).await,
            Backend::Fixed(_) => "The edge answers by itself.".to_owned(),
        }
    }

    async fn files(&mut self, edge: &Arc<Edge>, files: Files, request: &Inbound) -> String {
        match (RequestPath::parse(request.target.path()), files) {
            (Err(bad), _) => format!("Refused with a 400: {bad}."),
            (Ok(path), Files::Folder(at)) => folder::explain(self, edge, at, request, &path).await,
            (Ok(path), Files::Deployment(at)) => {
                deployed::explain(self, edge, at, request, &path).await
            }
        }
    }

    async fn proxied(&mut self, edge: &Edge, route: &Route, request: Inbound) -> String {
        if let Some(why) =
            bypass(&request.method, request.target.path(), &request.headers, false, &route.rules)
        {
            return format!("Not cached: {why}.");
        }
        let (query, now) = (Query::new(request, &route.rules), edge.clock.now());
        self.step("key", String::from_utf8_lossy(query.key.as_bytes()).replace('\n', " + "));
        let credentials = route.rules.credentials(&query.request.headers);
        let credentials: Vec<_> = credentials.map(|credential| credential.to_string()).collect();
        if !credentials.is_empty() {
            self.step("credentials", credentials.join(", "));
        }
        if let Some(comparison) =
            edge.cache.comparison(&query.key).filter(|_| query.asked.has_unshared_credentials())
        {
            self.step("compared", describe_comparison(comparison));
        }
        let mut look = query.look(edge, route, now);
        if look.is_absent()
            && let Some(found) = edge.cache.peek_disk(query.seek(route)).await
        {
            look = query.judge(edge, route, found, now);
        }
        // The check changes nothing for a body that decodes, and nearly all do.
        if let Look::Unchecked(found) = look {
            let reuse =
                found.head.freshness.reuse(&query.asked, &route.rules, found.soft_purged(), now);
            look = Look::Stored(found, reuse);
        }
        match &look {
            Look::Stored(found, _) => self.stored(found, now),
            Look::Unfit(..) => self.step("stored", "a response, but not for this client"),
            Look::OtherVariant(_) => self.step("stored", "other variants only"),
            _ => self.step("stored", "nothing"),
        }
        if let Some(warning) = edge.fleet.as_ref().and_then(|fleet| fleet.lag_warning()) {
            self.step("fleet", warning);
        }
        let refusal = query.last_refusal(&edge.cache, false);
        let credential = credentials.first().map_or("credentials", String::as_str);
        let has_credential = |why: &dyn Display| {
            format!("Not served from the cache: the request has {credential}, and {why}.")
        };
        match (look, refusal) {
            _ if query.is_personal(&edge.cache) => has_credential(&Unfit::Personal),
            (Look::Stored(found, Reuse::Fresh), _) => {
                format!("A hit: it is fresh {}.", found.head.freshness.basis())
            }
            (Look::Stored(_, Reuse::StaleAccepted), _) => {
                "A hit: it is stale, but the request's `max-stale` accepts that.".to_owned()
            }
            (Look::Stored(_, Reuse::StaleWhileRevalidate), _) => {
                "A hit, refreshed in the background: it is within `stale-while-revalidate`.".to_owned()
            }
            (Look::Stored(_, Reuse::ValidateForClient), _) => {
                "The origin is asked: the request's Cache-Control or Pragma demands it; \
                 `ignore_client_no_cache` on the route would make this a hit."
                    .to_owned()
            }
            (Look::Unfit(_, unfit), _) => has_credential(&unfit),
            (_, Some(why @ (Refusal::Authorization | Refusal::Cookie | Refusal::Credentials))) => {
                has_credential(&why)
            }
            (_, Some(refusal)) => format!("Not cached: when the origin was last asked, {refusal}."),
            (Look::Stored(found, Reuse::Validate), _) => {
                format!("The origin is asked: {}.", why_stale(&found, now))
            }
            _ if query.asked.no_store => {
                "Not cached: the request says `Cache-Control: no-store`.".to_owned()
            }
            (Look::OtherVariant(head), _) => {
                let name = head.variant.mismatch(&query.request.headers);
                let name = name.map_or("", HeaderName::as_str);
                format!("A miss: the response says `Vary: {name}`, and none is stored for this value.")
            }
            (Look::Purged, _) => "A miss: it was purged.".to_owned(),
            (Look::Nothing, _) if route.admit == Admit::SecondHit => {
                "A miss: with `second-hit` admission, a response is stored only when it is asked \
                 for again. Request it twice and explain it again."
                    .to_owned()
            }
            (Look::Nothing, _) if query.asked.has_unshared_credentials() => format!(
                "A miss: the request has {credential}, so its own response is not stored. If that \
                 claims to be shareable, the URL is fetched once more, anonymously, and that \
                 response is stored. `share_credentialed` on the route would store the first."
            ),
            (Look::Nothing | Look::Unusable | Look::Unchecked(_), _) => {
                "A miss: this key has not been asked for, or has been evicted or purged. Request it \
                 once and explain it again to see what the origin's response allows. The key has \
                 the host, so if clients use another, such as localhost, give the whole URL."
                    .to_owned()
            }
        }
    }

    fn stored(&mut self, found: &Found, now: Time) {
        let (head, expiry) = (&found.head, found.head.freshness.expiry(found.soft_purged()));
        let length = found.length().map_or("still arriving".to_owned(), |n| format!("{n} bytes"));
        let pieces = if found.is_in_pieces() { ", in pieces" } else { "" };
        let tags = match head.tags.count() {
            0 => String::new(),
            count => format!(", tags: {count}"),
        };
        self.step("stored", format_args!("{}, {length}{pieces}{tags}", head.status));
        let tiers = match found.tier {
            Tier::Disk => "on disk",
            Tier::Memory if found.is_on_disk() => "in memory and on disk",
            Tier::Memory => "in memory",
        };
        self.step("tier", tiers);
        let names: Vec<_> = head.variant.names().map(HeaderName::as_str).collect();
        if !names.is_empty() {
            self.step("varies by", names.join(", "));
        }
        let left = match now < expiry {
            true => format!("fresh for {} more", span(expiry.since(now))),
            false => format!("stale for {}", span(now.since(expiry))),
        };
        self.step("lifetime", format_args!("{} old, {left}", span(head.freshness.age(now))));
    }
}

fn why_stale(found: &Found, now: Time) -> String {
    let freshness = &found.head.freshness;
    if freshness.is_unverified() {
        "an earlier release stored it, so it is revalidated before its first use".to_owned()
    } else if freshness.basis() == Basis::Nothing && !freshness.says_no_cache() {
        "the response names no lifetime, so every use is revalidated; `ttl` or `guess_ttl` on the \
         route would give it one"
            .to_owned()
    } else if freshness.says_no_cache() {
        "the response says `no-cache`, so every use is validated".to_owned()
    } else if found.soft_purged().is_some() && now < freshness.expiry(None) {
        "a soft purge made it stale".to_owned()
    } else {
        format!("it is stale {}", freshness.basis())
    }
}

fn describe_comparison(comparison: Comparison) -> &'static str {
    match comparison {
        Comparison::Pending => "an anonymous fetch has begun",
        Comparison::Matched { .. } => "an anonymous client got the same response",
        Comparison::Personal { .. } => "an anonymous client got another response",
    }
}

fn span(duration: Duration) -> impl Display {
    humantime::format_duration(Duration::from_secs(duration.as_secs()))
}
