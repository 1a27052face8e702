//! Keeps other web sites from using the admin port through an operator's browser.
//!
//! A page elsewhere has three ways in. It can send requests, which the browser labels with `Origin`
//! or `Sec-Fetch-Site`. It can point its own name at this address, which shows in `Host`. And it
//! can frame or embed our responses, which their headers forbid.

use std::net::IpAddr;

use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, Method, Request};

use crate::config::fleet::machine_name;

const SECURITY_HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'",
    ),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// Refuses a `Host` whose address somebody else might control. Browsers always send one.
pub(super) fn check_host(headers: &HeaderMap, allowed: &[String]) -> Result<(), String> {
    let Some(host) = headers.get(HOST) else { return Ok(()) };
    let host = Authority::try_from(host.as_bytes()).map_err(|_| "the Host is not valid")?;
    let name = host.host().trim_end_matches('.').to_ascii_lowercase();
    let is_listed = |listed: &String| match listed.strip_prefix('*') {
        Some(suffix) => name.ends_with(suffix),
        None => name == *listed,
    };
    if name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || ["localhost", machine_name()].contains(&name.as_str())
        || allowed.iter().any(is_listed)
    {
        return Ok(());
    }
    Err(format!("this port is not known as {name}; use its address, or add that to `admin_hosts`"))
}

/// Refuses a request that another site's page has made, unless that is a link to the status page.
pub(super) fn check_same_site<B>(request: &Request<B>) -> Result<(), String> {
    let field = |name: &str| request.headers().get(name).map(HeaderValue::as_bytes);
    let is_same_origin = |origin: &[u8]| {
        let host = origin.strip_prefix(b"http://").or(origin.strip_prefix(b"https://"));
        host.zip(field(HOST.as_str())).is_some_and(|(host, ours)| host.eq_ignore_ascii_case(ours))
    };
    let is_link = request.method() == Method::GET
        && request.uri().path() == "/"
        && field("sec-fetch-dest") == Some(b"document");
    let is_allowed = match field("sec-fetch-site") {
        // A proxy in front may have changed `Host`, so this is more reliable than `Origin`.
        Some(b"same-origin" | b"none") => true,
        Some(_) => is_link,
        None => field(ORIGIN.as_str()).is_none_or(is_same_origin),
    };
    if is_allowed { Ok(()) } else { Err("another web site may not use this port".to_owned()) }
}

/// Adds the headers that every response carries.
pub(super) fn add_security_headers(headers: &mut HeaderMap) {
    for (name, value) in SECURITY_HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
}
